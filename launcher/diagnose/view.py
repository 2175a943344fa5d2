"""A snapshot sorted once for all the rules, so that a healthy pod is read only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from launcher.kube import labels
from launcher.kube.kinds import CONFIG_MAP, Obj
from launcher.kube.nodes import Node
from launcher.kube.objects import (
    annotations_of,
    condition,
    dig,
    holds,
    labels_of,
    name_of,
    parse_time,
    ref_of,
)
from launcher.kube.pods import container_statuses, node_of, phase_of
from launcher.kube.snapshot import Snapshot
from launcher.placement.fit import NodeInfo, node_infos

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

# The kubelet retries every 2 minutes at most, but may record an event only every 5.
_EVENT_REPEATS_WITHIN = 450.0
_AUTOSCALERS = ("cluster-autoscaler", "karpenter")


class SnapshotView:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot = snapshot
        self.now = now
        self.explained: set[str] = set()
        """The subjects of the findings so far."""
        self.deferred: set[str] = set()
        """The objects that an integration's findings are about, and their pods."""
        self.live: list[Obj] = []
        """Every pod that is neither finished nor being deleted."""
        self.ended: list[Obj] = []
        """Those that failed or are being deleted."""
        self._gated: list[Obj] = []
        self._unbound: list[Obj] = []
        self._starting: list[Obj] = []
        # Spelt out, as this runs several times a second on every pod.
        for pod in snapshot.pods:
            spec, status = pod["spec"], pod.get("status") or {}
            phase = status.get("phase")
            if phase == "Succeeded":
                continue
            if phase == "Failed" or "deletionTimestamp" in pod["metadata"]:
                self.ended.append(pod)
                continue
            self.live.append(pod)
            if not spec.get("nodeName"):
                (self._gated if spec.get("schedulingGates") else self._unbound).append(pod)
                continue
            for each in status.get("conditions") or ():
                if each["type"] == "Ready" and each["status"] == "True":
                    break
            else:
                self._starting.append(pod)

    @property
    def gated(self) -> list[Obj]:
        return self.unexplained(self._gated)

    @property
    def unbound(self) -> list[Obj]:
        """Those that a scheduler is free to place."""
        return self.unexplained(self._unbound)

    @property
    def starting(self) -> list[Obj]:
        """Those that have a node but are not ready."""
        return self.unexplained(self._starting)

    def unexplained(self, pods: list[Obj]) -> list[Obj]:
        if not self.explained:
            return pods
        return [pod for pod in pods if ref_of(pod) not in self.explained]

    def defer_to_stack(self, subjects: Collection[str]) -> None:
        if subjects:
            self.deferred.update(subjects)
            self.deferred.update(ref_of(pod) for pod in self.live if owner_of(pod) in subjects)

    def undeferred(self, pods: list[Obj]) -> list[Obj]:
        if not self.deferred:
            return pods
        return [pod for pod in pods if ref_of(pod) not in self.deferred]

    def age(self, obj: Obj) -> float:
        return self.now - created(obj)

    def node(self, pod: Obj) -> Node | None:
        return (self.snapshot.nodes or {}).get(node_of(pod) or "")

    def events(self, obj: Obj, *reasons: str) -> list[Obj]:
        """The events about this very object, not a former one of its name; oldest first."""
        uid = obj["metadata"].get("uid")
        found = [
            event
            for event in self._events.get((obj["kind"], obj["metadata"]["name"]), ())
            if (not reasons or event.get("reason") in reasons)
            and event["involvedObject"].get("uid") in (None, uid)
        ]
        return sorted(found, key=last_seen) if len(found) > 1 else found

    def last_event(self, obj: Obj, *reasons: str) -> Obj | None:
        events = self.events(obj, *reasons)
        return events[-1] if events else None

    def is_set_up(self, pod: Obj) -> bool:
        """Whether the kubelet has the pod's volumes and claims, though it may still be pulling."""
        return (
            has_begun(pod)
            or holds(pod, "PodReadyToStartContainers")
            or bool(self.last_event(pod, "Pulling", "Pulled"))
        )

    def mount_failure(self, pod: Obj) -> Obj | None:
        """The event that says why the pod's volumes are not there, while that still holds."""
        event = self.last_event(pod, "FailedMount", "FailedAttachVolume")
        if event is None or has_begun(pod) or holds(pod, "PodReadyToStartContainers"):
            return None
        if self.now - last_seen(event) > _EVENT_REPEATS_WITHIN:
            return None
        # Pulling an image looks the same in the pod's status, and may take far longer.
        later = self.last_event(pod, "Pulling", "Pulled", "SuccessfulAttachVolume")
        return None if later and last_seen(later) >= last_seen(event) else event

    @cached_property
    def _events(self) -> dict[tuple[str, str], list[Obj]]:
        return grouped(
            self.snapshot.events,
            lambda e: (e["involvedObject"].get("kind"), e["involvedObject"].get("name")),
        )

    @cached_property
    def node_infos(self) -> list[NodeInfo]:
        return list(node_infos(self.snapshot).values())

    @cached_property
    def by_owner(self) -> dict[str, list[Obj]]:
        return grouped(self.snapshot.pods, owner_of)

    @cached_property
    def failed(self) -> list[Obj]:
        """The pods that ended and that no later pod has replaced, the first to end first."""
        if not self.ended:
            return []
        newest: dict[tuple[str, str], float] = defaultdict(float)
        for pod in self.snapshot.pods:
            newest[_slot(pod)] = max(newest[_slot(pod)], created(pod))
        return sorted((pod for pod in self.ended if created(pod) >= newest[_slot(pod)]), key=_end)

    @cached_property
    def autoscaler_in_sight(self) -> bool:
        """Whether anything suggests that nodes unlike the present ones could yet appear."""
        snapshot = self.snapshot
        traces = [
            *(kind.group for kind, objects in snapshot.objects.items() if objects),
            *map(name_of, snapshot.all(CONFIG_MAP)),
            *map(source_of, snapshot.events),
            *{key for node in (snapshot.nodes or {}).values() for key in node.labels},
        ]
        return any(trace.startswith(_AUTOSCALERS) for trace in traces)


