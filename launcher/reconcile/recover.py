"""Noticing that a gang cannot go on as it is: a fault, a lost node, or being partly placed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.findings import Evidence, Finding
from launcher.kube import kinds, labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, labels_of, parse_time, ref_of
from launcher.kube.pods import Occupant, gates_of, node_of
from launcher.plan.roles import WORKER_ROLES
from launcher.reconcile import batches
from launcher.reconcile.backoff import pause
from launcher.reconcile.context import Turn
from launcher.reconcile.pod_index import live_domains
from launcher.reconcile.repair import has_lost_a_rank, move
from launcher.reconcile.resets import barrier_mates, end, give_back, restart, storable, unseat
from launcher.spec.workloads import Training
from launcher.state.run import BASE, Replica
from launcher.words import some


def recover(turn: Turn) -> None:
    launch = turn.launch
    fatal = _fatal_findings(turn)
    _leave_lost_domains(turn)
    for name, members in launch.members().items():
        if launch.outcome or any(launch.replicas[r.name] is not r for r in members):
            continue  # an earlier gang took this one with it
        started = [replica for replica in members if replica.has_pods]
        if not started:
            continue
        if launch.gangs[name].served:
            _mend(turn, name, started)
        elif name in fatal and name == BASE:
            end(launch, "Failed", fatal[name])
        elif name in fatal:
            batches.fail(launch, name, members, fatal[name], turn.now)
        elif lost := [replica for replica in started if turn.roll.of(replica).stranded]:
            _lose(turn, name, lost)
        elif not turn.roll.all_bound(members):
            _check_placement(turn, name, members)
    if not launch.outcome and (blocked := turn.blocked_domains()):
        seated = [r for r in launch.replicas.values() if r.seat and r.stage == "seated"]
        unseat(launch, [r for r in seated if r.domain in blocked], turn.now)
    if not launch.outcome and turn.pins and not isinstance(launch.workload, Training):
        served = (r for r in launch.replicas.values() if r.seat and launch.gangs[r.gang].served)
        if stalled := [r for r in served if r.role in WORKER_ROLES and is_stalled(turn, [r])]:
            move(turn, stalled)


def node_lost(pods: Sequence[Obj]) -> Finding:
    nodes = some(node_of(pod) or "" for pod in pods)
    return Finding(
        "node-lost",
        f"Node {nodes} stopped answering while it ran {some(map(ref_of, pods))}.",
        "Have the node looked at. For training, `restarts=` starts the job again elsewhere.",
        True,
        tuple(Evidence(ref_of(pod), f"on {node_of(pod)}") for pod in pods[:5]),
    )


def _leave_lost_domains(turn: Turn) -> None:
    """A claim names its domain by UID, so the pods of a deleted one can never join a new one."""
    launch = turn.launch
    if kinds.COMPUTE_DOMAIN not in turn.snapshot.objects:
        return
    lost = launch.domains.keys() - live_domains(launch, turn.snapshot).keys()
    orphans = [r for r in launch.replicas.values() if r.has_pods and r.domain in lost]
    served = [replica for replica in orphans if launch.gangs[replica.gang].served]
    if starting := [replica for replica in orphans if not launch.gangs[replica.gang].served]:
        unseat(launch, starting, turn.now)
    # A job that runs is left to finish or fail: starting it again would lose its work.
    if served and not isinstance(launch.workload, Training):
        restart(launch, served, turn.now)


def _fatal_findings(turn: Turn) -> dict[str, Finding]:
    """By gang: the first finding that no wait will cure."""
    hopeless = [finding for finding in turn.findings if not finding.waiting_helps]
    if not hopeless:
        return {}
    launch = turn.launch
    gangs = {
        ref_of(pod): replica.gang
        for replica in launch.replicas.values()
        for pod in turn.roll.of(replica).pods
    }
    for obj in (obj for objects in turn.snapshot.objects.values() for obj in objects):
        own = labels_of(obj)
        gang = launch.gangs.get(own.get(labels.GANG, ""))
        current = gang and own.get(labels.ATTEMPT) == str(gang.attempt)
        if gang and current and own.get(labels.REVISION) == launch.revision:
            gangs[ref_of(obj)] = gang.name
    return {gangs[s]: f for f in reversed(hopeless) for s in f.subjects if s in gangs}


def _mend(turn: Turn, name: str, replicas: Sequence[Replica]) -> None:
    """In a gang that has served, start again only the replicas that are broken already."""
    launch = turn.launch
    if isinstance(launch.workload, Training) or turn.runtime.whole_gangs(launch):
        return
    for replica in replicas:
        turnout = turn.roll.of(replica)
        if turnout.stranded or has_lost_a_rank(turn, replica):
            restart(launch, [replica], turn.now)
        elif not replica.served and turnout.bound and is_stalled(turn, [replica]):
            unseat(launch, [replica], turn.now)
            _pause(turn, name, _gave_back(turn, name, [replica]), None)


def _lose(turn: Turn, name: str, replicas: Sequence[Replica]) -> None:
    why = node_lost([pod for replica in replicas for pod in turn.roll.of(replica).stranded])
    if name == BASE:
        restart(turn.launch, replicas, turn.now)
        turn.launch.put(replace(turn.launch.gangs[name], why=storable(why)))
    else:
        batches.fail(turn.launch, name, replicas, why, turn.now)


def _check_placement(turn: Turn, name: str, members: Sequence[Replica]) -> None:
    """All or nothing: a gang that cannot be completed gives back what it has."""
    launch = turn.launch
    if name != BASE and all(replica.stage == "held" for replica in members):
        return  # it shares the fate of the base gang, which it is waiting for
    if _must_yield(turn, members):
        give_back(launch, members, turn.now)
        return
    if not is_stalled(turn, members):
        return
    cohort = [*members, *barrier_mates(launch, members)]
    holding = any(turn.roll.of(replica).bound for replica in cohort)
    short = any(replica.stage == "held" for replica in members)
    # With nothing held, waiting costs nothing, unless our own pin keeps it from another rack.
    pods = (pod for replica in members for pod in turn.roll.of(replica).pods)
    in_line = turn.scheduler.queues or any(set(gates_of(pod)) - {labels.GATE} for pod in pods)
    if holding or short or (turn.pins and not (in_line and _has_room(turn, members))):
        why = _gave_back(turn, name, members)
        unplaced = (r.seat for r in members if not turn.roll.of(r).is_bound)
        rack = next((seat.rack for seat in unplaced if seat and seat.rack), None)
        give_back(launch, members, turn.now)
        _pause(turn, name, why, rack)


def is_stalled(turn: Turn, replicas: Sequence[Replica]) -> bool:
    if turn.roll.all_bound(replicas):
        return False
    grace = turn.launch.workload.timing.gang_grace
    if turn.now < max(replica.since for replica in replicas) + grace:
        return False
    turnouts = [turn.roll.of(replica) for replica in replicas]
    created = (parse_time(p["metadata"]["creationTimestamp"]) for t in turnouts for p in t.pods)
    # Timestamps are rounded down to the second.
    return turn.now >= max(0.0, *(t.last_bound for t in turnouts), *created) + 1 + grace


def _has_room(turn: Turn, members: Sequence[Replica]) -> bool:
    return turn.reserve(turn.floor([], lambda rival: False), members)


def _must_yield(turn: Turn, members: Sequence[Replica]) -> bool:
    """Whether a launch that is in sight wants the same nodes or quota, and goes first."""
    launch = turn.launch
    rivals = list(filter(turn.is_coming, turn.snapshot.unbound))
    if any(replica.stage == "held" for replica in members):
        neighbours = [rival for rival in rivals if rival.namespace == launch.namespace]
        return any(map(turn.is_senior, neighbours)) and _hit_quota(turn, members)

    def goes_first(rival: Occupant) -> bool:
        return not rival.gated and not rival.deleting and turn.is_senior(rival)

    if not any(map(goes_first, rivals)) or not any(turn.roll.of(r).bound for r in members):
        return False
    if not turn.pins or turn.scheduler.queues:
        return False
    return not turn.reserve(turn.floor([], goes_first), members)


def _hit_quota(turn: Turn, members: Sequence[Replica]) -> bool:
    gang, choices = members[0].gang, turn.launch.choices
    owners = {
        obj["metadata"]["uid"]
        for kind in (*turn.runtime.creates(choices), *turn.runtime.observes(choices))
        for obj in turn.snapshot.all(kind)
        if labels_of(obj).get(labels.GANG) == gang
    }
    return any((t := turn.roll.of(r)).present < t.expected for r in members) and any(
        dig(event, "involvedObject", "uid") in owners
        and "exceeded quota" in event.get("message", "")
        for event in turn.snapshot.events
    )


def _pause(turn: Turn, name: str, why: Finding, rack: str | None) -> None:
    gang = turn.launch.gangs[name]
    until = turn.now + pause(turn.launch, name, gang.setbacks + 1)
    turn.launch.put(
        replace(
            gang, setbacks=gang.setbacks + 1, not_before=until, avoid_rack=rack, why=storable(why)
        )
    )


def _gave_back(turn: Turn, name: str, members: Sequence[Replica]) -> Finding:
    turnouts = [turn.roll.of(replica) for replica in members]
    refs = {ref_of(pod) for turnout in turnouts for pod in turnout.pods}
    cause = next((f for f in turn.findings if refs & set(f.subjects)), None)
    cause = cause or next(iter(turn.findings), None)
    return Finding(
        "gang-gave-back",
        f"Gang {name} had {sum(t.bound for t in turnouts)} of {sum(t.expected for t in turnouts)} "
        f"pods placed after {turn.launch.workload.timing.gang_grace:g} s, and gave its nodes back."
        + (f" {cause.cause}" if cause else ""),
        cause.fix if cause else "It is tried again after a pause.",
        True,
        cause.evidence if cause else (),
    )
