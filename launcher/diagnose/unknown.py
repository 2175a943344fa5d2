"""Pods that are stuck for a reason that no rule knows: the evidence is passed on as it is."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnose.phrases import event_evidence, quote, refs, who
from launcher.diagnose.view import SnapshotView, grouped, has_begun, last_seen, scheduled_at
from launcher.findings import Evidence, Finding
from launcher.kube.kinds import VOLUME_CLAIM, Obj
from launcher.kube.objects import condition, dig, is_deleting, ref_of
from launcher.kube.pods import container_statuses, node_of

_UNEXPLAINED_AFTER = 30.0
_RECENT = 450.0
_PROVISIONING = "unbound immediate PersistentVolumeClaims"
_KNOWN_WAITS = (
    "ContainerCreating",
    "PodInitializing",
    "CrashLoopBackOff",
    "ErrImagePull",
    "ImagePullBackOff",
)
# Other rules read these, and have found them to be passing.
_KNOWN_EVENTS = (
    "Scheduled",
    "FailedScheduling",
    "FailedResourceClaimCreation",
    "FailedPrepareDynamicResources",
    "FailedMount",
    "FailedAttachVolume",
    "FailedToRetrieveImagePullSecret",
    "DNSConfigForming",
)


def findings(view: SnapshotView) -> Iterator[Finding]:
    waiting = [
        pod
        for pod in view.undeferred([*view.unbound, *view.starting])
        if view.now - scheduled_at(pod) >= _UNEXPLAINED_AFTER
    ]
    rejected = [pod for pod in view.unexplained(view.failed) if not is_deleting(pod)]
    clues = [(pod, clue) for pod in waiting if (clue := _clue(view, pod))]
    # The kubelet gives a reason when it rejects a pod, such as UnexpectedAdmissionError.
    clues += [(pod, _said(pod, pod["status"])) for pod in rejected if pod["status"].get("reason")]
    for group in grouped(clues, lambda pair: pair[1].detail.partition(":")[0]).values():
        pods, clue = [pod for pod, _ in group], group[0][1]
        yield Finding(
            "unknown",
            f"{who(pods)} cannot run, and the cause is unknown to launcher. "
            f"Kubernetes says: {clue.detail}.",
            f"`kubectl describe -n {view.snapshot.namespace} {ref_of(pods[0]).lower()}` "
            "shows more.",
            True,
            (clue,),
            refs(pods),
        )


def _clue(view: SnapshotView, pod: Obj) -> Evidence | None:
    if not node_of(pod):
        verdict = condition(pod, "PodScheduled")
        if verdict.get("reason") in (None, "SchedulingGated"):
            return None
        if _PROVISIONING in verdict.get("message", "") and VOLUME_CLAIM in view.snapshot.objects:
            return None  # its own rule gives the provisioner more time
        return None if dig(pod, "status", "nominatedNodeName") else _said(pod, verdict)
    for status in container_statuses(pod):
        waiting = dig(status, "state", "waiting")
        if waiting and waiting.get("reason") not in (None, *_KNOWN_WAITS):
            return _said(pod, waiting)
    if has_begun(pod):
        return None
    events = [e for e in view.events(pod) if e.get("reason") not in _KNOWN_EVENTS]
    last = events[-1] if events else {}
    # One warning and then silence is a fault that passed.
    repeats = last.get("type") == "Warning" and (last.get("count", 1) > 1 or len(events) > 1)
    return event_evidence(last) if repeats and view.now - last_seen(last) < _RECENT else None


def _said(pod: Obj, state: Obj) -> Evidence:
    return Evidence(ref_of(pod), f"{state['reason']}: {quote(state.get('message') or '', 800)}")
