"""Simulated containers, as the API shows them."""

import math

import pytest

from e2e.support import events, job, pod, ready_pods, wait_until
from launcher.cluster.api import path_of
from launcher.cluster.failures import ApiError
from launcher.cluster.informer import lines
from launcher.errors import InvalidInput
from launcher.kube import kinds
from launcher.kube.objects import condition, dig, holds, is_deleting, name_of, parse_time


@pytest.fixture
def start(api, namespace):
    return lambda name="one", **options: api.create(pod(name, namespace, gpus=0, **options))


@pytest.fixture
def look(api, namespace):
    """The value at a path in a pod's status, into which its first container's is merged."""

    def at(*path, name="one"):
        status = api.get(kinds.POD, name, namespace)["status"]
        return dig(status | status.get("containerStatuses", [{}])[0], *path)

    return at


@pytest.fixture
def wait_for_kubelet(api, namespace, start, look):
    """The kubelet takes changes in order, so once a new pod runs it has seen the earlier ones."""

    def wait():
        canary = start("canary")
        wait_until(lambda: look("ready", name="canary"))
        api.delete(canary, grace=0)

    return wait


@pytest.fixture
def log(api, namespace):
    path = path_of(kinds.POD, namespace, "one") + "/log"
    return lambda **query: map(bytes.decode, lines(api.open(path, query, seconds=60)))


def test_a_pod_pulls_starts_and_passes_its_probe(sandbox, api, namespace, start, look, log):
    sandbox.configure(pull=math.inf, ready=math.inf)
    start(probe=True)
    wait_until(lambda: look("state", "waiting", "reason") == "ContainerCreating")
    assert events(api, namespace, "Pulling")
    with pytest.raises(ApiError, match="waiting to start: ContainerCreating"):
        log()

    sandbox.configure(pull=0)
    wait_until(lambda: look("phase") == "Running")
    assert look("podIP") and not look("ready")
    start("unprobed")
    assert [*map(name_of, wait_until(lambda: ready_pods(api, namespace)))] == ["unprobed"]

    sandbox.configure(ready=0)
    wait_until(lambda: look("ready"))


def test_a_job_runs_until_it_is_finished(sandbox, api, namespace):
    api.create(job("train", namespace, 2, gpus=0))
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)
    sandbox.finish("train-*")
    wait_until(lambda: holds(api.get(kinds.JOB, "train", namespace), "Complete"))


def test_one_crash_fails_one_pod_and_leaves_its_last_lines(sandbox, api, namespace, start, look):
    container = {"terminationMessagePolicy": "FallbackToLogsOnError"}
    sandbox.crash(oom=True, log=["allocating"])
    start(restartPolicy="Never", container=container)
    wait_until(lambda: look("phase") == "Failed")
    ending = look("state", "terminated")
    assert (ending["exitCode"], ending["reason"]) == (137, "OOMKilled")
    assert ending["message"].endswith("allocating\n")

    start("spared", restartPolicy="Never")
    wait_until(lambda: ready_pods(api, namespace))


def test_a_crash_loop_backs_off_and_keeps_the_previous_log(sandbox, start, look, log):
    sandbox.configure(backoff=math.inf)
    loop = sandbox.crash(times=None, exit_code=3, log=["bad flag"])
    start()
    wait_until(lambda: look("state", "waiting", "reason") == "CrashLoopBackOff")
    assert (look("restartCount"), look("lastState", "terminated", "exitCode")) == (1, 3)

    sandbox.clear(loop)
    sandbox.configure(backoff=0)
    wait_until(lambda: look("ready"))
    assert look("restartCount") == 2
    assert "bad flag" in log(previous="true") and "bad flag" not in log()


def test_a_failed_init_container_fails_the_pod(sandbox, start, look):
    sandbox.crash(container="fetch")
    start(restartPolicy="Never", initContainers=[{"name": "fetch", "image": "fetch:1"}])
    wait_until(lambda: look("phase") == "Failed")
    assert look("state", "waiting", "reason") == "PodInitializing"


