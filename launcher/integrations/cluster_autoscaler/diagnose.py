"""Cluster Autoscaler's events on the pods that it has considered."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import yaml

from launcher.diagnose.autoscaling import Answer, Meaning, findings_from
from launcher.diagnose.phrases import MOST_EVIDENCE, quote
from launcher.diagnose.view import SnapshotView, source_of
from launcher.findings import Evidence, Finding
from launcher.integrations.cluster_autoscaler.detect import STATUS
from launcher.kube.kinds import CONFIG_MAP, Kind, Obj
from launcher.kube.objects import dig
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


def findings(view: SnapshotView) -> Iterable[Finding]:
    for finding in findings_from(read, view.snapshot):
        errors = _cloud_errors(view.snapshot) if finding.code == "autoscaler-backoff" else []
        yield replace(finding, evidence=(*finding.evidence, *errors[:MOST_EVIDENCE]))


def _cloud_errors(snapshot: Snapshot) -> list[Evidence]:
    """Why each group backs off. Only the status says so, and few may read it."""
    try:
        status = yaml.safe_load(dig(snapshot.find(CONFIG_MAP, STATUS), "data", "status") or "")
    except yaml.YAMLError:  # older releases write prose
        return []
    return [
        Evidence(f"ConfigMap/{STATUS}", quote(f"{group.get('name')}: {error}"))
        for group in dig(status, "nodeGroups", default=())
        if (error := dig(group, "scaleUp", "backoffInfo", "errorMessage"))
    ]
