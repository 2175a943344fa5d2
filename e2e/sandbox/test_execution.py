"""Containers that really run."""

import importlib.util
import json
import socket

import pytest

from e2e.support import job, pod, wait_until
from launcher.cluster.api import path_of
from launcher.kube import kinds
from launcher.kube.objects import name_of
from launcher.kube.pods import is_finished

PEERS = """
import os, socket, time
leader = (os.environ["LEADER"], int(os.environ["PORT"]))
if os.environ["JOB_COMPLETION_INDEX"] == "0":
    assert socket.gethostbyname(leader[0]) == os.environ["ME"]
    print(socket.create_server(leader).accept()[0].recv(99).decode())
else:
    while (peer := socket.socket()).connect_ex(leader):
        time.sleep(0.05)
    peer.send(os.environ["HOSTNAME"].encode())
"""

ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("sum", total.item())
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def execute(sandbox):
    sandbox.configure(execute=True)


def field(name, path):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def output(api, of):
    path = path_of(kinds.POD, of["metadata"]["namespace"], name_of(of)) + "/log"
    return api.open(path, {}, seconds=60).data.decode()


def endings(api, namespace, count=1):
    def finished():
        pods = list(filter(is_finished, api.list(kinds.POD, namespace)))
        return len(pods) == count and pods

    pods = wait_until(finished, timeout=200)
    return [
        (p["status"]["containerStatuses"][0]["state"]["terminated"], output(api, p)) for p in pods
    ]


def run(api, namespace, *command, container=None, **fields):
    container = {"command": command, **(container or {})}
    return api.create(
        pod("one", namespace, gpus=0, restartPolicy="Never", container=container, **fields)
    )


def run_pair(api, namespace, container):
    api.create(kinds.SERVICE.new("peers", namespace, spec={"clusterIP": "None"}))
    api.create(job("pair", namespace, 2, gpus=0, subdomain="peers", container=container))
    return endings(api, namespace, 2)


def test_a_command_gets_its_env_and_files_and_its_exit_code_is_real(api, namespace):
    api.create(kinds.SECRET.new("hub", namespace, stringData={"token": "$(POD)"}))
    api.create(kinds.CONFIG_MAP.new("files", namespace, data={"a.txt": "from a file"}))
    env = [
        field("POD", "metadata.name"),
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
        {"name": "TEXT", "value": "$(POD) $$(POD) $$$(POD) $(LATER)"},
        {"name": "LATER", "value": "/etc/app/a.txt"},
    ]
    script = """
import json, os, sys
env = os.environ
print(json.dumps([env["TOKEN"], env["TEXT"], open(env["LATER"]).read(), sys.argv[1:]]))
open("/dev/termination-log", "w").write("gave up")
sys.exit(7)
"""
    container = {"env": env, "args": ["$(POD)", "$$(POD)", "/etc/application"]}
    container["volumeMounts"] = [{"name": "files", "mountPath": "/etc/app"}]
    volumes = [{"name": "files", "configMap": {"name": "files"}}]
    run(api, namespace, "python", "-c", script, container=container, volumes=volumes)

    [(ending, log)] = endings(api, namespace)
    assert (ending["exitCode"], ending["message"]) == (7, "gave up")
    arguments = ["one", "$(POD)", "/etc/application"]
    assert json.loads(log) == ["$(POD)", "one $(POD) $one $(LATER)", "from a file", arguments]


def test_a_command_that_does_not_exist_is_a_start_error(api, namespace):
    run(api, namespace, "no-such-program")
    [(ending, _)] = endings(api, namespace)
    assert (ending["exitCode"], ending["reason"]) == (128, "StartError")


def test_deletion_sends_sigterm_and_then_sigkill(api, namespace):
    script = "trap 'echo ignoring' TERM; echo up; while :; do sleep 0.1; done"
    created = run(api, namespace, "sh", "-c", script, terminationGracePeriodSeconds=1)
    api.patch(kinds.POD, "one", namespace, {"metadata": {"finalizers": ["example.com/keep"]}})
    wait_until(lambda: api.list(kinds.POD, namespace, fields="status.phase=Running"))
    wait_until(lambda: "up" in output(api, created))
    api.delete(created)
    [(ending, log)] = endings(api, namespace)
    assert ending["exitCode"] == 137 and "ignoring" in log


def test_a_peers_name_leads_to_the_peer(api, namespace, free_port):
    env = [
        {"name": "LEADER", "value": f"pair-0.peers.{namespace}.svc.cluster.local"},
        {"name": "PORT", "value": str(free_port)},
        field("ME", "status.podIP"),
    ]
    leader, _ = run_pair(api, namespace, {"command": ["python3", "-c", PEERS], "env": env})
    assert leader[1] == "pair-1\n"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_torchrun_all_reduces_over_two_nodes(api, namespace, free_port):
    rendezvous = ["--master-addr=pair-0.peers", f"--master-port={free_port}"]
    shape = ["--nnodes=2", "--node-rank=$(JOB_COMPLETION_INDEX)"]
    command = ["torchrun", *rendezvous, *shape, "--no-python", "python", "-c", ALL_REDUCE]
    for ending, log in run_pair(api, namespace, {"command": command}):
        assert ending["exitCode"] == 0 and "sum 3" in log, log


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
