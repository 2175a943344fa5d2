"""One replica of prefill or decode, as its final command lays it out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from launcher.model.command import Call
from launcher.model.flags import Flags, count


class Problem(NamedTuple):
    text: str
    """A clause."""
    certain: bool
    flags: tuple[str, ...] = ()
    """The arguments that fix it, if any do."""


@dataclass(frozen=True)
class Worker:
    """The sizes mean what a Role's do: `tp` is the GPUs that share one attention layer."""

    role: str
    engine: str
    flags: Flags
    tp: int
    pp: int
    dp: int
    ep: int
    dp_attention: bool
    """The data-parallel ranks share every layer but attention."""
    redundant: int
    call: Call

    @classmethod
    def of(cls, role: str, call: Call) -> Worker:
        """Raises ValueError where a size is not a plain number."""
        flags = Flags(call.engine, call.words)
        tp, pp, dp, ep = (
            flags.number(f"{kind}-parallel-size", 1)
            for kind in ("tensor", "pipeline", "data", "expert")
        )
        redundant, joined = flags.number("ep-num-redundant-experts", 0), False
        if call.engine == "vllm":
            ep = tp * dp if "enable-expert-parallel" in flags else 1
            given = flags.option("eplb-config", "num_redundant_experts") or 0
            redundant = count("eplb-config.num_redundant_experts", given, least=0)
        elif call.engine == "sglang":
            ep = tp if flags.text("moe-a2a-backend", "none") != "none" else ep
            if joined := dp > 1 and "enable-dp-attention" in flags:
                if tp % dp:
                    error = ValueError if flags.doubt else Uneven
                    raise error(f"--dp-size {dp} does not divide --tp-size {tp}")
                tp //= dp
        elif joined := "enable-attention-dp" in flags:
            tp, dp = 1, tp
        return cls(role, call.engine, flags, tp, pp, dp, ep, joined, redundant, call)

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.dp

    @property
    def wide(self) -> int:
        """How many ways the layers other than attention are cut."""
        return self.tp * self.dp if self.dp_attention else self.tp

    @property
    def expert_gpus(self) -> int:
        """The GPUs that share one layer's experts."""
        return self.tp * self.dp if self.engine == "vllm" else self.wide

    @property
    def model(self) -> str:
        return self.flags.text("model")

    @property
    def all_to_all(self) -> bool:
        return self.flags.text("moe-a2a-backend", "none") != "none"

    @property
    def joined_words(self) -> list[str]:
        """Flags that share one argument with their value, which no engine reads as such."""
        return [word for word in self.call.words if re.match(r"--[\w.-]+\s", word)]

    def given(self, more: Sequence[str]) -> Worker:
        """With these arguments too. They do not set `tp`, `pp` or `dp`."""
        new = Worker.of(self.role, replace(self.call, words=(*self.call.words, *more)))
        ep = self.wide if new.all_to_all else self.ep
        return replace(self, flags=new.flags, call=new.call, redundant=new.redundant, ep=ep)


class Uneven(ValueError):
    """The sizes are plain, and the engine refuses them whatever the model."""
