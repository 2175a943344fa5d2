"""A snapshot of anyone's workload, from plain reads."""

from __future__ import annotations

from dataclasses import replace

from launcher.cluster.cache import UNFINISHED
from launcher.cluster.failures import if_allowed
from launcher.diagnose.claims import by_template, template_of
from launcher.diagnose.view import owner_of
from launcher.inspect.ownership import OwnerTree, stack_kinds
from launcher.inspect.reader import Reader
from launcher.integrations.cluster_autoscaler.detect import STATUS
from launcher.integrations.karpenter.detect import NODE_POOL
from launcher.kube import kinds, labels
from launcher.kube.claims import claim_entry
from launcher.kube.kinds import Kind, Obj
from launcher.kube.nodes import Node
from launcher.kube.objects import dig, name_of, ref_of
from launcher.kube.pods import PodInfo, gates_of, is_finished, is_ready, node_of, with_known_claims
from launcher.kube.snapshot import Snapshot

_DEPENDENCIES = (
    kinds.CLAIM_TEMPLATE,
    kinds.RESOURCE_CLAIM,
    kinds.VOLUME_CLAIM,
    kinds.STORAGE_CLASS,
    kinds.RESOURCE_QUOTA,
)


def read_snapshot(reader: Reader, tree: OwnerTree) -> Snapshot:
    """Its pods include the peers that the tree's own may be waiting for."""
    templates = set(by_template(tree.pods))
    if tree.root and Kind.of(tree.root) == kinds.COMPUTE_DOMAIN:
        templates.add(template_of(tree.root))
    pods = [*tree.pods, *_peers(tree, templates)]
    objects = _related(reader, tree, pods, templates)
    nodes = reader.all(kinds.NODE)
    refs = {ref_of(obj) for group in (pods, *objects.values()) for obj in group}
    events = [
        event
        for event in reader.all(kinds.EVENT) or ()
        if "{kind}/{name}".format_map({"kind": "", "name": ""} | event["involvedObject"]) in refs
    ]
    snapshot = Snapshot(
        reader.namespace,
        pods=pods,
        objects=objects,
        events=events,
        nodes=None if nodes is None else {name_of(node): Node.parse(node) for node in nodes},
    )
    if nodes is None or (pods and all(node_of(pod) or is_finished(pod) for pod in pods)):
        return snapshot  # listing every pod in the cluster is dear, and would tell nothing
    return replace(
        snapshot,
        objects=objects | _autoscalers(reader),
        occupants=_occupants(reader, pods),
        channels=_channels(reader),
    )


def _peers(tree: OwnerTree, templates: set[str]) -> list[Obj]:
    owners = {owner_of(pod) for pod in tree.pods}
    return [
        pod
        for pod in tree.other_pods
        if not templates.isdisjoint(by_template([pod]))
        or (owner_of(pod) in owners and not all(map(is_ready, tree.pods)))
    ]


def _related(
    reader: Reader, tree: OwnerTree, pods: list[Obj], templates: set[str]
) -> dict[Kind, list[Obj]]:
    objects = {kind: found for kind in _DEPENDENCIES if (found := reader.all(kind)) is not None}
    for obj in tree.members:
        if Kind.of(obj) not in _DEPENDENCIES:
            objects.setdefault(Kind.of(obj), []).append(obj)
    relatives = [*pods, *tree.members, *tree.ancestors]
    uids = {obj["metadata"]["uid"] for obj in relatives}
    named = {name for obj in relatives for name in _mentions(obj)}

    def belongs(obj: Obj) -> bool:
        metadata = obj["metadata"]
        owners = {owner["uid"] for owner in metadata.get("ownerReferences") or ()}
        if "namespace" not in metadata or name_of(obj) in named:
            return True
        return not uids.isdisjoint({metadata["uid"], *owners})

    for kind in stack_kinds():
        if kind not in _DEPENDENCIES and (found := reader.all(kind)) is not None:
            served = [obj for obj in found if Kind.of(obj) == kind]
            own = objects.get(kind, [])
            objects[kind] = [*own, *(obj for obj in served if belongs(obj) and obj not in own)]
    if (domains := reader.all(kinds.COMPUTE_DOMAIN)) is not None:
        objects[kinds.COMPUTE_DOMAIN] = [d for d in domains if template_of(d) in templates]
    return objects


def _mentions(obj: Obj) -> list[str]:
    """Where pods, their templates and their groups name a pod group or a queue."""
    marks = [
        dig(obj, *path, "metadata", field)
        for path in ((), ("spec", "template"))
        for field in ("labels", "annotations")
    ]
    values = [value for each in marks if isinstance(each, dict) for value in each.values()]
    return [str(value) for value in (*values, dig(obj, "spec", "queueName"))]


def _autoscalers(reader: Reader) -> dict[Kind, list[Obj]]:
    status = if_allowed(lambda: reader.api.get(kinds.CONFIG_MAP, STATUS, "kube-system"))
    found = {kinds.CONFIG_MAP: [status] if status else [], NODE_POOL: reader.all(NODE_POOL)}
    return {kind: objects for kind, objects in found.items() if objects}


def _occupants(reader: Reader, own: list[Obj]) -> list[PodInfo] | None:
    api, uids = reader.api, {pod["metadata"]["uid"] for pod in own}

    def stranger(pod: Obj) -> PodInfo | None:
        return None if pod["metadata"]["uid"] in uids else _occupant(pod)

    occupants = if_allowed(lambda: api.collect(kinds.POD, None, stranger, fields=UNFINISHED)[0])
    if occupants is None:
        reader.forbidden.add(kinds.POD)
        return None
    if not any(occupant.claim_keys for occupant in occupants):
        return occupants
    claims = if_allowed(lambda: api.list(kinds.RESOURCE_CLAIM)) or ()
    return with_known_claims(occupants, dict(map(claim_entry, claims)))


def _occupant(pod: Obj) -> PodInfo | None:
    """Of anyone's pod that waits for a node too, as it may be the other half of a deadlock."""
    if node_of(pod):
        return PodInfo.parse(pod)
    as_if_bound = PodInfo.parse({**pod, "spec": {**pod["spec"], "nodeName": "none"}})
    return as_if_bound and replace(as_if_bound, node=None, gated=bool(gates_of(pod)))


def _channels(reader: Reader) -> set[str] | None:
    slices = reader.all(kinds.RESOURCE_SLICE)
    if slices is None:
        return None
    drivers = [each["spec"] for each in slices if each["spec"]["driver"] == labels.CHANNEL_DRIVER]
    return {spec["nodeName"] for spec in drivers if "nodeName" in spec}
