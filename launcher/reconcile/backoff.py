"""How long to wait before trying again."""

from __future__ import annotations

import random

from launcher.state.run import RunState

_LONGEST = 32
"""In multiples of the first pause."""


def pause(state: RunState, subject: str, count: int) -> float:
    """The pause after the `count`-th setback: doubling, with jitter to put rivals out of step.

    The jitter comes from the run's identity, so every process arrives at the same figure.
    """
    first = state.policy.timing.retry_pause
    seconds: float = first * min(2 ** (max(count, 1) - 1), _LONGEST)
    jitter = random.Random(f"{state.key}{state.revision.id}{subject}{count}")
    return seconds * jitter.uniform(0.5, 1.5)