def grouped(objects: Iterable[Item], key: Callable[[Item], Key | None]) -> dict[Key, list[Item]]:
    """The objects by key, without those whose key is None."""
    groups: dict[Key, list[Item]] = {}
    for obj in objects:
        if (value := key(obj)) is not None:
            groups.setdefault(value, []).append(obj)
    return groups


def is_launched(obj: Obj) -> bool:
    """Whether launcher made it, so that a driver acts on what is found."""
    return labels.RUN in labels_of(obj)


def owner_of(pod: Obj) -> str:
    owners = pod["metadata"].get("ownerReferences")
    return f"{owners[0]['kind']}/{owners[0]['name']}" if owners else ref_of(pod)


def created(obj: Obj) -> float:
    return parse_time(obj["metadata"].get("creationTimestamp"))


def scheduled_at(pod: Obj) -> float:
    """When the pod was bound, or else when it was first found unschedulable."""
    return parse_time(condition(pod, "PodScheduled").get("lastTransitionTime")) or created(pod)


def scheduler_message(pod: Obj) -> str:
    """Why its scheduler has not placed the pod; empty if it has, or has not tried."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") != "False" or scheduled.get("reason") == "SchedulingGated":
        return ""
    return str(scheduled.get("message") or scheduled.get("reason") or "")


def started_at(pod: Obj) -> float:
    """When a container of the pod last started; 0 if none has."""
    return max(
        (
            parse_time(state.get("startedAt"))
            for status in container_statuses(pod)
            for field in ("state", "lastState")
            for state in (status.get(field) or {}).values()
        ),
        default=0.0,
    )


def has_begun(pod: Obj) -> bool:
    """Whether the kubelet has got as far as one of the pod's containers."""
    return phase_of(pod) != "Pending" or any(
        status.get("restartCount")
        or dig(status, "state", "waiting", "reason", default="Started")
        not in ("ContainerCreating", "PodInitializing")
        for status in container_statuses(pod)
    )


def last_seen(event: Obj) -> float:
    return parse_time(
        dig(event, "series", "lastObservedTime")
        or event.get("lastTimestamp")
        or event.get("eventTime")
        or dig(event, "metadata", "creationTimestamp")
    )


def first_seen(event: Obj) -> float:
    return parse_time(event.get("firstTimestamp") or event.get("eventTime")) or last_seen(event)


def source_of(event: Obj) -> str:
    return str(dig(event, "source", "component") or event.get("reportingComponent") or "")


def times_seen(event: Obj) -> int:
    return int(dig(event, "series", "count") or event.get("count") or 1)


def _slot(pod: Obj) -> tuple[str, str]:
    """The same for a pod and the one that its controller makes in its place."""
    index = annotations_of(pod).get(labels.JOB_INDEX) or labels_of(pod).get(labels.POD_INDEX, "")
    return owner_of(pod), index


def _end(pod: Obj) -> float:
    ends = [dig(s, "state", "terminated", "finishedAt") for s in container_statuses(pod)]
    return max(map(parse_time, ends), default=0.0)
