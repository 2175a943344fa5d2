"""What must hold after any run, judged from the cluster's objects with none of launcher's logic.

Each check yields `code: detail` for each violation.
"""

import json
from collections import Counter, defaultdict

from e2e.runs import racks_of
from launcher import Training
from launcher.cluster.informer import Informer
from launcher.kube import kinds, labels
from launcher.kube.objects import annotations_of, dig, is_deleting, labels_of, name_of, ref_of
from launcher.kube.pods import is_finished, is_ready, node_of

MADE = (
    *(kinds.CONFIG_MAP, kinds.STATEFUL_SET, kinds.JOB),
    *(kinds.SERVICE, kinds.COMPUTE_DOMAIN, kinds.POD),
)


def layout(workload):
    """By (role, index): each replica's gang and number of pods."""
    if isinstance(workload, Training):
        size = workload.segment or workload.nodes
        return {("trainer", index): ("base", size) for index in range(workload.nodes // size)}
    return {
        (name, index): (f"{name}-{index}" if index else "base", role.nodes)
        for name, role in workload.roles.items()
        for index in range(role.replicas)
    }


def slot_of(workload, pod):
    """Its role, replica and rank."""
    own = annotations_of(pod) | labels_of(pod)
    if isinstance(workload, Training):
        return "trainer", *divmod(int(own[labels.JOB_INDEX]), workload.segment or workload.nodes)
    return own[labels.ROLE], int(own[labels.REPLICA]), int(own[labels.POD_INDEX])


def objects_of(api, namespace, name):
    return [
        obj for kind in MADE for obj in api.list(kind, namespace, labels=f"{labels.RUN}={name}")
    ]


def after_launch(api, namespace, workload):
    objects = [obj for obj in objects_of(api, namespace, workload.name) if not is_deleting(obj)]
    record = next((obj for obj in objects if labels.RECORD in labels_of(obj)), None)
    if record is None:
        yield "no-record: the run has none"
        return
    state = json.loads(record["data"]["state.json"])
    pods = [obj for obj in objects if obj["kind"] == "Pod" and not is_finished(obj)]
    if state["outcome"]:
        if state["outcome"] == "Failed" and not state["findings"]:
            yield "no-cause: it failed, and its record does not say why"
        held = pods + [obj for obj in objects if obj["kind"] in ("ComputeDomain", "StatefulSet")]
        yield from (f"orphan: {ref_of(obj)} outlives a run that has ended" for obj in held)
        return
    yield from _placement(workload, pods)
    yield from _ownership(record, objects, pods)


def after_delete(api, namespace, name):
    left = objects_of(api, namespace, name)
    for kind in (kinds.LEASE, kinds.CLAIM_TEMPLATE, kinds.RESOURCE_CLAIM):
        left += [obj for obj in api.list(kind, namespace) if f"-{name}-" in f"-{name_of(obj)}-"]
    yield from (f"orphan: {ref_of(obj)} outlives the run" for obj in left)


def _placement(workload, pods):
    slots = Counter(slot_of(workload, pod) for pod in pods)
    yield from (f"duplicate: {count} pods are {slot}" for slot, count in slots.items() if count > 1)
    bound, wanted = Counter(), Counter()
    for replica, (gang, size) in layout(workload).items():
        placed = [p for p in pods if slot_of(workload, p)[:2] == replica and node_of(p)]
        bound[gang] += len(placed)
        wanted[gang] += size
        if len(racks_of(placed)) > 1:
            yield f"straddles: {replica} is in {sorted(racks_of(placed))}"
        if (ready := sum(map(is_ready, placed))) < size:
            yield f"not-running: {replica} has {ready} of {size} pods ready"
    for gang, size in wanted.items():
        if 0 < bound[gang] < size:
            yield f"partial-gang: {gang} has {bound[gang]} of {size} pods placed"


def _ownership(record, objects, pods):
    alive = {obj["metadata"]["uid"] for obj in objects}
    claims = (claim for pod in pods for claim in pod["spec"].get("resourceClaims") or ())
    claimed = {claim["resourceClaimTemplateName"] for claim in claims}
    domains = {name_of(obj) for obj in objects if obj["kind"] == "ComputeDomain"}
    yield from (f"orphan: no pod claims ComputeDomain/{name}" for name in domains - claimed)
    yield from (f"orphan: pods claim {name}, which is gone" for name in claimed - domains)
    with_pods = {owner for pod in pods for owner in _owners(pod)}
    for obj in objects:
        if obj is not record and not alive & _owners(obj):
            yield f"orphan: {ref_of(obj)} has no owner in the run"
        if obj["kind"] in ("StatefulSet", "Job") and obj["metadata"]["uid"] not in with_pods:
            yield f"orphan: {ref_of(obj)} has no pods"
        if obj["kind"] == "StatefulSet" and dig(obj, "spec", "template", "spec", "schedulingGates"):
            yield f"gated: a deleted pod of {ref_of(obj)} would not come back"


def _owners(obj):
    return {owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()}


def fingerprints(api, objects):
    """What identifies each object and its content, leaving out what its controller reports."""
    found = {}
    for obj in objects:
        now = api.get(kinds.Kind.of(obj), name_of(obj), obj["metadata"]["namespace"]) or {}
        kept = ("uid", "labels", "ownerReferences", "deletionTimestamp")
        metadata = [dig(now, "metadata", key) for key in kept]
        found[ref_of(obj)] = (*metadata, now.get("spec"), now.get("data"))
    return found


def untouched(before, after):
    yield from (f"bystander: {ref} has changed" for ref in before if before[ref] != after[ref])


class Witness:
    """Watches a run's pods, to catch the deletion of a healthy replica whose gang had served.

    Whoever does harm says so first, with `excuse`: the replicas that it hits are not healthy.
    """

    def __init__(self, api, namespace, workload):
        self.violations = []
        self._workload, self._layout = workload, layout(workload)
        self._pods, self._served, self._hurt, self._excuses = {}, set(), set(), []
        selector = f"{labels.RUN}={workload.name}"
        self._mirror = Informer(
            api, kinds.POD, namespace, keep=lambda pod: pod, labels=selector, on_change=self._see
        ).start()

    def excuse(self, is_hit):
        self._excuses.append(is_hit)

    def close(self):
        self._mirror.refresh()
        self._mirror.stop()

    def _see(self, key, old, new):
        if old and not is_deleting(old) and (new is None or is_deleting(new)):
            self._judge(old)
        self._pods.pop(key, None)
        if new:
            self._pods[key] = new
        ready = defaultdict(list)
        for pod in filter(is_ready, self._pods.values()):
            ready[labels_of(pod)[labels.REVISION], self._gang(pod)].append(pod)
        for (_, gang), pods in ready.items():
            if len(pods) >= sum(size for name, size in self._layout.values() if name == gang):
                self._served.update(pod["metadata"]["uid"] for pod in pods)

    def _judge(self, pod):
        unit = self._unit(pod)
        mates = [other for other in self._pods.values() if self._unit(other) == unit]
        hit = any(is_hit(mate) for is_hit in self._excuses for mate in mates)
        healthy = not hit and unit not in self._hurt and all(map(is_ready, mates))
        if healthy and pod["metadata"]["uid"] in self._served:
            self.violations.append(f"served-deleted: {ref_of(pod)}")
        self._hurt.add(unit)

    def _gang(self, pod):
        return self._layout[slot_of(self._workload, pod)[:2]][0]

    def _unit(self, pod):
        """What fails as a whole: one attempt of a replica, or of a training job."""
        own = labels_of(pod)
        replica = None if isinstance(self._workload, Training) else slot_of(self._workload, pod)[:2]
        return own[labels.REVISION], own[labels.ATTEMPT], replica
