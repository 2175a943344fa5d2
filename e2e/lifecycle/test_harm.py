"""Commands must not destroy, or answer for, what is not theirs."""

import base64
import gzip
import threading

import pytest

from e2e.runs import NEVER, contents, live_pods, quiet, service, training, uids
from e2e.support import pod, ready_pods, wait_until
from launcher import LauncherError, Refused, RunFailed, Volume
from launcher.kube import kinds, labels
from launcher.kube.objects import is_deleting, merge, name_of


@pytest.fixture(autouse=True)
def rack(sandbox):
    sandbox.add_rack("a", 4)


def claims(api, namespace):
    return {name_of(c) for c in api.list(kinds.VOLUME_CLAIM, namespace) if not is_deleting(c)}


def with_volumes(**keep):
    volumes = [Volume(claim=c, mount=f"/{c}", size="1Gi", keep=k) for c, k in keep.items()]
    return training(nodes=1, volumes=volumes)


def test_a_claim_that_any_spec_says_to_keep_stays(launcher, api, namespace):
    launcher.submit(with_volumes(data=False, once=False, tmp=False, dropped=False), on_event=quiet)
    launcher.submit(with_volumes(data=True, once=True, tmp=False), replace=True, on_event=quiet)
    launcher.submit(with_volumes(once=False, tmp=False), replace=True, on_event=quiet)
    launcher.delete("job", on_event=quiet)
    assert claims(api, namespace) == {"data", "once"}
    launcher.submit(with_volumes(data=False), on_event=quiet).delete(on_event=quiet)
    assert claims(api, namespace) == {"data", "once"}


def test_a_label_alone_never_dooms_a_claim(launcher, api, namespace, caplog):
    """The first release left its labels on a claim that a later spec kept."""
    run = launcher.submit(with_volumes(tmp=False), on_event=quiet)
    made = api.get(kinds.VOLUME_CLAIM, "tmp", namespace)
    kept = kinds.VOLUME_CLAIM.new("data", namespace, spec=made["spec"] | {"volumeName": None})
    api.create(merge(kept, {"metadata": {"labels": made["metadata"]["labels"]}}))
    run.restart(on_event=quiet)
    run.delete(on_event=quiet)
    assert claims(api, namespace) == {"data"}

    launcher.submit(with_volumes(unknown=False), on_event=quiet)
    api.patch(kinds.CONFIG_MAP, "launcher-job", namespace, {"data": {"state.json": "{"}})
    launcher.delete("job", on_event=quiet)
    assert claims(api, namespace) == {"data", "unknown"}
    assert "these volume claims stay: unknown." in caplog.text


def test_manifests_that_the_user_applied_are_not_launchers_to_remove(launcher, api, namespace):
    workload = service(prefill=0)
    for obj in launcher.render(workload):
        api.create(obj)
    serving = uids(wait_until(lambda: len(found := ready_pods(api, namespace)) == 2 and found))
    names = contents(api, namespace).keys()

    for replace in (False, True):
        with pytest.raises(Refused, match="launcher render") as refusal:
            launcher.submit(workload, replace=replace, on_event=quiet)
        assert refusal.value.code == "name-taken"
    assert not launcher.delete("svc", on_event=quiet)
    assert uids(live_pods(api, namespace)) == serving
    assert contents(api, namespace).keys() == names


@pytest.mark.parametrize("how", ["submit", "wait"])
def test_a_waiting_client_does_not_take_the_success_of_a_job_that_replaced_its_own(
    launcher, sandbox, how
):
    mine, running, errors = training(nodes=1), threading.Event(), []
    run = launcher.submit(mine, on_event=quiet)

    def wait():
        options = {"until": "Succeeded", "on_event": lambda event: running.set()}
        try:
            launcher.submit(mine, **options) if how == "submit" else run.wait(**options)
        except RunFailed as error:
            errors.append(error)

    waiter = threading.Thread(target=wait)
    waiter.start()
    running.wait()
    launcher.submit(training(nodes=1, args=["--other"]), replace=True, on_event=quiet)
    sandbox.finish("job-*")
    waiter.join()
    assert [(error.code, "replaced" in str(error)) for error in errors] == [("replaced", True)]


