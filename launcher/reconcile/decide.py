"""What the launch should be now. Pure, and level-triggered: it goes by the snapshot alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.findings import Finding
from launcher.kube import labels
from launcher.kube.objects import labels_of
from launcher.kube.snapshot import Snapshot
from launcher.plan.roles import TRAINER, WORKER_ROLES
from launcher.reconcile import batches
from launcher.reconcile.admit import admit
from launcher.reconcile.capacity import requests
from launcher.reconcile.completion import conclude
from launcher.reconcile.context import Turn
from launcher.reconcile.phases import activity_of
from launcher.reconcile.pod_index import Roll
from launcher.reconcile.recover import recover
from launcher.reconcile.release import release
from launcher.reconcile.resets import end, give_back, storable, unseat
from launcher.spec.workloads import Training
from launcher.state.run import BASE, Launch, Replica

_MILESTONES = 60


def observe(launch: Launch, snapshot: Snapshot, findings: Sequence[Finding], now: float) -> Turn:
    """The launch with what has happened to it noted, and nothing started. `launch` is unchanged."""
    turn = Turn(launch.copy(), snapshot, Roll(launch, snapshot), findings, now)
    if not launch.outcome:
        _note_served(turn)
        if isinstance(launch.workload, Training):
            conclude(turn, launch.workload)
    return turn


def decide(launch: Launch, snapshot: Snapshot, findings: Sequence[Finding], now: float) -> Turn:
    """The launch one step on. `findings` explain the snapshot, and may be a moment older."""
    turn = observe(launch, snapshot, findings, now)
    for step in (_enforce_deadline, recover, _tend_slots, admit, release):
        if not turn.launch.outcome:
            step(turn)
    if not turn.launch.outcome and turn.launch != launch:
        turn.launch.findings = ()  # what the last driver left is out of date
    _note_activity(turn)
    return turn


def withdraw(launch: Launch, snapshot: Snapshot, findings: Sequence[Finding], now: float) -> Turn:
    """For a caller that stops waiting: take back capacity requests and gangs that cannot start."""
    turn = observe(launch, snapshot, findings, now)
    launch = turn.launch
    if launch.outcome:
        return turn
    requests.ask(launch, [], snapshot, now)
    for name in list(launch.gangs):
        members = [replica for replica in launch.replicas.values() if replica.gang == name]
        unplaced = [replica for replica in members if not turn.roll.of(replica).is_bound]
        if launch.gangs[name].served:
            unseat(launch, [replica for replica in unplaced if not replica.served], now)
        elif any(replica.seat for replica in members) and unplaced:
            give_back(launch, members, now)
    launch.findings = launch.findings or tuple(map(storable, findings[:3]))
    return turn


def _note_served(turn: Turn) -> None:
    launch = turn.launch
    for name, members in launch.members().items():
        for replica in members:
            turnout = turn.roll.of(replica)
            up = turnout.was_ready >= turnout.expected and len(turnout.racks) <= 1
            if up and not replica.served:
                # Crashes are timed to the second, and an earlier one must not pass for a new one.
                past = (time + 1 for time, _ in turnout.crashes() if replica.role != TRAINER)
                launch.put(replace(replica, served=max([turn.now, *past])))
        gang = launch.gangs[name]
        if not gang.served and (
            all(launch.replicas[r.name].served for r in members) or _served_unseen(turn, members)
        ):
            batches.succeed(launch, gang)


def _served_unseen(turn: Turn, members: Sequence[Replica]) -> bool:
    """Whether a service's gang may have come up, and been damaged, while nobody drove it.

    The signs: a worker that has long been Ready without our noting it, and every other replica
    either up or harmed since.
    """
    launch = turn.launch
    if isinstance(launch.workload, Training) or any(r.stage != "released" for r in members):
        return False
    up = [replica for replica in members if launch.replicas[replica.name].served]
    news = (r for r in up if not r.served and r.role in WORKER_ROLES)
    since = min((turn.roll.of(replica).last_ready for replica in news), default=turn.now)
    return turn.now > since + launch.workload.timing.gang_grace and all(
        turn.roll.of(replica).is_harmed_since(since) for replica in members if replica not in up
    )


def _enforce_deadline(turn: Turn) -> None:
    launch, limit = turn.launch, turn.launch.workload.start_deadline
    has_run = launch.gangs[BASE].served or launch.has_run or launch.restarts
    if limit is None or has_run or turn.now < launch.started + limit:
        return
    waiting_for = turn.findings[0].cause if turn.findings else f"It was {activity_of(turn)}."
    late = Finding(
        "start-deadline",
        f"{launch.name} was not Running within its start_deadline of {limit:g} s. {waiting_for}",
        "Raise `start_deadline`, or submit it again later.",
        True,
    )
    end(launch, "Failed", late, *turn.findings)


def _tend_slots(turn: Turn) -> None:
    launch = turn.launch
    if any(gang.giving_up for gang in launch.gangs.values()):
        busy = {labels_of(pod).get(labels.GANG) for pod in turn.leaving()}
        batches.park(launch, busy.__contains__, turn.now)
    batches.expire(launch, turn.now)


def _note_activity(turn: Turn) -> None:
    timeline, activity = turn.launch.timeline, activity_of(turn)
    if not timeline or timeline[-1][1] != activity:
        kept = timeline if len(timeline) < _MILESTONES else (timeline[0], *timeline[2:])
        turn.launch.timeline = (*kept, (turn.now, activity))
