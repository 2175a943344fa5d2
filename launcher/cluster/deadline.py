"""A time by which a caller wants its answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from launcher.errors import WaitTimeout

T = TypeVar("T")

_NEVER = 1e6
"""Seconds. Waits that are much longer overflow the system's timers."""


@dataclass(frozen=True)
class Deadline:
    at: float | None
    """By `time.monotonic`."""

    @property
    def left(self) -> float | None:
        """Seconds, or None if there is no end in sight."""
        left = _NEVER if self.at is None else max(self.at - time.monotonic(), 0.0)
        return left if left < _NEVER else None

    @property
    def passed(self) -> bool:
        return self.left == 0

    def cap(self, seconds: float | None) -> float | None:
        """A socket's timeout, which may not be zero."""
        limits = [limit for limit in (seconds, self.left) if limit is not None]
        return max(min(limits), 0.001) if limits else None

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            time.sleep(self.cap(seconds) or 0)

    def run(self, work: Callable[[], T]) -> T:
        """Raises TimeoutError. No socket timeout ends a name lookup or a dripping reply."""
        return work() if self.left is None else in_background(work).result(self.left)

    def missed(self, what: str, after: Exception | None = None) -> WaitTimeout:
        return WaitTimeout(f"Timed out waiting for {what}." + (f" {after}" if after else ""))


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start the work on a thread that nobody has to wait for, even at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