def test_a_sidecar_does_not_keep_its_pod_from_succeeding(sandbox, start, look):
    sandbox.finish()
    sidecar = {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always"}
    start(restartPolicy="Never", initContainers=[sidecar])
    wait_until(lambda: look("phase") == "Succeeded")


def test_pulls_fail_for_good_or_just_once(sandbox, api, namespace, start, look):
    sandbox.fail_pull("worker:*", message="access denied")
    sandbox.fail_pull("flaky:1", times=1)
    start()
    start("flaky", container={"image": "flaky:1"})
    wait_until(lambda: look("state", "waiting", "reason") == "ImagePullBackOff")
    assert "access denied" in look("state", "waiting", "message")
    wait_until(lambda: look("ready", name="flaky"))
    wait_until(lambda: max(e["count"] for e in events(api, namespace, "Failed")) >= 2)
    assert {e["involvedObject"]["name"] for e in events(api, namespace, "Failed")} == {
        "one",
        "flaky",
    }


def test_a_missing_secret_holds_a_pod_until_it_appears(api, namespace, start, look):
    reference = {"secretKeyRef": {"name": "hub", "key": "token"}}
    start(container={"env": [{"name": "TOKEN", "valueFrom": reference}]})
    start("mounting", volumes=[{"name": "keys", "secret": {"secretName": "hub"}}])
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "hub" not found'}
    wait_until(lambda: look("state", "waiting") == waiting)
    [event] = wait_until(lambda: events(api, namespace, "FailedMount"))
    assert event["message"].endswith('volume "keys" : secret "hub" not found')

    api.create(kinds.SECRET.new("hub", namespace, stringData={"token": "t"}))
    wait_until(lambda: len(ready_pods(api, namespace)) == 2)


def test_termination_can_be_slow(sandbox, api, namespace, start, look, wait_for_kubelet):
    slow = sandbox.configure(terminate=math.inf)
    created = start(terminationGracePeriodSeconds=600)
    wait_until(lambda: look("ready"))
    api.delete(created)
    wait_for_kubelet()
    assert look("phase") == "Running"
    sandbox.clear(slow)
    wait_until(lambda: not api.list(kinds.POD, namespace))


def test_a_pod_fails_at_its_active_deadline(start, look):
    start(activeDeadlineSeconds=1)
    wait_until(lambda: (look("phase"), look("reason")) == ("Failed", "DeadlineExceeded"))


def test_logs_can_be_tailed_stamped_and_followed_to_the_end(sandbox, start, look, log):
    start(restartPolicy="Never")
    sandbox.write_log("one", ["step 1", "step 2"])
    wait_until(lambda: look("ready") and "step 2" in log())
    [stamped] = log(tailLines=1, timestamps="true")
    stamp, text = stamped.split(" ", 1)
    assert parse_time(stamp) and text == "step 2"
    assert not list(log(sinceTime="2999-01-01T00:00:00Z"))

    following = log(follow="true", tailLines=1)
    assert next(following) == "step 2"
    sandbox.crash(log=["step 3"])
    assert list(following) == ["step 3"]


def test_pods_of_a_lost_node_stay_terminating_until_it_is_back(
    sandbox, api, namespace, log, wait_for_kubelet
):
    [node] = sandbox.add_rack("a", 1)
    api.create(pod("one", namespace))
    [before] = wait_until(lambda: ready_pods(api, namespace))

    sandbox.lose_node(node)
    assert condition(api.get(kinds.NODE, node), "Ready")["status"] == "Unknown"
    after = wait_until(
        lambda: not ready_pods(api, namespace) and api.get(kinds.POD, "one", namespace)
    )
    assert after["status"]["containerStatuses"] == before["status"]["containerStatuses"]
    assert not is_deleting(after)
    with pytest.raises(ApiError):
        log()

    sandbox.restore_node(node)
    wait_until(lambda: ready_pods(api, namespace))

    sandbox.configure(eviction=0)
    sandbox.lose_node(node)
    wait_until(lambda: is_deleting(api.get(kinds.POD, "one", namespace)))
    wait_for_kubelet()
    assert holds(api.get(kinds.POD, "one", namespace), "DisruptionTarget")
    sandbox.restore_node(node)
    wait_until(lambda: not api.list(kinds.POD, namespace))


def test_a_mistyped_setting_is_refused(sandbox):
    with pytest.raises(InvalidInput, match="no setting 'redy'"):
        sandbox.configure(redy=1)
    with pytest.raises(InvalidInput, match="give seconds"):
        sandbox.configure(ready=-1)
