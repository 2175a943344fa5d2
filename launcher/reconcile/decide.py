"""What the launch should be now. Pure, and level-triggered: it goes by the snapshot alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.findings import Finding
from launcher.kube import labels
from launcher.kube.objects import labels_of
from launcher.kube.snapshot import Snapshot
from launcher.reconcile import batches
from launcher.reconcile.admit import admit
from launcher.reconcile.capacity import requests
from launcher.reconcile.completion import check_completion
from launcher.reconcile.context import Context
from launcher.reconcile.phases import activity_of
from launcher.reconcile.pod_index import PodIndex
from launcher.reconcile.recover import recover
from launcher.reconcile.release import release
from launcher.reconcile.resets import end, give_back, storable, unassign
from launcher.state.run import BASE, Replica, RunState

_MILESTONES = 60


def observe(
    state: RunState, snapshot: Snapshot, findings: Sequence[Finding], now: float
) -> Context:
    """The launch with what has happened to it noted, and nothing started. `state` is unchanged."""
    ctx = Context(state.copy(), snapshot, PodIndex(state, snapshot), findings, now)
    if not state.outcome:
        _note_served(ctx)
        if state.policy.completes:
            check_completion(ctx)
    return ctx


def decide(state: RunState, snapshot: Snapshot, findings: Sequence[Finding], now: float) -> Context:
    """The launch one step on. `findings` explain the snapshot, and may be a moment older."""
    ctx = observe(state, snapshot, findings, now)
    for step in (_enforce_deadline, recover, _tend_slots, admit, release):
        if not ctx.state.outcome:
            step(ctx)
    if not ctx.state.outcome and ctx.state != state:
        ctx.state.findings = ()  # what the last driver left is out of date
    _note_activity(ctx)
    return ctx


def withdraw(
    state: RunState, snapshot: Snapshot, findings: Sequence[Finding], now: float
) -> Context:
    """For a caller that stops waiting: take back capacity requests and gangs that cannot start."""
    ctx = observe(state, snapshot, findings, now)
    state = ctx.state
    if state.outcome:
        return ctx
    requests.ask(state, [], snapshot, now)
    for name in list(state.gangs):
        members = [replica for replica in state.replicas.values() if replica.gang == name]
        unplaced = [replica for replica in members if not ctx.pod_index.of(replica).is_bound]
        if state.gangs[name].served:
            unassign(state, [replica for replica in unplaced if not replica.served], now)
        elif any(replica.assignment for replica in members) and unplaced:
            give_back(state, members, now)
    state.findings = state.findings or tuple(map(storable, findings[:3]))
    return ctx


def _note_served(ctx: Context) -> None:
    state = ctx.state
    for name, members in state.members().items():
        for replica in members:
            replica_pods = ctx.pod_index.of(replica)
            up = replica_pods.was_ready >= replica_pods.expected and len(replica_pods.racks) <= 1
            if up and not replica.served:
                # Crashes are timed to the second, and an earlier one must not pass for a new one.
                past = (
                    time + 1 for time, _ in replica_pods.crashes() if not state.policy.completes
                )
                state.put(replace(replica, served=max([ctx.now, *past])))
        gang = state.gangs[name]
        if not gang.served and (
            all(state.replicas[r.name].served for r in members) or _served_unseen(ctx, members)
        ):
            batches.succeed(state, gang)


def _served_unseen(ctx: Context, members: Sequence[Replica]) -> bool:
    """Whether a service's gang may have come up, and been damaged, while nobody drove it.

    The signs: a worker that has long been Ready without our noting it, and every other replica
    either up or harmed since.
    """
    state = ctx.state
    if state.policy.completes or any(r.stage != "released" for r in members):
        return False
    up = [replica for replica in members if state.replicas[replica.name].served]
    news = (r for r in up if not r.served and state.role_of(r).worker)
    since = min((ctx.pod_index.of(replica).last_ready for replica in news), default=ctx.now)
    return ctx.now > since + state.policy.timing.gang_grace and all(
        ctx.pod_index.of(replica).is_harmed_since(since) for replica in members if replica not in up
    )


def _enforce_deadline(ctx: Context) -> None:
    state, limit = ctx.state, ctx.state.policy.start_deadline
    has_run = state.gangs[BASE].served or state.has_run or state.restarts
    if limit is None or has_run or ctx.now < state.started + limit:
        return
    waiting_for = ctx.findings[0].cause if ctx.findings else f"It was {activity_of(ctx)}."
    late = Finding(
        "start-deadline",
        f"{state.name} was not Running within its start_deadline of {limit:g} s. {waiting_for}",
        "Raise `start_deadline`, or submit it again later.",
        True,
    )
    end(state, "Failed", late, *ctx.findings)


def _tend_slots(ctx: Context) -> None:
    state = ctx.state
    if any(gang.giving_up for gang in state.gangs.values()):
        busy = {labels_of(pod).get(labels.GANG) for pod in ctx.leaving()}
        batches.park(state, busy.__contains__, ctx.now)
    batches.expire(state, ctx.now)


def _note_activity(ctx: Context) -> None:
    timeline, activity = ctx.state.timeline, activity_of(ctx)
    if not timeline or timeline[-1][1] != activity:
        kept = timeline if len(timeline) < _MILESTONES else (timeline[0], *timeline[2:])
        ctx.state.timeline = (*kept, (ctx.now, activity))
