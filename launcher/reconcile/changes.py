"""What a user can do to a run that exists: replace, restart, scale and retry. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from launcher.driver.store import managed_kinds
from launcher.errors import InvalidInput, Refused
from launcher.findings import Evidence, Finding
from launcher.kube.snapshot import Snapshot
from launcher.placement.assignment import place
from launcher.placement.quota import Budget
from launcher.placement.refusals import best_floor
from launcher.reconcile import batches
from launcher.spec.base import suggest
from launcher.spec.document import from_document, to_document
from launcher.spec.workloads import AnyWorkload, Disaggregated
from launcher.state.run import BASE, Gang, Launch, Replica
from launcher.words import some

_MISSING = object()


def difference(old: AnyWorkload, new: AnyWorkload) -> Finding | None:
    lines = list(_differences(to_document(old), to_document(new), ()))
    if not lines:
        return None
    return Finding(
        "spec-changed",
        f"A run of this name exists with a different spec: "
        f"{some((f'{line.object} {line.detail}' for line in lines), 4)}.",
        "Submit with --replace (replace=True) to tear it down and start this one.",
        False,
        tuple(lines[:40]),
    )


def _differences(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[Evidence]:
    if dict in (type(old), type(new)) and all(type(v) is dict or v is _MISSING for v in (old, new)):
        old, new = ({} if side is _MISSING else side for side in (old, new))
        for key in dict.fromkeys([*old, *new]):
            yield from _differences(old.get(key, _MISSING), new.get(key, _MISSING), (*path, key))
    elif old != new:
        private = {"env", "files", "pod_patch", "leader_patch"} & set(path)  # may hold secrets
        yield Evidence(".".join(path), "changed" if private else f"{_brief(old)} → {_brief(new)}")


def _brief(value: Any) -> str:
    text = "(default)" if value is _MISSING else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:79] + "…"


def succeeding(old: Launch, new: Launch) -> Launch:
    """`new` as the next revision of `old`'s run. Nothing of `old`'s progress is kept."""
    earlier = {(k.api_version, k.name) for k in managed_kinds(old.choices)} | {*old.earlier_kinds}
    earlier -= {(k.api_version, k.name) for k in managed_kinds(new.choices)}
    launch = replace(
        new,
        replicas={},
        gangs={},
        # Trying again after a failure keeps its place among the launches that wait.
        submitted=old.submitted if old.outcome == "Failed" else new.submitted,
        counter=old.counter,
        first_attempt=next_attempt(old),
        earlier_kinds=tuple(sorted(earlier)),
    )
    launch.enrol()
    return launch


def next_attempt(launch: Launch) -> int:
    parts: list[Replica | Gang] = [*launch.replicas.values(), *launch.gangs.values()]
    return max(launch.first_attempt, *(part.attempt for part in parts)) + 1


def retried(launch: Launch, gangs: Sequence[str]) -> Launch:
    parked = [gang.name for gang in launch.gangs.values() if gang.parked]
    for name in gangs:
        if name not in launch.gangs:
            raise InvalidInput(f"{launch.name} has no gang {name!r}.{suggest(name, launch.gangs)}")
    batches.unpark(launch, [name for name in parked if not gangs or name in gangs])
    if launch.capacity and launch.capacity.spent:
        launch.capacity = None
    return launch


def scaled(launch: Launch, counts: Mapping[str, int], snapshot: Snapshot) -> Launch:
    """The launch with replicas added or removed at the end of each role."""
    service = launch.workload
    if not isinstance(service, Disaggregated):
        _cannot(f"{launch.name} is a training job, whose size is fixed.")
    if launch.outcome:
        _cannot(f"{launch.name} is {launch.outcome}.", "Restart it first.")
    document = to_document(service)
    for role, replicas in counts.items():
        if role not in service.roles:
            raise InvalidInput(f"{launch.name} has no {role} role; it has {some(service.roles)}.")
        document[role] = {**document.get(role, {}), "replicas": replicas}
    new = replace(launch.copy(), workload=from_document(document), shapes={})
    new.enrol()
    removed = [r for name, r in launch.replicas.items() if name not in new.replicas]
    added = [r for name, r in new.replicas.items() if name not in launch.replicas]
    if launch.choices.single_gang and (added or removed):
        _cannot(f"On this stack all the replicas of {launch.name} are one gang.")
    if base := [replica.name for replica in (*removed, *added) if replica.gang == BASE]:
        _cannot(f"That would change the base gang ({some(base)}).")
    kept = {replica.seat.domain for replica in new.replicas.values() if replica.seat}
    if launch.choices.barrier and (
        stuck := [r.name for r in removed if r.domain and r.domain in kept]
    ):
        _cannot(f"{some(stuck)} shares a barrier-mode domain, whose size cannot change.")
    if exceeded := added and Budget(new, snapshot).exceeded(new.replicas.values()):
        raise Refused(findings=[exceeded])
    if removed:
        new.first_attempt = next_attempt(launch)
    new.domains = {number: size for number, size in new.domains.items() if number in kept}
    sealed = launch.choices.barrier and launch.choices.nvlink == "rack"
    if sealed and len(place(new, added, best_floor(new, snapshot))) < len(added):
        _cannot(
            "A barrier-mode domain cannot take in more nodes, and no other rack could hold "
            f"{some(replica.name for replica in added)}."
        )
    return new


def _cannot(
    cause: str, fix: str = "Submit the new size with --replace, which restarts it."
) -> NoReturn:
    raise Refused(findings=[Finding("cannot-scale", f"{cause} Nothing was changed.", fix, False)])
