"""From seat to gated pods to release. Room is checked again at each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from launcher.kube import labels
from launcher.kube.objects import labels_of
from launcher.kube.pods import Occupant, node_of
from launcher.placement.pool import Floor
from launcher.reconcile import batches as slots
from launcher.reconcile.context import Turn
from launcher.reconcile.resets import barrier_mates, give_back, unseat
from launcher.spec.workloads import Disaggregated
from launcher.state.run import BASE, Replica, Stage

_COURTESY_SECONDS = 5
"""How long a senior launch lets a junior one withdraw its gated pods, so they never collide."""


def release(turn: Turn) -> None:
    _start_base(turn)
    _release_base(turn)
    if _base_is_far_enough(turn):
        slots.hand_out(turn.launch, turn.now)
        _release_scaled(turn)


def _base(turn: Turn) -> list[Replica]:
    return [replica for replica in turn.launch.replicas.values() if replica.gang == BASE]


def _on_ready(turn: Turn) -> bool:
    workload = turn.launch.workload
    return isinstance(workload, Disaggregated) and workload.release_on == "ready"


def _base_is_far_enough(turn: Turn) -> bool:
    if turn.launch.gangs[BASE].served:
        return True
    return not _on_ready(turn) and turn.roll.all_bound(_base(turn))


def _start_base(turn: Turn) -> None:
    launch, base = turn.launch, _base(turn)
    gang = launch.gangs[BASE]
    seated = [replica for replica in base if replica.stage == "seated"]
    incomplete = not gang.served and any(replica.stage == "waiting" for replica in base)
    if not seated or incomplete or turn.now < gang.not_before:
        return
    # Once the gang serves, one replica that has no room must not keep another down.
    for batch in [[replica] for replica in seated] if gang.served else [seated]:
        mates = [r for r in barrier_mates(launch, batch) if r.stage == "seated" and r.gang != BASE]
        mates = [mate for mate in mates if not (gang.served or launch.gangs[mate.gang].parked)]
        if not _fits(turn, batch + mates, turn.is_coming):
            if not _make_way(turn, batch):
                give_back(launch, batch, turn.now)
        elif _is_clear(turn)(batch):
            # A queue makes pods only on admission, so there is nothing to hold and count.
            held = turn.runtime.gates(launch) and not turn.scheduler.queues
            _move(turn, batch, "held" if held else "released")
            if held and not gang.served:
                _move(turn, _followers(turn, batch, mates), "held")


def _followers(turn: Turn, base: Sequence[Replica], mates: list[Replica]) -> list[Replica]:
    """Scaled replicas in the base gang's racks, whose pods wait gated so as to follow at once."""
    launch = turn.launch
    if launch.choices.barrier or slots.limits(launch)[0] or _on_ready(turn):
        return mates
    groups = {replica.seat.group for replica in base if replica.seat}
    eligible = slots.contenders(launch, turn.now)
    return [
        r
        for r in launch.replicas.values()
        if r.stage == "seated" and r.gang in eligible and r.seat and r.seat.group in groups
    ]


def _release_base(turn: Turn) -> None:
    launch = turn.launch
    held = [replica for replica in _base(turn) if replica.stage == "held"]
    mates = [r for r in barrier_mates(launch, held) if r.stage == "held" and r.gang != BASE]
    batch = held + mates
    # No pod takes a node until admission and quota have let all of them exist.
    if not held or any((t := turn.roll.of(r)).present < t.expected for r in batch):
        return

    def insists(rival: Occupant) -> bool:
        return turn.is_coming(rival) and (not rival.gated or turn.is_senior(rival))

    if _fits(turn, batch, turn.is_coming):
        _move(turn, held, "released")
    elif not _fits(turn, batch, insists):
        give_back(launch, held, turn.now)
    elif turn.now >= max(replica.since for replica in held) + _COURTESY_SECONDS:
        _move(turn, held, "released")


