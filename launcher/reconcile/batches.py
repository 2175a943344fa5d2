"""Which scaled gangs may start: slots, failures and parking.

A slot is a flag on its gang, not a counter, so it cannot be freed twice or lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from launcher.findings import Finding
from launcher.reconcile.backoff import pause
from launcher.reconcile.resets import barrier_mates, restart, storable, unassign
from launcher.state.run import BASE, Gang, Replica, RunState


def is_stopped(state: RunState) -> bool:
    most = state.policy.max_failures
    return most is not None and sum(gang.parked for gang in state.gangs.values()) >= most


def contenders(state: RunState, now: float) -> set[str]:
    """The gangs that may be given a rack or a start now."""
    stopped = is_stopped(state)
    return {
        gang.name
        for gang in state.gangs.values()
        if not (gang.parked or gang.giving_up or now < gang.not_before)
        and (not stopped or gang.name == BASE or gang.slot or gang.served or gang.probation)
    }


def hand_out(state: RunState, now: float) -> None:
    """Give free slots to assigned scaled gangs, in order. A barrier domain's are one batch."""
    most, eligible = state.policy.max_starting, contenders(state, now)
    holders = [gang for gang in state.gangs.values() if gang.slot]
    starting, alone = len(holders), any(gang.probation for gang in holders)
    domains: dict[int | None, list[Replica]] = {}
    for replica in barrier_mates(state, state.replicas.values()):
        domains.setdefault(replica.domain, []).append(replica)

    def wants_slot(replica: Replica) -> bool:
        gang = state.gangs[replica.gang]
        return gang.name in eligible and not (gang.name == BASE or gang.slot or gang.served)

    for replica in list(state.replicas.values()):
        if not (replica.assignment and wants_slot(replica)):
            continue
        mates = domains.get(replica.assignment.domain, [replica])
        batch = [state.gangs[mate.gang] for mate in mates if wants_slot(mate)]
        probation = any(gang.probation for gang in batch)
        # Those that have been released cannot start without the rest of their domain.
        awaited = any(m.stage == "released" and not m.served for m in mates)
        crowded = alone or probation or (most is not None and starting + len(batch) > most)
        if awaited or not starting or not crowded:
            state.put(*(replace(gang, slot=True) for gang in batch))
            starting, alone = starting + len(batch), alone or probation


def succeed(state: RunState, gang: Gang) -> None:
    state.put(Gang(gang.name, gang.attempt, served=True))
    if gang.probation:
        # One that was parked has come up, so the others need not go singly.
        state.put(*(replace(g, probation=False) for g in state.gangs.values() if g.probation))


def fail(state: RunState, name: str, members: Sequence[Replica], why: Finding, now: float) -> None:
    """Count a failure of a scaled gang that is starting, and retry it or give it up."""
    failures = state.gangs[name].failures + 1
    giving_up = failures > state.policy.retries
    (unassign if giving_up else restart)(state, members, now)
    state.put(
        replace(
            state.gangs[name],
            failures=failures,
            giving_up=giving_up,
            not_before=now + pause(state, name, failures),
            why=storable(why),
        )
    )


def park(state: RunState, has_work_left: Callable[[str], bool], now: float) -> None:
    """Free the slot of each gang that has given up, once nothing of it is running."""
    until = now + state.policy.timing.park_pause
    for gang in list(state.gangs.values()):
        if gang.giving_up and not has_work_left(gang.name):
            state.put(replace(gang, giving_up=False, slot=False, parked=True, not_before=until))


def expire(state: RunState, now: float) -> None:
    """Once only parked gangs are left to start, retry those whose pause is over."""
    due = [g.name for g in state.gangs.values() if g.parked and now >= g.not_before]
    if due and not any(
        gang.slot or (replica.assignment and not (gang.served or gang.parked))
        for replica in state.replicas.values()
        for gang in [state.gangs[replica.gang]]
    ):
        unpark(state, due)


def unpark(state: RunState, names: Iterable[str]) -> None:
    state.put(*(Gang(name, state.gangs[name].attempt, probation=True) for name in names))
