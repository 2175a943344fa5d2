"""What pods are given depends on the namespace: its Pod Security level, and its volume claims."""

import pytest

from e2e.runs import live_pods, quiet, service
from launcher import Volume
from launcher.kube import kinds
from launcher.kube.objects import dig


@pytest.mark.parametrize(("level", "added"), [("privileged", ["IPC_LOCK"]), ("baseline", None)])
def test_rdma_pods_get_ipc_lock_where_admitted(sandbox, api, namespace, launcher, level, added):
    sandbox.add_nodes("h200", 1, resources={"rdma/ib": 8})
    enforced = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
    api.patch(kinds.NAMESPACE, namespace, None, enforced)
    workload = service(prefill=0, decode_nodes=1, resources={"rdma/ib": 1})
    status = launcher.submit(workload, on_event=quiet).status()

    [pod] = live_pods(api, namespace)
    assert dig(pod["spec"]["containers"][0], "securityContext", "capabilities", "add") == added
    assert any("IPC_LOCK" in note for note in status.notes) == (added is None)


def test_only_a_cache_that_the_run_makes_changes_owner(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 2)
    cache = {"model_cache": "c", "volumes": [Volume(claim="c", mount="/model-cache", size="1Gi")]}
    for name in ("first", "second"):
        launcher.submit(service(name, prefill=0, decode_nodes=1, **cache), on_event=quiet)
    pods = sorted(live_pods(api, namespace), key=lambda pod: pod["metadata"]["name"])
    assert [pod["spec"]["securityContext"].get("fsGroup") for pod in pods] == [1000, None]


def test_submit_and_status_say_when_prefill_and_decode_share_no_rack(sandbox, launcher, capsys):
    sandbox.add_rack("a", 2)
    sandbox.add_rack("b", 1)
    run = launcher.submit(service(prefill=1))
    for shown in (capsys.readouterr().err, " ".join(str(run.status()).split())):
        assert "No KV transfer will be on NVLink" in shown and 'placement="one-rack"' in shown
