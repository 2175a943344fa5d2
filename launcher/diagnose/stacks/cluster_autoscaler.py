"""Cluster Autoscaler's events on the pods that it has considered."""

from __future__ import annotations

from collections.abc import Iterable

from launcher.diagnose.stacks.autoscaling import Answer, Meaning, findings_from, source_of
from launcher.findings import Finding
from launcher.kube.kinds import Kind, Obj
from launcher.kube.snapshot import Snapshot

NAME = "Cluster Autoscaler"
KINDS: tuple[Kind, ...] = ()

# One reason is given for each node group. Unrelated groups always add a mismatch, and may be at
# their limit, so the most hopeful reason decides.
_REASONS: tuple[tuple[Meaning, tuple[str, ...]], ...] = (
    ("backoff", ("in backoff after failed scale-up", "not ready for scale-up")),
    (
        "limit",
        (
            "max node group size reached",
            "max total nodes in cluster reached",
            "exceeded quota",
            "limit reached",
            "exceeds cluster node count limit",
        ),
    ),
)


def read(pod: Obj, event: Obj) -> Answer | None:
    if source_of(event) != "cluster-autoscaler":
        return None
    reason = event.get("message", "").partition("scale-up:")[2].strip()
    if event.get("reason") == "TriggeredScaleUp":
        return Answer(NAME, "coming", reason, event)
    if event.get("reason") != "NotTriggerScaleUp":
        return None
    for meaning, phrases in _REASONS:
        if any(phrase in reason for phrase in phrases):
            return Answer(NAME, meaning, reason, event)
    if pod["spec"].get("resourceClaims") and "cannot allocate all claims" in reason:
        return Answer(NAME, "claims", reason, event)
    return Answer(NAME, "mismatch", reason or "it names no node group", event)


def findings(snapshot: Snapshot, now: float) -> Iterable[Finding]:
    return findings_from(read, snapshot)
