"""Finding an object's pods, by following ownership down through whatever lies between."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from launcher.cluster.failures import ApiError
from launcher.errors import InvalidInput, RunNotFound
from launcher.inspect.reader import Reader
from launcher.integrations import RULES
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.nodes import meets
from launcher.kube.objects import dig, labels_of, name_of

_SUBJECT = re.compile(r"([A-Za-z0-9.-]{1,320})/([A-Za-z0-9][A-Za-z0-9.:_-]{0,252})")
_CONTROLLERS = (kinds.JOB, kinds.STATEFUL_SET, kinds.REPLICA_SET, kinds.DEPLOYMENT)
_BUILT_IN_GROUPS = ("", "apps", "batch")

Key = tuple[str, str, str]
"""Group, kind and name: an owner can be followed by these even if it cannot be read."""


@dataclass(frozen=True)
class OwnerTree:
    ref: str
    root: Obj | None
    """None if it may not be read."""
    pods: list[Obj]
    members: list[Obj]
    """The root and what it owns, at any depth, but for pods."""
    ancestors: list[Obj]
    other_pods: list[Obj]
    """The namespace's other pods."""


def find_tree(reader: Reader, subject: str) -> OwnerTree:
    match = _SUBJECT.fullmatch(subject.strip())
    if not match:
        raise InvalidInput(
            f"{subject[:100]!r} is not KIND/NAME, such as job/pretrain or sts/decode."
        )
    resource, name = reader.catalog.named(match[1]), match[2]
    kind = resource.kind
    if not kind.group and kind.name not in ("Pod", "ReplicationController"):
        raise InvalidInput(
            f"A {kind.name} runs no pods. Name a Job, a StatefulSet, a Pod or the like."
        )
    pods = reader.api.list(kinds.POD, reader.namespace)
    root, forbidden = None, None
    try:
        root = reader.api.get(kind, name, reader.namespace if resource.namespaced else None)
    except ApiError as error:
        if error.status != 403:
            raise
        forbidden = error
        reader.forbidden.add(kind)
    if root is None and not forbidden:
        raise _not_found(reader, kind, name)
    objects = {_key(obj): obj for obj in (*pods, *_possible_owners(reader, kind, pods))}
    top = (kind.group, kind.name, name)
    objects |= {top: root} if root else {}
    tree = _descendants(top, objects)
    own = [pod for pod in pods if _key(pod) in tree]
    if not own and root and reader.forbidden:
        own = [pod for pod in pods if _selects(root, pod)]  # a link in between is hidden
    if not own and forbidden:
        raise forbidden
    names = set(map(name_of, own))
    return OwnerTree(
        ref=f"{kind.name}/{name}",
        root=root,
        pods=own,
        members=[obj for key, obj in objects.items() if key in tree and obj["kind"] != "Pod"],
        ancestors=_ancestors(root, objects) if root else [],
        other_pods=[pod for pod in pods if name_of(pod) not in names],
    )


def stack_kinds() -> list[Kind]:
    return list(dict.fromkeys(kind for rules in RULES for kind in rules.KINDS))


def _possible_owners(reader: Reader, kind: Kind, pods: list[Obj]) -> list[Obj]:
    """Those with no pods count too, as a refusal leaves none: hence more than the pods' owners."""
    pending = [*_CONTROLLERS, *stack_kinds(), *_owner_kinds(pods)]
    if kind.group not in _BUILT_IN_GROUPS:
        pending += [each.kind for each in reader.catalog.in_group(kind.group) if each.namespaced]
    seen: set[tuple[str, str]] = set()
    found: list[Obj] = []
    while pending:
        each = pending.pop()
        # Of the core group only pods are read: never Secrets, whatever they own.
        if each.group and (each.group, each.name) not in seen:
            seen.add((each.group, each.name))
            objects = reader.all(each) or []
            found += objects
            pending += _owner_kinds(objects)
    return found


def _descendants(top: Key, objects: dict[Key, Obj]) -> set[Key]:
    children = defaultdict(list)
    for key, obj in objects.items():
        for owner in _owners(obj):
            known = objects.get(parent := _owner_key(owner))
            if known is None or known["metadata"]["uid"] == owner["uid"]:
                children[parent].append(key)
    tree, pending = {top}, [top]
    while pending:
        new = set(children[pending.pop()]) - tree
        tree |= new
        pending += new
    return tree


def _ancestors(root: Obj, objects: dict[Key, Obj]) -> list[Obj]:
    found: dict[Key, Obj] = {}
    pending = list(_owners(root))
    while pending:
        key = _owner_key(pending.pop())
        if key in objects and key not in found:
            found[key] = objects[key]
            pending += _owners(objects[key])
    return list(found.values())


def _selects(owner: Obj, pod: Obj) -> bool:
    labels = dig(owner, "spec", "selector", "matchLabels", default={})
    rules = dig(owner, "spec", "selector", "matchExpressions", default=[])
    if not isinstance(labels, dict) or not (labels or rules):
        return False
    return labels.items() <= labels_of(pod).items() and all(meets(labels_of(pod), r) for r in rules)


def _not_found(reader: Reader, kind: Kind, name: str) -> RunNotFound:
    near = difflib.get_close_matches(name, [name_of(obj) for obj in reader.all(kind) or ()], n=1)
    return RunNotFound(
        f"There is no {kind.name} {name} in namespace {reader.namespace}. "
        + (f"Did you mean {near[0]}?" if near else "Check the name and the namespace.")
    )


def _owners(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def _owner_kinds(objects: Iterable[Obj]) -> set[Kind]:
    return {Kind.of(owner) for obj in objects for owner in _owners(obj)}


def _key(obj: Obj) -> Key:
    return Kind.of(obj).group, obj["kind"], name_of(obj)


def _owner_key(owner: Obj) -> Key:
    return Kind.of(owner).group, owner["kind"], owner["name"]
