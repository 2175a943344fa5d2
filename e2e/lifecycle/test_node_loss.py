"""Services that lose a node or a rank, and services that are scaled."""

import pytest

from e2e.kubectl import kubectl
from e2e.runs import (
    NEVER,
    domain_sizes,
    first_finding,
    live_pods,
    quiet,
    racks_of,
    reach,
    service,
    states,
    uids,
)
from e2e.support import wait_until
from launcher import Refused


def node_of_role(api, namespace, role):
    return live_pods(api, namespace, role=role)[0]["spec"]["nodeName"]


@pytest.mark.parametrize("mode", ["elastic", "barrier"])
def test_on_a_full_rack_a_scaled_gang_gives_way_to_the_base(
    mode, sandbox, api, namespace, launcher
):
    sandbox.set_driver(mode)
    sandbox.add_rack("a", 9)
    loading = sandbox.configure(pull=NEVER)
    workload = service(prefill=3, prefill_nodes=2, decode_nodes=3)
    run = launcher.submit(workload, wait=False, on_event=quiet)
    reach(run, base="starting", prefill_1="starting", prefill_2="starting")
    first = uids(live_pods(api, namespace, role="decode"))
    sandbox.lose_node(node_of_role(api, namespace, "decode"))
    wait_until(lambda: uids(live_pods(api, namespace, role="decode")) - first)
    sandbox.clear(loading)

    assert run.wait(on_event=quiet).phase == "Degraded"
    assert states(run) == {"base": "ready", "prefill-1": "ready", "prefill-2": "waiting"}
    wait_until(lambda: domain_sizes(api, namespace) == [7 if mode == "barrier" else 9])


@pytest.mark.parametrize("gang", ["base", "prefill-1"])
def test_a_barrier_domain_is_made_again_around_a_node_lost_at_startup(
    gang, sandbox, api, namespace, launcher
):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 5)
    loading = sandbox.configure(pull=NEVER)
    run = launcher.submit(service(), wait=False, on_event=quiet)
    reach(run, base="starting", prefill_1="starting")
    first = uids(live_pods(api, namespace, role="prefill"))
    sandbox.lose_node(live_pods(api, namespace, gang=gang)[0]["spec"]["nodeName"])
    wait_until(lambda: uids(live_pods(api, namespace, role="prefill")) - first)
    sandbox.clear(loading)
    assert run.wait(on_event=quiet).phase == "Running"


@pytest.mark.parametrize(("mode", "spare"), [("elastic", 0), ("elastic", 1), ("barrier", 1)])
def test_a_serving_run_keeps_its_healthy_replicas(mode, spare, sandbox, api, namespace, launcher):
    sandbox.set_driver(mode)
    sandbox.add_rack("a", 4 + spare)
    run = launcher.submit(service(), on_event=quiet)
    healthy = uids(live_pods(api, namespace, role="prefill"))
    lost = node_of_role(api, namespace, "decode")
    sandbox.lose_node(lost)

    launcher.submit(service(), wait=False, on_event=quiet)
    if not spare:
        wait_until(lambda: not live_pods(api, namespace, role="decode"))
        assert wait_until(lambda: run.why().findings)[0].waiting_helps
        sandbox.add_rack("a", 1)
    elif mode == "barrier":
        wait_until(lambda: not live_pods(api, namespace, role="decode"))
        assert "still counts that node" in first_finding(run, "node-lost").cause
        sandbox.remove_nodes([lost])
    wait_until(lambda: run.status().phase == "Running")
    assert uids(live_pods(api, namespace, role="prefill")) == healthy
    assert domain_sizes(api, namespace) == [4]


