"""The fleet as one launch may use it: its racks, less everyone's pods and reservations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from launcher.kube.kinds import Obj
from launcher.kube.nodes import Node
from launcher.kube.pods import Occupant
from launcher.kube.resources import GPU, ONE
from launcher.kube.snapshot import Snapshot
from launcher.placement.contention import contestants, kept_off, must_spread
from launcher.placement.fit import Need, Room, by_rack, free_rooms
from launcher.plan.roles import WORKER_ROLES, Shape
from launcher.state.run import Launch, Replica

ANYWHERE = ""
"""The one rack of a fleet whose nodes have no rack label."""

_PLENTY = 1 << 80


def need_of(shape: Shape) -> Need:
    return Need(shape.requests, shape.claims, shape.pod_specs)


@dataclass
class Floor:
    rooms: list[Room]
    """Every node, for pods that can run anywhere."""
    racks: dict[str, list[Room]]
    """The nodes that workers may use."""
    barred: dict[str, Occupant] = field(default_factory=dict)
    """Racks closed by an exclusion, and a pod that closes each."""

    @classmethod
    def survey(
        cls,
        launch: Launch,
        snapshot: Snapshot,
        own_pods: Iterable[Obj] = (),
        *,
        expect: Callable[[Occupant], bool] = lambda rival: False,
        racks: Collection[str | None] | None = None,
    ) -> Floor:
        """`expect` picks the unbound pods of other launches for which room is set aside."""
        workload = launch.workload
        avoided = {*workload.avoid_nodes, *launch.avoid_nodes}
        rooms = list(free_rooms(snapshot, own_pods, racks=racks).values())
        grouped = by_rack(rooms)
        for rival in filter(expect, snapshot.unbound):
            _expect(rival, grouped, snapshot.topology_key)
        barred = _barred(launch, rooms)
        rooms = [room for room in rooms if room.node.name not in avoided]
        open_racks: dict[str, list[Room]] = {}
        closed = {}
        for room in rooms:
            rack = room.rack if launch.choices.racked else ANYWHERE
            if rack is None or (workload.racks and rack not in workload.racks):
                continue
            if room.node.name in barred:
                closed[rack] = barred[room.node.name]
            else:
                open_racks.setdefault(rack, []).append(room)
        return cls(rooms, open_racks, closed)

    @classmethod
    def imagined(cls, launch: Launch) -> Floor:
        """As many empty racks as the launch could want, for when the real ones are not known."""
        choices, shapes = launch.choices, launch.shapes.values()
        amounts = plenty(shapes, max(choices.node_gpus, *(shape.gpus for shape in shapes)))
        workers = [shape for shape in shapes if shape.role in WORKER_ROLES]
        size = choices.rack_size if choices.racked else sum(s.pods * s.replicas for s in workers)
        apart = launch.workload.exclusive != "none"
        count = sum(-(-s.replicas // (1 if apart else max(size // s.pods, 1))) for s in workers)
        racks = {
            rack: [
                Room(
                    DescribedNode(f"{rack} node {n + 1}", {}, amounts),
                    rack,
                    dict(amounts),
                    True,
                    True,
                )
                for n in range(size)
            ]
            for rack in (
                [f"new rack {n + 1:0{len(str(count))}}" for n in range(count)]
                if choices.racked
                else [ANYWHERE]
            )
        }
        spare = Room(DescribedNode("any", {}, amounts), None, amounts | {GPU: _PLENTY}, True, True)
        return cls([spare], racks)

    def reserve(self, launch: Launch, replicas: Sequence[Replica], pods: Mapping[str, int]) -> bool:
        """Set aside room in their racks for that many pods of each; False if some find none."""
        wanted: Counter[tuple[str, str | None]] = Counter()
        fitted, contested = True, contestants(launch)
        for replica in replicas:
            if replica.role in contested and replica.seat and replica.seat.nodes:
                fitted &= self._reserve_as_planned(launch, replica, pods[replica.name])
            else:
                wanted[replica.role, replica.rack] += pods[replica.name]
        order = sorted(wanted, key=lambda key: -weight(launch.shapes[key[0]]))
        for role, rack in order:
            shape, rooms = launch.shapes[role], self._rooms_for(role, rack)
            rivals = [need_of(launch.shapes[r]) for r, k in order if k == rack and r != role]
            need, count = need_of(shape), wanted[role, rack]
            fitted &= len(fill(in_order(rooms, need, *rivals[:1]), need, count)) == count
        return fitted

    def _reserve_as_planned(self, launch: Launch, replica: Replica, pods: int) -> bool:
        """By the rules that its pods carry, and on its own nodes where they are still free."""
        assert replica.seat
        need, own = need_of(launch.shapes[replica.role]), replica.seat.nodes
        closed = kept_off(launch, replica)
        rooms = [
            r for r in self._rooms_for(replica.role, replica.rack) if r.node.name not in closed
        ]
        rooms.sort(
            key=lambda room: own.index(room.node.name) if room.node.name in own else len(own)
        )
        each = 1 if must_spread(launch, replica) else pods
        return len(fill((r for r in rooms if r.fits(need)), need, pods, per_node=each)) == pods

    def _rooms_for(self, role: str, rack: str | None) -> list[Room]:
        return self.racks.get(rack or ANYWHERE, []) if role in WORKER_ROLES else self.rooms


class DescribedNode(Node):
    """A node that nobody has seen, and that is taken to match any selector."""

    def selected_by(self, pod_spec: Obj) -> bool:
        return True


def plenty(shapes: Iterable[Shape], gpus: int) -> dict[str, int]:
    """A node's resources where only its GPUs are known."""
    return {name: _PLENTY for shape in shapes for name in shape.requests} | {GPU: gpus * ONE}


