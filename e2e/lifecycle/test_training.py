"""Training jobs: segments, ranks, the end, and restarts."""

import json

import pytest

from e2e.runs import domain_sizes, env_of, example, live_pods, quiet, racks_of, training
from e2e.support import bound_pods, wait_until
from launcher import RunFailed
from launcher.kube import kinds, labels
from launcher.kube.objects import labels_of
from launcher.kube.pods import is_finished


@pytest.fixture
def five_racks(sandbox):
    for rack in "abcde":
        trays = sandbox.add_rack(rack, 18)
        for tray in trays[:3] if rack == "b" else ():
            sandbox.cordon(tray)


def holding(api, namespace):
    return [pod for pod in bound_pods(api, namespace) if not is_finished(pod)]


def test_64_nodes_land_on_four_racks_and_succeed(five_racks, sandbox, api, namespace, launcher):
    run = launcher.submit(example("pretrain"), on_event=quiet)
    pods = sorted(live_pods(api, namespace), key=lambda pod: int(labels_of(pod)[labels.JOB_INDEX]))
    segments = [pods[first : first + 16] for first in range(0, 64, 16)]
    assert sorted(rack for segment in segments for rack in racks_of(segment)) == list("acde")
    assert [{labels_of(p)[labels.REPLICA] for p in s} for s in segments] == [{n} for n in "0123"]
    assert domain_sizes(api, namespace) == [64]
    torchrun = {
        "PET_NNODES": "64",
        "PET_NPROC_PER_NODE": "4",
        "PET_MASTER_ADDR": "pretrain-0.pretrain-peers",
    }
    assert torchrun.items() <= env_of(pods[40]).items()
    assert (pods[0]["spec"]["hostname"], pods[0]["spec"]["subdomain"]) == (
        "pretrain-0",
        "pretrain-peers",
    )
    assert api.get(kinds.SERVICE, "pretrain-peers", namespace)["spec"]["publishNotReadyAddresses"]

    sandbox.finish()
    assert run.wait("Succeeded", on_event=quiet).phase == "Succeeded"
    launcher.submit(example("pretrain"), on_event=quiet)
    assert domain_sizes(api, namespace) == []
    assert len(live_pods(api, namespace)) == 64  # kept, for their logs


def test_a_failing_job_frees_all_its_racks_by_itself(five_racks, sandbox, api, namespace, launcher):
    run = launcher.submit(example("pretrain"), on_event=quiet)
    sandbox.crash("pretrain-37-*", exit_code=3, log=["step 41", "loss is NaN"])
    wait_until(lambda: not holding(api, namespace))

    with pytest.raises(RunFailed) as failure:
        launcher.submit(example("pretrain"), until="Succeeded", on_event=quiet)
    for finding in (failure.value.findings[0], run.why().findings[0]):
        assert finding.code == "job-failed"
        assert "Pod pretrain-37-" in finding.cause
        assert "exit code 3" in finding.cause
        assert finding.log[-2:] == ("step 41", "loss is NaN")
    assert failure.value.exit_code == 1
    assert run.status().phase == "Failed"
    assert "NaN" not in json.dumps(api.list(kinds.CONFIG_MAP, namespace))


def test_a_lost_node_restarts_the_job_elsewhere_up_to_the_limit(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    run = launcher.submit(training(restarts=1), until="Succeeded", wait=False, on_event=quiet)

    def lose_a_node_of(attempt):
        wait_until(
            lambda: (s := run.status()).ready == 2 and s.gangs[0].replicas[0].attempt == attempt
        )
        pod = live_pods(api, namespace, attempt=attempt)[0]
        assert env_of(pod)["LAUNCHER_ATTEMPT"] == str(attempt)
        sandbox.lose_node(pod["spec"]["nodeName"])
        return pod["spec"]["nodeName"]

    flaky = lose_a_node_of(0)
    wait_until(lambda: live_pods(api, namespace, attempt=1))
    sandbox.restore_node(flaky)
    assert all(
        flaky in json.dumps(p["spec"]["affinity"]) for p in live_pods(api, namespace, attempt=1)
    )
    lose_a_node_of(1)
    with pytest.raises(RunFailed) as failure:
        run.wait("Succeeded", on_event=quiet)
    assert failure.value.code == "node-lost"
    wait_until(lambda: not live_pods(api, namespace))


def test_a_deleted_pod_is_not_the_jobs_own_error(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 2)
    run = launcher.submit(training(), on_event=quiet)
    api.delete(live_pods(api, namespace)[0])
    with pytest.raises(RunFailed) as failure:
        run.wait("Succeeded", on_event=quiet)
    assert failure.value.code == "job-interrupted"


def test_the_cluster_enforces_the_time_limit(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 2)
    with pytest.raises(RunFailed) as failure:
        launcher.submit(training(time_limit=2, restarts=2), until="Succeeded", on_event=quiet)
    assert failure.value.code == "time-limit"
    assert api.get(kinds.JOB, "job", namespace)["spec"]["activeDeadlineSeconds"] == 2
    assert not holding(api, namespace)


def test_a_job_goes_back_to_a_node_that_it_lost_if_no_other_could_do(
    sandbox, api, namespace, launcher
):
    sandbox.add_rack("a", 2)
    job = training(restarts=1)
    launcher.submit(job, on_event=quiet)
    sandbox.lose_node("a-01")
    run = launcher.submit(job, wait=False, on_event=quiet)
    wait_until(lambda: not live_pods(api, namespace))
    sandbox.restore_node("a-01")
    assert run.wait(on_event=quiet).phase == "Running"
