"""Chat requests through Dynamo's real frontend, to mockers in the pods that launcher rendered."""

import random
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3

from e2e.runs import example, live_pods, quiet, racks_of, uids
from e2e.sandbox.test_execution import needs_namespaces
from e2e.support import FULL, ROOT, repeats, wait_until
from launcher.kube import kinds
from launcher.placement import hardware
from launcher.sandbox import dynamo

pytestmark = needs_namespaces

SERVICE = example("chat")
WORDS = ["rack", "tray", "node", "pod", "gang", "link", "cache", "token", "model", "queue"]


@pytest.fixture(scope="module", autouse=True)
def installed():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_HUB_OFFLINE")
        dynamo.environment()


@pytest.fixture
def racks(sandbox):
    sandbox.configure(execute=True)
    sandbox.add_dynamo()
    sandbox.add_rack("a", 3)
    sandbox.add_rack("b", 3)


class Traffic:
    def __init__(self, url, api, namespace):
        self.url, self.api, self.namespace = url, api, namespace
        self.http = urllib3.PoolManager(maxsize=8, timeout=90, retries=False)
        self.random = random.Random(0)

    def ask(self, _=None):
        """The ids of the prefill and the decode that answered, or a failure's HTTP status."""
        request = {
            "model": SERVICE.model,
            "messages": [{"role": "user", "content": " ".join(self.random.choices(WORDS, k=600))}],
            "max_tokens": 4,
            "nvext": {"extra_fields": ["worker_id"]},
        }
        answer = self.http.request("POST", f"{self.url}/v1/chat/completions", json=request)
        if answer.status != 200:
            return answer.status
        ids = answer.json()["nvext"]["worker_id"]
        return ids.get("prefill_worker_id"), ids["decode_worker_id"]

    def find(self, workers):
        """Wait until the frontend lists that many, and note the rack of each one's node."""

        def listed():
            known = self.http.request("GET", f"{self.url}/health").json()["instances"]
            known = [each for each in known if each["endpoint"] == "generate"]
            return len(known) == workers and known

        known = wait_until(listed)
        pods = {p["status"].get("podIP"): p for p in live_pods(self.api, self.namespace)}
        self.racks = {
            each["instance_id"]: racks_of([pods[each["transport"]["tcp"].partition(":")[0]]]).pop()
            for each in known
        }
        return self

    def warm_up(self):
        """The frontend lists a worker before it routes to it, so wait until each has answered."""
        unseen = set(self.racks)

        def all_have_answered():
            if isinstance(ids := self.ask(), tuple):
                unseen.difference_update(ids)
            return not unseen

        wait_until(all_have_answered)
        return self

    def send(self, requests, at_once=1):
        """Counts of "PREFILL'S RACK to DECODE'S RACK", and of failures' statuses."""
        with ThreadPoolExecutor(at_once) as pool:
            counts = Counter(
                " to ".join(self.racks[id] for id in ids) if isinstance(ids, tuple) else ids
                for ids in pool.map(self.ask, range(requests))
            )
        print(dict(counts))
        return counts


def remove(api, pods):
    for pod in pods:
        api.delete(pod)
    wait_until(lambda: not uids(pods) & uids(api.list(kinds.POD, pod["metadata"]["namespace"])))


def keep_down(sandbox, namespace, rack):
    decode = [
        p for p in live_pods(sandbox.api, namespace, role="decode") if racks_of([p]) == {rack}
    ]
    for pod in decode:
        sandbox.cordon(pod["spec"]["nodeName"])
    remove(sandbox.api, decode)


def test_requests_stay_in_a_rack_and_outlive_a_decode_and_a_frontend(
    racks, sandbox, launcher, api, namespace
):
    run = launcher.submit(SERVICE, require_all=True, on_event=quiet)
    with run.forward() as url:
        traffic = Traffic(url, api, namespace)
        # One at a time: the router leaves a rack whose decode has over twice another's load.
        assert traffic.find(4).warm_up().send(200).keys() == {"a to a", "b to b"}

        keep_down(sandbox, namespace, "b")
        assert traffic.find(3).send(60, at_once=8).keys() == {"a to a", "b to a"}
        assert run.status().driver is None

        remove(api, live_pods(api, namespace, role="frontend"))
        traffic.http.clear()
        assert traffic.find(3).warm_up().send(10).keys() <= {"a to a", "b to a"}


def test_control_the_first_rendering_crosses_racks(racks, launcher, api, namespace, monkeypatch):
    monkeypatch.setattr(hardware, "RENDERING", 1)
    with launcher.submit(SERVICE, require_all=True, on_event=quiet).forward() as url:
        traffic = Traffic(url, api, namespace).find(4).warm_up()
        # Prefill and decode each take turns, and requests that come singly keep the two in step.
        wait_until(lambda: traffic.send(repeats(200, 40), at_once=8).keys() & {"a to b", "b to a"})


@pytest.mark.skipif(not FULL, reason="set LAUNCHER_E2E_FULL=1: it takes another launch")
def test_control_a_required_rack_fails_requests_once_its_decode_is_down(
    racks, sandbox, launcher, api, namespace
):
    strict = SERVICE.model_copy(update={"env": {"DYN_KV_TRANSFER_ENFORCEMENT": "required"}})
    with launcher.submit(strict, require_all=True, on_event=quiet).forward() as url:
        traffic = Traffic(url, api, namespace).find(4).warm_up()
        assert traffic.send(200, at_once=8).keys() == {"a to a", "b to b"}
        keep_down(sandbox, namespace, "b")
        assert traffic.find(3).send(60).keys() == {"a to a", 500}


@pytest.mark.skipif(not FULL, reason="set LAUNCHER_E2E_FULL=1: it takes another launch")
@pytest.mark.crds("dynamo/nvidia.com_dynamoworkermetadatas.yaml")
def test_workers_are_found_through_kubernetes(racks, launcher, api, namespace):
    service = SERVICE.model_copy(update={"engine": "vllm", "discovery": "kubernetes"})
    with launcher.submit(service, require_all=True, on_event=quiet).forward() as url:
        traffic = Traffic(url, api, namespace).find(4).warm_up()
        assert traffic.send(200).keys() == {"a to a", "b to b"}


@pytest.mark.skipif(not FULL, reason="set LAUNCHER_E2E_FULL=1: it starts sandboxes of its own")
@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_the_command_line_alone_reaches_an_aggregated_service(cli, engine):
    kubeconfig = cli("sandbox", "up", "--dynamo").stdout.strip()
    try:
        changes = [f"engine={engine}", "prefill=null", "decode.replicas=1", "decode.gpus=4"]
        sets = [f"--set={change}" for change in changes]
        cli("submit", ROOT / "examples" / "chat.py", *sets, "--kubeconfig", kubeconfig)
        url = cli.start("forward", "chat", "--kubeconfig", kubeconfig).stdout.readline().strip()
        traffic = Traffic(url, None, None)
        wait_until(lambda: isinstance(traffic.ask(), tuple))
    finally:
        cli("sandbox", "down")


def test_make_chat_prints_a_reply():
    command = ["make", "chat", "--old-file=.venv/installed", f"BIN={Path(sys.executable).parent}"]
    shown = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert re.findall(r"^(rack-\d) .*3 of 3 nodes", shown, re.M) == ["rack-1", "rack-2"]
    assert re.search(rf"^{SERVICE.model}, in [1-9]\d* tokens from a mocker:\n['\"].+", shown, re.M)
