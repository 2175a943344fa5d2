"""Containers that really run."""

import json
import socket
import subprocess
import sys

import pytest

from e2e.support import ROOT, job, pod, wait_until
from launcher.cluster.api import path_of
from launcher.kube import kinds
from launcher.kube.objects import name_of
from launcher.kube.pods import is_finished
from launcher.sandbox import Sandbox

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

needs_namespaces = pytest.mark.skipif(
    subprocess.run("unshare -Urnm true", shell=True, capture_output=True).returncode != 0,
    reason="needs user namespaces",
)
NO_NAMESPACES = "import e2e.sandbox.test_execution as this; this.without_namespaces()"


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


@needs_namespaces  # to forbid any more of them
def test_without_namespaces_paths_and_names_are_replaced():
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "-Ur", "sh", "-c", forbid, "-", sys.executable, "-c", NO_NAMESPACES]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def without_namespaces():
    with Sandbox(racks=0, execute=True, durations={"pull": 0}) as sandbox:
        api = sandbox.api
        api.create(kinds.SERVICE.new("peers", "default", spec={"clusterIP": "None"}))
        api.create(kinds.CONFIG_MAP.new("files", "default", data={"a": "text"}))
        script = "cat /etc/app/a; echo '' pair-0.peers; printf bye > /dev/termination-log"
        mounts = {"volumeMounts": [{"name": "files", "mountPath": "/etc/app"}]}
        volumes = [{"name": "files", "configMap": {"name": "files"}}]
        run(api, "default", "sh", "-c", script, container=mounts, volumes=volumes)
        [(ending, log)] = endings(api, "default")
        assert log.startswith("text 127.") and ending["message"] == "bye", (log, ending)

        sandbox.add_image("worker:*", env={"A": "1"})
        run(api, sandbox.add_namespace("image"), "true")
        [(ending, _)] = endings(api, "image")
        assert "needs user namespaces" in ending["message"], ending


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
