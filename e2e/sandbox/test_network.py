"""The network, probes and files of pods that really run."""

import hashlib
import http.client
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from kubernetes import client, config, stream

from e2e.sandbox.test_execution import endings, needs_namespaces, run
from e2e.support import pod, ready_pods, wait_until
from launcher.errors import InvalidInput
from launcher.kube import kinds
from launcher.kube.objects import name_of
from launcher.kube.pods import is_ready

pytestmark = needs_namespaces

PORT = 18731
SERVER = f"""
import http.server, os, socket
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(503 if os.environ.get("SICK") else 200, socket.gethostname().encode())
    def do_POST(self):
        self.answer(200, self.rfile.read(int(self.headers["Content-Length"])))
    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
http.server.ThreadingHTTPServer(("0.0.0.0", {PORT}), Handler).serve_forever()
"""
GET = """
import json, os, socket, sys, time, urllib.request
def get(host):
    return urllib.request.urlopen(f"http://{host}", timeout=30).read().decode()
"""


@pytest.fixture(autouse=True)
def execute(sandbox):
    sandbox.configure(execute=True)


def serve(api, namespace, name, **env):
    container = {
        "command": ["python", "-c", SERVER],
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "ports": [{"name": "web", "containerPort": PORT}],
        "readinessProbe": {"httpGet": {"port": "web"}, "periodSeconds": 1},
    }
    api.create(pod(name, namespace, gpus=0, labels={"role": "web"}, container=container))


def result(api, namespace, script, *args, **options):
    run(api, namespace, "python", "-c", script, *args, **options)
    [(ending, log)] = endings(api, namespace)
    assert ending["exitCode"] == 0, (ending, log)
    return json.loads(log)


def events(api, namespace, reason):
    return [e["message"] for e in api.list(kinds.EVENT, namespace) if e["reason"] == reason]


def forward(sandbox, namespace, name, port):
    core = client.CoreV1Api(config.new_client_from_config(str(sandbox.kubeconfig)))
    call = core.connect_get_namespaced_pod_portforward
    return stream.portforward(call, name, namespace, ports=str(port))


def test_pods_share_a_port_and_a_service_leads_to_the_ready_ones(api, namespace):
    ports = [{"port": 80, "targetPort": "web"}]
    for name, role in (("web", "web"), ("empty", "nobody")):
        spec = {"selector": {"role": role}, "ports": ports}
        api.create(kinds.SERVICE.new(name, namespace, spec=spec))
    serve(api, namespace, "a")
    serve(api, namespace, "b")
    serve(api, namespace, "sick", SICK="1")
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)
    wait_until(lambda: any("statuscode: 503" in e for e in events(api, namespace, "Unhealthy")))
    addresses = {name_of(p): p["status"]["podIP"] for p in ready_pods(api, namespace)}
    script = f"""{GET}
while socket.socket().connect_ex(("web", 80)):
    time.sleep(0.05)
seen = []
while len(seen) < 30 or len(set(seen)) < 2:
    seen.append(get("web"))
try:
    unknown = socket.gethostbyname("absent.{namespace}.svc.cluster.local.")
except socket.gaierror:
    unknown = None
print(json.dumps({{
    "direct": [get(address + ":{PORT}") for address in sys.argv[1:]],
    "service": sorted(set(seen)),
    "names": [socket.gethostbyname("web.{namespace}" + end) for end in ("", ".svc.cluster.local")],
    "empty": os.strerror(socket.socket().connect_ex(("empty", 80))),
    "unknown": unknown,
}}))
"""
    assert result(api, namespace, script, addresses["a"], addresses["b"]) == {
        "direct": ["a", "b"],
        "service": ["a", "b"],
        "names": [api.get(kinds.SERVICE, "web", namespace)["spec"]["clusterIP"]] * 2,
        "empty": "Connection refused",
        "unknown": None,
    }
    assert f":{PORT:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text()


def test_port_forward_reaches_a_pod_through_the_api_server(sandbox, api, namespace):
    serve(api, namespace, "a")
    api.create(pod("simulated", namespace, gpus=0))
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)
    body = hashlib.shake_128().digest(3 << 20)
    connection = http.client.HTTPConnection("a")
    connection.sock = forward(sandbox, namespace, "a", PORT).socket(PORT)
    connection.request("POST", "/", body)
    assert connection.getresponse().read() == body

    closed = forward(sandbox, namespace, "a", 81)
    assert "refused" in wait_until(lambda: closed.error(81))
    with pytest.raises(client.ApiException, match="runs no command"):
        forward(sandbox, namespace, "simulated", PORT)


