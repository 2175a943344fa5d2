import hashlib
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from launcher import Disaggregated, Fleet, Launcher, Role, Volume
from launcher.render.engines import NEW_VOLUMES
from tests.test_engines import launch_of, template

NEW = {"options": {NEW_VOLUMES: "true"}}
READ_ONLY = [Volume(claim="models", mount="/model-cache", read_only=True)]
SHARE = {"spec": {"volumes": [{"name": "data", "nfs": {"server": "s", "path": "/"}}]}}


def pod(role="decode", **fields):
    fields = {"model": "org/m", "model_cache": "models", **fields}
    return template(launch_of("sglang", Role(gpus=4), **fields), role)["spec"]


@pytest.mark.parametrize(
    ("fields", "group"),
    [
        ({"choices": NEW}, 1000),
        ({}, None),
        ({"choices": NEW, "pod_patch": SHARE}, None),
        ({"choices": NEW, "pod_patch": {"spec": {"securityContext": {"fsGroup": 7}}}}, 7),
        ({"choices": NEW, "pod_patch": {"spec": {"securityContext": {"fsGroup": None}}}}, None),
    ],
)
def test_only_new_volumes_are_handed_to_the_group(fields, group):
    context = pod(**fields)["securityContext"]
    assert (context.get("fsGroup"), context["supplementalGroups"]) == (group, [1000])


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "frontend"},
        {"model_cache": None},
        {"model": "/model-cache/m"},
        {"volumes": READ_ONLY},
        {"command": ["serve"]},
        {"args": ["--load-format=dummy"]},
        {"args": ["--model", "/elsewhere"]},
    ],
)
def test_nothing_is_downloaded_that_the_engine_might_not_use(fields):
    assert "initContainers" not in pod(**fields)


def test_the_download_has_the_engines_secrets_and_limits_but_no_device():
    spec = pod(secrets=["hf-token"], resources={"memory": "1Gi", "rdma/ib": 1})
    [download], [main] = spec["initContainers"], spec["containers"]
    for key in ("image", "env", "envFrom", "volumeMounts"):
        assert download[key] == main[key]
    assert download["resources"] == {"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}}


class Hub(BaseHTTPRequestHandler):
    """The Hub's API for one model. No file is sent until every client has listed the model."""

    def do_HEAD(self):
        self.answer(self.path.encode())

    def do_GET(self):
        names = ["config.json", "a.safetensors", "b.safetensors", "original/a.pth"]
        body = self.path.encode()
        if "/tree/" in self.path:
            files = [{"type": "file", "path": n, "size": 1, "oid": "0" * 40} for n in names]
            body = json.dumps(files).encode()
        elif self.path.startswith("/api/models/"):
            self.server.arrivals.wait(120)
            siblings = [{"rfilename": name} for name in names]
            body = json.dumps({"id": "org/m", "sha": "c" * 40, "siblings": siblings}).encode()
        elif "/resolve/" in self.path:
            self.server.fetched.append(self.path.rpartition("/")[2])
        self.answer(body)
        self.wfile.write(body)

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()


def test_pods_that_start_together_fetch_each_file_once(tmp_path):
    pods = 4
    [download] = pod()["initContainers"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.fetched, hub.arrivals = [], threading.Barrier(pods)
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {
            "PATH": os.defpath,
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        command = [sys.executable, *download["command"][1:]]
        running = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(pods)]
        assert [process.communicate()[0] for process in running] == [b""] * pods
        hub.shutdown()
    assert Counter(hub.fetched) == {"config.json": 1, "a.safetensors": 1, "b.safetensors": 1}
    offline = subprocess.run(
        [*command[:-1], "org/other"], env=env | {"HF_HUB_OFFLINE": "1"}, capture_output=True
    )
    assert offline.returncode == 0 and b"Leaving the download" in offline.stdout


@pytest.mark.parametrize(("cache", "noted"), [("models", False), ("model", True), (None, False)])
def test_the_plan_says_when_a_volume_takes_the_caches_place(cache, noted):
    service = Disaggregated(
        name="s", image="i", decode=Role(gpus=4), volumes=READ_ONLY, model_cache=cache
    )
    notes = " ".join(Launcher().plan(service, fleet=Fleet()).notes)
    assert ("takes the place of model_cache" in notes) == noted
