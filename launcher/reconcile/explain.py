"""Every wait has a name: the findings for a run, from its pods and from its record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from launcher.diagnose import diagnose, explain_room
from launcher.findings import Evidence, Finding
from launcher.integrations import RULES
from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import labels_of, merge, ref_of
from launcher.kube.pods import node_of
from launcher.placement.assignment import place
from launcher.placement.refusals import required
from launcher.plan.roles import TRAINER, WORKER_ROLES
from launcher.reconcile import batches
from launcher.reconcile.capacity.requests import capacity_finding
from launcher.reconcile.completion import first_failure, job_failed
from launcher.reconcile.context import Turn
from launcher.reconcile.pod_index import broken_labels, is_overdue
from launcher.reconcile.recover import node_lost
from launcher.reconcile.volumes import unbound_volume
from launcher.render.placement import CHANNEL, placed
from launcher.state.run import BASE, Launch, Replica
from launcher.words import count, some


def explain(turn: Turn) -> list[Finding]:
    launch = turn.launch
    if launch.outcome:
        return [*_recorded(turn), *_stuck(turn)]
    current = {id(pod) for pod in turn.roll.current(launch)}
    objects = {
        kind: [obj for obj in found if _is_current(launch, obj)]
        for kind, found in turn.snapshot.objects.items()
    }
    pods = [pod for pod in turn.snapshot.pods if id(pod) in current]
    seen = diagnose(replace(turn.snapshot, pods=pods, objects=objects), turn.now, RULES)
    return [
        *_relabelled(turn),
        *_blocked(turn),
        *seen,
        *_waits(turn),
        *_parked(turn),
        *_stuck(turn),
    ]


def no_driver(launch: Launch) -> Finding:
    return Finding(
        "no-driver",
        f"Nobody is driving {launch.name}, and it has replicas that are still to be started.",
        f"Resume it with `launcher retry {launch.name}`, or delete it.",
        False,
    )


def _is_current(launch: Launch, obj: Obj) -> bool:
    own = labels_of(obj)
    if own.get(labels.KEY) != launch.key:
        return True
    gang = launch.gangs.get(own.get(labels.GANG, ""))
    superseded = (
        gang and own.get(labels.ATTEMPT, "").isdecimal() and int(own[labels.ATTEMPT]) < gang.attempt
    )
    return own.get(labels.REVISION) == launch.revision and not (
        superseded or labels.PLACEHOLDER in own
    )


def _recorded(turn: Turn) -> Iterator[Finding]:
    """The record keeps no logs, so those are taken from the pod while it exists."""
    culprit = first_failure(turn.roll.current(turn.launch))
    for finding in turn.launch.findings:
        named = culprit is not None and finding.subjects == (ref_of(culprit),)
        yield replace(finding, log=job_failed(culprit).log) if culprit and named else finding


def _relabelled(turn: Turn) -> Iterator[Finding]:
    if pods := [pod for pod in turn.roll.leftovers(turn.launch) if broken_labels(pod)]:
        yield Finding(
            "labels-changed",
            f"Someone removed or changed the label {some(broken_labels(pods[0]))} of "
            f"{some(map(ref_of, pods))}, so launcher cannot tell which replica that is.",
            "Give it the label that its siblings have, or start again with "
            f"`launcher restart {turn.launch.name}`.",
            False,
        )


def _blocked(turn: Turn) -> Iterator[Finding]:
    for pods in list(turn.blocked_domains().values())[:1]:
        lost = node_lost(pods)
        yield replace(
            lost,
            cause=f"{lost.cause} Its barrier-mode domain still counts that node, so no pod can "
            "take its place, and making the domain again would stop replicas that serve.",
            fix="Bring the node back or delete its Node object, or start everything again with "
            f"`launcher restart {turn.launch.name}`.",
        )


def _waits(turn: Turn) -> Iterator[Finding]:
    launch = turn.launch
    podless = [replica for replica in launch.replicas.values() if not replica.has_pods]
    if not podless:
        return
    if volume := unbound_volume(launch, turn.snapshot):
        yield volume
        return
    paused = [launch.gangs[r.gang] for r in podless if turn.now < launch.gangs[r.gang].not_before]
    yield from list({g.why.code: g.why for g in paused if g.why and not g.parked}.values())[:2]
    asking = capacity_finding(launch, turn.snapshot, turn.now)
    eligible = batches.contenders(launch, turn.now)
    waiting = [r for r in podless if r.gang in eligible and r.stage == "waiting"]
    if asking and waiting:
        yield asking
    if waiting and not (launch.capacity and launch.capacity.pods):
        essential = {replica.name for replica in required(launch)}
        first = [replica for replica in waiting if replica.name in essential] or waiting[:1]
        if finding := turn.budget().shortfall(first) or (turn.pins and _no_room(turn, first)):
            yield finding
    # Beside members that serve, a barrier domain's replica can only wait for its own rack.
    for replica in (
        r for r in podless if r.seat and r.attempt and r.gang in eligible and turn.pins
    ):
        if not turn.reserve(turn.floor([], lambda rival: False), [replica]):
            yield _room(turn, replica, launch.shapes[replica.role].pods, f"{replica.name}")
            break


def _no_room(turn: Turn, replicas: list[Replica]) -> Finding | None:
    launch = turn.launch
    seated = [replica for replica in launch.replicas.values() if replica.seat]

    def fits(some: list[Replica]) -> bool:
        return len(place(launch, some, turn.floor(seated, turn.is_coming))) == len(some)

    if fits(replicas):
        return None
    by_role = {replica.role: replica for replica in reversed(replicas)}
    ordered = sorted(by_role.values(), key=lambda replica: -launch.shapes[replica.role].pods)
    alone = next((replica for replica in ordered if not fits([replica])), None)
    if alone is None:
        return _too_many(turn, replicas)
    what = "a segment" if alone.role == TRAINER else alone.name
    return _kept_out(turn, alone) or _room(turn, alone, launch.shapes[alone.role].pods, what)


def _room(turn: Turn, replica: Replica, pods: int, what: str) -> Finding:
    launch, shape = turn.launch, turn.launch.shapes[replica.role]
    template = placed({"spec": shape.pod_specs[-1]}, launch, shape, replica)
    if shape.claims:
        template = merge(template, {"spec": {"resourceClaims": [{"name": CHANNEL}]}})
    snapshot = replace(turn.snapshot, pods=turn.roll.current(launch))
    found = explain_room(template["spec"], pods, snapshot, one_rack=shape.in_rack, what=what)
    return replace(found, waiting_helps=True) if launch.gangs[BASE].served else found


def _too_many(turn: Turn, replicas: list[Replica]) -> Finding:
    """Each replica would fit, but not all of them at once."""
    launch = turn.launch
    workers = [replica for replica in replicas if replica.role in WORKER_ROLES]
    floor = turn.floor([], turn.is_coming)
    rooms = [room for rack in floor.racks.values() for room in rack]
    free = sorted(
        (
            sum(not r.occupants or r.free_gpus >= r.node.gpus > 0 for r in rack if r.usable)
            for rack in floor.racks.values()
        ),
        reverse=True,
    )
    holders = some(o.holder for room in rooms for o in room.occupants if o.gpus)
    sizes = {r.role: launch.shapes[r.role].pods for r in workers}
    parts = " + ".join(f"{sum(r.role == n for r in workers)} × {s} {n}" for n, s in sizes.items())
    where = " in one rack" if launch.workload.placement == "one-rack" else ""
    return Finding(
        "rack-full",
        f"{launch.name} needs {parts} pods at once{where}, and the racks have "
        f"{some(map(str, free[:1]), 1)}{''.join(f', {n}' for n in free[1:8])} free nodes."
        + (f" Nodes are held by {holders}." if holders else ""),
        "It starts when enough nodes are free, and holds none until then.",
        True,
    )


def _kept_out(turn: Turn, replica: Replica) -> Finding | None:
    """Why a replica waits though a rack may have room for it."""
    launch, workload = turn.launch, turn.launch.workload
    if replica.role not in WORKER_ROLES:
        return None
    seated = [other for other in launch.replicas.values() if other.seat]
    floor = turn.floor(seated, turn.is_coming)
    if floor.barred:
        rack, occupant = min(floor.barred.items(), key=lambda item: item[0])
        whose = "its" if occupant.exclusive_key else "this run's"
        return Finding(
            "excluded",
            f"{replica.name} is kept out of {some(sorted(floor.barred))} by {occupant.holder} and "
            f'{whose} exclusive="everyone".',
            'It starts when a rack is free of them. exclusive="workload" lets workloads share.',
            True,
            (Evidence(occupant.owner, f"has a pod in {rack}"),),
        )
    unseated = launch.copy()
    unseated.put(*(replace(other, seat=None) for other in seated))
    if not place(unseated, [replica], floor):
        return None
    if workload.exclusive != "none":
        reason = f'exclusive="{workload.exclusive}" gives each replica a rack of its own'
    elif workload.placement == "one-rack" and not launch.choices.barrier:
        reason = 'placement="one-rack" keeps it in the run\'s rack, which is full'
    else:
        reason = "a barrier-mode domain cannot take in more nodes"
    racks = some(sorted(other.rack for other in seated if other.rack))
    return Finding(
        "excluded",
        f"{replica.name} waits for a rack that suits it: this run is in {racks}, and {reason}.",
        "It starts when there is one. `launcher restart` plans the whole run again.",
        True,
    )


def _parked(turn: Turn) -> Iterator[Finding]:
    launch = turn.launch
    parked = [gang for gang in launch.gangs.values() if gang.parked]
    if not parked:
        return
    why = parked[0].why
    yield Finding(
        "parked",
        f"{some(gang.name for gang in parked)} gave up after "
        f"{count(parked[0].failures, 'failure')} and {'is' if len(parked) == 1 else 'are'} parked."
        + (f" {why.cause}" if why else ""),
        f"{why.fix + ' Then' if why else 'To try now,'} run `launcher retry {launch.name}`.",
        True,
        why.evidence if why else (),
    )
    untried = [g.name for g in launch.gangs.values() if not (g.served or g.parked or g.slot)]
    if batches.is_stopped(launch) and untried:
        yield Finding(
            "rollout-stopped",
            f"{count(len(parked), 'gang')} parked reaches max_failures, "
            f"so {some(untried)} will not be started.",
            f"Fix what they failed of, then run `launcher retry {launch.name}`.",
            False,
        )


def _stuck(turn: Turn) -> Iterator[Finding]:
    launch = turn.launch
    pods = turn.snapshot.pods if launch.outcome else turn.roll.leftovers(launch)
    if stuck := [pod for pod in pods if is_overdue(pod, launch, turn.now)]:
        yield Finding(
            "stuck-terminating",
            f"{some(map(ref_of, stuck))} did not finish terminating on "
            f"{some(node_of(pod) or 'no node' for pod in stuck)}; launcher has stopped waiting.",
            "They go when the node returns or is deleted.",
            True,
        )
