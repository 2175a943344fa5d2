"""A container's environment and files, worked out as the kubelet does."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping

from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import dig
from launcher.kube.resources import parse_quantity
from launcher.sandbox.simulators.addresses import identity, local_address

Lookup = Callable[[Kind, str], Obj | None]
"""Finds a Secret or a ConfigMap in the pod's namespace."""

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_SUBSCRIPT = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")


class Missing(Exception):
    """Something that the pod refers to is not there. The message is the kubelet's."""


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace `$(NAME)` where NAME is defined, and `$$` with `$`."""
    return _REFERENCE.sub(lambda m: "$" if m[1] is None else env.get(m[1], m[0]), text)


def environment(
    pod: Obj, container: Obj, lookup: Lookup, address: str | None = None
) -> dict[str, str]:
    """`address` is the pod's, if it has a network of its own."""
    env: dict[str, str] = {}
    for source in container.get("envFrom") or ():
        for field, kind in (("configMapRef", kinds.CONFIG_MAP), ("secretRef", kinds.SECRET)):
            if reference := source.get(field):
                for key, value in (_contents(kind, reference, lookup) or {}).items():
                    env[source.get("prefix", "") + key] = value.decode(errors="replace")
    for entry in container.get("env") or ():
        if "valueFrom" not in entry:
            env[entry["name"]] = expand(entry.get("value", ""), env)
        elif address and "podIP" in dig(entry, "valueFrom", "fieldRef", "fieldPath", default=""):
            env[entry["name"]] = address
        elif (found := _value_from(entry["valueFrom"], pod, container, lookup)) is not None:
            env[entry["name"]] = found
    return env


def is_api_access(volume: Obj) -> bool:
    return str(volume["name"]).startswith("kube-api-access-")


def files(pod: Obj, volume: Obj, lookup: Lookup) -> Iterator[tuple[str, bytes, int]]:
    """The path, content and mode of each file that a volume starts with."""
    if is_api_access(volume):
        return
    mode = dig(volume, "projected", "defaultMode", default=0o644)
    for source in dig(volume, "projected", "sources", default=[volume]):
        for field, kind in (("configMap", kinds.CONFIG_MAP), ("secret", kinds.SECRET)):
            if (reference := source.get(field)) is None:
                continue
            contents = _contents(kind, reference, lookup) or {}
            for item in reference.get("items") or [{"key": key, "path": key} for key in contents]:
                if item["key"] in contents:
                    item_mode = item.get("mode", reference.get("defaultMode", mode))
                    yield item["path"], contents[item["key"]], item_mode
                elif not reference.get("optional"):
                    raise Missing(f"references non-existent {field} key: {item['key']}")
        for item in dig(source, "downwardAPI", "items", default=()):
            value = _value_from(item, pod, pod["spec"]["containers"][0], lookup) or ""
            yield item["path"], value.encode(), item.get("mode", mode)


def _contents(kind: Kind, reference: Obj, lookup: Lookup) -> dict[str, bytes] | None:
    name = reference.get("name") or reference.get("secretName", "")
    if not (obj := lookup(kind, name)):
        if reference.get("optional"):
            return None
        raise Missing(f'{kind.name.lower()} "{name}" not found')
    is_secret = kind == kinds.SECRET
    encoded = obj.get("data" if is_secret else "binaryData") or {}
    plain = {} if is_secret else obj.get("data") or {}
    decoded = {key: base64.b64decode(value or "") for key, value in encoded.items()}
    return decoded | {key: value.encode() for key, value in plain.items()}


def _value_from(source: Obj, pod: Obj, container: Obj, lookup: Lookup) -> str | None:
    if reference := source.get("fieldRef"):
        return _field(pod, reference["fieldPath"])
    if reference := source.get("resourceFieldRef"):
        bound, _, resource = reference["resource"].partition(".")
        amount = parse_quantity(dig(container, "resources", bound, resource, default=0))
        divisor = parse_quantity(reference.get("divisor", 0)) or parse_quantity(1)
        return str(-(-amount // divisor))
    for field, kind in (("configMapKeyRef", kinds.CONFIG_MAP), ("secretKeyRef", kinds.SECRET)):
        if reference := source.get(field):
            contents = _contents(kind, reference, lookup) or {}
            if reference["key"] in contents:
                return contents[reference["key"]].decode(errors="replace")
            if not reference.get("optional"):
                where = f"{kind.name} {pod['metadata']['namespace']}/{reference['name']}"
                raise Missing(f"couldn't find key {reference['key']} in {where}")
    return None


def _field(pod: Obj, path: str) -> str:
    if match := _SUBSCRIPT.fullmatch(path):
        return str(dig(pod, "metadata", *match.groups(), default=""))
    if path.startswith("status."):
        return local_address(identity(pod)) if "podIP" in path else "127.0.0.1"
    value = dig(pod, *path.split("."), default="")
    if isinstance(value, dict):
        return "\n".join(f'{key}="{text}"' for key, text in sorted(value.items()))
    return str(value)
