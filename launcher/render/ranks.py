"""Telling each pod its rank."""

from __future__ import annotations

import re

from launcher.errors import Refused
from launcher.kube.kinds import Obj
from launcher.render.operators import unsupported
from launcher.render.stack import Ranks
from launcher.spec.template import main_container

_RANK = "LAUNCHER_NODE_RANK"
_INDEX = "LAUNCHER_POD_INDEX"
_EXPANSION = re.compile(r"\$\$|\$\([^)]*\)")


def rank_env(ranks: Ranks, *, training: bool) -> list[Obj]:
    source: Obj = {"value": str(ranks.offset)}
    if ranks.index_field:
        source = {"valueFrom": {"fieldRef": {"fieldPath": ranks.index_field}}}
    computed = ranks.index_field and ranks.offset
    return [{"name": name, **source} for name in ([_INDEX] if computed else _names(training))]


def with_computed_rank(template: Obj, ranks: Ranks, rendering: int, *, training: bool) -> Obj:
    """Where the rank is an index plus an offset, have a shell add them."""
    if not (ranks.index_field and ranks.offset):
        return template
    return _through_shell(template, _names(training), f"{_INDEX} + {ranks.offset}", rendering)


def with_computed_segment(template: Obj, size: int, rendering: int) -> Obj:
    """For the pods of all segments, where nobody will label each with its own."""
    return _through_shell(template, ["LAUNCHER_SEGMENT"], f"{_RANK} / {size}", rendering)


def _through_shell(template: Obj, names: list[str], arithmetic: str, rendering: int) -> Obj:
    """Start the command through a shell that sets these variables to the result.

    The command's words reach the shell only as arguments, so they are never read as code.
    """
    container = main_container(template)
    if not container.get("command"):
        refusal = unsupported(
            "On this stack a pod's rank is worked out by a shell around its command, "
            "and the workload has no `command`.",
            "Set `command` to the image's entry point.",
        )
        raise Refused(findings=[refusal])
    pieces: list[str] = []
    reference = f"$({names[0]})"

    split = _split_at if rendering >= 2 else str.split

    def word(text: str) -> str:
        parts = split(text, reference)
        slots = [f"${{{len(pieces) + n + 1}}}" for n in range(len(parts))]
        pieces.extend(parts)
        return '"' + f"${{{names[0]}}}".join(slots) + '"'

    # The kubelet cannot expand the rank, so env that uses it is set by the shell as well.
    own = {entry["name"] for entry in container["env"]} if rendering >= 2 else set()
    derived = {name: reference for name in names if name == names[0] or name not in own}

    def inlined(text: str) -> str:
        for name, value in derived.items():
            text = value.join(split(text, f"$({name})"))
        return text

    env = []
    for entry in container["env"]:
        value = inlined(entry.get("value", ""))
        uses = (
            split(value, reference)[1:] if rendering >= 2 else reference in value.replace("$$", "")
        )
        if uses and entry["name"].isidentifier():
            derived[entry["name"]] = value
        else:
            env.append(entry)
    # The kubelet turns `$$` into `$`.
    steps = [f"{names[0]}=$$(({arithmetic}))"]
    steps += [f"export {name}={word(value)}" for name, value in derived.items()]
    words = (word(inlined(text)) for text in [*container["command"], *container.get("args", ())])
    script = "; ".join([*steps, f"exec {' '.join(words)}"])
    shell = container | {
        "command": ["/bin/sh", "-c", script, "launcher"],
        "args": pieces,
        "env": env,
    }
    containers = [shell if c is container else c for c in template["spec"]["containers"]]
    return template | {"spec": template["spec"] | {"containers": containers}}


def _split_at(text: str, reference: str) -> list[str]:
    """Split only where the kubelet would expand it: `$$(NAME)` is text."""
    parts, start = [], 0
    for found in _EXPANSION.finditer(text):
        if found[0] == reference:
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]]


def _names(training: bool) -> list[str]:
    return [_RANK, "PET_NODE_RANK"] if training else [_RANK]
