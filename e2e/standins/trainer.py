"""Kubeflow Trainer v2.3: a TrainJob and its namespaced runtime become a JobSet.

Left out: cluster runtimes, patches, initializers, gang policies and every plugin but torch.
"""

import copy

from e2e.standins.base import StandIn, conditions_of, namespace_of, with_condition
from e2e.standins.webhooks import Hook, require
from launcher.integrations.jobset.kinds import JOB_SET
from launcher.integrations.trainer.kinds import TRAIN_JOB, TRAINING_RUNTIME
from launcher.kube.objects import condition, dig, holds, merge, name_of

ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"


class Trainer(StandIn):
    crd_files = ("trainer/*_train*.yaml",)
    watches = (TRAIN_JOB, JOB_SET)

    def __init__(self, *, stale_reads=0):
        """The webhook reads runtimes from an informer, which misses one `stale_reads` times."""
        self._snapshots, self.stale_reads = {}, stale_reads

    def hooks(self):
        return [
            Hook(
                "validator.trainingruntime.trainer.kubeflow.org", TRAINING_RUNTIME, _admit_runtime
            ),
            Hook("validator.trainjob.trainer.kubeflow.org", TRAIN_JOB, self._admit_job),
        ]

    def _runtime(self, job):
        reference = job["spec"]["runtimeRef"]
        if reference["kind"] != TRAINING_RUNTIME.name:
            return None
        return self.api.get(TRAINING_RUNTIME, reference["name"], namespace_of(job))

    def _admit_job(self, job, _old):
        message = "specified trainingRuntime must be created before the TrainJob is created"
        if seen := self._runtime(job):
            seen, self.stale_reads = not self.stale_reads, max(self.stale_reads - 1, 0)
        require(seen, f"spec.runtimeRef: Invalid value: {message}")

    def sync(self):
        self.each(self.live(TRAIN_JOB), self._reconcile)

    def _reconcile(self, job):
        uid = job["metadata"]["uid"]
        if not (runtime := self._snapshots.get(uid) or self._runtime(job)):
            return
        self._snapshots[uid] = runtime
        # A JobSet that is refused shows as an event and nowhere else.
        if not (js := self.ensure(_job_set(job, runtime), job, "TrainJobResourcesCreationFailed")):
            return
        if js["spec"]["suspend"] != job["spec"]["suspend"]:
            self.patch(js, {"spec": {"suspend": job["spec"]["suspend"]}})
        changed = job
        if job["spec"]["suspend"] or condition(job, "Suspended"):
            reason = "Suspended" if job["spec"]["suspend"] else "Resumed"
            changed = with_condition(changed, "Suspended", job["spec"]["suspend"], reason)
        for theirs, ours in (("Completed", "Complete"), ("Failed", "Failed")):
            if holds(js, theirs):
                end = condition(js, theirs)
                changed = with_condition(changed, ours, True, end["reason"], end["message"])
        self.set_status(
            job,
            conditions=conditions_of(changed) or None,
            jobsStatus=dig(js, "status", "replicatedJobsStatus"),
        )


def _is_trainer(replicated):
    return dig(replicated, "template", "metadata", "labels", ANCESTOR) == "trainer"


def _containers(replicated):
    return replicated["template"]["spec"]["template"]["spec"]["containers"]


def _admit_runtime(runtime, _old):
    for replicated in filter(_is_trainer, runtime["spec"]["template"]["spec"]["replicatedJobs"]):
        require(replicated["replicas"] == 1, "replicas: always must be 1")
        require(
            any(container["name"] == "node" for container in _containers(replicated)),
            "must contain the required container for the ancestor: node",
        )


def _job_set(job, runtime):
    template, policy = copy.deepcopy(runtime["spec"]["template"]), runtime["spec"].get("mlPolicy")
    trainer, name = job["spec"].get("trainer", {}), name_of(job)
    for replicated in template["spec"]["replicatedJobs"]:
        spec = replicated["template"]["spec"]
        count = spec.get("parallelism", 1)
        if _is_trainer(replicated):
            count = trainer.get("numNodes", policy.get("numNodes", 1) if policy else count)
            node = next(c for c in _containers(replicated) if c["name"] == "node")
            node |= {key: trainer[key] for key in ("image", "command", "args") if key in trainer}
            env = list(trainer.get("env", ()))
            if policy and "resourcesPerNode" in trainer:
                merged = merge(node.get("resources", {}), trainer["resourcesPerNode"])
                node["resources"] = merge(merged, {"claims": None})
            if trainer and "torch" in (policy or {}):
                env += [
                    {"name": "PET_NNODES", "value": str(count)},
                    {"name": "PET_MASTER_ADDR", "value": f"{name}-node-0-0.{name}"},
                ]
            node |= merge(node, {"env": env})
        spec |= {"parallelism": count, "completions": count}
    spec = template["spec"] | {"suspend": job["spec"]["suspend"]}
    return JOB_SET.new(name, metadata=template.get("metadata", {}), spec=spec)
