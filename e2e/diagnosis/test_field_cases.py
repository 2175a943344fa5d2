"""Field cases that end in a diagnosis, through `Launcher.submit` and `why`."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.runs import NEVER, quiet
from e2e.standins.webhooks import Hook, has_label
from e2e.support import FULL, bound_pods, events, pod, rack_of, ready_pods, wait_until
from launcher import Phase, Refused, RunFailed, Training
from launcher.cluster.api import Api
from launcher.diagnose import domains
from launcher.kube import kinds, labels
from launcher.kube.objects import name_of
from launcher.kube.pods import gates_of

AUDIT = "example.com/audit"


def workers(nodes, **fields):
    return Training(name="train", image="worker:1", nodes=nodes, **fields)


class Launch:
    """A submit in another thread, and everything that it has reported."""

    def __init__(self, pool, launcher, workload):
        self.events = []
        self.future = pool.submit(
            launcher.submit, workload, timeout=1400 if FULL else 200, on_event=self.events.append
        )

    def reports(self, code, *words):
        def found():
            assert not self.future.done(), self.future.result().status()
            first = self.events and self.events[-1].status.findings[:1]
            says = first and first[0].code == code and all(w in str(first[0]) for w in words)
            return says and first[0]

        try:
            return wait_until(found, f"{code} {words}")
        except pytest.fail.Exception:
            raise AssertionError(
                f"no {code} {words} in {self.events[-1].status.findings}"
            ) from None

    @property
    def codes(self):
        return {finding.code for event in self.events for finding in event.status.findings}

    def succeeds(self):
        assert self.future.result().status().phase == Phase.RUNNING


@pytest.fixture
def submit(launcher):
    with ThreadPoolExecutor() as pool:
        started = []
        yield lambda workload: started.append(Launch(pool, launcher, workload)) or started[-1]
        if not all(launch.future.done() for launch in started):
            launcher.delete("train", timeout=60, on_event=quiet)


def uids(api, kind, namespace):
    return {obj["metadata"]["uid"] for obj in api.list(kind, namespace)}


def test_f1_no_pod_is_bound_until_one_rack_has_room(sandbox, api, namespace, launcher, submit):
    for rack in "ab":
        sandbox.add_rack(rack, 4)
        sandbox.fill_rack(rack, 1)
    launch = submit(workers(4))

    launch.reports("fleet-fragmented", "4 nodes", "in one rack", "has 3 free", "other-team")
    assert launcher.why("train").findings[0].code == "fleet-fragmented"
    assert not bound_pods(api, namespace)

    sandbox.free_rack("b")
    launch.succeeds()
    assert [rack_of(api, each) for each in bound_pods(api, namespace)] == ["b"] * 4
    assert launcher.why("train").findings == ()


def test_f3b_a_daemon_that_never_turns_ready_is_named(sandbox, launcher, submit, monkeypatch):
    monkeypatch.setattr(domains, "_DAEMON_STALLED_AFTER", 1)
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 2)
    stall = sandbox.stall_daemon("a-02")
    launch = submit(workers(2))

    launch.reports("domain-daemon", "not ready on a-02:", "nvidia-imex")
    assert launcher.why("train").findings[0].code == "domain-daemon"
    assert launch.codes == {"domain-daemon"}

    sandbox.clear(stall)
    launch.succeeds()


def test_f4_success_waits_for_the_slower_daemon_and_a_restart_keeps_the_domain(
    sandbox, api, namespace, launcher, submit
):
    sandbox.add_rack("a", 2)
    stall = sandbox.stall_daemon("a-02")
    launch = submit(workers(2, restarts=1))
    wait_until(lambda: ready_pods(api, namespace))
    domain = uids(api, kinds.COMPUTE_DOMAIN, namespace)

    wait_until(lambda: launch.events and launch.events[-1].status.ready == 1)
    assert not launch.future.done()
    assert launcher.get("train").status().phase == Phase.STARTING

    sandbox.clear(stall)
    launch.succeeds()
    assert [d.ready_nodes for d in launch.events[-1].status.domains] == [2]
    assert launch.codes == set()

    first = uids(api, kinds.POD, namespace)
    run = launcher.submit(workers(2, restarts=1), until="Succeeded", wait=False, on_event=quiet)
    api.delete(ready_pods(api, namespace)[0])
    wait_until(lambda: len({p["metadata"]["uid"] for p in ready_pods(api, namespace)} - first) == 2)
    assert uids(api, kinds.COMPUTE_DOMAIN, namespace) == domain
    run.delete(on_event=quiet)


def test_f5_free_gpus_are_no_fit_for_pods_that_each_need_a_channel(
    sandbox, api, namespace, launcher
):
    sandbox.add_rack("a", 2)

    with pytest.raises(Refused, match="4 nodes"):
        launcher.submit(workers(4, gpus_per_node=2, segment=4), timeout=30)
    assert not api.list(kinds.POD, namespace)


@pytest.mark.timeout(1500)
def test_f6_slow_is_not_stuck(sandbox, api, namespace, submit, monkeypatch):
    racks, size, seconds = (16, 16, 480) if FULL else (2, 3, 0)
    trays = [sandbox.add_rack(f"r{n}", size) for n in range(racks)]
    # One tray of every rack joins at a time.
    waves = [sandbox.stall_daemon(f"*-{n + 1:02}") for n in range(size)]
    launch = submit(workers(racks * size, segment=size))
    wait_until(lambda: len(bound_pods(api, namespace)) == racks * size, timeout=600)
    pods = uids(api, kinds.POD, namespace)

    def joined():
        return sum(domain.ready_nodes for domain in launch.events[-1].status.domains)

    for number, wave in enumerate(waves[:-1], 1):
        time.sleep(seconds / size)
        sandbox.clear(wave)
        wait_until(lambda: joined() == number * racks)  # noqa: B023
    assert launch.codes == set()

    monkeypatch.setattr(domains, "_DAEMON_STALLED_AFTER", 1)
    launch.reports("domain-daemon", f"not ready on {trays[0][-1]}", f"{joined()} of")

    sandbox.clear(waves[-1])
    launch.succeeds()
    assert uids(api, kinds.POD, namespace) == pods


def test_f7_only_launchers_gate_goes(sandbox, api, namespace, submit, webhook_server, monkeypatch):
    def add_gates(new, _):
        ours = new["spec"].get("schedulingGates", [])
        new["spec"]["schedulingGates"] = [{"name": "example.com/first"}, *ours, {"name": AUDIT}]

    hook = Hook("gates.example.com", kinds.POD, add_gates, selector=has_label(labels.RUN))
    monkeypatch.setattr(webhook_server, "hooks", {hook.name: hook})
    api.create(webhook_server.configuration("gates"))
    probe = pod("probe", namespace, labels={labels.RUN: "probe"})
    wait_until(lambda: gates_of(api.create(probe, dry_run=True)))

    # Kubernetes lets gates be added only at creation, so the race is with one that goes.
    patch, raced = Api.patch, []

    def patch_too_late(self, kind, name, *args, **options):
        if kind == kinds.POD and self is not api:
            raced.append(name)
            first = {"name": "example.com/first", "$patch": "delete"}
            patch(
                api, kind, name, namespace, {"spec": {"schedulingGates": [first]}}, how="strategic"
            )
        return patch(self, kind, name, *args, **options)

    monkeypatch.setattr(Api, "patch", patch_too_late)
    sandbox.add_rack("a", 2)
    launch = submit(workers(2))

    launch.reports("scheduling-gate", f"gate {AUDIT} holds", "and 1 more")
    pods = api.list(kinds.POD, namespace)
    assert [gates_of(each) for each in pods] == [[AUDIT]] * 2
    assert set(raced) == set(map(name_of, pods))

    for each in pods:
        api.patch(kinds.POD, name_of(each), namespace, {"spec": {"schedulingGates": None}})
    launch.succeeds()


def test_f13_a_job_that_gets_half_the_quota_backs_off_entirely(sandbox, api, namespace, submit):
    """The rival is pods made by hand as a senior launch's would be, so the split is certain."""
    sandbox.add_rack("a", 8)
    hard = {"requests.nvidia.com/gpu": "16"}
    api.create(kinds.RESOURCE_QUOTA.new("gpus", namespace, spec={"hard": hard}))
    wait_until(lambda: api.get(kinds.RESOURCE_QUOTA, "gpus", namespace)["status"])
    slow = sandbox.configure(template=NEVER)
    launch = submit(workers(4, timing={"gang_grace": "1h", "retry_pause": 0.1}))
    wait_until(lambda: api.list(kinds.COMPUTE_DOMAIN, namespace))
    rivals = [
        pod(f"senior-{n}", namespace, gate=labels.GATE, labels={labels.RUN: "senior"})
        for n in range(2)
    ]
    for rival in rivals:
        rival["metadata"]["annotations"] = {labels.SUBMITTED: "1"}
    rivals = [api.create(rival) for rival in rivals]
    sandbox.clear(slow)

    wait_until(lambda: events(api, namespace, "FailedCreate"))
    wait_until(lambda: not api.list(kinds.POD, namespace, labels=f"{labels.RUN}=train"))
    launch.reports("quota-full", "gpus")

    for rival in rivals:
        api.delete(rival)
    launch.succeeds()


