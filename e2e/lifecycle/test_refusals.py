"""What is known beforehand stops a launch before any object exists."""

import pytest

from e2e.runs import contents, quiet, service, training
from e2e.support import wait_until
from launcher import Refused, Secret, Volume
from launcher.kube import kinds, labels

QUOTA = {"hard": {"requests.nvidia.com/gpu": "16"}}

CASES = {
    "never-fits": (
        service(decode_nodes=7),
        "needs 7 nodes of 4 GPUs in one rack.*room for 6.*gpus=24",
    ),
    "quota-exceeded": (training(nodes=5), "needs 20 of requests.nvidia.com/gpu.*allows 16"),
    "missing-secret": (
        service(secrets=[Secret(name="hf", key="tokn")]),
        "no key tokn; it has token",
    ),
    "missing-volume": (service(model_cache="weights"), "weights does not exist"),
    "missing-storage-class": (
        service(volumes=[Volume(claim="v", mount="/v", size="1Gi", storage_class="fast")]),
        "no storage class fast",
    ),
    "volume-access-mode": (
        service(volumes=[Volume(claim="v", mount="/v", size="1Gi", access_mode="ReadWriteOnce")]),
        "4 pods use it",
    ),
    "admission-refused": (service(priority_class="urgent"), "no PriorityClass with name urgent"),
    "selector-mismatch": (service(node_selector={"pool": "b200"}), "pool"),
    "name-taken": (service("web"), "Service/web-api already exists"),
    "unsupported-stack": (service(runtime="lws"), "LeaderWorkerSet"),
}


@pytest.mark.parametrize("code", CASES)
def test_refused_with_nothing_created(code, sandbox, api, namespace, launcher):
    workload, message = CASES[code]
    sandbox.add_rack("a", 6)
    api.create(kinds.SECRET.new("hf", namespace, stringData={"token": "s3cret"}))
    api.create(kinds.SERVICE.new("web-api", namespace, spec={"ports": [{"port": 80}]}))
    if code == "quota-exceeded":
        api.create(kinds.RESOURCE_QUOTA.new("gpus", namespace, spec=QUOTA))
    before = contents(api, namespace)
    with pytest.raises(Refused, match=message) as refusal:
        launcher.submit(workload)
    assert (refusal.value.code, refusal.value.exit_code) == (code, 1)
    assert contents(api, namespace) == before


def test_a_refusal_names_gpus_that_only_dra_serves(sandbox, api, launcher):
    (node,) = sandbox.add_rack("a", 1, gpus=0)
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": labels.GPU_DRIVER, "nodeName": node, "pool": pool}
    gpus = api.create(kinds.RESOURCE_SLICE.new("gpus", spec=spec | {"devices": [{"name": "g"}]}))
    with pytest.raises(Refused, match=f"GPUs of {node} are served only through DRA"):
        launcher.submit(training(nodes=1))
    api.delete(gpus)


def test_a_misspelt_field_in_a_pod_patch_is_refused_by_strict_validation(sandbox, launcher):
    sandbox.add_rack("a", 4)
    with pytest.raises(Refused, match=r"unknown field.*hostNetwrk"):
        launcher.preflight(service(pod_patch={"spec": {"hostNetwrk": True}}))


def test_a_quota_on_other_objects_is_refused_or_named(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    hard = {"requests.storage": "100Gi", "services": "2"}
    theirs = api.create(kinds.SERVICE.new("theirs", namespace, spec={"ports": [{"port": 80}]}))
    api.create(kinds.RESOURCE_QUOTA.new("things", namespace, spec={"hard": hard}))
    wait_until(lambda: api.get(kinds.RESOURCE_QUOTA, "things", namespace)["status"])
    with pytest.raises(Refused, match=r"requests.storage=1Ti, but quota things allows .*100Gi"):
        launcher.submit(service(volumes=[Volume(claim="v", mount="/v", size="1Ti")]))

    seen = []
    run = launcher.submit(service(), wait=False, on_event=lambda e: seen.extend(e.status.findings))
    assert "services=1" in wait_until(lambda: [f for f in seen if f.code == "quota-full"])[0].cause
    api.delete(theirs)
    assert run.wait(on_event=quiet).phase == "Running"
