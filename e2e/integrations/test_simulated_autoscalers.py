"""The simulated autoscalers fall into the traps that the real ones do. These are the controls."""

import pytest

from e2e import support
from e2e.support import bound_pods, events, rack_of, wait_until
from launcher.kube import kinds
from launcher.kube.objects import condition, holds
from launcher.sandbox.autoscalers import Pool
from launcher.sandbox.autoscalers.karpenter import NODE_CLAIM


def new_nodes(sandbox):
    return [name for name in sandbox.nodes() if name.startswith("gb200-")]


def test_gated_pods_never_get_a_node(sandbox, api, namespace):
    sandbox.add_autoscaler()
    api.create(support.job("gated", namespace, 18, gate="example.com/gang"))
    wait_until(lambda: len(api.list(kinds.POD, namespace)) == 18)
    # The autoscaler is at work, for this later pod gets its one node.
    api.create(support.pod("seen", namespace))
    wait_until(lambda: bound_pods(api, namespace))
    assert len(new_nodes(sandbox)) == 1


def test_free_nodes_in_small_racks_soak_up_a_gang(sandbox, api, namespace):
    sandbox.add_rack("a", 3)
    sandbox.add_rack("b", 3)
    sandbox.add_autoscaler()
    api.create(support.job("gang", namespace, 4))
    wait_until(lambda: len(bound_pods(api, namespace)) == 4)
    assert {rack_of(api, pod) for pod in bound_pods(api, namespace)} == {"a", "b"}
    assert not new_nodes(sandbox)


@pytest.mark.crds("karpenter")
def test_karpenter_stops_part_way_at_its_limit_and_removes_empty_nodes(sandbox, api, namespace):
    sandbox.add_autoscaler("karpenter", Pool(max_nodes=2, stock_outs=1), backoff=0.3, quiet=0.2)
    gang = api.create(support.job("gang", namespace, 3))
    wait_until(lambda: len(bound_pods(api, namespace)) == 2)
    wait_until(lambda: sum(holds(claim, "Initialized") for claim in api.list(NODE_CLAIM)) == 2)
    assert events(api, "default", "InsufficientCapacityError")
    wait_until(
        lambda: any("limits" in e["message"] for e in events(api, namespace, "FailedScheduling"))
    )
    api.delete(gang)
    sandbox.add_autoscaler("karpenter", Pool(max_nodes=2), idle=0)
    wait_until(lambda: not new_nodes(sandbox) and not api.list(NODE_CLAIM))


@pytest.mark.crds("cluster-autoscaler")
def test_a_request_is_atomic_and_is_provisioned_before_its_nodes_exist(sandbox, api, namespace):
    sandbox.add_autoscaler(
        "cluster-autoscaler", Pool(max_nodes=4, boot=600), provisioning_requests="served", booking=0
    )
    api.create(kinds.POD_TEMPLATE.new("worker", namespace, template={"spec": support.pod_spec()}))

    def answer(name, count, kind):
        spec = {
            "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
            "podSets": [{"podTemplateRef": {"name": "worker"}, "count": count}],
        }
        api.create(kinds.PROVISIONING_REQUEST.new(name, namespace, spec=spec))
        where = (kinds.PROVISIONING_REQUEST, name, namespace)
        wait_until(lambda: condition(api.get(*where), kind))
        return condition(api.get(*where), "Provisioned")["reason"]

    assert answer("five", 5, "Provisioned") == "CapacityIsNotFound"
    assert answer("four", 4, "BookingExpired") == "CapacityIsProvisioned"
    assert not new_nodes(sandbox)
