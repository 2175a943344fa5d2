"""How much to ask for, given that no autoscaler knows what a rack is."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from launcher.kube import labels
from launcher.kube.nodes import Node
from launcher.kube.objects import labels_of
from launcher.kube.snapshot import Snapshot
from launcher.placement.fit import Need, node_infos
from launcher.plan.roles import RolePlan
from launcher.render.placeholder import placement
from launcher.state.run import CapacityRequest, Replica, RunState


class Supply:
    """The free room as an autoscaler counts it, with the run's placeholders taken as gone."""

    def __init__(self, state: RunState, snapshot: Snapshot) -> None:
        self._state, self._snapshot = state, snapshot
        real = [pod for pod in snapshot.pods if labels.PLACEHOLDER not in labels_of(pod)]
        self._nodes = node_infos(snapshot, real)
        self._candidates: dict[str, list[Node]] = {}

    def candidates(self, role: RolePlan) -> list[Node]:
        """The nodes that are meant for this role, in whatever state."""
        if role.name not in self._candidates:
            need = Need(role.requests, pod_specs=(placement(self._state, role),))
            nodes = (info.node for info in self._nodes.values())
            self._candidates[role.name] = [
                node for node in nodes if (not role.gpus or _is_gpu_node(node)) and need.suits(node)
            ]
        return self._candidates[role.name]

    def names(self, roles: Iterable[RolePlan]) -> set[str]:
        return {node.name for role in roles for node in self.candidates(role)}

    def slots(self, role: RolePlan, node: Node) -> int:
        """How many of the role's stand-ins the node could take."""
        fit = self._nodes[node.name].space_for(Need(role.requests))
        return min(fit, 1) if role.claims_channel else fit

    def is_equipped(self, role: RolePlan, node: Node) -> bool:
        """Whether the rack label and the channel, which a new node gets last, are there."""
        channels = self._snapshot.channels
        return (not role.in_rack or self._snapshot.topology_key in node.labels) and (
            not role.claims_channel or channels is None or node.name in channels
        )

    def equipped_slots(self, role: RolePlan) -> int:
        nodes = self.candidates(role)
        return sum(self.slots(role, node) for node in nodes if self.is_equipped(role, node))

    def tainted(self, roles: Iterable[RolePlan]) -> dict[str, str]:
        """The nodes that wait for a startup taint to be lifted, and which."""
        return {
            node.name: f"still has the startup taint {taint}"
            for role in roles
            for node in self.candidates(role)
            for taint in node.taints
            if taint.is_startup and node.ready and not node.cordoned
        }

    def unfit(self, roles: Iterable[RolePlan]) -> dict[str, str]:
        """The nodes that lack something else that a new node gets late, and what."""
        return {
            node.name: lack
            for role in roles
            for node in self.candidates(role)
            if not (node.lost or node.cordoned) and (lack := self._lack(role, node))
        }

    def _lack(self, role: RolePlan, node: Node) -> str | None:
        if not node.ready:
            return "is not Ready"
        if role.gpus and not node.gpus:
            return "offers no GPUs"
        return None if self.is_equipped(role, node) else "has no rack label or no channel"

    def demand(self, wanted: Sequence[Replica]) -> dict[str, int]:
        """The pods to ask for, by role: all that are wanted, and one for each stranded slot."""
        state = self._state
        pods = pods_by_role(state, wanted)
        pools: dict[frozenset[str], list[RolePlan]] = defaultdict(list)
        for role in (state.roles[role_name] for role_name in list(pods)):
            nodes = self.candidates(role)
            if role.gpus or role.in_rack:
                pools[frozenset(node.name for node in nodes)].append(role)
            elif len(pods) > 1 and sum(self.slots(role, n) for n in nodes) >= pods[role.name]:
                del pods[role.name]  # a frontend that has room
        for roles in pools.values():
            largest = max(roles, key=lambda role: (role.claims_channel, role.gpus))
            size_of = {role.name: _size(role, largest) for role in roles}
            sizes = [size_of[replica.role] for replica in wanted if replica.role in size_of]
            pods[largest.name] += self._stranded(largest, sizes, alone=len(pools) == 1)
        return pods

    def _stranded(self, role: RolePlan, sizes: list[float], *, alone: bool) -> int:
        """The free slots that will soak up demand though no replica can use them."""
        state = self._state
        avoided = {*state.policy.avoid_nodes, *state.avoid_nodes}
        racks: dict[str | None, float] = defaultdict(float)
        free = 0
        for node in self.candidates(role):
            free += (slots := self.slots(role, node))
            if node.name not in avoided and self.is_equipped(role, node):
                racks[self._snapshot.rack_of(node.name) if role.in_rack else None] += slots
        assigned = []
        pieces = [sum(sizes)] if state.policy.one_rack else sizes
        for size in sorted(pieces, reverse=True):
            if fits := [rack for rack, room in racks.items() if room >= size]:
                racks[min(fits, key=racks.__getitem__)] -= size
                assigned.append(size)
        if alone and math.isclose(sum(assigned), sum(sizes)):
            # The planner refused this room for a reason of its own, such as exclusion.
            return free
        return free - math.ceil(sum(assigned))


def pods_by_role(state: RunState, replicas: Iterable[Replica]) -> dict[str, int]:
    pods: Counter[str] = Counter()
    for replica in replicas:
        pods[replica.role] += state.role_of(replica).pods
    return dict(pods)


def roles_asked(state: RunState, request: CapacityRequest) -> list[RolePlan]:
    return [state.roles[role] for role in request.pods]


def _is_gpu_node(node: Node) -> bool:
    """Its GPUs show late, but a label or a taint from its pool gives it away before that."""
    keys = (*node.labels, *(taint.key for taint in node.taints))
    return bool(node.gpus) or any("gpu" in key or "accelerator" in key for key in keys)


def _size(role: RolePlan, unit: RolePlan) -> float:
    """One replica, measured in pods of the largest role."""
    return role.pods * (1 if role.claims_channel or not unit.gpus else role.gpus / unit.gpus)