def weight(shape: Shape) -> int:
    """A replica's size, with workers always above the rest."""
    return shape.pods * max(shape.gpus, 1) if shape.role in WORKER_ROLES else 0


def in_order(rooms: Iterable[Room], need: Need, other: Need | None = None) -> list[Room]:
    """The rooms that fit `need`: first those least useful to `other`, then the fullest."""
    ranked = [
        ((room.fits(other) if other else 0) / count, count, room.node.name, room)
        for room in rooms
        if (count := room.fits(need))
    ]
    return [entry[-1] for entry in sorted(ranked)]


def fill(rooms: Iterable[Room], need: Need, pods: int, *, per_node: int = 1 << 20) -> list[str]:
    """Put up to that many pods in the rooms, in order, and return their nodes."""
    nodes: list[str] = []
    for room in rooms:
        if len(nodes) == pods:
            break
        for _ in range(min(room.space_for(need), per_node, pods - len(nodes))):
            room.take(need.requests, need.channel)
            nodes.append(room.node.name)
    return nodes


def _expect(rival: Occupant, racks: dict[str | None, list[Room]], topology_key: str) -> None:
    selector = dict(rival.selector)
    if topology_key not in selector and not (rival.gpus and None in racks):
        return
    need = Need(rival.requests, rival.claims, [{"nodeSelector": selector}])
    for room in racks.get(selector.get(topology_key), ()):
        if room.space_for(need) and room.node.selected_by(need.pod_specs[0]):
            room.take(rival.requests, rival.claims)
            room.occupants.append(rival)
            return


def _barred(launch: Launch, rooms: Sequence[Room]) -> dict[str, Occupant]:
    """The nodes that an exclusion, ours or another run's, keeps our workers off."""
    ours = (launch.namespace, f"run/{launch.name}")
    zones: dict[tuple[str, str | None], Occupant] = {}
    for room in rooms:
        for other in room.occupants:
            if (other.namespace, other.owner) == ours:
                continue
            if other.exclusive_key:
                zones[other.exclusive_key, room.node.labels.get(other.exclusive_key)] = other
            if launch.workload.exclusive == "everyone" and (other.tenant or other.gpus):
                zones[launch.workload.topology_key, room.rack] = other
    keys = {key for key, _ in zones}
    return {
        room.node.name: zones[key, value]
        for key in keys
        for room in rooms
        if (value := room.node.labels.get(key)) is not None and (key, value) in zones
    }
