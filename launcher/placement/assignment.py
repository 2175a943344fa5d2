"""Giving replicas their racks and domains. Planning, submitting and retrying all come here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from launcher.placement.contention import contestants
from launcher.placement.fit import Room
from launcher.placement.packing import Capacity, Mix, pack
from launcher.placement.pool import ANYWHERE, Floor, fill, in_order, need_of, weight
from launcher.plan.roles import WORKER_ROLES, Shape
from launcher.spec.workloads import Training
from launcher.state.run import BASE, Launch, Replica, Seat

Placement = dict[str, tuple[str | None, list[str]]]
"""By replica: its rack (None if it can run anywhere), and the node counted for each pod."""

_MOST_HINTS = 1024
"""In a run of more pods, the nodes' names could overfill the record."""


def place(
    launch: Launch, replicas: Sequence[Replica], floor: Floor, avoid: Collection[str] = ()
) -> Placement:
    """Room for as many of the replicas as fit, taken from `floor`; none unless the base gang's do.

    Racks in `avoid` are used only where more fits with them.
    """
    one_rack = launch.workload.placement == "one-rack"
    shapes = sorted(
        (shape for shape in launch.shapes.values() if shape.role in WORKER_ROLES),
        key=lambda shape: -weight(shape),
    )
    first, second = shapes[0], shapes[-1]
    queues = [[r for r in replicas if r.role == shape.role] for shape in shapes] + [[]]
    want = (len(queues[0]), len(queues[1]))
    base = (sum(r.gang == BASE for r in queues[0]), sum(r.gang == BASE for r in queues[1]))

    # Where someone else picked the run's one rack, any of the floor's can stand for it.
    unknown = min(floor.racks, default=ANYWHERE) if one_rack else ANYWHERE
    seated = {r.rack or unknown for r in launch.replicas.values() if _holds_rack(r)}
    racks = {
        name: _capacity(launch, rooms, first, second, want, fresh=name not in seated)
        for name, rooms in _open_racks(launch, floor, seated).items()
    }

    def best(candidates: dict[str, Capacity]) -> dict[str, Mix] | None:
        if one_rack and not seated and any(want):
            enough = [(capacity, n) for n, capacity in candidates.items() if capacity.holds(want)]
            return {min(enough)[1]: want} if enough else None
        return pack(candidates, want, base, (weight(first), weight(second)))

    mixes = best(racks)
    if mixes and any(name in avoid for name in mixes):
        elsewhere = best({name: c for name, c in racks.items() if name not in avoid})
        if elsewhere and sum(map(sum, elsewhere.values())) == sum(map(sum, mixes.values())):
            mixes = elsewhere
    if mixes is None:
        return {}

    placement: Placement = {}
    pending = [iter(sorted(queue, key=lambda r: (r.gang != BASE, r.index))) for queue in queues]
    # The base gang's replicas are dealt first, so start with a rack that has both roles.
    for name in sorted(mixes, key=lambda name: (not all(mixes[name]), -sum(mixes[name]), name)):
        members = [[next(pending[side]) for _ in range(mixes[name][side])] for side in (0, 1)]
        nodes = _nodes_in_rack(floor.racks[name], first, second, mixes[name])
        for replica, taken in zip(members[0] + members[1], nodes, strict=True):
            placement[replica.name] = (name, taken)
    for replica in replicas:
        shape = launch.shapes[replica.role]
        if shape.role not in WORKER_ROLES:
            need = need_of(shape)
            taken = fill((r for r in floor.rooms if r.fits(need)), need, shape.pods)
            if len(taken) == shape.pods:
                placement[replica.name] = (None, taken)
            elif replica.gang == BASE:
                return {}
    return placement


