"""Why Kueue does not admit a Workload.

Releases differ in their reasons but not in their messages, so it is the messages that are read.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from launcher.diagnose import gangs
from launcher.diagnose.phrases import quote
from launcher.diagnose.shortage import explain_shortage
from launcher.findings import Evidence, Finding
from launcher.integrations.kueue.kinds import kueue_kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import condition, dig, ref_of
from launcher.kube.snapshot import Snapshot

LOCAL_QUEUES = kueue_kinds("LocalQueue")

_ABOUT_FLAVORS = "couldn't assign flavors to "
_UNMAPPED = re.compile(r"DeviceClass (\S{1,253}) is not mapped")
_POD_SET = re.compile(r"pod set (\S{1,63}):")
_FLAVOR = re.compile(r'[Ff]lavor "?([a-z0-9.-]{1,253})')
_SHORT = re.compile(r"insufficient unused quota for [^,]{1,600}, \S{1,40} more needed")
_NO_TOPOLOGY_ROOM = ("allows to fit only", "allow to fit any", "no topology domains")
_WRONG_FLAVOR = (
    "TopologyAwareScheduling",
    "does not contain the requested level",
    "untolerated taint",
    "doesn't match node affinity",
)
_WRONG_QUEUE = (
    "KueueDRAIntegration",
    "is not supported",
    "unavailable in ClusterQueue",
    "doesn't match ClusterQueue selector",
)


@dataclass(frozen=True)
class Entry:
    """A Workload, and what it holds back."""

    workload: Obj
    title: str
    subjects: tuple[str, ...]

    @property
    def queue(self) -> str:
        return str(dig(self.workload, "spec", "queueName", default=""))

    def evidence(self, kind: str) -> Evidence:
        state = condition(self.workload, kind)
        said = f"{kind}={state.get('status')}: {quote(state.get('message', ''), 800)}"
        return Evidence(ref_of(self.workload), said if state else f"no {kind} condition")

    def queued(self, why: str) -> Finding:
        evidence = self.evidence("QuotaReserved")
        return gangs.queued(self.title, self.queue, why, evidence, self.subjects)


def not_admitted(snapshot: Snapshot, entry: Entry) -> Finding:
    message = condition(entry.workload, "QuotaReserved").get("message", "")
    said = quote(message.rpartition(_ABOUT_FLAVORS)[2])
    about = (entry.evidence("QuotaReserved"),), entry.subjects

    # Each flavor gives its own reason, so one that may pass outweighs those that will not.
    if any(phrase in message for phrase in _NO_TOPOLOGY_ROOM):
        return _no_room(snapshot, entry, message) or entry.queued(said)
    if "Pending the preemption" in message:
        return entry.queued("Kueue is evicting other work to make room")
    if short := _SHORT.search(message):
        return entry.queued(quote(short[0]))
    too_small = "> maximum capacity" in message
    wrong_flavor = any(phrase in message for phrase in _WRONG_FLAVOR)
    # Once a flavor has had no room, Kueue goes on from the next and says no more of the first.
    flavors = _flavors(snapshot, entry.queue)
    if (too_small or wrong_flavor) and flavors - set(_FLAVOR.findall(message)):
        return _no_room(snapshot, entry, message) or entry.queued("no flavor has room for it now")
    if too_small:
        cause = f"{entry.title} is larger than Kueue queue {entry.queue} can admit: {said}."
        fix = "Use a larger queue, or have its quota raised."
        return Finding("queue-too-small", cause, fix, not flavors, *about)
    if "Queue" in message and "doesn't exist" in message:
        fix = "Use one of the queues that `kubectl get localqueues` lists."
        cause = f"Kueue cannot admit {entry.title}: {said}."
        return Finding("bad-queue", cause, fix, False, *about)
    if unmapped := _UNMAPPED.search(message):
        cause = f"Kueue has no quota for device class {unmapped[1]}, which {entry.title} claims."
        fix = "Ask an administrator to add it to Kueue's resources.deviceClassMappings, with quota."
        return Finding("queue-misconfigured", cause, fix, False, *about)
    if wrong_flavor or any(phrase in message for phrase in _WRONG_QUEUE):
        cause = f"Kueue queue {entry.queue} cannot take {entry.title} as it is: {said}."
        fix = "Use another queue, or ask an administrator to give this one a flavor that suits."
        return Finding("queue-misconfigured", cause, fix, wrong_flavor and not flavors, *about)
    return entry.queued(said or "its turn has not come")


def _flavors(snapshot: Snapshot, queue: str) -> set[str]:
    """Empty if they are not known."""
    found = next(filter(None, (snapshot.find(kind, queue) for kind in LOCAL_QUEUES)), None)
    return {flavor["name"] for flavor in dig(found, "status", "flavorsReservation", default=())}


def _no_room(snapshot: Snapshot, entry: Entry, message: str) -> Finding | None:
    """Kueue counts nodes as the scheduler would, but does not say who has them."""
    pod_sets = entry.workload["spec"]["podSets"]
    named = _POD_SET.findall(message)[-1:]
    pod_set = next((each for each in pod_sets if each["name"] in named), pod_sets[0])
    one_rack = dig(pod_set, "topologyRequest", "required") == snapshot.topology_key
    spec, pods = pod_set["template"]["spec"], pod_set["count"]
    found = explain_shortage(spec, pods, snapshot, one_rack=one_rack, what=entry.title)
    if found.code == "no-room" and not found.evidence:
        return None
    return replace(
        found,
        cause=f"{found.cause} Kueue keeps it in queue {entry.queue} until it fits.",
        evidence=(*found.evidence, entry.evidence("QuotaReserved")),
        subjects=entry.subjects,
    )
