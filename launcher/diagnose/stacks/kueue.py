"""Kueue's Workloads: why one is not admitted, and why it was evicted.

Releases differ in their reasons but not in their messages, so it is the messages that are read.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from launcher.diagnose.room import explain_room
from launcher.diagnose.scene import Scene, created, grouped, last_seen, owner_of
from launcher.diagnose.stacks import gangs
from launcher.diagnose.words import duration, event_evidence, quote, refs
from launcher.findings import Evidence, Finding
from launcher.kube.gangs import KUEUE, kueue_kinds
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

KINDS = kueue_kinds("Workload")

_TIMED_OUT = "Exceeded the PodsReady timeout"
_UNMAPPED = re.compile(r"DeviceClass (\S{1,253}) is not mapped")
_POD_SET = re.compile(r"pod set (\S{1,63}):")
_SHORT = re.compile(r"insufficient unused quota for [^,]{1,600}, \S{1,40} more needed")
_NO_TOPOLOGY_ROOM = ("allows to fit only", "allow to fit any", "no topology domains")
_UNSUITED = (
    "KueueDRAIntegration",
    "is not supported",
    "unavailable in ClusterQueue",
    "TopologyAwareScheduling",
    "does not contain the requested level",
    "untolerated taint",
    "doesn't match node affinity",
    "doesn't match ClusterQueue selector",
)
_SLOW_CONTROLLER = 30.0


@dataclass(frozen=True)
class _Entry:
    """A Workload, and what it holds back."""

    workload: Obj
    title: str
    subjects: tuple[str, ...]

    @property
    def queue(self) -> str:
        return str(dig(self.workload, "spec", "queueName", default=""))

    def evidence(self, state: Obj) -> Evidence:
        said = f"{state.get('type')}={state.get('status')}: {quote(state.get('message', ''), 800)}"
        return Evidence(ref_of(self.workload), said)


def findings(snapshot: Snapshot, now: float) -> Iterable[Finding]:
    scene = Scene(snapshot, now)
    entries = list(_entries(scene))
    timed_out = list(_timed_out_groups(scene))
    yield from timed_out
    covered = {subject for finding in timed_out for subject in finding.subjects}
    for entry in entries:
        if covered.isdisjoint(entry.subjects) and (finding := _explain(scene, entry)):
            yield finding
    covered.update(subject for entry in entries for subject in entry.subjects)
    yield from _without_workload(scene, covered)


def _objects(snapshot: Snapshot) -> list[Obj]:
    return [obj for kind, each in snapshot.objects.items() if kind not in KINDS for obj in each]


def _entries(scene: Scene) -> Iterator[_Entry]:
    snapshot = scene.snapshot
    workloads = {name_of(each): each for kind in reversed(KINDS) for each in snapshot.all(kind)}
    if not workloads:
        return
    ours = {obj["metadata"].get("uid"): obj for obj in (*snapshot.pods, *_objects(snapshot))}
    for workload in workloads.values():
        references = workload["metadata"].get("ownerReferences") or ()
        owners = [ours[ref["uid"]] for ref in references if ref["uid"] in ours]
        if owners and not holds(workload, "Finished") and not is_deleting(workload):
            single = owners[0]["kind"] != "Pod" or len(owners) == 1
            title = ref_of(owners[0]) if single else f"Workload {name_of(workload)}"
            yield _Entry(workload, title, refs([*owners, workload]))


def _explain(scene: Scene, entry: _Entry) -> Finding | None:
    workload = entry.workload
    evicted, reserved = condition(workload, "Evicted"), condition(workload, "QuotaReserved")
    if _TIMED_OUT in evicted.get("message", "") and not holds(workload, "PodsReady"):
        return _pods_ready_timeout(entry.title, entry.evidence(evicted), entry.subjects)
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
            (entry.evidence(evicted), entry.evidence(reserved)),
            entry.subjects,
        )
    if holds(workload, "Admitted"):
        return None  # admission is not placement: the pods tell the rest
    checks = dig(workload, "status", "admissionChecks", default=())
    if holds(workload, "QuotaReserved") and (open_ := [c for c in checks if c["state"] != "Ready"]):
        why = f"it has its quota, and admission check {open_[0]['name']} is {open_[0]['state']}"
        said = Evidence(ref_of(workload), quote(open_[0].get("message") or open_[0]["state"]))
        return gangs.queued(entry.title, entry.queue, why, said, entry.subjects)
    return _pending(scene, entry, reserved)


def _pending(scene: Scene, entry: _Entry, reserved: Obj) -> Finding:
    message, evidence = reserved.get("message", ""), entry.evidence(reserved)
    said = quote(message.rpartition("couldn't assign flavors to ")[2])

    # Each flavor gives its own reason, so one that may pass outweighs those that will not.
    if any(phrase in message for phrase in _NO_TOPOLOGY_ROOM):
        return _no_room(scene, entry, message, evidence)
    if "Pending the preemption" in message:
        why = "Kueue is evicting other work to make room"
        return gangs.queued(entry.title, entry.queue, why, evidence, entry.subjects)
    if short := _SHORT.search(message):
        return gangs.queued(entry.title, entry.queue, quote(short[0]), evidence, entry.subjects)
    if "> maximum capacity" in message:
        return Finding(
            "queue-too-small",
            f"{entry.title} is larger than Kueue queue {entry.queue} can ever admit: {said}.",
            "Use a larger queue, or have its quota raised.",
            False,
            (evidence,),
            entry.subjects,
        )
    if "Queue" in message and "doesn't exist" in message:
        cause = f"Kueue cannot admit {entry.title}: {said}."
        fix = "Use one of the queues that `kubectl get localqueues` lists."
        return Finding("bad-queue", cause, fix, False, (evidence,), entry.subjects)
    unmapped = _UNMAPPED.search(message)
    if unmapped or any(phrase in message for phrase in _UNSUITED):
        return Finding(
            "queue-misconfigured",
            f"Kueue has no quota for the device class {unmapped[1]}, which {entry.title} claims."
            if unmapped
            else f"Kueue queue {entry.queue} cannot take {entry.title} as it is: {said}.",
            "Ask an administrator to add it to Kueue's resources.deviceClassMappings, with quota."
            if unmapped
            else "Use another queue, or ask an administrator to give this one a flavor that suits.",
            False,
            (evidence,),
            entry.subjects,
        )
    if not message:
        evidence = Evidence(ref_of(entry.workload), "no QuotaReserved condition")
    why = said or "its turn has not come"
    return gangs.queued(entry.title, entry.queue, why, evidence, entry.subjects)


def _no_room(scene: Scene, entry: _Entry, message: str, evidence: Evidence) -> Finding:
    """Kueue counts nodes as the scheduler would, but does not say who has them."""
    pod_sets = entry.workload["spec"]["podSets"]
    named = _POD_SET.search(message)
    pod_set = next((s for s in pod_sets if named and s["name"] == named[1]), pod_sets[0])
    request = pod_set.get("topologyRequest") or {}
    one_rack = request.get("required") == scene.snapshot.topology_key
    spec, what = pod_set["template"]["spec"], entry.title
    found = explain_room(spec, pod_set["count"], scene.snapshot, one_rack=one_rack, what=what)
    if found.code == "no-room" and not found.evidence:
        why = quote(message.rpartition("couldn't assign flavors to ")[2])
        return gangs.queued(what, entry.queue, why, evidence, entry.subjects)
    return replace(
        found,
        cause=f"{found.cause} Kueue keeps it in queue {entry.queue} until it fits.",
        evidence=(*found.evidence, evidence),
        subjects=entry.subjects,
    )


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


def _timed_out_groups(scene: Scene) -> Iterator[Finding]:
    """A pod group's Workload goes with its last pod, so only events remember the eviction."""
    events = [
        event
        for event in scene.snapshot.events
        if event.get("reason") == "Stopped" and event.get("message", "").startswith(_TIMED_OUT)
    ]
    if not events:
        return
    made = {ref_of(obj): created(obj) for obj in _objects(scene.snapshot)}
    for name, pods in grouped(scene.snapshot.pods, _group_of).items():
        since = min(made.get(owner_of(pod), created(pod)) for pod in pods)
        ours = [e for e in events if e["message"].endswith(f"/{name}") and last_seen(e) > since]
        if ours and not all(map(is_ready, pods)):
            yield _pods_ready_timeout(f"Workload {name}", event_evidence(ours[-1]), refs(pods))