def test_a_run_that_came_up_with_nobody_attached_keeps_its_healthy_replicas(
    sandbox, api, namespace, launcher
):
    sandbox.add_rack("a", 3)
    loading = sandbox.configure(pull=NEVER)
    workload = service(prefill=1, timing={"gang_grace": 2, "retry_pause": 0.1})

    def leave_while_loading(event):
        if event.status.phase == "Starting":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        launcher.submit(workload, on_event=leave_while_loading)
    sandbox.clear(loading)
    launcher.get("svc").wait(on_event=quiet)
    healthy, came_up = uids(live_pods(api, namespace, role="prefill")), api.now()
    sandbox.lose_node(node_of_role(api, namespace, "decode"))
    wait_until(lambda: api.now() > came_up + 2)

    run = launcher.submit(workload, wait=False, on_event=quiet)
    wait_until(lambda: not live_pods(api, namespace, role="decode"))
    sandbox.add_rack("a", 1)
    assert run.wait(on_event=quiet).phase == "Running"
    assert uids(live_pods(api, namespace, role="prefill")) == healthy


def test_while_attached_a_replaced_rank_restarts_its_replica(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    sandbox.configure("svc-decode-0-?", terminate=1)
    run = launcher.submit(service(), until="Succeeded", wait=False, on_event=quiet)
    wait_until(
        lambda: run.status().timeline[-1:] and run.status().timeline[-1].activity == "running"
    )
    prefill = uids(live_pods(api, namespace, role="prefill"))
    api.delete(live_pods(api, namespace, role="decode")[1])
    wait_until(lambda: len(live_pods(api, namespace, role="decode", attempt=1)) == 2)
    wait_until(lambda: run.status().phase == "Running")
    assert not live_pods(api, namespace, role="decode", attempt=0)
    assert uids(live_pods(api, namespace, role="prefill")) == prefill
    run.delete(on_event=quiet)


def attached(launcher, workload):
    """Its run, once the driver has noted that it serves."""
    run = launcher.submit(workload, until="Succeeded", wait=False, on_event=quiet)
    wait_until(lambda: [step for step in run.status().timeline if step.activity == "running"])
    return run


def test_while_attached_a_follower_that_restarts_in_place_restarts_its_replica(
    sandbox, api, namespace, launcher
):
    sandbox.add_rack("a", 3)
    run = attached(launcher, service(prefill=1))
    prefill = uids(live_pods(api, namespace, role="prefill"))
    sandbox.crash("svc-decode-0-1")
    wait_until(lambda: len(live_pods(api, namespace, role="decode", attempt=1)) == 2)
    wait_until(lambda: run.status().phase == "Running")
    assert uids(live_pods(api, namespace, role="prefill")) == prefill
    run.delete(on_event=quiet)


def test_a_barrier_service_leaves_a_drained_rack(sandbox, api, namespace, launcher, kubeconfig):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 4)
    sandbox.add_rack("b", 4)
    timing = {"gang_grace": 3, "retry_pause": 0.1}
    run = attached(launcher, service(prefill=1, prefill_nodes=2, timing=timing))
    kubectl(kubeconfig, "drain", "-l", "nvidia.com/gpu.clique=a", "--delete-emptydir-data")
    wait_until(lambda: racks_of(live_pods(api, namespace)) == {"b"})
    wait_until(lambda: run.status().phase == "Running" and domain_sizes(api, namespace) == [4])
    run.delete(on_event=quiet)


def test_scaling_leaves_the_other_replicas_alone(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 5)
    sandbox.add_rack("b", 6)
    run = launcher.submit(service(), on_event=quiet)
    before = uids(live_pods(api, namespace))
    assert run.scale(prefill=3, decode=2, on_event=quiet).phase == "Running"
    assert before < uids(live_pods(api, namespace))
    assert len(live_pods(api, namespace)) == 7

    base = uids(live_pods(api, namespace, gang="base"))
    assert run.scale(prefill=1, decode=1, on_event=quiet).pods == 3
    assert uids(live_pods(api, namespace)) == base
    assert len(domain_sizes(api, namespace)) == 1


def test_a_barrier_domain_refuses_to_scale_and_changes_nothing(sandbox, api, namespace, launcher):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 6)
    run = launcher.submit(service(), on_event=quiet)
    before = uids(live_pods(api, namespace))
    for prefill in (1, 3):
        with pytest.raises(Refused, match="barrier-mode domain") as refusal:
            run.scale(prefill=prefill)
        assert refusal.value.code == "cannot-scale"
    assert (uids(live_pods(api, namespace)), run.status().pods) == (before, 4)