def test_a_job_is_replaced_beside_one_named_like_its_next_attempt(launcher, api, namespace):
    launcher.submit(training("exp", 1), on_event=quiet)
    launcher.submit(training("exp-r1", 1), on_event=quiet)
    neighbour = uids(live_pods(api, namespace, run="exp-r1"))
    run = launcher.submit(training("exp", 1, args=["--new"]), replace=True, on_event=quiet)
    assert run.status().phase == "Running"
    assert uids(live_pods(api, namespace, run="exp-r1")) == neighbour


def test_a_replace_whose_next_name_is_taken_deletes_nothing(launcher, api, namespace):
    launcher.submit(service(prefill=0), on_event=quiet)
    before = uids(live_pods(api, namespace))
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("x", namespace, gpus=0)["spec"]}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    api.create(kinds.STATEFUL_SET.new("svc-decode-0-r1", namespace, spec=spec))
    with pytest.raises(Refused, match="svc-decode-0-r1 already exists"):
        launcher.submit(service(prefill=0, image="worker:2"), replace=True, on_event=quiet)
    assert uids(live_pods(api, namespace)) == before


def test_a_claim_that_is_being_deleted_is_refused(launcher, api, namespace):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    held = {"finalizers": ["example.com/backup"]}
    api.delete(api.create(kinds.VOLUME_CLAIM.new("data", namespace, metadata=held, spec=spec)))
    with pytest.raises(Refused, match="data is being deleted") as refusal:
        launcher.submit(training(volumes=[Volume(claim="data", mount="/data")]), on_event=quiet)
    assert refusal.value.code == "missing-volume"
    assert launcher.list() == []


def test_a_scratch_claim_can_be_asked_for_again_at_once(launcher):
    for _ in range(2):
        launcher.submit(with_volumes(tmp=False), on_event=quiet).delete(on_event=quiet)
    assert launcher.list() == []


@pytest.mark.parametrize("restarts", [0, 1])
def test_list_status_and_why_agree_with_the_pods_of_an_unattended_job(
    launcher, sandbox, api, namespace, restarts
):
    sandbox.configure("job-*", eviction=NEVER)
    run = launcher.submit(training(nodes=3, restarts=restarts), on_event=quiet)
    lost = live_pods(api, namespace)[0]["spec"]["nodeName"]
    sandbox.lose_node(lost)
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)

    status, (listed,), why = run.status(), launcher.list(), run.why()
    for view in (status, listed):
        assert (view.phase, view.ready, view.gangs[0].scheduled) == ("Starting", 2, 3)
    assert why.summary == "Starting: 2 of 3 pods are ready."
    assert [finding.code for finding in why.findings] == ["node-lost", "no-driver"]
    assert lost in why.findings[0].cause


def test_a_domains_counts_follow_the_run(launcher):
    run = launcher.submit(service(prefill=0), on_event=quiet)
    for replicas in (2, 1):
        (domain,) = run.scale(decode=replicas, on_event=quiet).domains
        assert (domain.ready_nodes, domain.num_nodes) == (2 * replicas, 2 * replicas)


def test_a_damaged_record_is_named_and_can_be_deleted(launcher, cli, api, namespace):
    launcher.submit(training("good", 1), on_event=quiet)
    launcher.submit(training("bad", 1), on_event=quiet)
    state = api.get(kinds.CONFIG_MAP, "launcher-bad", namespace)["data"]["state.json"]
    cut = base64.b64encode(gzip.compress(state.encode())[:-20]).decode()
    api.patch(kinds.CONFIG_MAP, "launcher-bad", namespace, {"binaryData": {"state.json.gz": cut}})

    listed = cli("list")
    assert "good" in listed.stdout and "record of run bad" in listed.stderr
    with pytest.raises(LauncherError, match="launcher delete bad"):
        launcher.get("bad")
    assert launcher.delete("bad", on_event=quiet)
    assert live_pods(api, namespace, run="bad") == []


def test_a_pod_that_lacks_a_label_is_named(launcher, api, namespace):
    run = launcher.submit(training(nodes=2), on_event=quiet)
    name = name_of(live_pods(api, namespace)[0])
    api.patch(kinds.POD, name, namespace, {"metadata": {"labels": {labels.ATTEMPT: None}}})

    assert [status.name for status in launcher.list()] == ["job"]
    first = run.why().findings[0]
    assert first.code == "labels-changed" and name in first.cause and labels.ATTEMPT in first.cause
    assert run.delete(on_event=quiet)
    assert live_pods(api, namespace) == []
