"""Reading and merging objects that are plain dicts."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from launcher.kube.kinds import Obj

# The field that identifies an item, for the lists that Kubernetes merges by key.
MERGE_KEYS = {
    "claims": "name",
    "containers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "volumeMounts": "mountPath",
    "volumes": "name",
}


def dig(obj: Any, *path: str, default: Any = None) -> Any:
    """The value at `path`, or `default` where any step is missing or null."""
    for key in path:
        if not isinstance(obj, dict) or (obj := obj.get(key)) is None:
            return default
    return obj


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def ref_of(obj: Obj) -> str:
    return f"{obj['kind']}/{name_of(obj)}"


def labels_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def is_deleting(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def is_controlled(obj: Obj) -> bool:
    """Whether a controller made it, and so removes it."""
    return any(ref.get("controller") for ref in obj["metadata"].get("ownerReferences") or ())


def condition(obj: Obj, kind: str) -> Obj:
    """The status condition of that type, or an empty dict."""
    conditions: list[Obj] = dig(obj, "status", "conditions", default=[])
    return next((c for c in conditions if c.get("type") == kind), {})


def holds(obj: Obj, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def owner_reference(owner: Obj) -> Obj:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": owner["metadata"]["uid"],
    }


def parse_time(text: str | None) -> float:
    """Seconds since the epoch; 0 for a missing timestamp."""
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def format_time(seconds: float, *, micro: bool = False) -> str:
    layout = "%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ"
    return datetime.fromtimestamp(seconds, UTC).strftime(layout)


def merge(base: Obj, patch: Obj, *, keep_removals: bool = False) -> Obj:
    """`base` with `patch` laid over it, like a strategic merge patch. Neither is changed.

    Null removes a key. Containers, env, volumes and the like merge item by item; other lists are
    replaced. `keep_removals` is for joining two patches into one.
    """
    merged = dict(base)
    for key, value in patch.items():
        old = merged.get(key)
        if value is None and not keep_removals:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge(
                old if isinstance(old, dict) else {}, value, keep_removals=keep_removals
            )
        elif key in MERGE_KEYS and isinstance(value, list) and isinstance(old, list | None):
            merged[key] = _merge_items(old or [], value, MERGE_KEYS[key], keep_removals)
        else:
            merged[key] = value
    return merged


def _merge_items(old: list[Any], new: list[Any], key: str, keep_removals: bool) -> list[Any]:
    if not all(isinstance(i, dict) and isinstance(i.get(key), str | int) for i in old + new):
        return new
    items = {item[key]: item for item in old}
    for item in new:
        if item.get("$patch") == "delete" and not keep_removals:
            items.pop(item[key], None)
        elif "value" in item or "valueFrom" in item:
            if "$(" in str(item.get("value")):
                items.pop(item[key], None)  # it must come after what it refers to
            # An env entry takes one or the other, never both.
            items[item[key]] = merge({}, item, keep_removals=keep_removals)
        else:
            items[item[key]] = merge(items.get(item[key], {}), item, keep_removals=keep_removals)
    return list(items.values())
