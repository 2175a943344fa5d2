"""A service that has served: which replicas have lost a rank, and which must leave their rack."""

from __future__ import annotations

from dataclasses import replace

from launcher.kube.objects import holds, parse_time
from launcher.placement.assignment import place
from launcher.placement.contention import contestants
from launcher.plan.roles import WORKER_ROLES
from launcher.reconcile.backoff import pause
from launcher.reconcile.context import Turn
from launcher.reconcile.resets import unseat
from launcher.state.run import Replica

_FRESH_SECONDS = 60
"""For how long a crash counts against a replica that may have got over it."""


def has_lost_a_rank(turn: Turn, replica: Replica) -> bool:
    """Whether a replica that served must start again as a whole: it cannot take in a newcomer."""
    turnout = turn.roll.of(replica)
    if not replica.served or turnout.expected == 1 or turn.runtime.heals:
        return False
    replaced = turnout.present < turnout.expected or any(
        parse_time(pod["metadata"]["creationTimestamp"]) >= int(replica.served)
        for pod in turnout.pods
    )
    return (replaced and not turnout.is_ready) or _has_crashed(turn, replica)


def _has_crashed(turn: Turn, replica: Replica) -> bool:
    launch, turnout = turn.launch, turn.roll.of(replica)
    crashes = [(time, pod) for time, pod in turnout.crashes() if time >= int(replica.served)]
    if not crashes:
        return False
    # Each attempt is left for longer, so one that crashes as soon as it serves makes no storm.
    earlier = replica.attempt - launch.first_attempt
    due = replica.since + (pause(launch, replica.name, earlier) if earlier > 0 else 0)
    fresh = turn.now < max(due, *(time for time, _ in crashes)) + _FRESH_SECONDS
    down = not all(holds(pod, "Ready") for _, pod in crashes)
    # Ranks that have all restarted may have met again. So may any of a run from before this rule,
    # and an upgrade must not replace its pods.
    alone = len(crashes) < turnout.expected and launch.choices.rendering >= 2
    return turn.now >= due and (fresh or down or alone)


def move(turn: Turn, stalled: list[Replica]) -> None:
    """Unseat one of these that its rack cannot hold, if that stops nothing and there is room."""
    launch = turn.launch
    idle = [replica for replica in launch.replicas.values() if not _serves(turn, replica)]
    names = {replica.name for replica in idle}
    for replica in {(r.role, r.rack, r.domain): r for r in stalled}.values():
        # Its pods may be keeping off nodes that another role no longer needs.
        fenced = replica.served and replica.role in contestants(launch)
        if not fenced and turn.reserve(turn.floor([], lambda rival: False), [replica]):
            continue
        trial = replace(turn, launch=launch.copy())
        trial.launch.put(*(replace(each, served=0.0) for each in idle))
        unseat(trial.launch, [replica], turn.now)
        after = trial.launch.replicas.values()
        moved = [r for r in after if not r.seat and launch.replicas[r.name].seat]
        if moved and all(each.name in names for each in moved):
            floor = trial.floor([r for r in after if r.seat], turn.is_coming)
            if replica.name in place(trial.launch, moved, floor):
                unseat(launch, moved, turn.now)
                return


def _serves(turn: Turn, replica: Replica) -> bool:
    """Whether it is a worker that is Ready, or has its nodes and was Ready a moment ago."""
    turnout = turn.roll.of(replica)
    lately = turn.now < turnout.last_ready + turn.launch.workload.timing.gang_grace
    placed = turnout.is_bound and not turnout.stranded
    return replica.role in WORKER_ROLES and (turnout.is_ready or (placed and lately))
