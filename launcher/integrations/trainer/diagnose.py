"""Kubeflow Trainer. What becomes of a TrainJob's JobSet is told by that module."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnose import operators
from launcher.diagnose.admission import job_failed
from launcher.diagnose.view import SnapshotView, is_launched
from launcher.findings import Finding
from launcher.integrations.jobset.kinds import JOB_SET
from launcher.integrations.trainer.kinds import TRAIN_JOB
from launcher.kube.objects import holds, name_of
from launcher.kube.snapshot import Snapshot

KINDS = (TRAIN_JOB,)


def findings(snapshot: Snapshot, now: float) -> Iterator[Finding]:
    if not snapshot.all(TRAIN_JOB):
        return
    view = SnapshotView(snapshot, now)
    bare = [j for j in operators.live(view, TRAIN_JOB) if not snapshot.find(JOB_SET, name_of(j))]
    yield from operators.silent(view, bare, "Kubeflow Trainer")
    for job in bare:
        if holds(job, "Failed"):  # its deadline has passed, or its runtime is not supported
            if not is_launched(job):
                yield job_failed(job)
        elif not holds(job, "Complete"):
            yield from operators.refused(view, job, "JobSet", "TrainJobResourcesCreationFailed")
