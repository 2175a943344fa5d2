"""How long to wait before trying again."""

from __future__ import annotations

import random

import tenacity

from launcher.state.run import Launch

_LONGEST = 32
"""In multiples of the first pause."""


def pause(launch: Launch, subject: str, count: int) -> float:
    """The pause after the `count`-th setback: doubling, with jitter to put rivals out of step.

    The jitter comes from the run's identity, so every process arrives at the same figure.
    """
    first = launch.workload.timing.retry_pause
    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = max(count, 1)
    seconds = tenacity.wait_exponential(multiplier=first, max=first * _LONGEST)(state)
    return seconds * random.Random(f"{launch.key}{launch.revision}{subject}{count}").uniform(
        0.5, 1.5
    )
