"""Keeping the scheduler from giving one role the nodes that were counted for another.

Pods that ask the same of a node can trade places, so their rack is all that they need be told.
Unlike pods keep off each other's planned nodes. Every other node of the rack stays open to both,
so that a replacement finds one with launcher gone.
"""

from __future__ import annotations

from launcher.plan.roles import WORKER_ROLES, Shape
from launcher.state.run import Launch, Replica

_PLACEMENT = ("nodeSelector", "affinity", "tolerations")


def contestants(launch: Launch) -> set[str]:
    """The roles that could take each other's nodes; none if all their pods are alike."""
    # With a topology, Kueue assigns the nodes itself, and goes by one pod for many replicas.
    if launch.choices.rendering < 2 or "kueue.topology" in launch.choices.options:
        return set()
    shapes = [s for s in launch.shapes.values() if s.role in WORKER_ROLES or s.gpus]
    if all(_asks(shape) == _asks(shapes[0]) for shape in shapes[1:]):
        return set()
    return {shape.role for shape in shapes}


def kept_off(launch: Launch, replica: Replica) -> set[str]:
    """The nodes that the replica must leave to others. One that has served holds its own."""
    rivals, own = _rivals(launch, replica), set(_nodes(replica))
    theirs = {node for r in rivals if r.role != replica.role for node in _nodes(r)}
    if _roles_share_nodes(rivals):
        theirs = {node for r in rivals for node in _nodes(r)}  # each has only its counted share
    return theirs - own


def is_spread(launch: Launch, replica: Replica) -> bool:
    """Whether its pods could share a node, and were counted one to a node."""
    shape = launch.shapes[replica.role]
    small = shape.gpus < launch.choices.node_gpus and not shape.claims
    return launch.choices.rendering >= 2 and small and len(_nodes(replica)) == shape.pods > 1


def must_spread(launch: Launch, replica: Replica) -> bool:
    """Whether two of its pods on one node could take another role's share of that node."""
    return is_spread(launch, replica) and _roles_share_nodes(_rivals(launch, replica))


def _asks(shape: Shape) -> object:
    rules = [[spec.get(key) for key in _PLACEMENT] for spec in shape.pod_specs]
    return shape.requests, shape.claims, rules[0], rules[-1]


def _nodes(replica: Replica) -> tuple[str, ...]:
    return replica.seat.nodes if replica.seat else ()


def _rivals(launch: Launch, replica: Replica) -> list[Replica]:
    """Those that are still to come up where it may run, itself included."""
    if not (_nodes(replica) and contestants(launch)):
        return []
    rack = replica.rack
    return [
        other
        for other in launch.replicas.values()
        if not other.served and other.seat and (not rack or other.seat.rack in (rack, None))
    ]


def _roles_share_nodes(replicas: list[Replica]) -> bool:
    pairs = {(node, replica.role) for replica in replicas for node in _nodes(replica)}
    return len(pairs) > len({node for node, _ in pairs})
