"""Shipped code, really run by the sandbox's kubelets."""

import importlib.util
import json
import os
import socket
import time

import pytest

from e2e.runs import racks_of
from e2e.support import FULL
from launcher import Training
from launcher.errors import RunFailed
from launcher.kube import kinds
from launcher.sandbox.install import install

TORCH = ("pytorch-cpu 2.*", "python 3.11.*", "numpy")
HOSTILE = "<script>'\" $(LAUNCHER_ROLE) $$ {{x}} \x1b[2J"


@pytest.fixture(autouse=True)
def executing(sandbox):
    sandbox.add_rack("a", 2)
    sandbox.configure(execute=True)


def connect(address):
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.1)


def greet(port, text):
    address = os.environ["LAUNCHER_LEADER_ADDR"], port
    if os.environ["LAUNCHER_NODE_RANK"] == "0":
        with socket.create_server(address) as server:
            print(server.accept()[0].makefile().read())
    else:
        message = [os.environ["RANK"], os.environ["WORLD_SIZE"], text, os.environ["TEXT"]]
        with connect(address) as peer:
            peer.sendall(json.dumps(message).encode())


@pytest.mark.skipif(bool(importlib.util.find_spec("torch")), reason="torchrun would start it")
def test_a_function_finds_its_peer_and_a_second_submit_attaches(launcher, api, namespace):
    arguments = {"port": 29500, "text": HOSTILE}
    job = Training(
        name="greet", image="i", nodes=2, function=greet, args=arguments, env={"TEXT": HOSTILE}
    )
    run = launcher.submit(job, until="Succeeded")
    assert [json.loads(line.text) for line in run.logs(rank=0)] == [["1", "2", HOSTILE, HOSTILE]]
    pods = api.list(kinds.POD, namespace)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2

    launcher.submit(job, until="Succeeded")
    assert api.list(kinds.POD, namespace) == pods


def test_a_workdirs_failure_comes_back_with_its_exit_code_and_output(launcher, tmp_path):
    (tmp_path / "reason.txt").write_text("out of data")
    (tmp_path / "train.py").write_text("print(open('reason.txt').read())\nraise SystemExit(7)")
    job = Training(
        name="fails", image="i", nodes=1, workdir=str(tmp_path), command=["python3", "train.py"]
    )
    with pytest.raises(RunFailed, match="7") as failure:
        launcher.submit(job, until="Succeeded")
    assert "out of data" in failure.value.findings[0].log


def use_six():
    import six

    print("installed in", six.__file__)


@pytest.mark.skipif(not FULL, reason="set LAUNCHER_E2E_FULL=1: it needs the package index")
def test_packages_come_from_the_index(launcher):
    job = Training(name="pip", image="i", nodes=1, function=use_six, packages=["six==1.15.0"])
    lines = [line.text for line in launcher.submit(job, until="Succeeded").logs()]
    assert "Successfully installed six-1.15.0" in lines
    assert "/env/lib/" in lines[-1]


def all_reduce():
    import torch
    import torch.distributed as dist

    assert dist.is_torchelastic_launched()
    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}\n", end="")
    dist.destroy_process_group()


@pytest.mark.skipif(not FULL, reason="set LAUNCHER_E2E_FULL=1: it downloads torch")
@pytest.mark.timeout(1200)
def test_torchrun_all_reduces_over_two_segments(sandbox, launcher, api, namespace):
    sandbox.add_rack("b", 2)
    sandbox.add_image("pytorch:*", bin=install(TORCH))
    job = Training(
        name="torch", image="pytorch:2", nodes=4, segment=2, gpus_per_node=1, function=all_reduce
    )
    run = launcher.submit(job, until="Succeeded")
    for rank in range(4):
        lines = [line.text for line in run.logs(rank=rank) if line.text.startswith("rank ")]
        assert lines == [f"rank {rank} of 4 has 10"]
    assert racks_of(api.list(kinds.POD, namespace)) == {"a", "b"}
