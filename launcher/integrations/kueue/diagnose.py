"""Kueue's Workloads: which is whose, and why one was evicted or has not been made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from launcher.diagnose import gangs
from launcher.diagnose.phrases import duration, event_evidence, quote, refs
from launcher.diagnose.view import SnapshotView, created, grouped, last_seen, owner_of
from launcher.findings import Evidence, Finding
from launcher.integrations.kueue.admission import LOCAL_QUEUES, Entry, not_admitted
from launcher.integrations.kueue.kinds import KUEUE, kueue_kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import (
    annotations_of,
    condition,
    dig,
    holds,
    is_deleting,
    labels_of,
    name_of,
    ref_of,
)
from launcher.kube.pods import gates_of, is_ready
from launcher.kube.snapshot import Snapshot

_WORKLOADS = kueue_kinds("Workload")
KINDS = (*_WORKLOADS, *LOCAL_QUEUES)

_TIMED_OUT = "Exceeded the PodsReady timeout"
_SLOW_CONTROLLER = 30.0


def findings(view: SnapshotView) -> Iterable[Finding]:
    entries = list(_entries(view))
    timed_out = list(_timed_out_groups(view))
    yield from timed_out
    covered = {subject for finding in timed_out for subject in finding.subjects}
    for entry in entries:
        if covered.isdisjoint(entry.subjects) and (finding := _explain(view, entry)):
            yield finding
    covered.update(subject for entry in entries for subject in entry.subjects)
    yield from _without_workload(view, covered)


def _objects(snapshot: Snapshot) -> list[Obj]:
    return [obj for kind, each in snapshot.objects.items() if kind not in KINDS for obj in each]


def _entries(view: SnapshotView) -> Iterator[Entry]:
    snapshot = view.snapshot
    workloads = {
        name_of(each): each for kind in reversed(_WORKLOADS) for each in snapshot.all(kind)
    }
    if not workloads:
        return
    ours = {obj["metadata"].get("uid"): obj for obj in (*snapshot.pods, *_objects(snapshot))}
    for workload in workloads.values():
        references = workload["metadata"].get("ownerReferences") or ()
        owners = [ours[ref["uid"]] for ref in references if ref["uid"] in ours]
        if owners and not holds(workload, "Finished") and not is_deleting(workload):
            single = owners[0]["kind"] != "Pod" or len(owners) == 1
            title = ref_of(owners[0]) if single else f"Workload {name_of(workload)}"
            yield Entry(workload, title, refs([*owners, workload]))


def _explain(view: SnapshotView, entry: Entry) -> Finding | None:
    workload = entry.workload
    evicted = condition(workload, "Evicted")
    if _TIMED_OUT in evicted.get("message", "") and not holds(workload, "PodsReady"):
        return _pods_ready_timeout(entry.title, entry.evidence("Evicted"), entry.subjects)
    if dig(workload, "spec", "active") is False:
        return Finding(
            "queue-deactivated",
            f"Kueue will not admit {entry.title} again: "
            f"{quote(evicted.get('message') or 'its Workload is not active')}.",
            "Remove the cause, then set the Workload's spec.active to true or submit again.",
            False,
            (Evidence(ref_of(workload), "spec.active is false"),),
            entry.subjects,
        )
    if evicted.get("status") == "True":
        return Finding(
            "requeued",
            f"Kueue evicted {entry.title}, which waits in queue {entry.queue} to start again: "
            f"{quote(evicted.get('message', ''))}.",
            "Wait for its turn, or use a higher priority class.",
            True,
            (entry.evidence("Evicted"), entry.evidence("QuotaReserved")),
            entry.subjects,
        )
    if holds(workload, "Admitted"):
        return None  # admission is not placement: the pods tell the rest
    checks = dig(workload, "status", "admissionChecks", default=())
    if holds(workload, "QuotaReserved") and (open_ := [c for c in checks if c["state"] != "Ready"]):
        why = f"it has its quota, and admission check {open_[0]['name']} is {open_[0]['state']}"
        said = Evidence(ref_of(workload), quote(open_[0].get("message") or open_[0]["state"]))
        return gangs.queued(entry.title, entry.queue, why, said, entry.subjects)
    return not_admitted(view.snapshot, entry)


def _pods_ready_timeout(title: str, evidence: Evidence, subjects: tuple[str, ...]) -> Finding:
    return Finding(
        "pods-ready-timeout",
        f"Kueue evicted {title} because its pods were not all Ready within waitForPodsReady's "
        "timeout. Pulling images and loading a model count against it, so every retry would end "
        "the same way.",
        "Ask an administrator to raise waitForPodsReady.timeout (30 minutes by default), or start "
        "faster: pull the image and cache the model beforehand.",
        False,
        (evidence,),
        subjects,
    )


def _group_of(pod: Obj) -> str | None:
    return (annotations_of(pod) | labels_of(pod)).get(KUEUE + "pod-group-name")


def _timed_out_groups(view: SnapshotView) -> Iterator[Finding]:
    """A pod group's Workload goes with its last pod, so only events remember the eviction."""
    events = [
        event
        for event in view.snapshot.events
        if event.get("reason") == "Stopped" and event.get("message", "").startswith(_TIMED_OUT)
    ]
    if not events:
        return
    made = {ref_of(obj): created(obj) for obj in _objects(view.snapshot)}
    for name, pods in grouped(view.snapshot.pods, _group_of).items():
        since = min(made.get(owner_of(pod), created(pod)) for pod in pods)
        ours = [e for e in events if e["message"].endswith(f"/{name}") and last_seen(e) > since]
        if ours and not all(map(is_ready, pods)):
            yield _pods_ready_timeout(f"Workload {name}", event_evidence(ours[-1]), refs(pods))


def _without_workload(view: SnapshotView, covered: set[str]) -> Iterator[Finding]:
    """What is held for Kueue, with no Workload to say why."""
    held = [obj for obj in _objects(view.snapshot) if dig(obj, "spec", "suspend") is True]
    held += [pod for pod in view.gated if KUEUE + "admission" in gates_of(pod)]
    held = [obj for obj in held if ref_of(obj) not in covered and owner_of(obj) not in covered]
    readable = any(kind in view.snapshot.objects for kind in _WORKLOADS)
    for queue, each in grouped(held, lambda obj: labels_of(obj).get(KUEUE + "queue-name")).items():
        first, waited = ref_of(each[0]), min(map(view.age, each))
        if not readable:
            why = "only its Workload, which you may not read, says why"
            yield gangs.queued(first, queue, why, Evidence(first, "held by Kueue"), refs(each))
        elif waited >= _SLOW_CONTROLLER:
            event = view.last_event(each[0], "ErrWorkloadCompose")
            yield Finding(
                "scheduler-missing",
                f"Kueue has made no Workload for {first} in {duration(waited)}"
                + (f": {quote(event.get('message', ''))}." if event else "."),
                "Check that all its pods can be created, and that it has no more pod sets than a "
                "Workload holds: 8 up to Kueue v0.17, 10 in v0.18, then 18. If so, ask an "
                "administrator whether Kueue is running with the integration for this kind.",
                True,
                (event_evidence(event) if event else Evidence(first, f"held for queue {queue}"),),
                refs(each),
            )
