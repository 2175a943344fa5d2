"""Starting replicas again, and ending a run. These change only the state: pods follow from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from launcher.findings import Finding
from launcher.integrations import stack_for
from launcher.state.run import BASE, Outcome, Replica, RunState

_STORED_ITEMS = 8
_STORED_TEXT = 600


def restart(state: RunState, replicas: Iterable[Replica], now: float) -> None:
    """New pods in the same racks and domains."""
    chosen = {replica.name for replica in replicas}
    if stack_for(state.choices).runtime.whole_gangs(state):
        chosen |= _gang_mates(state, chosen)
    _reset(state, chosen, chosen, now)


def unassign(state: RunState, replicas: Iterable[Replica], now: float) -> None:
    """Give up pods and racks, along with whatever cannot do without them.

    A barrier domain's size is fixed, so all its members leave together. If one of them serves
    it stays, and then the others keep their racks and only lose their pods.
    """
    chosen = {replica.name for replica in replicas}
    whole = stack_for(state.choices).runtime.whole_gangs(state)
    fixed = stack_for(state.choices).scheduler.fixes_placement
    staying: set[str] = set()
    while True:
        more = _gang_mates(state, chosen) - chosen if whole else set()
        for bound in _inseparable(state, chosen, fixed):
            others = [state.replicas[name] for name in bound - chosen - more]
            if any(other.served and state.gangs[other.gang].served for other in others):
                staying |= bound
            else:
                more |= bound - chosen
        if not more:
            return _reset(state, chosen, staying, now)
        chosen |= more


def give_back(state: RunState, replicas: Iterable[Replica], now: float) -> None:
    """Unassign replicas of one gang. If that leaves no base gang, the scaled gangs go too."""
    leaving = {replica.name: replica for replica in replicas}
    base = [r for r in state.replicas.values() if r.gang == BASE]
    nothing_left = all(r.name in leaving or not r.has_pods for r in base)
    if nothing_left and not state.gangs[BASE].served:
        leaving |= {n: r for n, r in state.replicas.items() if not state.gangs[r.gang].served}
    unassign(state, leaving.values(), now)


def barrier_mates(state: RunState, replicas: Iterable[Replica]) -> list[Replica]:
    """Everyone in a barrier domain with any of these, themselves included."""
    if not state.choices.barrier:
        return []
    domains = {r.domain for r in replicas if r.domain}
    return [r for r in state.replicas.values() if r.domain in domains]


def end(state: RunState, outcome: Outcome, *findings: Finding) -> None:
    state.outcome, state.capacity = outcome, None
    state.findings = tuple(map(storable, findings[:_STORED_ITEMS]))


def storable(finding: Finding) -> Finding:
    """Small enough for the record, and without the log, which may hold secrets."""
    evidence = finding.evidence[:_STORED_ITEMS]
    return replace(
        finding,
        cause=finding.cause[: 2 * _STORED_TEXT],
        evidence=tuple(replace(item, detail=item.detail[:_STORED_TEXT]) for item in evidence),
        subjects=finding.subjects[:_STORED_ITEMS],
        log=(),
    )


def _gang_mates(state: RunState, chosen: set[str]) -> set[str]:
    gangs = {state.replicas[name].gang for name in chosen}
    return {replica.name for replica in state.replicas.values() if replica.gang in gangs}


def _inseparable(state: RunState, chosen: set[str], fixed_gangs: bool) -> list[set[str]]:
    """The sets of replicas that change racks together, among those that touch `chosen`."""
    sets: dict[object, set[str]] = {}
    for replica in barrier_mates(state, (state.replicas[name] for name in chosen)):
        sets.setdefault(replica.domain, set()).add(replica.name)
    if fixed_gangs and any(state.replicas[name].gang == BASE for name in chosen):
        sets[BASE] = {r.name for r in state.replicas.values() if r.gang == BASE}
    return list(sets.values())


def _reset(state: RunState, chosen: set[str], staying: set[str], now: float) -> None:
    members = state.members()
    for name in {state.replicas[name].gang for name in chosen}:
        gang, mine = state.gangs[name], members[name]
        attempt = max(gang.attempt, *(r.attempt for r in mine)) + 1
        with_pods = [r for r in mine if r.has_pods]
        everyone = bool(with_pods) and all(r.name in chosen for r in with_pods)
        if everyone:
            state.put(replace(gang, attempt=attempt))
        for replica in (r for r in mine if r.name in chosen):
            assignment = replica.assignment if replica.name in staying else None
            if replica.has_pods or assignment != replica.assignment:
                state.put(
                    replace(
                        replica,
                        attempt=(attempt if everyone else replica.attempt + replica.has_pods),
                        stage="assigned" if assignment else "waiting",
                        assignment=assignment,
                        since=now,
                        served=0.0,
                    )
                )
    used = {replica.assignment.domain for replica in state.replicas.values() if replica.assignment}
    state.domains = {number: size for number, size in state.domains.items() if number in used}
