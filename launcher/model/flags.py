"""An engine's flags as its own parser reads them: any spelling, and the last one wins."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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


@dataclass
class Flags:
    values: dict[str, str] = field(default_factory=dict)
    """By first spelling, with no dashes in front. A switch's value is empty."""
    doubt: str = ""
    """A word that may change the layout in a way that cannot be seen from here."""

    @classmethod
    def parse(cls, engine: str, words: Sequence[str]) -> Flags:
        names = {alias: row.split()[0] for row in _SPELLINGS[engine] for alias in row.split()}
        flags, waiting = cls(), "model"  # `vllm serve MODEL`
        for word in words:
            if re.match(r"--?[a-zA-Z]", word):
                given, equals, value = word.partition("=")
                head, dot, key = given.removeprefix("--").partition(".")
                head = head.replace("_", "-")
                name = _full_name(head.removeprefix("no-"), names) + dot + key.replace("-", "_")
                flags.values[name], waiting = value, "" if equals else name
                if head.startswith("no-"):
                    del flags.values[name]
                    waiting = ""
                if _BEYOND_THE_RULES.fullmatch(name):
                    flags.doubt = given
                continue
            takes_value = waiting in names and not waiting.startswith("enable-")
            if "$" in word and not (takes_value or _ADDRESSES.fullmatch(waiting)):
                flags.doubt = word
            if waiting:
                flags.values[waiting], waiting = word, ""
        return flags

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def text(self, name: str, default: str = "") -> str:
        return self.values.get(name, default)

    def number(self, name: str, default: int) -> int:
        """Raises ValueError for what is not a plain count."""
        return count(name, self.values.get(name, default), least=min(default, 1))

    def option(self, name: str, key: str) -> Any:
        """One key of a flag that takes JSON, which can also be given as `--name.key`."""
        if f"{name}.{key}" in self.values:
            return self.values[f"{name}.{key}"]
        try:
            return json.loads(self.values[name])[key]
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
