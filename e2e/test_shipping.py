"""Shipped code, really run by the sandbox's kubelets."""

import importlib.util
import json
import os
import socket
import time

import pytest

from launcher import Training
from launcher.errors import RunFailed
from launcher.kube import kinds
from launcher.spec.shipping import ship

TORCH_BIN = os.environ.get("LAUNCHER_E2E_TORCH_BIN")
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


def all_reduce():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}\n", end="")
    dist.destroy_process_group()


@pytest.mark.skipif(
    not TORCH_BIN,
    reason="set LAUNCHER_E2E_TORCH_BIN to the bin folder of an environment with torch",
)
def test_torchrun_all_reduces_across_two_nodes(launcher):
    job = ship(Training(name="torch", image="i", nodes=2, gpus_per_node=2, function=all_reduce))
    # The sandbox's own Python comes first on a container's PATH.
    job = job.model_copy(update={"command": [f"{TORCH_BIN}/python3", *job.command[1:]]})
    run = launcher.submit(job, until="Succeeded")
    lines = sorted(line.text for line in run.logs() if line.text.startswith("rank "))
    assert lines == [f"rank {rank} of 4 has 10" for rank in range(4)]