def _without_workload(scene: Scene, covered: set[str]) -> Iterator[Finding]:
    """What is held for Kueue, with no Workload to say why."""
    held = [obj for obj in _objects(scene.snapshot) if dig(obj, "spec", "suspend") is True]
    held += [pod for pod in scene.gated if KUEUE + "admission" in gates_of(pod)]
    held = [obj for obj in held if ref_of(obj) not in covered and owner_of(obj) not in covered]
    readable = any(kind in scene.snapshot.objects for kind in KINDS)
    for queue, each in grouped(held, lambda obj: labels_of(obj).get(KUEUE + "queue-name")).items():
        first, waited = ref_of(each[0]), min(map(scene.age, each))
        if not readable:
            why = "only its Workload, which you may not read, says why"
            yield gangs.queued(first, queue, why, Evidence(first, "held by Kueue"), refs(each))
        elif waited >= _SLOW_CONTROLLER:
            event = scene.last_event(each[0], "ErrWorkloadCompose")
            yield Finding(
                "scheduler-missing",
                f"Kueue has made no Workload for {first} in {duration(waited)}"
                + (f": {quote(event.get('message', ''))}." if event else "."),
                "Check that all its pods can be created; if so, ask an administrator whether "
                "Kueue is running with the integration for this kind.",
                True,
                (event_evidence(event) if event else Evidence(first, f"held for queue {queue}"),),
                refs(each),
            )
