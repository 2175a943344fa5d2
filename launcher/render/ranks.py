"""Telling each pod its rank."""

from __future__ import annotations

from launcher.errors import Refused
from launcher.findings import Finding
from launcher.kube.kinds import Obj
from launcher.kube.objects import merge
from launcher.render.stack import Ranks
from launcher.spec.template import CONTAINER, main_container

_RANK = "LAUNCHER_NODE_RANK"
_INDEX = "LAUNCHER_POD_INDEX"


def rank_env(ranks: Ranks, *, training: bool) -> list[Obj]:
    source: Obj = {"value": str(ranks.offset)}
    if ranks.index_field:
        source = {"valueFrom": {"fieldRef": {"fieldPath": ranks.index_field}}}
    computed = ranks.index_field and ranks.offset
    return [{"name": name, **source} for name in ([_INDEX] if computed else _names(training))]


def with_computed_rank(template: Obj, ranks: Ranks, *, training: bool) -> Obj:
    """Where the rank is an index plus an offset, start the command through a shell that adds them.

    The command's words reach the shell only as arguments, so they are never read as code.
    """
    if not (ranks.index_field and ranks.offset):
        return template
    container = main_container(template)
    if not container.get("command"):
        raise Refused(
            findings=[
                Finding(
                    "unsupported-stack",
                    "On this stack a pod's rank is worked out by a shell around its command, "
                    "and the workload has no `command`.",
                    "Set `command` to the image's entry point.",
                    False,
                )
            ]
        )
    pieces: list[str] = []
    words = []
    for word in [*container["command"], *container.get("args", ())]:
        parts = word.split(f"$({_RANK})")
        slots = (f"${{{len(pieces) + n + 1}}}" for n in range(len(parts)))
        words.append('"' + f"${{{_RANK}}}".join(slots) + '"')
        pieces += parts
    # The kubelet turns `$$` into `$`.
    exports = " ".join(f"{name}=$$(({_INDEX} + {ranks.offset}))" for name in _names(training))
    script = f"export {exports}; exec {' '.join(words)}"
    shell = {"name": CONTAINER, "command": ["/bin/sh", "-c", script, "launcher"], "args": pieces}
    return merge(template, {"spec": {"containers": [shell]}})


def _names(training: bool) -> list[str]:
    return [_RANK, "PET_NODE_RANK"] if training else [_RANK]
