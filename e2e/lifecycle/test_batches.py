"""Scaled gangs start in batches, and a dead one does not keep its slot."""

import pytest

from e2e import support
from e2e.runs import NEVER, first_finding, live_pods, quiet, reach, service, states
from e2e.support import ready_pods, wait_until
from launcher import RunFailed, Timing
from launcher.kube import kinds


def test_control_a_slot_freed_only_on_success_stops_the_rollout(sandbox, api, namespace):
    """An ordered StatefulSet is such a rollout, with one slot."""
    sandbox.add_rack("a", 4)
    sandbox.crash("members-1", times=None)
    members = support.stateful_set("members", namespace, 4, probe=True)
    members["spec"]["podManagementPolicy"] = "OrderedReady"
    api.create(members)
    wait_until(lambda: support.events(api, namespace, "BackOff"))
    # Asked for one more member, the controller looks again, and still makes none.
    where = (kinds.STATEFUL_SET, "members", namespace)
    generation = api.patch(*where, {"spec": {"replicas": 5}})["metadata"]["generation"]
    wait_until(lambda: api.get(*where)["status"]["observedGeneration"] == generation)
    assert len(api.list(kinds.POD, namespace)) == 2 and len(ready_pods(api, namespace)) == 1


def probed(**fields):
    return service(readiness_probe={"tcpSocket": {"port": 80}}, decode_nodes=1, **fields)


def test_a_dead_gang_is_parked_and_the_rest_go_on(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 5)
    fault = sandbox.crash("svc-prefill-1-*", times=None)
    events = []
    workload = probed(prefill=4, max_starting=1, retries=1)
    run = launcher.submit(workload, on_event=events.append)

    assert run.status().phase == "Degraded"
    assert list(states(run).values()) == ["ready", "parked", "ready", "ready"]
    assert "prefill-1 gave up after 2 failures" in first_finding(run, "parked").cause
    assert not live_pods(api, namespace, gang="prefill-1")
    busy = ("gated", "scheduling", "scheduled", "starting")
    assert max(sum(g.state in busy for g in e.status.gangs[1:]) for e in events) == 1

    record = api.get(kinds.CONFIG_MAP, "launcher-svc", namespace)
    with pytest.raises(RunFailed, match="Degraded"):
        launcher.submit(workload, require_all=True, on_event=quiet)
    assert api.get(kinds.CONFIG_MAP, "launcher-svc", namespace) == record

    sandbox.clear(fault)
    assert run.retry(on_event=quiet).phase == "Running"


def test_max_failures_stops_the_rollout_until_the_spec_changes(sandbox, launcher):
    sandbox.add_rack("a", 4)
    sandbox.crash("svc-prefill-1-0", times=None)
    limits = {"prefill": 3, "max_starting": 1, "max_failures": 1, "retries": 0}
    run = launcher.submit(probed(**limits), on_event=quiet)
    assert list(states(run).values()) == ["ready", "parked", "waiting"]
    assert [finding.code for finding in run.why().findings] == ["parked", "rollout-stopped"]

    launcher.submit(probed(**limits, image="worker:2"), replace=True, on_event=quiet)
    assert run.status().phase == "Running"


def test_a_gang_stuck_on_a_lost_node_frees_its_slot_after_the_grace(
    sandbox, api, namespace, launcher
):
    sandbox.add_rack("a", 5)
    sandbox.configure("svc-prefill-1-*", pull=NEVER)
    timing = Timing(terminating_grace=2)
    workload = probed(prefill=3, max_starting=1, retries=0, timing=timing, termination_grace=1)
    run = launcher.submit(workload, wait=False, on_event=quiet)
    reach(run, base="ready", prefill_1="starting", prefill_2="waiting")
    sandbox.lose_node(live_pods(api, namespace, gang="prefill-1")[0]["spec"]["nodeName"])
    reach(run, prefill_1="parked", prefill_2="ready")
    assert [finding.code for finding in run.why().findings] == ["parked", "stuck-terminating"]


def test_gangs_that_share_a_barrier_domain_are_one_batch(sandbox, launcher):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 4)
    sandbox.add_rack("b", 2)
    run = launcher.submit(probed(prefill=5, max_starting=1), on_event=quiet)
    assert run.status().phase == "Running"


def test_a_gang_that_quota_keeps_out_holds_no_slot(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 3)
    api.create(kinds.RESOURCE_QUOTA.new("pods", namespace, spec={"hard": {"pods": "3"}}))
    wait_until(lambda: api.get(kinds.RESOURCE_QUOTA, "pods", namespace)["status"])
    loading = sandbox.configure("svc-decode-*", ready=NEVER)
    timing = Timing(gang_grace=2, retry_pause=0.1)
    workload = probed(max_starting=1, release_on="ready", timing=timing)
    run = launcher.submit(workload, wait=False, on_event=quiet)
    reach(run, base="starting")
    api.create(support.pod("neighbour", namespace, gpus=0))
    sandbox.clear(loading)
    assert run.wait(on_event=quiet, timeout=60).phase == "Degraded"
