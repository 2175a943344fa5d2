"""The life of a request for nodes: ask, wait while they come, pause, ask again, give up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from launcher.findings import Finding
from launcher.integrations import ROUTES
from launcher.kube.kinds import Obj
from launcher.kube.snapshot import Snapshot
from launcher.reconcile.backoff import pause
from launcher.reconcile.capacity import reasons
from launcher.reconcile.capacity.demand import Supply, pods_by_role, shapes_asked
from launcher.reconcile.capacity.rivals import Rivals, rivals_of
from launcher.render.provisioner import IN_SIGHT, Signal
from launcher.state.run import BASE, CapacityRequest, Launch, Replica


def ask(launch: Launch, wanted: Sequence[Replica], snapshot: Snapshot, now: float) -> bool:
    """Update `launch.capacity` for replicas that have no room. True while nodes may come."""
    request = launch.capacity
    if launch.choices.autoscaler not in ROUTES:
        return False
    if not wanted:
        unseated = any(replica.stage == "waiting" for replica in launch.replicas.values())
        remember = request and unseated and (request.failures or request.spent)
        launch.capacity = replace(request, pods={}) if request and remember else None
        return False
    request = request or CapacityRequest(launch.choices.autoscaler)
    if request.spent and now >= request.not_before:
        request = CapacityRequest(request.route, why=request.why)
    if not request.spent:
        request = _advance(launch, request, wanted, snapshot, now)
    launch.capacity = request
    return not request.spent


def asked_for(launch: Launch, waiting: Sequence[Replica]) -> list[Replica]:
    """Those of the waiting replicas that a standing request is for."""
    request = launch.capacity
    left, chosen = Counter(request.needed if request and request.pods else {}), []
    for replica in waiting:
        if left[replica.role] > 0:
            left[replica.role] -= launch.shapes[replica.role].pods
            chosen.append(replica)
    return chosen


def capacity_objects(launch: Launch) -> list[Obj]:
    request = launch.capacity
    return ROUTES[request.route].objects(launch, request) if request and request.pods else []


def capacity_finding(launch: Launch, snapshot: Snapshot, now: float) -> Finding | None:
    """What the wait for nodes is, or why there will be none."""
    request = launch.capacity
    if request is None or not request.pods:
        return request.why if request else None
    signal = ROUTES[request.route].signal(launch, request, snapshot, now)
    return reasons.waiting_for(launch, request, signal, Supply(launch, snapshot))


def _advance(
    launch: Launch,
    request: CapacityRequest,
    wanted: Sequence[Replica],
    snapshot: Snapshot,
    now: float,
) -> CapacityRequest:
    supply, needed = Supply(launch, snapshot), pods_by_role(launch, wanted)
    rivals = rivals_of(launch, snapshot, supply.names(launch.shapes[role] for role in needed))
    if rivals.senior:
        return replace(request, pods={}, yielding=True, why=reasons.after(rivals.senior))
    if request.yielding:
        # The senior's real pods come a moment after its placeholders have gone.
        not_before = max(request.not_before, now + pause(launch, "capacity", 1))
        return replace(request, yielding=False, not_before=not_before)
    if request.pods and request.needed == needed:
        signal = ROUTES[request.route].signal(launch, request, snapshot, now)
        return _follow(launch, request, wanted, signal, supply, rivals, now)
    return _begin(launch, request, wanted, supply, now) if now >= request.not_before else request


def _begin(
    launch: Launch, request: CapacityRequest, wanted: Sequence[Replica], supply: Supply, now: float
) -> CapacityRequest:
    request = replace(
        request,
        attempt=launch.next_number(),
        needed=pods_by_role(launch, wanted),
        pods=supply.demand(wanted),
        asked=now,
        moved=0.0,
        heard=0.0,
    )
    # Giving nodes back buys no time, or a mute autoscaler would be waited on for ever.
    timing = launch.workload.timing
    standing = request.setbacks and request.deadline
    deadline = max(standing, now + timing.gang_grace) if standing else now + timing.capacity_wait
    return replace(
        request,
        deadline=deadline,
        nodes=len(supply.names(shapes_asked(launch, request))),
        unfit=len(supply.unfit(shapes_asked(launch, request))),
    )


def _follow(
    launch: Launch,
    request: CapacityRequest,
    wanted: Sequence[Replica],
    signal: Signal,
    supply: Supply,
    rivals: Rivals,
    now: float,
) -> CapacityRequest:
    route, timing = ROUTES[request.route], launch.workload.timing
    request = _with_progress(launch, request, signal, supply, now)
    if signal.verdict == "ignored":
        if route.fallback and launch.choices.options.get(IN_SIGHT):
            return _begin(launch, replace(request, route=route.fallback), wanted, supply, now)
        return _spend(launch, request, reasons.unanswered(request, now), now)
    if signal.verdict == "retry":
        return _fail(launch, request, signal.finding, now)
    if sum(request.pods.values()) - signal.refused < _least_useful(launch, request, wanted):
        return _spend(launch, request, signal.finding, now)
    starting = reasons.starting(launch, request, supply)
    if signal.verdict == "limit" and (not starting or now >= request.deadline):
        return _spend(launch, request, starting or signal.finding, now)
    arrived = not (starting or rivals.junior) and _has_arrived(launch, request, supply)
    if arrived and request.moved:
        return _fail(launch, request, reasons.scattered(launch, request, supply), now)
    if now >= request.deadline:
        if not (request.moved or signal.finding or starting):
            return _spend(launch, request, reasons.unanswered(request, now), now)
        late = starting or (signal.finding if signal.verdict != "coming" else None)
        return _fail(launch, request, late or reasons.late(launch, request, signal), now)
    # The grace doubles, so that an autoscaler that is slow to answer gets its turn.
    grace = timing.gang_grace * 2**request.setbacks
    stalled = signal.verdict == "silent" and not starting
    hoarding = stalled and signal.held and now >= max(request.asked, request.moved) + grace
    # Nodes that others have freed can soak up the whole demand, which is then counted again.
    if hoarding or arrived:
        setbacks = request.setbacks + 1
        why = reasons.scattered(launch, request, supply) if arrived else signal.finding
        return replace(
            request,
            pods={},
            setbacks=setbacks,
            not_before=now + pause(launch, "capacity", setbacks),
            why=why or reasons.unanswered(request, now),
        )
    return request


def _with_progress(
    launch: Launch, request: CapacityRequest, signal: Signal, supply: Supply, now: float
) -> CapacityRequest:
    wait = launch.workload.timing.capacity_wait
    nodes = len(supply.names(shapes_asked(launch, request)))
    if signal.progress <= request.heard and nodes <= request.nodes:
        return request
    if now < request.moved + wait / 10:
        return request  # nodes come singly, and each is not worth a write
    return replace(
        request,
        moved=now,
        heard=max(signal.progress, request.heard),
        nodes=max(nodes, request.nodes),
        deadline=now + wait,
    )


def _fail(
    launch: Launch, request: CapacityRequest, why: Finding | None, now: float
) -> CapacityRequest:
    failures, route = request.failures + 1, request.route
    request = replace(request, failures=failures)
    if failures > launch.workload.retries:
        fallback = ROUTES[route].fallback
        if not (fallback and why and why.code == "capacity-not-found"):
            return _spend(launch, request, why, now)
        route = fallback  # one last try, on a route that outlasts a backoff and gets a reason
    not_before = now + pause(launch, "capacity", failures)
    return replace(request, route=route, pods={}, setbacks=0, not_before=not_before, why=why)


def _spend(
    launch: Launch, request: CapacityRequest, why: Finding | None, now: float
) -> CapacityRequest:
    not_before = now + launch.workload.timing.park_pause
    return replace(request, pods={}, spent=True, not_before=not_before, why=why)


def _least_useful(launch: Launch, request: CapacityRequest, wanted: Sequence[Replica]) -> int:
    """The fewest pods with which anything could start."""
    asked = [replica for replica in wanted if replica.role in request.pods]
    base = launch.pod_count(replica for replica in asked if replica.gang == BASE)
    return base or min(launch.shapes[replica.role].pods for replica in asked)


def _has_arrived(launch: Launch, request: CapacityRequest, supply: Supply) -> bool:
    """Whether there is room for all that was asked for, racks aside."""
    shapes = shapes_asked(launch, request)
    gpus = sum(shape.gpus * request.pods[shape.role] for shape in shapes)
    own_nodes = sum(request.pods[shape.role] for shape in shapes if shape.claims)
    free = {shape.role: supply.equipped_slots(shape) for shape in shapes}
    return (
        all(free[role] >= count for role, count in request.pods.items())
        and max(shape.gpus * free[shape.role] for shape in shapes) >= gpus
        and max(free.values()) >= own_nodes
    )
