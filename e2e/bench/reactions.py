"""How soon launcher acts on what it sees."""

import math
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from e2e.bench.common import cluster, first_seen, peers, serving, submit, training
from e2e.runs import quiet
from e2e.support import bound_pods, wait_until
from launcher import Launcher, RunFailed
from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind
from launcher.kube.objects import labels_of, name_of
from launcher.kube.pods import container_statuses, gates_of, is_ready, node_of

TRAIN_JOB = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob")
RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "TrainingRuntime")

SDK_WAIT = """
import sys, time
from kubeflow.trainer import KubernetesBackendConfig, TrainerClient
client = TrainerClient(KubernetesBackendConfig(config_file=sys.argv[1], namespace=sys.argv[2]))
print(flush=True)
client.wait_for_job_status("train", status={"Running"})
print(time.monotonic())
"""


def measure(options):
    def each(trial):
        for _ in range(options.runs):
            with cluster(1) as sandbox:
                yield trial(sandbox, "default")

    lift = median(each(_lift)) * 1000
    yield (
        "base gang bound → first scaled gate lifted",
        f"{lift:.0f} ms",
        "",
        "≤ 100 ms",
        lift <= 100,
    )
    shown = median(each(_fault))
    yield "fault appears → finding shown", f"{shown:.2f} s", "", "≤ 2 s", shown <= 2

    def _notice(sandbox, namespace):
        return _noticing(sandbox, namespace, peers(options.peers) / "python")

    ours, sdk = map(median, zip(*each(_notice), strict=True))
    yield (
        "last pod Ready → `run.wait()` returns",
        f"{ours:.2f} s",
        f"{sdk:.2f} s",
        "≤ the Kubeflow SDK",
        ours <= sdk,
    )


def _lift(sandbox, namespace):
    def in_base(pod):
        return labels_of(pod)[labels.GANG] == "base"

    tests = {
        "bound": lambda pod: in_base(pod) and node_of(pod),
        "lifted": lambda pod: not in_base(pod) and not gates_of(pod),
    }
    with first_seen(sandbox.api, namespace, **tests) as times:
        submit(sandbox, namespace, serving(1))
    return min(times["lifted"].values()) - max(times["bound"].values())


def _fault(sandbox, namespace):
    """A worker is killed for memory while the run starts."""
    shown = []

    def note(event):
        if any(finding.code == "out-of-memory" for finding in event.status.findings):
            shown.append(time.monotonic())

    def killed(pod):
        return "OOMKilled" in str(container_statuses(pod))

    sandbox.configure(ready=math.inf)
    sandbox.crash("serve-decode-0-3", times=None, oom=True, after=1)
    workload = serving(1).model_copy(update={"readiness_probe": {"tcpSocket": {"port": 80}}})
    with first_seen(sandbox.api, namespace, killed=killed) as times:
        try:
            Launcher(kubeconfig=sandbox.kubeconfig, namespace=namespace).submit(
                workload, on_event=note
            )
        except RunFailed:
            return shown[0] - min(times["killed"].values())
    raise AssertionError("the run did not fail")


def _noticing(sandbox, namespace, python):
    """Both wait for the same pods, which have the labels and container that the SDK looks for."""
    api = sandbox.api
    jobset = {
        "jobset.sigs.k8s.io/jobset-name": "train",
        "jobset.sigs.k8s.io/replicatedjob-name": "node",
    }
    node = {"name": "node", "image": "trainer:1"}
    job = training(1).model_copy(
        update={"runtime": "native", "nodes": 4, "pod_patch": {"spec": {"containers": [node]}}}
    )
    pulling = sandbox.configure(pull=math.inf)
    launcher = Launcher(kubeconfig=sandbox.kubeconfig, namespace=namespace)
    run = launcher.submit(job, wait=False, on_event=quiet)
    for index, pod in enumerate(wait_until(lambda: (p := bound_pods(api, namespace))[3:] and p)):
        own = jobset | {"jobset.sigs.k8s.io/job-index": str(index)}
        api.patch(kinds.POD, name_of(pod), namespace, {"metadata": {"labels": own}})
    _create_train_job(api, namespace, node)

    def waited():
        run.wait(on_event=quiet)
        return time.monotonic()

    command = [python, "-c", SDK_WAIT, sandbox.kubeconfig, namespace]
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as sdk,
        first_seen(api, namespace, ready=is_ready) as times,
        ThreadPoolExecutor(1) as pool,
    ):
        sdk.stdout.readline()
        ours = pool.submit(waited)
        time.sleep(1 + random.uniform(0, 2))  # anywhere in the SDK's polling period
        sandbox.clear(pulling)
        returned = ours.result(), float(sdk.stdout.readline())
    return [moment - max(times["ready"].values()) for moment in returned]


def _create_train_job(api, namespace, container):
    for kind in (TRAIN_JOB, RUNTIME):
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        spec = {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        api.apply(kinds.CRD.new(f"{kind.plural}.{kind.group}", spec=spec))
    wait_until(lambda: {TRAIN_JOB, RUNTIME} <= api.served().keys())
    template = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }
    jobs = {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}}
    framework = {"labels": {"trainer.kubeflow.org/framework": "torch"}}
    spec = {"mlPolicy": {"numNodes": 4}, "template": jobs}
    api.create(RUNTIME.new("torch", namespace, metadata=framework, spec=spec))
    api.create(TRAIN_JOB.new("train", namespace, spec={"runtimeRef": {"name": "torch"}}))
