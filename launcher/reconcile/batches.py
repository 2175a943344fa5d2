"""Which scaled gangs may start: slots, failures and parking.

A slot is a flag on its gang, not a counter, so it cannot be freed twice or lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from launcher.findings import Finding
from launcher.reconcile.backoff import pause
from launcher.reconcile.resets import barrier_mates, restart, storable, unseat
from launcher.spec.workloads import Disaggregated
from launcher.state.run import BASE, Gang, Launch, Replica


def limits(launch: Launch) -> tuple[int | None, int | None]:
    """`max_starting` and `max_failures`."""
    service = launch.workload
    if isinstance(service, Disaggregated):
        return service.max_starting, service.max_failures
    return None, None


def is_stopped(launch: Launch) -> bool:
    most = limits(launch)[1]
    return most is not None and sum(gang.parked for gang in launch.gangs.values()) >= most


def contenders(launch: Launch, now: float) -> set[str]:
    """The gangs that may be given a seat or a start now."""
    stopped = is_stopped(launch)
    return {
        gang.name
        for gang in launch.gangs.values()
        if not (gang.parked or gang.giving_up or now < gang.not_before)
        and (not stopped or gang.name == BASE or gang.slot or gang.served or gang.probation)
    }


def hand_out(launch: Launch, now: float) -> None:
    """Give free slots to seated scaled gangs, in order. A barrier domain's are one batch."""
    most, eligible = limits(launch)[0], contenders(launch, now)
    holders = [gang for gang in launch.gangs.values() if gang.slot]
    starting, alone = len(holders), any(gang.probation for gang in holders)
    domains: dict[int | None, list[Replica]] = {}
    for replica in barrier_mates(launch, launch.replicas.values()):
        domains.setdefault(replica.domain, []).append(replica)

    def wants_slot(replica: Replica) -> bool:
        gang = launch.gangs[replica.gang]
        return gang.name in eligible and not (gang.name == BASE or gang.slot or gang.served)

    for replica in list(launch.replicas.values()):
        if not (replica.seat and wants_slot(replica)):
            continue
        mates = domains.get(replica.seat.domain, [replica])
        batch = [launch.gangs[mate.gang] for mate in mates if wants_slot(mate)]
        probation = any(gang.probation for gang in batch)
        # Those that have been released cannot start without the rest of their domain.
        awaited = any(m.stage == "released" and not m.served for m in mates)
        crowded = alone or probation or (most is not None and starting + len(batch) > most)
        if awaited or not starting or not crowded:
            launch.put(*(replace(gang, slot=True) for gang in batch))
            starting, alone = starting + len(batch), alone or probation


def succeed(launch: Launch, gang: Gang) -> None:
    launch.put(Gang(gang.name, gang.attempt, served=True))
    if gang.probation:
        # One that was parked has come up, so the others need not go singly.
        launch.put(*(replace(g, probation=False) for g in launch.gangs.values() if g.probation))


def fail(launch: Launch, name: str, members: Sequence[Replica], why: Finding, now: float) -> None:
    """Count a failure of a scaled gang that is starting, and retry it or give it up."""
    failures = launch.gangs[name].failures + 1
    giving_up = failures > launch.workload.retries
    (unseat if giving_up else restart)(launch, members, now)
    launch.put(
        replace(
            launch.gangs[name],
            failures=failures,
            giving_up=giving_up,
            not_before=now + pause(launch, name, failures),
            why=storable(why),
        )
    )


def park(launch: Launch, has_work_left: Callable[[str], bool], now: float) -> None:
    """Free the slot of each gang that has given up, once nothing of it is running."""
    until = now + launch.workload.timing.park_pause
    for gang in list(launch.gangs.values()):
        if gang.giving_up and not has_work_left(gang.name):
            launch.put(replace(gang, giving_up=False, slot=False, parked=True, not_before=until))


def expire(launch: Launch, now: float) -> None:
    """Once only parked gangs are left to start, retry those whose pause is over."""
    due = [g.name for g in launch.gangs.values() if g.parked and now >= g.not_before]
    if due and not any(
        gang.slot or (replica.seat and not (gang.served or gang.parked))
        for replica in launch.replicas.values()
        for gang in [launch.gangs[replica.gang]]
    ):
        unpark(launch, due)


def unpark(launch: Launch, names: Iterable[str]) -> None:
    launch.put(*(Gang(name, launch.gangs[name].attempt, probation=True) for name in names))
