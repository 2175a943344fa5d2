"""Launches that want the same nodes, or the same quota."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from e2e import support
from e2e.runs import first_finding, live_pods, quiet, racks_of, service, training
from e2e.support import bound_pods, repeats, unschedulable_pods, wait_until
from launcher import Launcher, Timing
from launcher.kube import kinds, labels
from launcher.kube.objects import name_of
from launcher.spec.document import to_document

GATE = "example.com/hold"


def lift(api, namespace, pods):
    for pod in pods:
        patch = {"spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}}
        api.patch(kinds.POD, name_of(pod), namespace, patch, how="strategic")


def held_back(**fields):
    """A job whose pods also carry a gate of the test's, which sets the order of binding."""
    return training(pod_patch={"spec": {"schedulingGates": [{"name": GATE}]}}, **fields)


def released(api, namespace, count):
    def check():
        pods = live_pods(api, namespace)
        free = [p for p in pods if p["spec"].get("schedulingGates") == [{"name": GATE}]]
        return len(free) == count and free

    return wait_until(check)


def test_control_two_plain_jobs_deadlock(sandbox, api, namespace):
    sandbox.add_rack("a", 18)
    for name in ("one", "two"):
        api.create(support.job(name, namespace, 12, rack="a", gate=GATE))
    wait_until(lambda: len(api.list(kinds.POD, namespace)) == 24)
    one, two = (api.list(kinds.POD, namespace, labels=f"app={name}") for name in ("one", "two"))
    lift(api, namespace, [pod for pair in zip(one, two, strict=True) for pod in pair])
    wait_until(lambda: len(unschedulable_pods(api, namespace)) == 6)
    wait_until(lambda: len(bound_pods(api, namespace)) == 18)
    assert all(len(bound_pods(api, namespace, f"app={name}")) < 12 for name in ("one", "two"))


def run_in(sandbox, namespace):
    launcher = Launcher(kubeconfig=sandbox.kubeconfig, namespace=namespace)
    return launcher.list() and launcher.get("job")


def running(runs):
    return next((run for run in runs if run.status().phase == "Running"), None)


def test_two_processes_racing_for_a_rack_both_finish(sandbox, api, new_namespace, cli, tmp_path):
    sandbox.add_rack("a", 18)
    file = tmp_path / "job.json"
    file.write_text(json.dumps(to_document(training(nodes=12, timing=Timing()))))
    for _ in range(repeats(20, 1)):
        spaces = [new_namespace(), new_namespace()]
        racers = [cli.start("submit", file, "-n", n, "--until", "Succeeded") for n in spaces]
        runs = [wait_until(partial(run_in, sandbox, space)) for space in spaces]
        winner = wait_until(partial(running, runs))
        (loser,) = [run for run in runs if run is not winner]
        first_finding(loser, "rack-full")
        assert not bound_pods(api, loser.namespace)
        for space in spaces:
            sandbox.finish(namespace=space)
        for racer in racers:
            _, said = racer.communicate()
            assert racer.returncode == 0, said


def test_eight_jobs_of_mixed_sizes_all_finish(sandbox, launcher):
    for rack in "abc":
        sandbox.add_rack(rack, 18 if support.FULL else 6)
    sandbox.configure(run=0.3)
    sizes = [18, 12, 12, 9, 6, 36, 3, 15] if support.FULL else [6, 4, 4, 3, 2, 12, 1, 5]

    def run(number):
        job = training(f"job{number}", sizes[number], timing=Timing(gang_grace=10, retry_pause=0.2))
        return launcher.submit(job, until="Succeeded", on_event=quiet).status().phase

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == ["Succeeded"] * 8


