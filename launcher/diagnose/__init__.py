"""From a snapshot to the reasons why a workload is not running. Pure: the clock is an argument."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from launcher.diagnose import (
    admission,
    claims,
    containers,
    disruptions,
    domains,
    gates,
    images,
    scheduling,
    unknown,
    volumes,
)
from launcher.diagnose.phrases import tidied
from launcher.diagnose.view import SnapshotView
from launcher.findings import Finding
from launcher.kube.kinds import Kind
from launcher.kube.snapshot import Snapshot

Rule = Callable[[SnapshotView], Iterable[Finding]]

# Causes come before their effects, and a pod that one rule explains is hidden from the later ones.
_OBSERVED: tuple[Rule, ...] = (
    disruptions.findings,
    images.findings,
    containers.missing_config,
    volumes.findings,
    claims.findings,
    domains.findings,
    containers.crashes,
)
# These skip an object that an integration has a finding about, as that is more exact.
_INFERRED: tuple[Rule, ...] = (
    admission.findings,
    gates.findings,
    scheduling.findings,
    unknown.findings,
)


class Rules(Protocol):
    """The causes that only one operator, gang scheduler or autoscaler knows of."""

    @property
    def KINDS(self) -> Sequence[Kind]:
        """What `why` should also read."""

    def findings(self, view: SnapshotView) -> Iterable[Finding]: ...


def diagnose(snapshot: Snapshot, now: float, stacks: Iterable[Rules]) -> list[Finding]:
    """Why the snapshot's workload is not running, root cause first. Progress is no finding."""
    view = SnapshotView(snapshot, now)
    observed = _apply(_OBSERVED, view)
    whole = SnapshotView(snapshot, now)  # an integration also sees the pods that are explained
    of_stacks = [finding for stack in stacks for finding in stack.findings(whole)]
    covered = {subject for finding in of_stacks for subject in finding.subjects}
    view.defer_to_stack(covered)
    inferred = _apply(_INFERRED, view)
    ranked = [
        *(finding for finding in observed if covered.isdisjoint(finding.subjects)),
        *of_stacks,
        *(finding for finding in observed if not covered.isdisjoint(finding.subjects)),
        *inferred,
    ]
    return [tidied(finding) for finding in ranked]


def _apply(rules: Iterable[Rule], view: SnapshotView) -> list[Finding]:
    found = []
    for rule in rules:
        for finding in rule(view):
            view.explained.update(finding.subjects)
            found.append(finding)
    return found
