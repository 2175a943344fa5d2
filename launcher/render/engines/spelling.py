"""Reading a command line as the engines' parsers do, so that one flag is known in any spelling."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

Flags = dict[str, str | bool]
"""By the long name that launcher writes, without its dashes in front. A bare flag is True."""

_ALIASES = {
    "sglang": {
        "model-path": ["--model"],
        "tp-size": ["--tensor-parallel-size"],
        "pp-size": ["--pipeline-parallel-size"],
        "dp-size": ["--data-parallel-size"],
        "ep-size": ["--expert-parallel-size"],
        "dist-init-addr": ["--nccl-init-addr"],
    },
    "vllm": {
        "tensor-parallel-size": ["-tp"],
        "pipeline-parallel-size": ["-pp"],
        "data-parallel-size": ["-dp"],
        "data-parallel-size-local": ["-dpl"],
        "data-parallel-rank": ["-dpn"],
        "data-parallel-start-rank": ["-dpr"],
        "data-parallel-address": ["-dpa"],
        "data-parallel-rpc-port": ["-dpp"],
        "data-parallel-hybrid-lb": ["-dph"],
        "data-parallel-external-lb": ["-dpe"],
        "data-parallel-multi-port-external-lb": ["-dpm"],
        "enable-expert-parallel": ["-ep"],
        "nnodes": ["-n"],
        "node-rank": ["-r"],
    },
    "trtllm": {"model": ["--model-path"]},
}
# argparse takes any unambiguous start of a flag, such as SGLang's usual `--tp`. These are the
# flags that others follow from; for the rest it is enough that the user's come last.
_SHORTENED = {
    "sglang": (
        *("tp-size", "pp-size", "dp-size", "ep-size", "tensor-parallel-size"),
        *("data-parallel-size", "expert-parallel-size", "moe-a2a-backend", "moe-runner-backend"),
        *("enable-tp-lm-head-all-to-all", "disaggregation-mode"),
    ),
    "vllm": ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-external-lb"),
    "trtllm": (),
}
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=.*)?", re.DOTALL)


def read_flags(engine: str, words: Sequence[str]) -> Flags:
    """Each flag's last value. `--no-x` is False for `x`."""
    return {name: value for name, value, _ in split_flags(engine, words) if name}


def split_flags(engine: str, words: Sequence[str]) -> Iterator[tuple[str, str | bool, list[str]]]:
    """Each flag's name, its value and its words. Words before the first flag have no name."""
    groups: list[list[str]] = []
    for word in words:
        if _FLAG.fullmatch(word) or not groups:
            groups.append([])
        groups[-1].append(word)
    for group in groups:
        flag, equals, value = group[0].partition("=")
        if not _FLAG.fullmatch(flag):
            yield "", True, group
        elif (name := _name(engine, flag)).startswith("no-"):
            yield name.removeprefix("no-"), False, group
        else:
            yield name, value if equals else group[1] if group[1:] else True, group


def _name(engine: str, flag: str) -> str:
    if engine == "vllm":
        flag = flag.partition(".")[0].replace("_", "-")  # `--a.b 1` is `--a '{"b": 1}'`
    if len(whole := [name for name in _SHORTENED[engine] if f"--{name}".startswith(flag)]) == 1:
        flag = f"--{whole[0]}"
    return next((n for n, others in _ALIASES[engine].items() if flag in others), flag.lstrip("-"))
