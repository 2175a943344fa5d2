"""The findings of a request for nodes that do not come from the autoscaler's own words."""

from __future__ import annotations

from launcher.findings import Evidence, Finding
from launcher.reconcile.capacity.demand import Supply, shapes_asked
from launcher.render.provisioner import Signal
from launcher.state.run import CapacityRequest, Launch


def waiting_for(
    launch: Launch, request: CapacityRequest, signal: Signal, supply: Supply
) -> Finding:
    if finding := starting(launch, request, supply) or signal.finding:
        return finding
    return Finding(
        "nodes-requested",
        f"Room for {sum(request.pods.values())} pods has been asked of the autoscaler "
        f"({request.route}, attempt {request.failures + 1}).",
        "Wait. Cluster Autoscaler takes about 40 s to answer for GPU pods.",
        True,
    )


def starting(launch: Launch, request: CapacityRequest, supply: Supply) -> Finding | None:
    """Nodes that have joined but cannot be used yet."""
    shapes = shapes_asked(launch, request)
    lacks, unfit = supply.tainted(shapes), supply.unfit(shapes)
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


def unanswered(request: CapacityRequest, now: float) -> Finding:
    return Finding(
        "autoscaler-silent",
        f"No autoscaler answered a request for {sum(request.pods.values())} pods "
        f"({request.route}) in {now - request.asked:.0f} s.",
        "Check that one is running and has a pool for these pods. ProvisioningRequests need "
        'Cluster Autoscaler\'s --enable-provisioning-requests. With none, set autoscaler="none".',
        True,
    )


def late(launch: Launch, request: CapacityRequest, signal: Signal) -> Finding:
    return Finding(
        "nodes-late",
        f"The autoscaler promised nodes for {sum(request.pods.values())} pods, but none has "
        f"joined in the last {launch.workload.timing.capacity_wait:.0f} s.",
        "The cloud may be out of stock: see the autoscaler's log. If nodes just take longer "
        "here, raise `timing.capacity_wait`.",
        True,
        signal.finding.evidence if signal.finding else (),
    )


def scattered(launch: Launch, request: CapacityRequest, supply: Supply) -> Finding:
    shape = max(shapes_asked(launch, request), key=lambda shape: shape.pods)
    return Finding(
        "nodes-scattered",
        f"The nodes are there, but not in racks that fit the run: there is room for "
        f"{supply.equipped_slots(shape)} pods, and a {shape.role} replica needs {shape.pods} in "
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
