"""How much to ask for, given that no autoscaler knows what a rack is."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from launcher.kube import labels
from launcher.kube.nodes import Node
from launcher.kube.objects import labels_of
from launcher.kube.snapshot import Snapshot
from launcher.placement.fit import Need, free_rooms
from launcher.plan.roles import Shape
from launcher.render.placeholder import placement
from launcher.state.run import CapacityRequest, Launch, Replica


class Supply:
    """The free room as an autoscaler counts it, with the run's placeholders taken as gone."""

    def __init__(self, launch: Launch, snapshot: Snapshot) -> None:
        self._launch, self._snapshot = launch, snapshot
        real = [pod for pod in snapshot.pods if labels.PLACEHOLDER not in labels_of(pod)]
        self._rooms = free_rooms(snapshot, real)
        self._candidates: dict[str, list[Node]] = {}

    def candidates(self, shape: Shape) -> list[Node]:
        """The nodes that are meant for this role, in whatever state."""
        if shape.role not in self._candidates:
            need = Need(shape.requests, pod_specs=(placement(self._launch, shape),))
            nodes = (room.node for room in self._rooms.values())
            self._candidates[shape.role] = [
                node
                for node in nodes
                if (not shape.gpus or _is_gpu_node(node)) and need.suits(node)
            ]
        return self._candidates[shape.role]

    def names(self, shapes: Iterable[Shape]) -> set[str]:
        return {node.name for shape in shapes for node in self.candidates(shape)}

    def slots(self, shape: Shape, node: Node) -> int:
        """How many of the role's stand-ins the node could take."""
        fit = self._rooms[node.name].space_for(Need(shape.requests))
        return min(fit, 1) if shape.claims else fit

    def is_equipped(self, shape: Shape, node: Node) -> bool:
        """Whether the rack label and the channel, which a new node gets last, are there."""
        channels = self._snapshot.channels
        return (not shape.in_rack or self._snapshot.topology_key in node.labels) and (
            not shape.claims or channels is None or node.name in channels
        )

    def equipped_slots(self, shape: Shape) -> int:
        nodes = self.candidates(shape)
        return sum(self.slots(shape, node) for node in nodes if self.is_equipped(shape, node))

    def tainted(self, shapes: Iterable[Shape]) -> dict[str, str]:
        """The nodes that wait for a startup taint to be lifted, and which."""
        return {
            node.name: f"still has the startup taint {taint}"
            for shape in shapes
            for node in self.candidates(shape)
            for taint in node.taints
            if taint.is_startup and node.ready and not node.cordoned
        }

    def unfit(self, shapes: Iterable[Shape]) -> dict[str, str]:
        """The nodes that lack something else that a new node gets late, and what."""
        return {
            node.name: lack
            for shape in shapes
            for node in self.candidates(shape)
            if not (node.lost or node.cordoned) and (lack := self._lack(shape, node))
        }

    def _lack(self, shape: Shape, node: Node) -> str | None:
        if not node.ready:
            return "is not Ready"
        if shape.gpus and not node.gpus:
            return "offers no GPUs"
        return None if self.is_equipped(shape, node) else "has no rack label or no channel"

    def demand(self, wanted: Sequence[Replica]) -> dict[str, int]:
        """The pods to ask for, by role: all that are wanted, and one for each stranded slot."""
        launch = self._launch
        pods = pods_by_role(launch, wanted)
        pools: dict[frozenset[str], list[Shape]] = defaultdict(list)
        for shape in (launch.shapes[role] for role in list(pods)):
            nodes = self.candidates(shape)
            if shape.gpus or shape.in_rack:
                pools[frozenset(node.name for node in nodes)].append(shape)
            elif len(pods) > 1 and sum(self.slots(shape, n) for n in nodes) >= pods[shape.role]:
                del pods[shape.role]  # a frontend that has room
        for shapes in pools.values():
            largest = max(shapes, key=lambda shape: (shape.claims, shape.gpus))
            roles = {shape.role: _size(shape, largest) for shape in shapes}
            sizes = [roles[replica.role] for replica in wanted if replica.role in roles]
            pods[largest.role] += self._stranded(largest, sizes, alone=len(pools) == 1)
        return pods

    def _stranded(self, shape: Shape, sizes: list[float], *, alone: bool) -> int:
        """The free slots that will soak up demand though no replica can use them."""
        launch = self._launch
        avoided = {*launch.workload.avoid_nodes, *launch.avoid_nodes}
        racks: dict[str | None, float] = defaultdict(float)
        free = 0
        for node in self.candidates(shape):
            free += (slots := self.slots(shape, node))
            if node.name not in avoided and self.is_equipped(shape, node):
                racks[self._snapshot.rack_of(node.name) if shape.in_rack else None] += slots
        seated = []
        pieces = [sum(sizes)] if launch.workload.placement == "one-rack" else sizes
        for size in sorted(pieces, reverse=True):
            if fits := [rack for rack, room in racks.items() if room >= size]:
                racks[min(fits, key=racks.__getitem__)] -= size
                seated.append(size)
        if alone and math.isclose(sum(seated), sum(sizes)):
            # The planner refused this room for a reason of its own, such as exclusion.
            return free
        return free - math.ceil(sum(seated))


def pods_by_role(launch: Launch, replicas: Iterable[Replica]) -> dict[str, int]:
    pods: Counter[str] = Counter()
    for replica in replicas:
        pods[replica.role] += launch.shapes[replica.role].pods
    return dict(pods)


def shapes_asked(launch: Launch, request: CapacityRequest) -> list[Shape]:
    return [launch.shapes[role] for role in request.pods]


def _is_gpu_node(node: Node) -> bool:
    """Its GPUs show late, but a label or a taint from its pool gives it away before that."""
    keys = (*node.labels, *(taint.key for taint in node.taints))
    return bool(node.gpus) or any("gpu" in key or "accelerator" in key for key in keys)


def _size(shape: Shape, unit: Shape) -> float:
    """One replica, measured in pods of the largest role."""
    return shape.pods * (1 if shape.claims or not unit.gpus else shape.gpus / unit.gpus)