def test_the_junior_of_two_partly_placed_launches_gives_way(sandbox, api, namespace, launcher):
    """The rival is pods made by hand as a senior launch's would be, so the collision is certain."""
    sandbox.add_rack("a", 4)
    run = launcher.submit(
        held_back(nodes=3, timing=Timing(gang_grace="1h")), wait=False, on_event=quiet
    )
    ours = released(api, namespace, 3)
    lift(api, namespace, ours[:2])
    wait_until(lambda: len(bound_pods(api, namespace)) == 2)
    for index in range(3):
        pod = support.pod(f"senior-{index}", namespace, rack="a", labels={labels.RUN: "senior"})
        pod["metadata"]["annotations"] = {labels.SUBMITTED: "1"}
        api.create(pod)
    wait_until(lambda: len(bound_pods(api, namespace, f"{labels.RUN}=senior")) == 3)
    assert "run/senior" in first_finding(run, "rack-full").cause
    assert not live_pods(api, namespace, run="job")
    run.delete(on_event=quiet)


def test_a_rack_taken_midway_is_given_back_for_another(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 2)
    sandbox.add_rack("b", 18)
    events = []
    job = held_back(timing=Timing(gang_grace=2, retry_pause=1))
    run = launcher.submit(job, wait=False, on_event=events.append)
    first = released(api, namespace, 2)
    assert first[0]["spec"]["nodeSelector"][labels.CLIQUE] == "a"
    sandbox.fill_rack("a", 1)
    lift(api, namespace, first)
    wait_until(lambda: any(f.code == "gang-gave-back" for e in events for f in e.status.findings))

    def running():
        lift(api, namespace, [p for p in live_pods(api, namespace) if racks_of([p]) == {""}])
        return run.status().phase == "Running"

    wait_until(running)
    assert racks_of(live_pods(api, namespace)) == {"b"}


def test_quota_for_one_of_two_jobs_runs_them_in_turn(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 18)
    hard = {"requests.nvidia.com/gpu": "16"}
    api.create(kinds.RESOURCE_QUOTA.new("gpus", namespace, spec={"hard": hard}))
    wait_until(lambda: api.get(kinds.RESOURCE_QUOTA, "gpus", namespace)["status"])

    def submit(name):
        return launcher.submit(training(name, 4), until="Succeeded", wait=False, on_event=quiet)

    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(submit, ["one", "two"]))
    winner = wait_until(partial(running, runs))
    (loser,) = [run for run in runs if run is not winner]
    assert "gpus" in first_finding(loser, "quota-full").cause
    wait_until(lambda: not live_pods(api, namespace, run=loser.name))
    sandbox.finish()
    assert [run.wait("Succeeded", on_event=quiet).phase for run in runs] == ["Succeeded"] * 2


@pytest.fixture
def confined(sandbox, api, namespace):
    """A launcher with every right in its namespace and none outside, beside two racks."""
    sandbox.add_rack("a", 6)
    sandbox.add_rack("b", 6)
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    role = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "own"}
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": namespace}
    api.create(kinds.ROLE.new("own", namespace, rules=everything))
    api.create(kinds.ROLE_BINDING.new("own", namespace, roleRef=role, subjects=[subject]))
    return Launcher(kubeconfig=sandbox.kubeconfig_for("default", namespace), namespace=namespace)


def test_with_namespace_rights_alone_one_rack_holds_after_scaling(confined, api, namespace):
    run = confined.submit(service(placement="one-rack"), on_event=quiet)
    assert run.scale(prefill=4, on_event=quiet, timeout=60).ready == 6
    assert len(racks_of(live_pods(api, namespace))) == len(run.status().domains) == 1


@pytest.mark.parametrize("workload", [service(prefill_nodes=2), training(nodes=6, segment=3)])
def test_with_namespace_rights_alone_affinity_keeps_racks(workload, confined, api, namespace):
    status = confined.submit(workload, on_event=quiet).status()
    assert status.phase == "Running"
    assert any("may not read nodes" in note for note in status.notes)
    groups = {pod["metadata"]["labels"][labels.GROUP] for pod in live_pods(api, namespace)}
    assert all(len(racks_of(live_pods(api, namespace, group=group))) == 1 for group in groups)
