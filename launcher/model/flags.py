"""The flags that the model check reads, under one name for every engine. The last one wins."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from launcher.render.engines.spelling import split_flags

_COMMON = (
    "model model-path",
    "tensor-parallel-size tp-size -tp",
    "data-parallel-size dp-size -dp",
    "pipeline-parallel-size pp-size -pp",
    "expert-parallel-size ep-size ep",
    "quantization -q",
    *("revision", "dtype", "kv-cache-dtype", "attention-backend"),
)
_SPELLINGS = {
    "sglang": (
        *_COMMON,
        *("enable-dp-attention", "enable-dp-lm-head", "moe-a2a-backend", "moe-dense-tp-size"),
        *("moe-runner-backend", "ep-num-redundant-experts", "page-size", "mem-fraction-static"),
        *("decode-attention-backend", "prefill-attention-backend"),
    ),
    "vllm": (
        *_COMMON,
        *("enable-expert-parallel -ep", "enable-eplb", "eplb-config", "gpu-memory-utilization"),
        *("kv-transfer-config", "speculative-config -sc", "attention-config -ac"),
    ),
    "trtllm": (*_COMMON, "enable-attention-dp"),
}
"""The flags that the rules read, each with its aliases."""

_BEYOND_THE_RULES = re.compile(
    r"(disagg-)?config|(extra|override)-engine-args|json-model-override-args|hf-overrides"
    r"|hf-config-path|attn-cp-size|(attention|prefill)-context-parallel-size|-pcp"
    r"|moe-(dp|data-parallel)-size|dwdp-size|enable-.*-(cp|context-parallel|attn-tp)"
    r"|enable-waterfill|shared-experts-tp-size|elastic-ep-.*|kt-.*"
)
_ADDRESSES = re.compile(r".*(addr|address|host|port|rank|nnodes|name)")


class Flags(dict[str, str]):
    """By first spelling, with no dashes in front. A switch's value is empty."""

    doubt = ""
    """A word that may change the layout in a way that cannot be seen from here."""

    def __init__(self, engine: str, words: Sequence[str]) -> None:
        names = {alias: row.split()[0] for row in _SPELLINGS[engine] for alias in row.split()}
        for *_, (flag, *rest) in split_flags(engine, ["--model", *words]):  # `vllm serve MODEL`
            given, equals, value = flag.partition("=")
            head, dot, key = given.removeprefix("--").partition(".")
            head = head.replace("_", "-")
            name = _full_name(head.removeprefix("no-"), names) + dot + key.replace("-", "_")
            self[name] = value
            if head.startswith("no-"):
                del self[name]
            elif rest and not equals:
                takes_value = name in names and not name.startswith("enable-")
                self[name] = rest.pop(0) if takes_value or _ADDRESSES.fullmatch(name) else rest[0]
            if _BEYOND_THE_RULES.fullmatch(name):
                self.doubt = given
            self.doubt = next((word for word in reversed(rest) if "$" in word), self.doubt)

    def text(self, name: str, default: str = "") -> str:
        return self.get(name, default)

    def number(self, name: str, default: int) -> int:
        """Raises ValueError for what is not a plain count."""
        return count(name, self.get(name, default), least=min(default, 1))

    def option(self, name: str, key: str) -> Any:
        """One key of a flag that takes JSON, which can also be given as `--name.key`."""
        if f"{name}.{key}" in self:
            return self[f"{name}.{key}"]
        try:
            return json.loads(self[name])[key]
        except (LookupError, TypeError, ValueError, RecursionError):
            return None


def count(name: str, value: object, *, least: int) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,6}", str(value)) or int(str(value)) < least:
        raise ValueError(f"--{name} is {str(value)[:40]!r}, not a count")
    return int(str(value))


def _full_name(given: str, names: dict[str, str]) -> str:
    """argparse takes the start of a flag for the whole, as in `--tp`."""
    longer = {name for alias, name in names.items() if alias.startswith(given)}
    return names.get(given) or (longer.pop() if len(longer) == 1 else given)
