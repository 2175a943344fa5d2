"""A launch as the views that callers get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from launcher.findings import Finding
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, is_deleting
from launcher.kube.pods import is_finished, is_ready, node_of
from launcher.kube.pods import phase_of as pod_phase
from launcher.placement.fit import Room, by_rack, free_rooms
from launcher.reconcile.context import Turn
from launcher.reconcile.phases import activity_of, phase_of
from launcher.reconcile.pod_index import Turnout, live_domains
from launcher.render import names
from launcher.render.traffic import traffic_notes
from launcher.spec.workloads import Disaggregated
from launcher.state.run import Launch, Replica
from launcher.status import (
    Domain,
    GangStatus,
    Milestone,
    Rack,
    ReplicaStatus,
    State,
    Status,
    Tray,
)
from launcher.words import some

# A gang is as far along as its slowest replica.
_PROGRESS: tuple[State, ...] = (
    "failed",
    "stopped",
    "parked",
    "planned",
    "waiting",
    "gated",
    "scheduling",
    "scheduled",
    "starting",
    "ready",
    "succeeded",
)


def status_of(turn: Turn, findings: Sequence[Finding], driver: str | None) -> Status:
    launch, snapshot = turn.launch, turn.snapshot
    gangs = gang_statuses(turn)
    ours = {
        node: Tray(node, _pod_state(pod), replica.role)
        for replica in launch.replicas.values()
        for pod in turn.roll.of(replica).pods
        if (node := node_of(pod)) and launch.shapes[replica.role].in_rack
    }
    racks = {r.rack for gang in gangs for r in gang.replicas if r.rack}
    rooms = free_rooms(snapshot, (), racks=racks)
    service = launch.workload if isinstance(launch.workload, Disaggregated) else None
    port, address = service.port if service else 0, names.endpoint(launch)
    serving = service is not None and not launch.outcome
    return Status(
        name=launch.name,
        namespace=launch.namespace,
        kind=launch.workload.kind,
        phase=phase_of(turn),
        time=turn.now,
        submitted=launch.started,
        pods=sum(gang.pods for gang in gangs),
        ready=sum(gang.ready for gang in gangs),
        gpus=sum(r.gpus for gang in gangs for r in gang.replicas),
        gangs=gangs,
        racks=rack_views(by_rack(rooms.values()), ours),
        domains=() if launch.outcome else domain_views(launch, _joined(turn)),
        activity=activity_of(turn),
        findings=tuple(findings),
        timeline=tuple(Milestone(*milestone) for milestone in launch.timeline),
        notes=(*launch.choices.notes, *traffic_notes(launch)),
        driver=driver,
        endpoint=names.url(launch) if serving else None,
        port_forward=f"kubectl port-forward -n {launch.namespace} service/{address} {port}:{port}"
        if serving
        else None,
    )


def gang_statuses(turn: Turn, state: State | None = None) -> tuple[GangStatus, ...]:
    """`state` overrides every replica's, for a plan."""
    gangs = []
    for name, members in turn.launch.members().items():
        turnouts = [turn.roll.of(replica) for replica in members]
        replicas = tuple(
            _replica_status(turn, replica, turnout, state)
            for replica, turnout in zip(members, turnouts, strict=True)
        )
        gangs.append(
            GangStatus(
                name=name,
                state=min((replica.state for replica in replicas), key=_PROGRESS.index),
                pods=sum(turnout.expected for turnout in turnouts),
                scheduled=sum(turnout.bound for turnout in turnouts),
                ready=sum(turnout.ready for turnout in turnouts),
                replicas=replicas,
            )
        )
    return tuple(gangs)


def rack_views(
    racks: Mapping[str | None, list[Room]] | Mapping[str, list[Room]], ours: Mapping[str, Tray]
) -> tuple[Rack, ...]:
    def tray(room: Room) -> Tray:
        name = room.node.name
        if not room.usable:
            return Tray(name, "out", ours[name].role if name in ours else None)
        taken = any(other.gpus or other.claims for other in room.occupants)
        return ours.get(name) or Tray(name, "taken" if taken else "free")

    return tuple(
        Rack(name, tuple(tray(room) for room in sorted(rooms, key=lambda room: room.node.name)))
        for name, rooms in sorted((name, rooms) for name, rooms in racks.items() if name)
    )