def _release_scaled(turn: Turn) -> None:
    launch, eligible = turn.launch, slots.contenders(turn.launch, turn.now)
    batches: dict[object, list[Replica]] = {}
    for replica in launch.replicas.values():
        gang = launch.gangs[replica.gang]
        due = replica.stage in ("seated", "held") and (gang.slot or gang.served)
        if due and gang.name != BASE and gang.name in eligible and replica.seat:
            together = launch.choices.barrier and not gang.served and replica.seat.domain
            batches.setdefault(together or replica.name, []).append(replica)
    is_clear = _is_clear(turn)
    ready = [batch for batch in batches.values() if is_clear(batch)]
    if not ready:
        return
    everyone = [replica for batch in ready for replica in batch]
    floor = _floor(turn, everyone, lambda rival: turn.is_coming(rival) and not rival.gated)
    for batch in ready:
        if any(launch.replicas[replica.name] != replica for replica in batch):
            continue  # it went with an earlier batch that had no room
        if floor is None or turn.reserve(floor, batch):
            _move(turn, batch, "released")
        else:
            unseat(launch, batch, turn.now)


def _make_way(turn: Turn, base: Sequence[Replica]) -> bool:
    """Unseat as few scaled gangs as make room for `base`, and none that has served."""
    launch = turn.launch
    racks = {replica.seat.rack for replica in base if replica.seat}
    candidates = [
        replica
        for replica in reversed(launch.replicas.values())
        if replica.has_pods and replica.rack in racks - {None}
        if replica.gang != BASE and not launch.gangs[replica.gang].served
    ]
    trial = replace(turn, launch=launch.copy())
    for count, victim in enumerate([] if launch.choices.barrier else candidates, 1):
        unseat(trial.launch, [victim], turn.now)
        if _fits(trial, base, turn.is_coming):
            unseat(launch, candidates[:count], turn.now)
            return True
    return False


def _is_clear(turn: Turn) -> Callable[[Sequence[Replica]], bool]:
    """A test of whether a batch's claim templates exist and our old pods are out of its way."""
    leaving = [pod for pod in turn.leaving() if not turn.snapshot.is_stranded(pod)]
    racks = {turn.snapshot.rack_of(node_of(pod)) for pod in leaving if node_of(pod)}
    gangs = {labels_of(pod).get(labels.GANG) for pod in leaving}
    request = turn.launch.capacity
    handing_over = bool(request and request.pods) and not any(
        replica.stage == "waiting" for replica in turn.launch.replicas.values()
    )
    # Placeholders have no gang. They use quota wherever they are.
    everywhere = handing_over or None in gangs or (bool(leaving) and not turn.pins)

    joinable = {None, *turn.roll.open_domains} - turn.blocked_domains().keys()

    def is_clear(batch: Sequence[Replica]) -> bool:
        return not everywhere and all(
            replica.seat
            and replica.seat.domain in joinable
            and replica.seat.rack not in racks - {None}
            and replica.gang not in gangs
            for replica in batch
        )

    return is_clear


def _floor(
    turn: Turn, batch: Sequence[Replica], expect: Callable[[Occupant], bool]
) -> Floor | None:
    """The batch's racks, with room set aside for those released before it."""
    if not turn.pins:
        return None
    racks = {replica.seat.rack for replica in batch if replica.seat}
    released = [
        replica
        for replica in turn.launch.replicas.values()
        if replica.stage == "released" and replica.rack in racks
    ]
    return turn.floor(released, expect, None if None in racks else racks)


def _fits(turn: Turn, batch: Sequence[Replica], expect: Callable[[Occupant], bool]) -> bool:
    floor = _floor(turn, batch, expect)
    return floor is None or turn.reserve(floor, batch)


def _move(turn: Turn, replicas: Sequence[Replica], stage: Stage) -> None:
    turn.launch.put(*(replace(replica, stage=stage, since=turn.now) for replica in replicas))
