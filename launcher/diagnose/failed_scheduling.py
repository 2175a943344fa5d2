"""Reading the scheduler's own message, for when the nodes cannot be seen or do not tell."""

from __future__ import annotations

import re

from launcher.diagnose.phrases import WAIT_OR_SHRINK, quote
from launcher.findings import Finding
from launcher.kube.nodes import Taint
from launcher.text import count

_TALLY = re.compile(r"(?:: |, )(\d{1,9}) ([^,]{1,400})")
_TAINT = re.compile(r"untolerated taint \{([^:}]{1,320})")
_LONGEST = 8000


def tallies(message: str) -> dict[str, int]:
    """`0/9 nodes are available: 6 A, 3 B. preemption: …` as nodes by reason."""
    filters = message[:_LONGEST].partition("preemption:")[0]
    return {reason.partition(". ")[0].rstrip(". "): int(n) for n, reason in _TALLY.findall(filters)}


def conflict(what: str, message: str) -> Finding | None:
    """Rules between pods, which the count of free resources knows nothing of."""
    found = tallies(message)
    for words in ("anti-affinity", "topology spread", "free ports", "pod affinity"):
        if nodes := _nodes(found, words):
            return Finding(
                "placement-rule",
                f"{what} cannot be placed: there is room on {count(nodes, 'node')}, but a rule "
                f"forbids it ({_reason(found, words)}).",
                "Wait for the pods that the rule is about to come or go, or relax it.",
                True,
            )
    return None


def shortage(what: str, message: str, *, one_rack: bool, may_change: bool) -> Finding | None:
    """A node counts under the first filter that it fails, so the last filter tells the most."""
    found = tallies(message)
    filters = message.partition("preemption:")[0].rstrip(", ")
    said = f"{what} cannot be placed. The scheduler says: {quote(filters)}."
    if _nodes(found, "cannot allocate all claims"):
        fix = "A node has one ComputeDomain channel: run one pod with a claim per node."
        return Finding("channel-taken", said, fix, True)
    # Nodes outside the rack fail the pod's affinity, which is no fault of its own.
    if not (one_rack and _nodes(found, "pod affinity")) and (finding := conflict(what, message)):
        return finding
    if _nodes(found, "Insufficient ") or _nodes(found, "Too many pods"):
        if one_rack:
            return Finding("rack-full", said, WAIT_OR_SHRINK, True)
        return Finding("no-room", said, WAIT_OR_SHRINK, True)
    taints = [Taint(key, "", "") for key in _TAINT.findall(message[:_LONGEST])]
    if any(taint.is_startup for taint in taints):
        return Finding("nodes-starting", said, "Wait for the nodes to be set up.", True)
    if _nodes(found, "were unschedulable") or any(taint.is_passing for taint in taints):
        return Finding("nodes-unavailable", said, "Wait for the nodes to come back.", True)
    # Nodes that failed for some other reason got past both, and may yet do.
    may_change |= sum(found.values()) > _nodes(found, "taint") + _nodes(found, "affinity/selector")
    # Taints are checked before selectors, so with both the tainted nodes may be others' anyway.
    if _nodes(found, "untolerated taint"):
        fix = "If the tainted nodes are meant for you, add a toleration."
        if not taints:
            fix = (
                "The scheduler does not name the taint. If the nodes are starting, not ready or "
                "under maintenance, wait: it will be lifted. If it is there to stay and they are "
                "meant for you, add a toleration."
            )
        if _nodes(found, "node affinity/selector"):
            fix += " If they are not, correct the node selector."
        return Finding("untolerated-taint", said, fix, may_change or not taints)
    if _nodes(found, "node affinity/selector"):
        return Finding(
            "selector-mismatch", said, "Correct the node selector or affinity.", may_change
        )
    if "no nodes available" in message:
        return Finding("no-room", said, "Add nodes.", True)
    return None


def _nodes(found: dict[str, int], words: str) -> int:
    return sum(nodes for reason, nodes in found.items() if words in reason)


def _reason(found: dict[str, int], words: str) -> str:
    return quote(next(reason for reason in found if words in reason).removeprefix("node(s) "))