def seat(launch: Launch, placement: Placement, now: float, *, pinned: bool = True) -> None:
    """Record a placement in the launch, with a group for each rack and the domains it needs."""
    choices = launch.choices
    one_rack = launch.workload.placement == "one-rack"
    only = next((rack for rack, _ in placement.values() if rack and one_rack), None)
    known = [
        (r.rack or only, r.seat)
        for r in launch.replicas.values()
        if r.seat and r.seat.group and (r.rack or only)
    ]
    groups = {rack: s.group for rack, s in known}
    domains: dict[object, int] = {
        rack: s.domain for rack, s in known if s.domain and not choices.barrier
    }
    hinted = pinned and launch.pod_count(launch.replicas.values()) <= _MOST_HINTS
    contested = contestants(launch)
    sizes: Counter[int] = Counter()
    for name, (rack, nodes) in placement.items():
        replica = launch.replicas[name]
        shape = launch.shapes[replica.role]
        place = Seat()
        if shape.in_rack:
            shared = choices.placer != "scheduler" or one_rack
            if rack not in groups or not shared:
                groups[rack] = launch.next_number()
            place = Seat(rack if pinned else None, groups[rack])
        if shape.claims:
            scope = ("replica", name) if choices.nvlink == "replica" else rack
            scope = "job" if isinstance(launch.workload, Training) else scope
            if scope not in domains:
                domains[scope] = launch.next_number()
            place = replace(place, domain=domains[scope])
            sizes[domains[scope]] += shape.pods
        shares = not shape.claims and rack is not None and 0 < shape.gpus < choices.node_gpus
        if hinted and (shares or shape.role in contested):
            place = replace(place, nodes=tuple(dict.fromkeys(nodes)))
        launch.put(replace(replica, stage="seated", seat=place, since=now))
    # A domain's spec is immutable. Only an elastic one gains members, and it ignores its size.
    launch.domains = dict(sizes) | launch.domains


def _holds_rack(replica: Replica) -> bool:
    return replica.seat is not None and replica.role in WORKER_ROLES


def _open_racks(launch: Launch, floor: Floor, seated: set[str]) -> dict[str, list[Room]]:
    choices, workload = launch.choices, launch.workload
    sealed = choices.barrier and choices.nvlink == "rack"
    closed = seated if choices.racked and (sealed or workload.exclusive != "none") else set()
    confined = seated if workload.placement == "one-rack" and seated else floor.racks
    return {n: rooms for n, rooms in floor.racks.items() if n in confined and n not in closed}


def _capacity(
    launch: Launch, rooms: list[Room], first: Shape, second: Shape, want: Mix, *, fresh: bool
) -> Capacity:
    a, b = need_of(first), need_of(second)
    other = {room.node.name: room.fits(b) for room in rooms} if want[1] else {}
    spaces = sum(other.values())
    frontier = [spaces // second.pods]
    ranked = in_order(rooms, a, b if want[1] else None)
    useful = {room.node.name for room in ranked} | {name for name, fits in other.items() if fits}
    size = sum(max(room.free_gpus, 1) for room in rooms if room.node.name in useful)
    pods = 0
    for room in map(Room.copy, ranked):
        while len(frontier) <= want[0] and room.space_for(a):
            room.take(a.requests, a.channel)
            if before := other.get(room.node.name):
                other[room.node.name] = room.space_for(b)
                spaces -= before - other[room.node.name]
            pods += 1
            if pods % first.pods == 0:
                frontier.append(spaces // second.pods)
    if launch.workload.exclusive != "none" and launch.choices.racked:
        frontier = [min(frontier[0], 1), 0][: len(frontier)]
    return Capacity(fresh, size, tuple(min(count, want[1]) for count in frontier))


def _nodes_in_rack(rooms: list[Room], first: Shape, second: Shape, mix: Mix) -> list[list[str]]:
    """Take each replica's nodes: one pod to a node if that fits, else as `_capacity` counted."""

    def take(rooms: list[Room], per_node: int) -> list[list[str]] | None:
        taken = []
        for shape, count, other in ((first, mix[0], need_of(second)), (second, mix[1], None)):
            need = need_of(shape)
            order = in_order(rooms, need, other) if count else []
            for _ in range(count):
                taken.append(fill(order, need, shape.pods, per_node=per_node))
                if len(taken[-1]) < shape.pods:
                    return None
        return taken

    spread = first.claims and second.claims
    spread = spread or take([room.copy() for room in rooms], 1) is not None
    taken = take(rooms, 1 if spread else 1 << 20)
    assert taken is not None
    return taken
