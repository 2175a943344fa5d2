"""Karpenter's events on the pods that it has considered."""

from __future__ import annotations

import re
from collections.abc import Iterable

from launcher.diagnose.autoscaling import Answer, Meaning, findings_from
from launcher.diagnose.view import SnapshotView, source_of
from launcher.findings import Finding
from launcher.kube.kinds import Kind, Obj

NAME = "Karpenter"
KINDS: tuple[Kind, ...] = ()

# The message joins one error for each NodePool, so the most hopeful one decides.
_ERRORS: tuple[tuple[Meaning, tuple[str, ...]], ...] = (
    ("claims", ("Dynamic Resource Allocation requirements",)),
    ("out-of-stock", ("offering", "filtered out all available instance types")),
    ("limit", ("exceed limits for nodepool", "limits have been exhausted")),
)
# These two name an offering to say that it exists.
_ON_OFFER = re.compile("required offering (had the required resources|met the scheduling)")


def read(pod: Obj, event: Obj) -> Answer | None:
    if source_of(event) != "karpenter":
        return None
    message = event.get("message", "")
    if event.get("reason") == "Nominated":
        # Naming a node alone means room on one that is already there.
        return Answer(NAME, "coming", message, event) if "nodeclaim/" in message else None
    if event.get("reason") != "FailedScheduling":
        return None
    error = message.removeprefix("Failed to schedule pod, ")
    complaints = _ON_OFFER.sub("", error)
    for meaning, phrases in _ERRORS:
        if any(phrase in complaints for phrase in phrases):
            return Answer(NAME, meaning, error, event)
    return Answer(NAME, "mismatch", error, event, omits_sold_out=True)


def findings(view: SnapshotView) -> Iterable[Finding]:
    return findings_from(read, view.snapshot)