def domain_views(launch: Launch, joined: Mapping[int, int]) -> tuple[Domain, ...]:
    """An elastic domain's own numNodes is what it was made with, so the replicas are counted."""
    members: dict[int | None, list[Replica]] = {number: [] for number in launch.domains}
    for replica in launch.replicas.values():
        members.setdefault(replica.domain, []).append(replica)
    return tuple(
        Domain(
            names.domain(launch, number),
            launch.pod_count(members[number]),
            tuple(sorted({replica.rack for replica in members[number] if replica.rack})),
            joined.get(number, 0),
        )
        for number in sorted(launch.domains)
    )


def _joined(turn: Turn) -> dict[int, int]:
    """By domain: how many of its ready nodes have a current pod of ours."""
    nodes: dict[int | None, set[str | None]] = {}
    for replica in turn.launch.replicas.values():
        turnout = turn.roll.of(replica)
        pods = (pod for pod in turnout.pods if not is_deleting(pod) and pod not in turnout.stranded)
        nodes.setdefault(replica.domain, set()).update(map(node_of, pods))
    return {
        number: sum(
            node.get("status", "Ready") == "Ready" and node["name"] in nodes.get(number, ())
            for node in dig(domain, "status", "nodes", default=())
        )
        for number, domain in live_domains(turn.launch, turn.snapshot).items()
    }


def _replica_status(
    turn: Turn, replica: Replica, turnout: Turnout, state: State | None
) -> ReplicaStatus:
    launch, seat = turn.launch, replica.seat
    found = next(iter(turnout.racks)) if len(turnout.racks) == 1 else None
    pods = sorted(turnout.pods, key=lambda pod: turn.runtime.rank(launch, pod))
    return ReplicaStatus(
        role=replica.role,
        index=replica.index,
        state=state or _replica_state(turn, replica, turnout),
        pods=turnout.expected,
        gpus=launch.shapes[replica.role].replica_gpus,
        rack=found or (seat.rack if seat else None),
        domain=names.domain(launch, seat.domain) if seat and seat.domain else None,
        attempt=replica.attempt,
        nodes=tuple(node for pod in pods if (node := node_of(pod))),
    )


def _replica_state(turn: Turn, replica: Replica, turnout: Turnout) -> State:
    launch = turn.launch
    match launch.outcome:
        case "Succeeded":
            return "succeeded"
        case "Failed":
            return "failed"
        case "Stopped" | "Deleting":
            return "stopped"
    if launch.gangs[replica.gang].parked:
        return "parked"
    if not replica.has_pods:
        return "waiting"
    if replica.stage == "held":
        return "gated"
    if turn.is_up(replica):
        return "ready"
    if not turnout.is_bound:
        return "scheduling"
    return (
        "scheduled" if all(_pod_state(pod) == "scheduled" for pod in turnout.pods) else "starting"
    )


def _pod_state(pod: Obj) -> State:
    if is_finished(pod):
        return "succeeded" if pod_phase(pod) == "Succeeded" else "failed"
    if is_ready(pod):
        return "ready"
    return "starting" if dig(pod, "status", "startTime") else "scheduled"


def changes(before: Status | None, after: Status) -> str:
    """What happened in between, in a line; empty if only counts moved."""
    earlier = {gang.name: gang.state for gang in before.gangs} if before else {}
    moved: dict[State, list[str]] = {}
    for gang in after.gangs:
        if earlier.get(gang.name) != gang.state:
            moved.setdefault(gang.state, []).append(gang.name)
    parts = [f"{some(gangs)} {state}" for state, gangs in moved.items()]
    if before is None or before.phase != after.phase:
        parts.append(f"{after.name} is {after.phase}")
    known = {finding.code for finding in before.findings} if before else set()
    parts += [finding.cause for finding in after.findings if finding.code not in known]
    return "; ".join(parts)
