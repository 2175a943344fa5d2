"""Raw Kubernetes JSON in a workload. Only the shape that launcher itself reads is checked here;
the API server judges the rest in a dry run."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from launcher.kube import labels
from launcher.kube.resources import parse_quantity
from launcher.spec.base import Problem
from launcher.spec.values import MAX_DEPTH, storable

_REQUIRED = "is required"
_WORDS = {dict: "a mapping", list: "a list", str: "text (put it in quotes)", bool: "true or false"}
_AMOUNTS = {"*": parse_quantity}
_CONTAINER = {
    "name!": str,
    "command": [str],
    "args": [str],
    "env": [{"name!": str, "value": str}],
    "envFrom": [dict],
    "volumeMounts": [dict],
    "ports": [dict],
    "resources": {"requests": _AMOUNTS, "limits": _AMOUNTS, "claims": [dict]},
}
_REQUIREMENTS = [{"key": str, "values": [str]}]
_POD = {
    "metadata": {"labels": {"*": str}, "annotations": {"*": str}},
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "nodeSelector": {"*": str},
        "tolerations": [dict],
        "volumes": [dict],
        "resourceClaims": [dict],
        "schedulingGates": [{"name!": str}],
        "imagePullSecrets": [dict],
        "overhead": _AMOUNTS,
        "resources": {"requests": _AMOUNTS},
        "affinity": {
            "podAffinity": {"*": [dict]},
            "podAntiAffinity": {"*": [dict]},
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [dict],
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [
                        {"matchExpressions": _REQUIREMENTS, "matchFields": _REQUIREMENTS}
                    ]
                },
            },
        },
    },
}


def _plain_json(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {storable(str(key)): _plain_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_json(item, depth + 1) for item in value]
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"holds {value}, which JSON cannot carry")
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"holds a {type(value).__name__}; use only dicts, lists, text and numbers")


def mismatches(value: Any, shape: Any, path: tuple[str | int, ...] = ()) -> Iterator[Problem]:
    """Where `value` departs from `shape`: a type, `parse_quantity`, `[item]` or `{key: shape}`.

    The key `*` stands for any other, and a key ending in `!` is required.
    """
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if shape is parse_quantity:
        try:
            parse_quantity(str(value)[:80])
        except ValueError:
            yield Problem(path, "should be a quantity such as 4, 500m or 64Gi")
    elif not isinstance(value, expected):
        yield Problem(path, f"should be {_WORDS.get(expected, 'a whole number')}")
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from mismatches(item, shape[0], (*path, index))
    elif isinstance(shape, dict):
        for key in shape:
            if key.endswith("!") and value.get(key[:-1]) in (None, "", []):
                yield Problem((*path, key[:-1]), _REQUIRED)
        for key, item in value.items():
            inner = shape.get(key) or shape.get(f"{key}!") or shape.get("*")
            if inner and item is not None:
                yield from mismatches(item, inner, (*path, key))


def _pod_patch(patch: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(patch.keys() - _POD.keys()):
        raise ValueError(f"takes only `metadata` and `spec`; put {unknown[0]!r} under one of them")
    for path, message in mismatches(patch, _POD):
        if message == _REQUIRED:
            path, message = path[:-1], "needs a name (the pod's own container is `main`)"
        raise ValueError(f"{'.'.join(map(str, path))} {message}")
    spec, metadata = patch.get("spec", {}), patch.get("metadata", {})
    if spec is None or metadata is None or spec.get("containers", ()) is None:
        raise ValueError("cannot remove the pod's metadata, spec or containers")
    if any(c["name"] == "main" and "$patch" in c for c in spec.get("containers", ())):
        raise ValueError("cannot remove the container `main`")
    if spec.get("nodeName"):
        raise ValueError("spec.nodeName bypasses the scheduler; use `node_selector`")
    if any(key.startswith(labels.PREFIX) for key in metadata.get("labels") or ()):
        raise ValueError(f"labels under {labels.PREFIX} are launcher's own")
    return patch


Fragment = Annotated[dict[str, Any], BeforeValidator(_plain_json)]
PodPatch = Annotated[Fragment, AfterValidator(_pod_patch)]
