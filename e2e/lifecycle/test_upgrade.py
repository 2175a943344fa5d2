"""A service that release c999247 started, from its stored record and objects."""

import json

from e2e.runs import contents, live_pods, quiet, uids
from e2e.support import ROOT, ready_pods, wait_until
from launcher import Launcher
from launcher.kube import kinds, labels
from launcher.kube.objects import labels_of, owner_reference
from launcher.spec.document import from_document

STORED = ROOT / "tests" / "stored" / "service-1.jsonl"


def recipe(pod):
    """What a replica runs, without what tells replicas apart."""
    spec, own = pod["spec"], ("LAUNCHER_REPLICA", "LAUNCHER_LEADER_ADDR")
    (main,) = spec["containers"]
    env = [entry for entry in main["env"] if entry["name"] not in own]
    mounts = [m for m in main["volumeMounts"] if not m["name"].startswith("kube-api-access")]
    return main | {"env": env, "volumeMounts": mounts}, spec.get("securityContext")


def recipes(pods):
    return {labels_of(pod)[labels.POD_INDEX]: recipe(pod) for pod in pods}


def test_it_is_attached_to_scaled_and_deleted_without_a_pod_being_replaced(sandbox, api):
    sandbox.add_rack("a", 8)
    namespace = sandbox.add_namespace("upgrade")  # part of the labels
    stored, *objects = map(json.loads, STORED.read_text().splitlines())
    owner = owner_reference(api.create(stored))
    for obj in objects:
        obj["metadata"]["ownerReferences"] = [owner]
        api.create(obj)
    before = uids(wait_until(lambda: len(found := ready_pods(api, namespace)) == 5 and found))
    workload = from_document(json.loads(stored["data"]["workload.json"]))
    launcher = Launcher(kubeconfig=sandbox.kubeconfig, namespace=namespace)

    run = launcher.submit(workload, on_event=quiet)
    assert uids(live_pods(api, namespace)) == before
    assert run.scale(decode=2, on_event=quiet).ready == 7
    assert uids(live_pods(api, namespace)) > before
    old, added = (recipes(live_pods(api, namespace, role="decode", replica=n)) for n in (0, 1))
    assert added == old and len(old) == 2
    assert labels_of(api.get(kinds.CONFIG_MAP, "launcher-chat", namespace))[labels.RECORD] == "1"
    run.scale(decode=1, on_event=quiet)
    assert uids(live_pods(api, namespace)) == before

    assert run.delete(on_event=quiet)
    wait_until(lambda: not contents(api, namespace))

    # The control: the same workload, begun now, is rendered differently.
    launcher.submit(workload, on_event=quiet)
    assert recipes(live_pods(api, namespace, role="decode")) != old
    assert labels_of(api.get(kinds.CONFIG_MAP, "launcher-chat", namespace))[labels.RECORD] == "2"
