"""What an autoscaler's answers to pending pods mean, whichever autoscaler gave them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from launcher.diagnose.node_fit import TEMPORARY, node_fits
from launcher.diagnose.phrases import event_evidence, quote
from launcher.diagnose.view import last_seen, owner_of, scheduler_message
from launcher.findings import Finding
from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, is_deleting, labels_of, name_of
from launcher.kube.pods import is_finished, node_of
from launcher.kube.snapshot import Snapshot
from launcher.text import count

Meaning = Literal["claims", "mismatch", "limit", "out-of-stock", "backoff", "coming"]
REFUSALS: tuple[Meaning, ...] = ("claims", "mismatch", "limit")
SHORTAGES: tuple[Meaning, ...] = ("out-of-stock", "backoff")

# The scheduler stopped before it looked at any node, so more nodes would change nothing.
_NOT_ABOUT_NODES = ("persistentvolumeclaim", "resourceclaim")


@dataclass(frozen=True)
class Answer:
    """One event in which an autoscaler says what it will do for a pod."""

    autoscaler: str
    meaning: Meaning
    reason: str
    """The autoscaler's own words."""
    event: Obj
    omits_sold_out: bool = False
    """It speaks only of the machines on offer, so one that would do may be sold out."""

    @property
    def order(self) -> tuple[float, int]:
        """Timestamps are whole seconds, so the order of writing breaks ties."""
        version = str(dig(self.event, "metadata", "resourceVersion", default=""))
        return last_seen(self.event), int(version) if version.isdecimal() else 0


Reader = Callable[[Obj, Obj], Answer | None]
"""Reads one of a pod's events, given the pod and the event."""


def is_unplaced(pod: Obj) -> bool:
    return not (node_of(pod) or is_finished(pod) or is_deleting(pod))


def answers(
    pods: Iterable[Obj], events: Iterable[Obj], *readers: Reader, sold_out: Collection[str] = ()
) -> dict[str, list[Answer]]:
    """What each pod that has had an answer was told, oldest first.

    A kind of node that was promised to a pod exists, and so it does for the pod's siblings. If it
    is no longer on offer, it is sold out. `sold_out` has the owners known to be so already.
    """
    by_uid = {pod["metadata"].get("uid"): pod for pod in pods}
    told: dict[str, list[Answer]] = defaultdict(list)
    for event in events:
        about = event.get("involvedObject") or {}
        if about.get("kind") == "Pod" and (pod := by_uid.get(about.get("uid"))):
            told[name_of(pod)] += filter(None, (read(pod, event) for read in readers))
    owners = {name_of(pod): owner_of(pod) for pod in by_uid.values()}
    promised = {owners[n] for n, said in told.items() if any(a.meaning == "coming" for a in said)}
    promised.update(sold_out)

    def settled(name: str, answer: Answer) -> Answer:
        if answer.omits_sold_out and owners[name] in promised:
            reason = f"the kind that it promised is gone, and of the rest: {answer.reason}"
            return replace(answer, meaning="out-of-stock", reason=reason)
        return answer

    return {
        name: sorted((settled(name, answer) for answer in said), key=lambda a: a.order)
        for name, said in told.items()
        if said
    }


def findings_from(read: Reader, snapshot: Snapshot) -> Iterator[Finding]:
    """One finding for each thing that an autoscaler last told the pods that wait for a node."""
    waiting = {name_of(pod): pod for pod in snapshot.pods if _lacks_a_node(pod)}
    latest: dict[Meaning, dict[str, Answer]] = defaultdict(dict)
    for name, said in answers(waiting.values(), snapshot.events, read).items():
        # A run's own pods are pinned to a rack that exists, so refusing them is expected.
        if said[-1].meaning not in REFUSALS or labels.ROLE not in labels_of(waiting[name]):
            latest[said[-1].meaning][name] = said[-1]
    for meaning in (*REFUSALS, *SHORTAGES, "coming"):
        if told := latest.get(meaning):
            finding = explain(max(told.values(), key=lambda answer: answer.order), sorted(told))
            if not finding.waiting_helps and _nodes_exist(snapshot, waiting[min(told)], len(told)):
                fix = f"{finding.fix} Or wait: nodes that would do exist, and are in use."
                finding = replace(finding, fix=fix, waiting_helps=True)
            yield finding


def _nodes_exist(snapshot: Snapshot, pod: Obj, pods: int) -> bool:
    """A fixed pool beside an autoscaler gets the same refusal whenever it is full."""
    fits = node_fits(snapshot, pod["spec"])
    return sum(fit.blocker is None or fit.blocker in TEMPORARY for fit in fits) >= pods


def _lacks_a_node(pod: Obj) -> bool:
    if not is_unplaced(pod):
        return False
    message = scheduler_message(pod).lower()
    return not any(word in message for word in _NOT_ABOUT_NODES)


def explain(answer: Answer, pods: Sequence[str]) -> Finding:
    finding = _meaning(answer, count(len(pods), "pod"))
    subjects = tuple(f"Pod/{name}" for name in pods)
    return replace(finding, evidence=(event_evidence(answer.event),), subjects=subjects)


def _meaning(answer: Answer, these: str) -> Finding:
    who, reason = answer.autoscaler, quote(answer.reason)
    match answer.meaning:
        case "coming":
            return Finding(
                "nodes-coming",
                f"{who} is adding nodes for {these}; they are on the way.",
                "Wait. GPU nodes often take 10 to 15 minutes to join.",
                True,
            )
        case "backoff":
            return Finding(
                "autoscaler-backoff",
                f"{who} is backing off after a failed scale-up, and adds no nodes for {these} "
                "until that ends. The cloud is probably out of stock or quota.",
                "Wait: a backoff lasts 5 to 30 minutes. The cloud's error is in the ConfigMap "
                "kube-system/cluster-autoscaler-status.",
                True,
            )
        case "out-of-stock":
            return Finding(
                "out-of-stock",
                f"{who} finds no machines on offer for {these}: {reason}.",
                "Try again later, or allow another zone, reservation or capacity type.",
                True,
            )
        case "limit":
            return Finding(
                "autoscaler-limit",
                f"{who} is at its limit and adds no nodes for {these}: {reason}.",
                "Have the limit raised, ask for fewer nodes, or wait for other work to end.",
                True,
            )
        case "claims":
            return Finding(
                "autoscaler-claims",
                f"No scale-up began for {these}. The likely cause is their resource claims: "
                f"{who} cannot tell which devices a new node would offer.",
                "Bring the nodes up first, with pods that have no claims or by resizing the "
                "pool. A run that launcher starts does this by itself.",
                False,
            )
        case "mismatch":
            return Finding(
                "autoscaler-mismatch",
                f"{who} knows no kind of node that would take {these}: {reason}.",
                "Check the node group's template or the NodePool against the pods' GPUs, "
                "selectors and tolerations. An empty group must declare its GPUs and labels."
                + " A NodePool that is sold out gets the same answer."
                * answer.omits_sold_out,
                False,
            )
