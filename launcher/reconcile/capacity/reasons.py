"""The findings of a request for nodes that do not come from the autoscaler's own words."""

from __future__ import annotations

from launcher.findings import Evidence, Finding
from launcher.reconcile.capacity.demand import Supply, roles_asked
from launcher.render.stack import IN_SIGHT, ProvisionStatus
from launcher.state.run import CapacityRequest, RunState

_CUTOFF = -10  # --expendable-pods-priority-cutoff


def waiting_for(
    state: RunState, request: CapacityRequest, status: ProvisionStatus, supply: Supply
) -> Finding:
    if finding := starting(state, request, supply) or status.finding:
        return finding
    return Finding(
        "nodes-requested",
        f"Room for {sum(request.pods.values())} pods has been asked of the autoscaler "
        f"({request.provisioner}, attempt {request.failures + 1}).",
        "Wait. Cluster Autoscaler takes about 40 s to answer for GPU pods.",
        True,
    )


def starting(state: RunState, request: CapacityRequest, supply: Supply) -> Finding | None:
    """Nodes that have joined but cannot be used yet."""
    roles = roles_asked(state, request)
    lacks, unfit = supply.tainted(roles), supply.unfit(roles)
    if len(unfit) > request.unfit:
        lacks = unfit | lacks
    if not lacks:
        return None
    first = min(lacks)
    return Finding(
        "nodes-starting",
        f"{len(lacks)} of the nodes cannot be used yet: {first} {lacks[first]}.",
        "Wait. If that lasts, look at what sets new nodes up: the GPU operator, the DRA driver "
        "or NodeWright.",
        True,
        tuple(Evidence(f"Node/{name}", lacks[name]) for name in sorted(lacks)[:5]),
    )


def expendable(state: RunState, priority: int) -> str | None:
    """A warning. The priority is not raised: an admin may mean such work to buy no nodes."""
    if priority >= _CUTOFF or state.choices.autoscaler == "none":
        return None
    if state.choices.options.get(IN_SIGHT) == "karpenter":
        return None
    return (
        f"The run has priority {priority}, and by default Cluster Autoscaler adds no nodes for "
        f"placeholders below {_CUTOFF}."
    )


def unanswered(state: RunState, request: CapacityRequest, now: float) -> Finding:
    if request.provisioner == "placeholders" and (cause := expendable(state, state.priority)):
        fix = "Use a higher `priority_class`, or wait for room on the nodes that there are."
        return Finding("autoscaler-silent", f"No autoscaler answered. {cause}", fix, True)
    return Finding(
        "autoscaler-silent",
        f"No autoscaler answered a request for {sum(request.pods.values())} pods "
        f"({request.provisioner}) in {now - request.asked:.0f} s.",
        "Check that one is running and has a pool for these pods. ProvisioningRequests need "
        'Cluster Autoscaler\'s --enable-provisioning-requests. With none, set autoscaler="none".',
        True,
    )


def late(state: RunState, request: CapacityRequest, status: ProvisionStatus) -> Finding:
    return Finding(
        "nodes-late",
        f"The autoscaler promised nodes for {sum(request.pods.values())} pods, but none has "
        f"joined in the last {state.policy.timing.capacity_wait:.0f} s.",
        "The cloud may be out of stock: see the autoscaler's log. If nodes just take longer "
        "here, raise `timing.capacity_wait`.",
        True,
        status.finding.evidence if status.finding else (),
    )


def scattered(state: RunState, request: CapacityRequest, supply: Supply) -> Finding:
    role = max(roles_asked(state, request), key=lambda role: role.pods)
    return Finding(
        "nodes-scattered",
        f"The nodes are there, but not in racks that fit the run: there is room for "
        f"{supply.equipped_slots(role)} pods, and a {role.name} replica needs {role.pods} in "
        "one rack.",
        "Autoscalers know nothing of racks. Give each rack a node group or NodePool of its own, "
        "and pick one with `node_selector`.",
        True,
    )


def after(senior: str) -> Finding:
    return Finding(
        "nodes-requested",
        f"The new nodes go first to {senior}, which was submitted earlier.",
        "Wait. This run asks again once that one has taken its racks.",
        True,
    )
