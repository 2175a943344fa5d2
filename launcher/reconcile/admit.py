"""Finding seats for the replicas that wait: quota, then room, then the autoscaler."""

from __future__ import annotations

import math
from dataclasses import replace

from launcher.placement.assignment import Placement, place, seat
from launcher.placement.fit import emptied
from launcher.placement.pool import Floor
from launcher.placement.refusals import required
from launcher.reconcile import batches
from launcher.reconcile.capacity import requests
from launcher.reconcile.context import Turn
from launcher.reconcile.resets import end
from launcher.reconcile.volumes import unbound_volume
from launcher.state.run import BASE, Replica


def admit(turn: Turn) -> None:
    launch, candidates = turn.launch, _waiting(turn)
    _find_seats(turn, candidates)
    for replica in candidates:
        if not launch.replicas[replica.name].seat and launch.gangs[replica.gang].slot:
            launch.put(replace(launch.gangs[replica.gang], slot=False))  # it is not starting


def _find_seats(turn: Turn, candidates: list[Replica]) -> None:
    launch, now = turn.launch, turn.now
    waiting, asked = _affordable(turn, candidates), requests.asked_for(launch, candidates)
    # Placeholders show in the quota before their pods are seen. That must not end their request.
    outbid = len(waiting) < len(asked) and len(_place(turn, asked)) < len(asked)
    if outbid and requests.ask(launch, asked, turn.snapshot, now):
        return
    if not waiting:
        # Placeholders keep their nodes until the real pods can be created.
        if all(number in turn.roll.open_domains for number in launch.domains):
            requests.ask(launch, [], turn.snapshot, now)
        return
    can_ask = launch.choices.autoscaler != "none" and launch.choices.placer != "affinity"
    placement = _place(turn, waiting) if turn.pins or can_ask else {}
    if can_ask and len(placement) < len(waiting):
        if _is_mending(turn, placement):
            requests.ask(launch, [], turn.snapshot, now)  # placeholders would take its room
        elif requests.ask(launch, waiting, turn.snapshot, now):
            return
        elif not placement and _is_hopeless(turn, waiting):
            _give_up(turn)
            return
    elif launch.avoid_nodes and turn.pins and not placement and _is_hopeless(turn, waiting):
        launch.avoid_nodes = ()  # a node that once failed is better than none
    if not turn.pins:
        placement = place(launch, waiting, Floor.imagined(launch))
    seat(launch, placement, now, pinned=turn.pins)


def _waiting(turn: Turn) -> list[Replica]:
    launch = turn.launch
    waiting = [replica for replica in launch.replicas.values() if replica.stage == "waiting"]
    if not waiting or unbound_volume(launch, turn.snapshot):
        return []
    eligible = batches.contenders(launch, turn.now)
    if BASE not in eligible and not launch.gangs[BASE].served:
        return []
    if launch.choices.barrier and not launch.gangs[BASE].served:
        eligible = batches.contenders(
            launch, math.inf
        )  # a domain that is made has no seat to spare
    return [replica for replica in waiting if replica.gang in eligible]


def _affordable(turn: Turn, waiting: list[Replica]) -> list[Replica]:
    if not waiting:
        return []
    budget, essential = turn.budget(), {replica.name for replica in required(turn.launch)}
    chosen = [replica for replica in waiting if replica.name in essential]
    if budget.shortfall(chosen):
        return []
    budget.spend(chosen)
    for replica in waiting:
        if replica.name not in essential and not budget.shortfall([replica]):
            budget.spend([replica])
            chosen.append(replica)
    return chosen


def _place(turn: Turn, waiting: list[Replica]) -> Placement:
    launch = turn.launch
    seated = [replica for replica in launch.replicas.values() if replica.seat and turn.pins]
    avoid = {launch.gangs[replica.gang].avoid_rack for replica in waiting}
    floor = turn.floor(seated, turn.is_coming)
    return place(launch, waiting, floor, [rack for rack in avoid if rack])


def _is_mending(turn: Turn, placement: Placement) -> bool:
    """Whether a base gang that has served has room for a replica that is not yet placed."""
    if not (turn.pins and turn.launch.gangs[BASE].served):
        return False
    return any(
        replica.name in placement or (replica.seat and not turn.roll.of(replica).is_bound)
        for replica in turn.launch.members()[BASE]
    )


def _is_hopeless(turn: Turn, waiting: list[Replica]) -> bool:
    """Whether a run that has not served needs more than today's nodes, even with everyone gone."""
    launch = turn.launch
    base = [replica for replica in waiting if replica.gang == BASE]
    if not base or launch.gangs[BASE].served:
        return False
    return not place(launch, base, Floor.survey(launch, emptied(turn.snapshot)))


def _give_up(turn: Turn) -> None:
    request = turn.launch.capacity
    if request and request.why:
        # Whatever the autoscaler's reason, it may have nodes another day.
        end(turn.launch, "Failed", replace(request.why, waiting_helps=True))
