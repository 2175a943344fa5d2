"""Other runs that are asking for the same nodes.

Their placeholders and ours land in each other's racks, and whichever are still pending take the
nodes that a hand-over frees. So once the senior run's are all bound, the junior withdraws.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from launcher.diagnose.view import grouped
from launcher.kube.snapshot import Snapshot
from launcher.state.run import RunState


@dataclass(frozen=True)
class Rivals:
    senior: str | None
    """One that has all the nodes that it asked for, and is about to choose among them."""
    junior: bool
    """Whether one that will withdraw holds any."""


def rivals_of(state: RunState, snapshot: Snapshot, nodes: Collection[str]) -> Rivals:
    """By first submit alone, since placeholders do not carry their run's priority."""
    asking = (pod for pod in snapshot.occupants or () if pod.submitted and pod.gpus)
    by_run = grouped(asking, lambda pod: (pod.submitted or 0.0, pod.namespace, pod.owner))
    ours = (round(state.submitted, 3), state.namespace, f"run/{state.name}")
    # A run with GPU pods but no worker, which would have a tenant, has only placeholders.
    here = {
        run: pods
        for run, pods in by_run.items()
        if not any(pod.tenant for pod in pods) and any(pod.node in nodes for pod in pods)
    }
    seniors = (pods for run, pods in here.items() if run < ours and all(p.node for p in pods))
    return Rivals(next((pods[0].holder for pods in seniors), None), any(run > ours for run in here))
