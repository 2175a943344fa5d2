"""The files through which any process finds a sandbox's supervisor."""

import fcntl
from pathlib import Path

PID_FILE = "supervisor.pid"
"""Locked for as long as the supervisor lives, so a reused process id is never taken for it."""
RESTART_REQUEST = "restart"
"""Holds a program's name and the seconds to keep it down; removed once it is back."""


def supervisor_of(folder: Path) -> int | None:
    """The id of the live supervisor of that folder, if there is one."""
    try:
        with (folder / PID_FILE).open() as pid_file:
            try:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(pid_file.read() or 0) or None
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None
