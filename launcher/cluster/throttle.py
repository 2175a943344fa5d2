"""A bound on the rate of writes, shared by all threads."""

from __future__ import annotations

import threading
import time


class Throttle:
    """Lets a second's worth of requests through at once, then `rate` a second."""

    def __init__(self, rate: float | None) -> None:
        self._interval = 1 / rate if rate else 0.0
        self._next = 0.0
        self._lock = threading.Lock()

    def delay(self) -> float:
        """Take a turn, and say how long it is until then."""
        with self._lock:
            now = time.monotonic()
            start = max(self._next, now - 1)
            self._next = start + self._interval
        return max(start - now, 0.0)

    def pause(self, seconds: float) -> None:
        """Hold every writer back, as the server asked one of them to."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)
