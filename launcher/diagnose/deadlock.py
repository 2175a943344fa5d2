"""Two partly placed workloads, each holding nodes that the other needs."""

from __future__ import annotations

from collections import Counter

from launcher.diagnose.node_fit import NodeFit, holders, slots
from launcher.diagnose.shortage import Demand
from launcher.diagnose.view import SnapshotView, is_launched, owner_of
from launcher.findings import Evidence, Finding
from launcher.kube.kinds import Obj
from launcher.text import count

# Their pods are of use one by one.
_NOT_GANGS = ("ReplicaSet/", "DaemonSet/")


def deadlock(
    view: SnapshotView, need: Demand, placed: list[Obj], fits: list[NodeFit]
) -> Finding | None:
    if not placed or not need.gpus or owner_of(placed[0]).startswith(_NOT_GANGS):
        return None
    waiting = Counter(
        occupant.holder
        for occupant in view.snapshot.occupants or ()
        if occupant.node is None and occupant.gpus and not (occupant.gated or occupant.deleting)
    )
    held = holders(fits, gpus=True)
    rivals = [r for r, _ in held.most_common() if r in waiting and not r.startswith(_NOT_GANGS)]
    if not rivals or slots(fits) + sum(held[rival] for rival in rivals) < need.pods:
        return None
    rival = rivals[0]
    # launcher gives back a gang that is partly placed, on whichever side it is.
    settles = is_launched(placed[0]) or rival.startswith("run/")
    return Finding(
        "gang-deadlock",
        f"{need.what} has placed {len(placed)} of its {len(placed) + need.pods} pods, and {rival} "
        f"holds {count(held[rival], 'node')} while it waits for {waiting[rival]} more: each has "
        "nodes that the other needs.",
        "Wait: a launcher run that is partly placed gives its nodes back."
        if settles
        else "Delete one of them. Start such work with launcher or a gang scheduler.",
        settles,
        (Evidence(rival, f"{held[rival]} nodes held, {count(waiting[rival], 'pod')} unplaced"),),
    )
