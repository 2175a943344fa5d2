"""The caller's side of the supervisor. Any process can find it through the sandbox's folder."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from launcher.sandbox.errors import SandboxError
from launcher.sandbox.waiting import wait_for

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


class Supervision:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._child: subprocess.Popen[bytes] | None = None

    def start(self, binaries: Path, owner: int) -> None:
        """`owner` is the process that the sandbox ends with, or 0 for none."""
        arguments = [str(self.folder), str(binaries), str(owner)]
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "launcher.sandbox.supervisor", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )

    def check(self) -> None:
        """Raise, with the last line of its stderr, if the supervisor has ended."""
        if self._child and self._child.poll() is not None:
            complaint = self._child.communicate()[1].decode(errors="replace").strip()
            why = complaint.rpartition("\n")[2] or "it was told to stop"
            raise SandboxError(f"The sandbox could not start: {why}")

    def restart(self, program: str, downtime: float) -> None:
        request = self.folder / RESTART_REQUEST
        draft = request.with_suffix(".draft")
        draft.write_text(f"{program} {float(downtime)}")
        draft.rename(request)
        wait_for(f"{program} to restart", lambda: not request.exists())

    def stop(self) -> None:
        if self._child:
            with self._child:
                self._child.terminate()
        elif pid := supervisor_of(self.folder):
            os.kill(pid, signal.SIGTERM)
            wait_for("its processes to end", lambda: not self.folder.exists())
        shutil.rmtree(self.folder, ignore_errors=True)
