"""A container's output."""

import threading
import time

_MAX_BYTES = 10 << 20


class Log:
    """Lines with their times. Like a node, it keeps only the last few megabytes."""

    def __init__(self) -> None:
        self.closed = False
        self._lines: list[tuple[float, bytes]] = []
        self._dropped = 0
        self._size = 0
        self._changed = threading.Condition()

    def write(self, line: bytes) -> None:
        with self._changed:
            self._lines.append((time.time(), line))
            self._size += len(line)
            if self._size > _MAX_BYTES:
                half = len(self._lines) // 2
                del self._lines[:half]
                self._dropped += half
                self._size = sum(len(kept) for _, kept in self._lines)
            self._changed.notify_all()

    def say(self, *lines: str) -> None:
        for line in lines:
            self.write(line.encode(errors="replace") + b"\n")

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def read(self, position: int = 0, patience: float = 0) -> tuple[list[tuple[float, bytes]], int]:
        """The lines from `position` on, and the position after them."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self._end > position, patience)
            return self._lines[max(position - self._dropped, 0) :], self._end

    def tail(self) -> str:
        """What FallbackToLogsOnError shows: the last 80 lines or 2,048 bytes."""
        return b"".join(line for _, line in self.read()[0][-80:])[-2048:].decode(errors="replace")

    @property
    def _end(self) -> int:
        return self._dropped + len(self._lines)
