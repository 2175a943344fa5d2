"""Keeping the scheduler from giving one role the nodes that were counted for another.

Pods that ask the same of a node can trade places, so their rack is all that they need be told.
Unlike pods keep off each other's planned nodes. Every other node of the rack stays open to both,
so that a replacement finds one with launcher gone.
"""

from __future__ import annotations

from launcher.plan.roles import RolePlan
from launcher.state.run import Replica, RunState

_PLACEMENT = ("nodeSelector", "affinity", "tolerations")


def contestants(state: RunState) -> set[str]:
    """The roles that could take each other's nodes; none if all their pods are alike."""
    # With a topology, Kueue assigns the nodes itself, and goes by one pod for many replicas.
    if state.choices.rendering < 2 or "kueue.topology" in state.choices.options:
        return set()
    roles = [s for s in state.roles.values() if s.worker or s.gpus]
    if all(_asks(role) == _asks(roles[0]) for role in roles[1:]):
        return set()
    return {role.name for role in roles}


def kept_off(state: RunState, replica: Replica) -> set[str]:
    """The nodes that the replica must leave to others. One that has served holds its own."""
    rivals, own = _rivals(state, replica), set(_nodes(replica))
    theirs = {node for r in rivals if r.role != replica.role for node in _nodes(r)}
    if _roles_share_nodes(rivals):
        theirs = {node for r in rivals for node in _nodes(r)}  # each has only its counted share
    return theirs - own


def is_spread(state: RunState, replica: Replica) -> bool:
    """Whether its pods could share a node, and were counted one to a node."""
    role = state.role_of(replica)
    small = role.gpus < state.choices.node_gpus and not role.claims_channel
    return state.choices.rendering >= 2 and small and len(_nodes(replica)) == role.pods > 1


def must_spread(state: RunState, replica: Replica) -> bool:
    """Whether two of its pods on one node could take another role's share of that node."""
    return is_spread(state, replica) and _roles_share_nodes(_rivals(state, replica))


def _asks(role: RolePlan) -> object:
    rules = [[spec.get(key) for key in _PLACEMENT] for spec in role.pod_specs]
    return role.requests, role.claims_channel, rules[0], rules[-1]


def _nodes(replica: Replica) -> tuple[str, ...]:
    return replica.assignment.nodes if replica.assignment else ()


def _rivals(state: RunState, replica: Replica) -> list[Replica]:
    """Those that are still to come up where it may run, itself included."""
    if not (_nodes(replica) and contestants(state)):
        return []
    rack = replica.rack
    return [
        other
        for other in state.replicas.values()
        if not other.served
        and other.assignment
        and (not rack or other.assignment.rack in (rack, None))
    ]


def _roles_share_nodes(replicas: list[Replica]) -> bool:
    pairs = {(node, replica.role) for replica in replicas for node in _nodes(replica)}
    return len(pairs) > len({node for node, _ in pairs})
