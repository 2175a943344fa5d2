"""Exclusive against whom? Each scope gives its own result."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e import support
from e2e.runs import first_finding, live_pods, quiet, racks_of
from e2e.support import bound_pods, unschedulable_pods, wait_until
from launcher import Disaggregated, Launcher, Role, WaitTimeout
from launcher.kube import labels

ZONE = "example.com/zone"


@pytest.fixture
def zones(sandbox):
    for zone in ("east", "west"):
        sandbox.add_nodes(zone, 1, labels={ZONE: zone})


def workload(name, scope, replicas, gpus, nodes=2):
    role = Role(replicas=replicas, nodes=nodes, gpus_per_node=gpus)
    return Disaggregated(name=name, image="w", topology_key=ZONE, exclusive=scope, decode=role)


def zones_of(run):
    """Where each replica that serves is."""
    replicas = [replica for gang in run.status().gangs for replica in gang.replicas]
    return sorted(replica.rack for replica in replicas if replica.state == "ready")


def test_control_exclusion_of_every_group_locks_another_workload_out(zones, api, namespace):
    def group(name, gpus):
        others = [
            {"key": "group", "operator": "Exists"},
            {"key": "group", "operator": "NotIn", "values": [name]},
        ]
        term = {"topologyKey": ZONE, "labelSelector": {"matchExpressions": others}}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        zoned = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "Exists"}]}]}
        affinity = apart | {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": zoned}
        }
        options = {"affinity": affinity, "tolerations": [{"operator": "Exists"}]}
        api.create(support.pod(name, namespace, labels={"group": name}, gpus=gpus, **options))

    group("cpu-0", 0)
    group("cpu-1", 0)
    wait_until(lambda: len(bound_pods(api, namespace)) == 2)
    group("gpu-0", 1)
    wait_until(lambda: unschedulable_pods(api, namespace))
    assert len(bound_pods(api, namespace)) == 2


def test_everyone_keeps_other_workloads_out(zones, api, namespace, launcher):
    a = launcher.submit(workload("a", "everyone", 3, 0), on_event=quiet)
    assert (a.status().phase, zones_of(a)) == ("Degraded", ["east", "west"])
    assert "decode-2" in first_finding(a, "excluded").cause
    for scope in ("everyone", "none"):
        with pytest.raises(WaitTimeout, match="run/a") as waits:
            launcher.submit(workload(scope, scope, 2, 1), timeout=0.3, on_event=quiet)
        assert waits.value.findings[0].code == "excluded"
        assert not live_pods(api, namespace, run=scope)


def test_workload_keeps_only_siblings_apart(zones, sandbox, launcher, new_namespace):
    a = launcher.submit(workload("a", "workload", 3, 0), on_event=quiet)
    b = launcher.submit(workload("b", "workload", 2, 1), on_event=quiet)
    elsewhere = Launcher(kubeconfig=sandbox.kubeconfig, namespace=new_namespace())
    namesake = elsewhere.submit(workload("a", "workload", 2, 0), on_event=quiet)
    assert [zones_of(run) for run in (a, b, namesake)] == [["east", "west"]] * 3
    assert [run.status().phase for run in (a, b, namesake)] == ["Degraded", "Running", "Running"]
    assert "rack of its own" in first_finding(a, "excluded").cause


def test_none_runs_everything(zones, launcher):
    for each in (workload("a", "none", 3, 0), workload("b", "none", 2, 1)):
        assert launcher.submit(each, on_event=quiet).status().phase == "Running"


def test_half_node_pods_of_two_workloads_share_every_node(sandbox, api, namespace, launcher):
    nodes = sandbox.add_nodes("east", 4, labels={ZONE: "east"})
    for name in "ab":
        launcher.submit(workload(name, "workload", 1, 4, nodes=4), on_event=quiet)
        assert sorted(p["spec"]["nodeName"] for p in live_pods(api, namespace, run=name)) == nodes


def test_half_node_pods_stay_apart_though_the_scheduler_favours_one_node(
    sandbox, api, namespace, launcher
):
    nodes = sandbox.add_nodes("east", 4, labels={ZONE: "east"})
    first = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes[:1]}
    favour = [{"weight": 100, "preference": {"matchExpressions": [first]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": favour}}
    patched = {"pod_patch": {"spec": {"affinity": affinity}}}
    launcher.submit(workload("a", "none", 1, 4, nodes=4).model_copy(update=patched), on_event=quiet)
    assert sorted(pod["spec"]["nodeName"] for pod in live_pods(api, namespace)) == nodes


def test_of_two_whole_node_workloads_at_once_one_waits_holding_nothing(
    sandbox, api, namespace, launcher
):
    sandbox.add_nodes("east", 4, labels={ZONE: "east"})

    def submit(name):
        return launcher.submit(
            workload(name, "workload", 1, 8, nodes=4), wait=False, on_event=quiet
        )

    for _ in range(support.repeats(10, 1)):
        with ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(submit, "ab"))
        winner = wait_until(
            lambda runs=runs: next((r for r in runs if r.status().ready == 4), None)
        )
        (loser,) = [run for run in runs if run is not winner]
        assert f"run/{winner.name}" in first_finding(loser, "rack-full").cause
        wait_until(lambda loser=loser: not live_pods(api, namespace, run=loser.name))
        assert racks_of(bound_pods(api, namespace, f"{labels.RUN}={winner.name}")) == {"east"}
        for run in (loser, winner):
            run.delete(on_event=quiet)
