"""What the plan says fits is placed, against the real scheduler."""

import pytest

from e2e import support
from e2e.runs import live_pods, quiet, service, training
from e2e.support import bound_pods, unschedulable_pods, wait_until
from launcher import Role
from launcher.kube import kinds
from launcher.kube.objects import name_of

FAST = {"disk": "fast"}
PREFERS_FAST = {
    "weight": 100,
    "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]},
}


@pytest.fixture
def rivals(sandbox):
    """The scheduler would rather give prefill the only nodes that decode can use."""
    sandbox.add_rack("a", 2, labels=FAST)
    sandbox.add_rack("a", 3)
    affinity = {"preferredDuringSchedulingIgnoredDuringExecution": [PREFERS_FAST] * 3}
    prefill = Role(nodes=2, pod_patch={"spec": {"affinity": {"nodeAffinity": affinity}}})
    return service(prefill=0, decode=Role(nodes=2, node_selector=FAST)).model_copy(
        update={"prefill": prefill}
    )


def nodes_of(api, namespace, role):
    return {pod["spec"].get("nodeName") for pod in live_pods(api, namespace, role=role)}


def test_a_role_leaves_the_nodes_that_another_needs_and_comes_back_without_launcher(
    rivals, sandbox, api, namespace, launcher
):
    launcher.submit(rivals, on_event=quiet)
    assert len(live_pods(api, namespace, attempt=0)) == 4
    assert nodes_of(api, namespace, "decode") == {"a-01", "a-02"}

    evicted = live_pods(api, namespace, role="prefill")[0]
    sandbox.cordon(evicted["spec"]["nodeName"])
    api.delete(evicted)
    left = {"a-03", "a-04", "a-05"} - {evicted["spec"]["nodeName"]}
    wait_until(lambda: nodes_of(api, namespace, "prefill") == left)


def test_control_pinned_to_the_rack_alone_one_role_takes_the_nodes_of_the_other(
    rivals, api, namespace
):
    affinity = rivals.prefill.pod_patch["spec"]["affinity"]
    for name in ("prefill-0", "prefill-1"):
        api.create(support.pod(name, namespace, rack="a", affinity=affinity))
    wait_until(lambda: len(bound_pods(api, namespace)) == 2)
    api.create(support.pod("decode", namespace, rack="a", nodeSelector=FAST))
    assert [name_of(pod) for pod in wait_until(lambda: unschedulable_pods(api, namespace))] == [
        "decode"
    ]


def test_a_claim_on_a_nic_leaves_the_channel_free_whatever_it_is_called(
    sandbox, api, namespace, launcher, request
):
    nodes = sandbox.add_rack("a", 2)
    pool = {"name": "nics", "generation": 1, "resourceSliceCount": 1}
    nics = {"driver": "dra.net", "nodeName": nodes[0], "pool": pool, "devices": [{"name": "eth1"}]}
    selector = {"cel": {"expression": "device.driver == 'dra.net'"}}
    for obj in (
        kinds.DEVICE_CLASS.new("nic", spec={"selectors": [selector]}),
        kinds.RESOURCE_SLICE.new("nics", spec=nics),
    ):
        made = api.create(obj)
        request.addfinalizer(lambda made=made: api.delete(made))
    wanted = {"devices": {"requests": [{"name": "nic", "exactly": {"deviceClassName": "nic"}}]}}
    api.create(kinds.CLAIM_TEMPLATE.new("nic", namespace, spec={"spec": wanted}))
    anywhere = [{"operator": "Exists"}]
    api.create(support.pod("proxy", namespace, gpus=0, domain="nic", tolerations=anywhere))
    wait_until(lambda: bound_pods(api, namespace))
    assert launcher.submit(training(), timeout=30, on_event=quiet).status().phase == "Running"
