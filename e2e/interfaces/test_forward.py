"""Reaching a service from this machine, through the API server's port-forward."""

import contextlib
import gc
import http.client
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from e2e.runs import NEVER, live_pods, quiet, service, training
from e2e.sandbox.test_execution import needs_namespaces
from e2e.support import wait_until
from launcher import ClusterError, InvalidInput, Launcher, Refused, Role, forward
from launcher.kube import kinds

pytestmark = needs_namespaces

SERVER = """
import os, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
together, go_on = threading.Barrier(16), threading.Event()

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if self.path == "/together":
            together.wait()
        elif self.path == "/go-on":
            go_on.set()
        elif self.path in ("/stream", "/endless"):
            self.wfile.write(b"first\\n")
            (go_on if self.path == "/stream" else threading.Event()).wait()
        self.wfile.write(os.environ["UID"].encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
UID = {"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}


@pytest.fixture(autouse=True)
def rack(sandbox):
    sandbox.add_rack("a", 3)


@pytest.fixture
def run(sandbox, launcher):
    sandbox.configure(execute=True)
    frontend = Role(
        command=["python", "-c", SERVER],
        readiness_probe={"tcpSocket": {"port": 8000}, "periodSeconds": 1},
        pod_patch={"spec": {"containers": [{"name": "main", "env": [UID]}]}},
    )
    return launcher.submit(service(prefill=0, decode_nodes=1, frontend=frontend), on_event=quiet)


def connect(url):
    return contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=90))


def fetch(url, path="/", body=None):
    with connect(url) as connection:
        connection.request("POST" if body else "GET", path, body)
        with connection.getresponse() as answer:
            return answer.status, answer.read()


def sockets():
    found = set()
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(os.readlink(fd))
    return {each for each in found if each.startswith("socket:")}


def test_requests_stream_run_side_by_side_and_leave_nothing_behind(run, kubeconfig):
    threads, held = set(threading.enumerate()), sockets()
    large = os.urandom(4 << 20)
    gc.disable()  # or it might close what we leak
    with contextlib.ExitStack() as stack:
        stack.callback(gc.enable)
        with Launcher(kubeconfig=kubeconfig) as own, own.get(run.name).forward() as url:
            assert url.startswith("http://127.0.0.1:")
            assert fetch(url, body=large) == (200, large)
            with ThreadPoolExecutor(16) as pool:  # none is answered until all have arrived
                assert len(set(pool.map(fetch, [url] * 16, ["/together"] * 16))) == 1

            streams = []
            for path in ("/stream", "/endless"):
                connection = stack.enter_context(connect(url))
                connection.request("GET", path)
                streams.append(stack.enter_context(connection.getresponse()))
                assert streams[-1].readline() == b"first\n"
            _, uid = fetch(url, "/go-on")
            assert streams[0].read() == uid

        assert set(threading.enumerate()) <= threads
        assert streams[1].read() == b""
        with pytest.raises(ConnectionRefusedError):
            fetch(url)
        for stream in streams:
            stream.close()
        assert sockets() <= held


def test_the_default_timeout_of_sockets_cuts_no_answer(run):
    with run.forward() as url:
        socket.setdefaulttimeout(1e-6)
        try:
            assert fetch(url)[0] == 200
        finally:
            socket.setdefaulttimeout(None)


def test_the_command_outlives_a_frontend(run, cli, api, namespace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = cli("forward", run.name, "--port", port, expect=2).stderr
    assert f"127.0.0.1:{port}: Address already in use. Choose another port" in refusal

    command = cli.start("forward", run.name, "-o", "json")
    url = json.loads(command.stdout.readline())["url"]
    (old,) = live_pods(api, namespace, role="frontend")
    assert fetch(url) == (200, old["metadata"]["uid"].encode())

    api.delete(old)
    answer = fetch(url)
    (new,) = live_pods(api, namespace, role="frontend")
    assert answer == (200, new["metadata"]["uid"].encode())
    assert new["metadata"]["uid"] != old["metadata"]["uid"]

    command.send_signal(signal.SIGINT)
    assert "Traceback" not in command.communicate()[1]
    assert command.returncode == 130


def test_it_takes_the_right_of_the_user_whom_the_kubeconfig_impersonates(
    run, api, namespace, kubeconfig, tmp_path
):
    def grant(name, subject, resources):
        rule = {"apiGroups": [""], "resources": resources, "verbs": ["get", "list", "create"]}
        api.create(kinds.ROLE.new(name, namespace, rules=[rule]))
        role = {"kind": "Role", "name": name}
        api.create(kinds.ROLE_BINDING.new(name, namespace, roleRef=role, subjects=[subject]))

    settings = yaml.safe_load(kubeconfig.read_text())
    settings["users"][0]["user"] |= {"as": "ada", "as-groups": ["staff", "guests"]}
    (tmp_path / "ada").write_text(json.dumps(settings))
    ada = Launcher(kubeconfig=tmp_path / "ada")

    grant("read", {"kind": "User", "name": "ada"}, ["configmaps", "services", "pods"])
    wait_until(lambda: ada._api.may("list", kinds.POD, namespace))
    with pytest.raises(ClusterError, match="pods/portforward") as refused:
        ada.get(run.name).forward().__enter__()
    assert refused.value.code == "forbidden"

    grant("forward", {"kind": "Group", "name": "staff"}, ["pods/portforward"])
    wait_until(lambda: ada._api.may("get", kinds.POD, namespace, "portforward"))
    with ada.get(run.name).forward() as url:
        assert fetch(url)[0] == 200


def test_what_cannot_be_forwarded_says_why(sandbox, launcher, api, namespace, monkeypatch):
    job = launcher.submit(training(nodes=1), on_event=quiet)
    with pytest.raises(InvalidInput, match="job is a training job"), job.forward():
        pass
    for port in (-1, 65536, "80", True):
        with pytest.raises(InvalidInput, match="from 1 to 65535"), job.forward(port):
            pass

    def cause():
        status, body = fetch(url, body=bytes(1 << 20))
        assert status == 503
        return json.loads(body)["error"]["message"]

    sandbox.configure(execute=True)
    deaf = service(prefill=0, decode_nodes=1, command=["sleep", "infinity"])
    run = launcher.submit(deaf, on_event=quiet)
    monkeypatch.setattr(forward, "PATIENCE", 0)
    with run.forward() as url:
        assert "refused" in cause().lower()
        sandbox.configure(pull=NEVER)
        api.delete(*live_pods(api, namespace, role="decode"))
        assert "launcher why svc" in cause()
        with pytest.raises(Refused, match="No pod behind svc's endpoint") as refused, run.forward():
            pass
        assert refused.value.retryable
        run.stop(on_event=quiet)
        assert "not serving (Stopped)" in cause()
