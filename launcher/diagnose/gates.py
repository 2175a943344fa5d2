"""Scheduling gates that are not launcher's."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnose.phrases import duration, refs, who
from launcher.diagnose.view import SnapshotView, grouped
from launcher.findings import Evidence, Finding
from launcher.kube import labels
from launcher.kube.objects import ref_of
from launcher.kube.pods import gates_of
from launcher.text import some

_JUST_MADE = 2.0
# Their owners hold pods as a matter of course, and have rules of their own in integrations/.
_QUEUEING_GATES = ("grove.io/", "kueue.x-k8s.io/")
_SLOW_QUEUE = 240.0


def findings(view: SnapshotView) -> Iterator[Finding]:
    held = [pod for pod in view.undeferred(view.gated) if labels.GATE not in gates_of(pod)]
    for gates, pods in grouped(held, lambda pod: tuple(gates_of(pod))).items():
        age = max(map(view.age, pods))
        routine = all(gate.startswith(_QUEUEING_GATES) for gate in gates)
        if age >= (_SLOW_QUEUE if routine else _JUST_MADE):
            yield Finding(
                "scheduling-gate",
                f"The scheduling gate {some(gates)} holds back {who(pods)}. Neither the "
                "scheduler nor an autoscaler looks at a gated pod.",
                "Only the controller that added a gate should lift it: check that it is running, "
                "and what it waits for.",
                True,
                (Evidence(ref_of(pods[0]), f"SchedulingGated, {duration(age)} old"),),
                refs(pods),
            )
