"""Putting a word to where a run stands."""

from __future__ import annotations

from launcher.reconcile import batches
from launcher.reconcile.context import Turn
from launcher.state.run import BASE, Replica
from launcher.status import Phase


def phase_of(turn: Turn) -> Phase:
    launch, roll = turn.launch, turn.roll
    if launch.outcome:
        return Phase.STOPPED if launch.outcome == "Deleting" else Phase(launch.outcome)
    behind = [replica for replica in launch.replicas.values() if not turn.is_up(replica)]
    base = [replica for replica in behind if replica.gang == BASE]
    if base:
        return Phase.STARTING if roll.all_bound(base) else Phase.WAITING
    if not behind:
        return Phase.RUNNING
    gangs = [launch.gangs[replica.gang] for replica in behind]
    untroubled = not any(gang.served or gang.why or gang.probation for gang in gangs)
    return Phase.STARTING if untroubled and all(_under_way(turn, behind)) else Phase.DEGRADED


def is_settled(turn: Turn) -> bool:
    """Whether nothing that is not Ready is on its way to being so."""
    behind = [r for r in turn.launch.replicas.values() if not turn.is_up(r)]
    return not any(_under_way(turn, behind))


def activity_of(turn: Turn) -> str:
    """A few words with no numbers in them, so that equal activities can be added up."""
    launch, phase = turn.launch, phase_of(turn)
    if phase not in (Phase.WAITING, Phase.STARTING):
        return "deleting" if launch.outcome == "Deleting" else phase.lower()
    if launch.capacity and launch.capacity.pods:
        return "waiting for nodes"
    stages = {replica.stage for replica in launch.replicas.values() if replica.gang == BASE}
    if "waiting" in stages:
        return "waiting for room"
    if stages != {"released"}:
        return "preparing"
    return "scheduling" if phase == Phase.WAITING else "starting"


def _under_way(turn: Turn, replicas: list[Replica]) -> list[bool]:
    launch = turn.launch
    stopped = batches.is_stopped(launch)
    asking = launch.capacity is not None and not launch.capacity.spent
    # With a hopeless finding about, a served gang's new attempt is not worth waiting for.
    hopeful = all(finding.waiting_helps for finding in turn.findings)

    def under_way(replica: Replica) -> bool:
        gang = launch.gangs[replica.gang]
        if gang.giving_up:
            return True
        if gang.parked or replica.served or (stopped and not (gang.slot or gang.probation)):
            return False
        if replica.stage == "waiting":
            return asking or gang.slot
        if turn.now < gang.not_before:
            return True
        recent = turn.now < replica.since + launch.workload.timing.gang_grace
        if replica.stage == "seated":
            return recent or not (gang.slot or gang.served)
        return (recent or turn.roll.of(replica).bound > 0) and (hopeful or not gang.served)

    return [under_way(replica) for replica in replicas]
