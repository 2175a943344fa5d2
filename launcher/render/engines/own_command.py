"""Multi-node flags for a command that the user wrote, as Dynamo's operator would add them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from launcher.kube.kinds import Obj
from launcher.kube.objects import merge
from launcher.plan.roles import RolePlan
from launcher.render.engines.flags import Layout, MultinodeFlags, multinode_flags
from launcher.render.stack import Ranks
from launcher.spec.template import CONTAINER, literal, main_container
from launcher.state.run import RunState

# A command with any of these already joins its nodes in a way of its own.
_OWN_FLAGS = re.compile(
    r"--(nnodes|node.rank|dist.init.addr|data.parallel.(address|start.rank|rank))\b"
    r"|--distributed.executor.backend[ =]ray\b"
)
_SIZES = {"tp": "tensor", "pp": "pipeline", "dp": "data"}
_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t]|\\\n)+) | (?P<comment>\#[^\n]*) | (?P<end>[\n;|()]|&(?!>))
    | (?P<word>(?: \\[^\n] | '[^']*+' | "(?:[^"\\]|\\.)*+" | `[^`]*+`
                 | \$+\((?:[^()]|\([^()]*+\))*+\) | [<>]& | &> | [^\s;&|()'"\\] )++)""",
    re.VERBOSE | re.DOTALL,
)


def with_multinode_flags(template: Obj, state: RunState, role: RolePlan, ranks: Ranks) -> Obj:
    """Unchanged unless the command visibly runs `dynamo.<engine>` and lacks the flags."""
    engine = state.policy.engine.name if state.policy.engine else None
    if not (engine and ranks.engine_flags and role.worker and role.pods > 1):
        return template
    container = main_container(template)
    command, args = container.get("command", []), container.get("args", [])
    words, module = [*command, *args], f"dynamo.{engine}"
    if not role.settings.command or _OWN_FLAGS.search(" ".join(words)):
        return template

    def missing(call: Sequence[str]) -> MultinodeFlags:
        flags = multinode_flags(engine, _layout(role, call), ranks)
        switches = {"--data-parallel-hybrid-lb", "--headless"}.intersection(call)
        return MultinodeFlags(tuple(a for a in flags.args if a not in switches), flags.shell)

    if module in words:
        flags = missing(words)
        command, args = flags.around(command), [*args, *flags.args]
    else:
        words = [_in_script(word, module, missing) for word in words]
        command, args = words[: len(command)], words[len(command) :]
    changes = {"name": CONTAINER, "command": command, "args": args or None}
    return merge(template, {"spec": {"containers": [changes]}})


def _in_script(script: str, module: str, missing: Callable[[list[str]], MultinodeFlags]) -> str:
    """Add the flags at the end of each simple command that has `-m module`."""
    if module not in script:
        return script
    pieces, done = [], 0
    call: list[re.Match[str]] = []
    for token in _TOKEN.finditer(script + "\n\n"):
        if token["word"]:
            call.append(token)
        elif token["end"]:
            words = [word[0].strip("'\"") for word in call]
            if ("-m", module) in pairwise(words):
                flags = missing(words)
                # The shell reads the env here: the kubelet skips `$(NAME)` inside another `$(`.
                added = [re.sub(r"\$\((\w+)\)", r"${\1}", arg) for arg in flags.args]
                added += filter(None, [literal(flags.shell)])
                pieces += [script[done : call[-1].end()], *(f" {flag}" for flag in added)]
                done = call[-1].end()
            call = []
    return "".join(pieces) + script[done:]


def _layout(role: RolePlan, call: Sequence[str]) -> Layout:
    """The sizes on the command line. Any that it does not show come from the role."""
    text, planned = " ".join(call), Layout.of(role)
    sizes = {}
    for short, long in _SIZES.items():
        flag = rf"(?<!\S)(?:--{long}.parallel.size|-{short})[ =](\S+)"
        if given := re.findall(flag, text):
            shown = re.fullmatch(r"[1-9][0-9]{0,5}", given[-1])
            sizes[short] = int(given[-1]) if shown else None
    if not sizes:
        return planned
    known = {name: sizes.get(name, 1) or getattr(planned, name) for name in ("pp", "dp")}
    rest = max(planned.nodes * planned.node_gpus // (known["pp"] * known["dp"]), 1)
    return Layout(planned.nodes, planned.node_gpus, sizes.get("tp", 1) or rest, **known)
