"""Waiting for, and overlapping, requests to the sandbox's own API server."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from launcher.sandbox.errors import SandboxError

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE_SECONDS = 180


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pause = 0.004
    while not condition():
        if time.monotonic() > deadline:
            raise SandboxError(
                f"The sandbox waited {_PATIENCE_SECONDS} s for {what}. "
                "Check that this machine has CPU and memory to spare, and start it again."
            )
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1)


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(action, items))
