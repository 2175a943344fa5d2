"""A run as someone who is not driving it sees it. Pure."""

from __future__ import annotations

import math
from dataclasses import replace

from launcher.findings import Finding
from launcher.kube.objects import is_deleting
from launcher.kube.pods import is_finished
from launcher.kube.snapshot import Snapshot
from launcher.reconcile import batches
from launcher.reconcile.context import Turn
from launcher.reconcile.decide import observe
from launcher.reconcile.explain import explain, no_driver
from launcher.reconcile.report import status_of
from launcher.state.run import BASE, Launch
from launcher.status import Status


def look(launch: Launch, snapshot: Snapshot, now: float) -> Turn:
    """While a job's pods still run, its end or restart is only due: the findings say why."""
    turn = observe(launch, snapshot, (), now)
    seen = turn.launch
    restarted = seen.gangs[BASE].attempt != launch.gangs[BASE].attempt
    if not restarted and seen.outcome == launch.outcome:
        return turn
    if all(is_finished(pod) or is_deleting(pod) for pod in turn.roll.current(launch)):
        return turn
    why = seen.gangs[BASE].why if restarted else seen.findings[0]
    return replace(turn, launch=launch.copy(), findings=[why] if why else [])


def describe(turn: Turn, driver: str | None) -> Status:
    launch, due = turn.launch, {finding.code for finding in turn.findings}
    findings = [*turn.findings, *(f for f in explain(turn) if f.code not in due)]
    pending = [r for r in launch.replicas.values() if r.stage != "released"]
    if driver is None and due:
        findings.append(_still_running(launch))
    elif driver is None and not launch.outcome and pending:
        codes = {finding.code for finding in findings}
        # What the last driver saw comes first: the requests that showed it have been withdrawn.
        findings[:0] = [finding for finding in launch.findings if finding.code not in codes]
        if (why := launch.gangs[BASE].why) and why.code == "node-lost" and why.code not in codes:
            findings.insert(0, why)
        eligible = batches.contenders(launch, math.inf)
        if any(replica.gang in eligible for replica in pending):
            findings.append(no_driver(launch))
    return status_of(turn, findings, driver)


def _still_running(launch: Launch) -> Finding:
    return Finding(
        "no-driver",
        f"Nobody is driving {launch.name}, so its other pods hold their GPUs until the cluster "
        "ends the job.",
        f"`launcher retry {launch.name}` restarts it now if it has `restarts` left, or ends it.",
        False,
    )
