"""The API server's time, from the `Date` headers of its answers."""

from __future__ import annotations

import threading
import time
from email.utils import parsedate_to_datetime

_AGREE_SECONDS = 2.0


class Clock:
    """Kept as an offset from the monotonic clock, which nobody sets."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._unconfirmed: float | None = None
        self._lock = threading.Lock()

    @property
    def is_set(self) -> bool:
        return self._offset is not None

    def now(self) -> float:
        return time.time() if self._offset is None else time.monotonic() + self._offset

    def observe(self, date: str | None, sent: float) -> None:
        """Take in the header of the answer to a request that left at `sent`."""
        try:
            stated = parsedate_to_datetime(date or "").timestamp()
        except (ValueError, OverflowError):
            return
        # The header is rounded down, and was written while the request was under way.
        least, most = stated - time.monotonic(), stated + 1 - sent
        local = time.time() - time.monotonic()

        def agrees(offset: float | None) -> bool:
            return offset is not None and least - _AGREE_SECONDS < offset < most + _AGREE_SECONDS

        with self._lock:
            known, unconfirmed, self._unconfirmed = self._offset, self._unconfirmed, None
            if known is not None and agrees(known):
                self._offset = min(max(known, least), most)
            elif agrees(local):
                self._offset = min(max(local, least), most)
            elif known is None or agrees(unconfirmed):
                self._offset = least
            else:
                self._unconfirmed = least  # a jump could expire a Lease, so ask for two answers
