"""The engine that a container runs and the words that it is given, where they are plain to see."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

from launcher.kube.kinds import Obj
from launcher.spec.template import command_line

_PROGRAMS = {
    ("-m", "dynamo.sglang"): "sglang",
    ("-m", "sglang.launch_server"): "sglang",
    ("sglang", "serve"): "sglang",
    ("-m", "dynamo.vllm"): "vllm",
    ("-m", "vllm.entrypoints.openai.api_server"): "vllm",
    ("vllm", "serve"): "vllm",
    ("-m", "dynamo.trtllm"): "trtllm",
}
_LONGEST_WORD = 1 << 17  # Linux starts no program with a longer one
_SEPARATORS = ";&|()\n"


@dataclass(frozen=True)
class Call:
    engine: str
    words: tuple[str, ...]
    """What follows the program. A value that is known only in the pod keeps its `$`."""
    env: Mapping[str, str]


def engine_call(container: Obj) -> Call | None:
    """None unless the container visibly runs one engine, by itself or from a shell's `-c`."""
    env: dict[str, str] = {}
    for entry in container.get("env", ()):
        if "value" in entry:
            env[entry["name"]] = _as_kubelet(entry["value"], env)
    words = [_as_kubelet(w, env) for w in command_line(container)]
    commands = [words]
    for flag, script in pairwise(words):
        if re.fullmatch(r"-[a-z]*c", flag):
            commands += _simple_commands(script, env)
    calls = [
        Call(engine, tuple(command[index + 2 :]), env)
        for command in commands
        for index, (first, second) in enumerate(pairwise(command))
        if (engine := _PROGRAMS.get((first.rpartition("/")[2], second)))
    ]
    return calls[0] if len(calls) == 1 else None


def _as_kubelet(text: object, env: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        return env.get(found[1], found[0])[:1024] if found[1] else "$"

    return re.sub(r"\$\$|\$\(([\w.-]+)\)", value, str(text))[:_LONGEST_WORD]


def _simple_commands(script: str, env: Mapping[str, str]) -> Iterator[list[str]]:
    own = set(re.findall(r"\b(\w+)(?:\+?=| in )", script))
    sourced = re.search(r"(?:^|[\s;&|])(?:source|\.|eval|read)\s", script)

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        plain = not sourced and name not in own and re.fullmatch(r"[\w./:-]+", env.get(name, ""))
        return env[name] if plain else found[0]

    script = re.sub(r"\$(\w+)|\$\{(\w+)\}", value, script)
    # shlex would take a comment's newline with it, and end the command inside `$(...)` or `2>&1`.
    script = re.sub(r"(?m)(?:^|(?<=[ \t]))#.*", "", script).replace("\\\n", "")
    script = re.sub(r"\$\((?:[^()]|\([^()]*\))*+\)|`[^`]*`", "$_", script)
    lexer = shlex.shlex(re.sub(r">&|&>", ">", script), posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.commenters, lexer.whitespace_split = " \t\r", "", True
    try:
        words = list(lexer)
    except ValueError:  # a quote is left open
        return
    for is_word, group in groupby(words, lambda word: not word or bool(word.strip(_SEPARATORS))):
        if is_word:
            yield list(group)