def test_probes_count_to_their_thresholds(api, namespace):
    def probe(name, passes, **fields):
        script = f"echo >> /data/{name}; n=$(wc -l < /data/{name}); {passes}"
        return {"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, **fields}

    def start(name, **probes):
        script = "trap 'cd /data; grep -c ^ -H *; exit 9' TERM; sleep 600 & wait"
        mounts = [{"name": "data", "mountPath": "/data"}]
        container = {"command": ["sh", "-c", script], "volumeMounts": mounts, **probes}
        fields = {"restartPolicy": "Never", "volumes": [{"name": "data", "emptyDir": {}}]}
        api.create(pod(name, namespace, gpus=0, container=container, **fields))

    start(
        "never-starts",
        startupProbe=probe("startup", "false", failureThreshold=2),
        livenessProbe=probe("liveness", "true"),
    )
    start(
        "recovers-once",
        startupProbe=probe("startup", "[ $n = 2 ]", failureThreshold=2),
        livenessProbe=probe("liveness", "[ $n = 2 ]", failureThreshold=2),
    )
    assert [log.split() for _, log in endings(api, namespace, 2)] == [
        ["startup:2"],
        ["liveness:4", "startup:2"],
    ]
    assert sorted(events(api, namespace, "Killing")) == [
        "Container main failed liveness probe, will be restarted",
        "Container main failed startup probe, will be restarted",
    ]


def test_a_port_that_closes_makes_its_pod_unready_and_restarts_it(api, namespace):
    script = f"""
import socket, time
with socket.create_server(("", {PORT})):
    while open("/etc/pod/open").read() == "yes":
        time.sleep(0.05)
time.sleep(600)
"""
    probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 1}
    item = {"path": "open", "fieldRef": {"fieldPath": "metadata.labels['open']"}}
    volumes = [{"name": "pod", "downwardAPI": {"items": [item]}}]
    mounts = [{"name": "pod", "mountPath": "/etc/pod"}]
    container = {"command": ["python", "-c", script], "volumeMounts": mounts}
    container["readinessProbe"] = probe
    for name, more in (("unready", {}), ("restarted", {"livenessProbe": probe})):
        if more:
            more["startupProbe"] = probe | {"failureThreshold": 90}
        options = {"labels": {"open": "yes"}, "volumes": volumes, "container": container | more}
        api.create(pod(name, namespace, gpus=0, **options))
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)
    for name in ("unready", "restarted"):
        api.patch(kinds.POD, name, namespace, {"metadata": {"labels": {"open": "no"}}})

    def restarts(name):
        return api.get(kinds.POD, name, namespace)["status"]["containerStatuses"][0]["restartCount"]

    wait_until(lambda: restarts("restarted") == 1)
    wait_until(lambda: not is_ready(api.get(kinds.POD, "unready", namespace)))
    assert restarts("unready") == 0


def test_volumes_are_at_their_paths_and_the_machine_is_unchanged(api, namespace, tmp_path):
    (tmp_path / "there").write_text("the machine's")
    item = {"path": "rack", "fieldRef": {"fieldPath": "metadata.labels['rack']"}}
    volumes = [{"name": "labels", "downwardAPI": {"items": [item]}}, {"name": "empty"}]
    mounts = [
        {"name": "labels", "mountPath": "/etc/sandbox-test/topology"},
        {"name": "labels", "mountPath": f"{tmp_path}/new/file", "subPath": "rack"},
        {"name": "empty", "mountPath": "/var/run/sandbox-test"},
        {"name": "empty", "mountPath": str(Path(sys.prefix).parent)},  # above Python itself
    ]
    script = """
import json, os, pty, sys
pty.openpty()
open("/var/run/sandbox-test/written", "w").close()
paths = ["/etc/sandbox-" + "test/topology/rack", sys.argv[1] + "/new/file", sys.argv[1] + "/there"]
print(json.dumps([open(path).read() for path in paths]))
"""
    if mounts[-1]["mountPath"] == "/":
        mounts.pop()
    options = {"labels": {"rack": "7"}, "volumes": volumes, "container": {"volumeMounts": mounts}}
    assert result(api, namespace, script, str(tmp_path), **options) == ["7", "7", "the machine's"]
    assert list(tmp_path.iterdir()) == [tmp_path / "there"]
    assert not Path("/etc/sandbox-test").exists() and not Path("/run/sandbox-test").exists()


def test_an_image_provides_programs_and_env_under_the_pods_own(sandbox, api, namespace, tmp_path):
    (tmp_path / "python").write_text('#!/bin/sh\necho "[$A, $B]"\n')
    (tmp_path / "python").chmod(0o755)
    sandbox.add_image("worker:*", bin=tmp_path, env={"A": "1", "B": "2"})
    sandbox.add_image("other:*", env={"A": "4"})
    container = {"env": [{"name": "B", "value": "3"}]}
    assert result(api, namespace, "", container=container) == [1, 3]
    with pytest.raises(InvalidInput, match="is not a folder"):
        sandbox.add_image("*", bin=tmp_path / "absent")


def test_a_pod_reaches_the_api_as_its_service_account(api, namespace):
    script = """
import json
from kubernetes import client, config
config.load_incluster_config()
print(json.dumps(client.AuthenticationV1Api().create_self_subject_review({}).status.user_info.username))
"""
    assert result(api, namespace, script) == f"system:serviceaccount:{namespace}:default"


def test_a_pod_reaches_what_the_machine_serves_on_loopback_if_it_names_it(api, namespace):
    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nfrom the machine")

    with HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        script = GET + "print(json.dumps(get(sys.argv[1])))"
        answer = result(api, namespace, script, f"localhost:{server.server_port}")
        server.shutdown()
    assert answer == "from the machine"


def test_readiness_needs_its_successes_in_a_row(api, namespace):
    count = 'echo >> "$TMPDIR/n"; n=$(wc -l < "$TMPDIR/n"); [ $n != 2 ]'
    probe = {"exec": {"command": ["sh", "-c", count]}, "periodSeconds": 1, "successThreshold": 2}
    script = """trap 'wc -l < "$TMPDIR/n"; exit' TERM; sleep 600 & wait"""
    created = run(api, namespace, "sh", "-c", script, container={"readinessProbe": probe})
    api.patch(kinds.POD, "one", namespace, {"metadata": {"finalizers": ["example.com/keep"]}})
    wait_until(lambda: ready_pods(api, namespace))
    api.delete(created)
    [(_, log)] = endings(api, namespace)
    assert int(log) >= 4


def test_etcd_runs_from_the_sandboxs_own_program(api, namespace):
    url = "http://0.0.0.0:2379"
    urls = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}"]
    container = {
        "command": ["etcd", "--data-dir=/data/etcd", *urls],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 2379}, "periodSeconds": 1},
    }
    api.create(pod("etcd", namespace, gpus=0, container=container))
    wait_until(lambda: ready_pods(api, namespace))