def test_f14_enough_gpus_but_no_room(sandbox, api, namespace, submit):
    sandbox.add_rack("a", 4)
    sandbox.fill_rack("a", gpus=3)
    launch = submit(workers(1))

    launch.reports("nodes-fragmented", "4 GPUs are free in total, but at most 1 on any node")
    assert launch.events[-1].status.phase == Phase.WAITING
    assert not api.list(kinds.POD, namespace)

    sandbox.free_rack("a", 1)
    launch.succeeds()


def test_f18_a_wrong_image_fails_the_run_and_frees_its_gpus(
    sandbox, api, namespace, launcher, submit
):
    sandbox.add_rack("a", 2)
    sandbox.add_rack("b", 2)
    sandbox.configure(backoff=0.1)
    sandbox.fail_pull("worker:1", message="manifest unknown")
    launch = submit(workers(2))

    with pytest.raises(RunFailed, match=r"Pod train-.*worker:1.*manifest unknown") as failure:
        launch.future.result()

    assert (failure.value.code, failure.value.retryable) == ("image-pull", False)
    wait_until(lambda: not bound_pods(api, namespace))
    replicas = [r for e in launch.events for gang in e.status.gangs for r in gang.replicas]
    assert len({replica.rack for replica in replicas} - {None}) == 1
    assert launcher.why("train").findings[0].code == "image-pull"


def test_f18_one_failed_pull_is_no_failure(sandbox, submit):
    sandbox.add_rack("a", 2)
    sandbox.configure(pull=0.3)
    sandbox.fail_pull("worker:1", 1)
    launch = submit(workers(2))

    launch.succeeds()
    assert launch.codes == set()


def test_a_launch_waits_out_nodewright_maintenance(sandbox, api, namespace, submit):
    sandbox.add_rack("a", 2)
    marks = {"skyhook.nvidia.com/status_os": "in_progress", "skyhook.nvidia.com/cordon_os": "true"}
    api.patch(kinds.NODE, "a-02", None, {"metadata": {"annotations": marks}})
    sandbox.cordon("a-02")
    launch = submit(workers(2))

    launch.reports("node-maintenance", "a-02", "os: in_progress")
    assert not api.list(kinds.POD, namespace)

    sandbox.uncordon("a-02")
    launch.succeeds()
