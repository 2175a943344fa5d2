"""What Kueue manages, and the pod sets that it makes of each."""

from __future__ import annotations

import copy
import hashlib

from e2e.standins.base import StandIn, namespace_of
from e2e.standins.webhooks import require
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import annotations_of, dig, holds, is_deleting, merge, name_of
from launcher.kube.pods import gates_of, is_finished, is_ready, node_of, phase_of

K = "kueue.x-k8s.io/"
QUEUE, GROUP, POD_SET = K + "queue-name", K + "pod-group-name", K + "podset"
ADMISSION_GATE, TOPOLOGY_GATE = K + "admission", K + "topology"
_REQUESTS = {
    "podset-required-topology": "required",
    "podset-slice-required-topology": "podSetSliceRequiredTopology",
    "podset-slice-size": "podSetSliceSize",
    "podset-group-name": "podSetGroupName",
}


class Suspendable:
    """A Job or a JobSet."""

    def __init__(self, kueue: StandIn, obj: Obj) -> None:
        self._kueue, self.obj, self.owners = kueue, obj, [obj]
        digest = hashlib.sha1(obj["metadata"]["uid"].encode()).hexdigest()[:5]
        self.name = f"{obj['kind'].lower()}-{name_of(obj)}-{digest}"
        self.labels = {K + "job-uid": obj["metadata"]["uid"]}
        self.complete = True
        self.started = not obj["spec"].get("suspend")
        self.finished = any(holds(obj, end) for end in ("Complete", "Completed", "Failed"))

    def pod_sets(self) -> list[Obj]:
        return [_pod_set(*each) for each in templates_of(self.obj)]

    def pods(self) -> list[Obj]:
        label = "jobset.sigs.k8s.io/jobset-name" if self.obj["kind"] == "JobSet" else "job-name"
        return self._kueue.all(kinds.POD, namespace_of(self.obj), {label: name_of(self.obj)})

    def start(self, changes: dict[str, Obj]) -> None:
        if not self.started:
            spec = copy.deepcopy(self.obj["spec"])
            for name, template, _ in templates_of({"spec": spec}):
                template.update(merge(template, changes[name]))
            self._kueue.patch(self.obj, {"spec": spec | {"suspend": False}})
            self._kueue.event(self.obj, "Started", "Admitted by clusterQueue")

    def stop(self, reason: str, message: str) -> bool:
        """Whether its pods are gone."""
        if self.started:
            self._kueue.patch(self.obj, {"spec": {"suspend": True}})
            self._kueue.event(self.obj, "Stopped", message)
        return not self.started and all(map(is_deleting, self.pods()))


class PodGroup:
    """Pods with the same group name, or one pod without."""

    def __init__(self, kueue: StandIn, name: str, pods: list[Obj]) -> None:
        self._kueue, self.name, self.obj, self.owners = kueue, name, pods[0], pods
        self.labels: dict[str, str] = {}
        self._runnable = [
            pod
            for pod in pods
            if phase_of(pod) != "Failed" and (node_of(pod) or not is_deleting(pod))
        ]
        total = int(annotations_of(self.obj).get(K + "pod-group-total-count", 1))
        self.complete = len(self._runnable) >= total
        self.started = any(map(_is_started, pods))
        serving = annotations_of(self.obj).get(K + "pod-group-serving") == "true"
        self.finished = not serving and all(map(is_finished, pods))

    def pod_sets(self) -> list[Obj]:
        roles = {role_of(pod): pod for pod in self._runnable}
        return [
            _pod_set(role, pod, sum(role_of(other) == role for other in self._runnable))
            for role, pod in sorted(roles.items())
        ]

    def pods(self) -> list[Obj]:
        return self.owners

    def start(self, changes: dict[str, Obj]) -> None:
        for pod in self.owners:
            if ADMISSION_GATE in gates_of(pod) and (change := changes.get(role_of(pod))):
                placed = change["spec"].get("schedulingGates")
                lifted = {ADMISSION_GATE} if placed else {ADMISSION_GATE, TOPOLOGY_GATE}
                selector = change["spec"].get("nodeSelector", {})
                ungate(self._kueue, pod, lifted, selector, change["metadata"])

    def stop(self, reason: str, message: str) -> bool:
        for pod in filter(_is_started, self.owners):
            mark = {
                "type": "TerminationTarget",
                "status": "True",
                "reason": reason,
                "message": message,
            }
            where = kinds.POD, name_of(pod), namespace_of(pod), {"status": {"conditions": [mark]}}
            self._kueue.api.patch(*where, how="strategic", subresource="status")
            self._kueue.api.delete(pod)
            self._kueue.event(pod, "Stopped", message)
        return not self.started


def all_ready(job: Suspendable | PodGroup, count: int) -> bool:
    return sum(is_ready(pod) or phase_of(pod) == "Succeeded" for pod in job.pods()) >= count


def ungate(kueue: StandIn, pod: Obj, gates: set[str], selector: Obj, metadata: Obj) -> None:
    """Other gates stay."""
    kept = [{"name": gate} for gate in gates_of(pod) if gate not in gates]
    spec = {"schedulingGates": kept or None, "nodeSelector": selector}
    if not is_deleting(pod):
        kueue.patch(pod, {"metadata": metadata, "spec": spec})


def role_of(pod: Obj) -> str:
    return annotations_of(pod).get(K + "role-hash", "main")


def templates_of(obj: Obj) -> list[tuple[str, Obj, int]]:
    """Each pod set's name, template and size."""
    if "replicatedJobs" not in obj["spec"]:
        return [("main", obj["spec"]["template"], obj["spec"].get("parallelism", 1))]
    return [
        (job["name"], spec["template"], job.get("replicas", 1) * spec.get("parallelism", 1))
        for job in obj["spec"]["replicatedJobs"]
        for spec in [job["template"]["spec"]]
    ]


def validate_topology(template: Obj, count: int | None = None) -> None:
    notes = dig(template, "metadata", "annotations", default={})
    has = {key.removeprefix(K + "podset-") for key in notes}
    modes = has & {"required-topology", "preferred-topology", "unconstrained-topology"}
    require(len(modes) <= 1, "must not contain more than one topology annotation")
    sliced = has & {"slice-required-topology", "slice-size"}
    require(len(sliced) != 1, "a slice's topology and size must be set together")
    if "group-name" in has:
        require(not sliced, "podset-group-name may not be set with slices")
        require(modes - {"unconstrained-topology"}, "podset-group-name needs a topology")
    size = int(notes.get(K + "podset-slice-size", 1))
    require(size <= (count or size), f"must not be greater than pod set count {count}")


def _is_started(pod: Obj) -> bool:
    return not (ADMISSION_GATE in gates_of(pod) or is_deleting(pod) or is_finished(pod))


def _pod_set(name: str, template: Obj, count: int) -> Obj:
    notes = dig(template, "metadata", "annotations", default={})
    request = {field: notes[K + key] for key, field in _REQUESTS.items() if K + key in notes}
    if "podSetSliceSize" in request:
        request["podSetSliceSize"] = int(request["podSetSliceSize"])
    pod_set = {"name": name, "count": count, "template": {"spec": template["spec"]}}
    return pod_set | ({"topologyRequest": request} if request else {})
