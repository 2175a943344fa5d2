"""The one sandbox per user that outlives the command that started it."""

import fcntl
import os
import shutil
from pathlib import Path

from launcher.sandbox import programs
from launcher.sandbox.errors import SandboxError
from launcher.sandbox.folder import supervisor_of
from launcher.sandbox.install import control_plane_binaries
from launcher.sandbox.sandbox import Sandbox
from launcher.sandbox.settings import DomainMode


def up(racks: int = 1, *, domain_mode: DomainMode = "barrier", execute: bool = False) -> Sandbox:
    """Start a sandbox that runs until `down`."""
    sandbox = Sandbox(racks, domain_mode=domain_mode, execute=execute)
    binaries = control_plane_binaries()
    folder = _folder()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {folder.parent}: {error.strerror}. "
            "Set XDG_STATE_HOME to a writable folder."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if supervisor_of(folder):
            raise SandboxError(
                f"A sandbox is already up. Use it with KUBECONFIG={folder / programs.KUBECONFIG}, "
                "or end it with `launcher sandbox down`.",
                code="sandbox-running",
            )
        shutil.rmtree(folder, ignore_errors=True)  # left by a machine that went down
        folder.mkdir(mode=0o700)
        sandbox._start(folder, binaries, owner=0)
    return sandbox


def down() -> bool:
    """End the sandbox that `up` started. False if there was none."""
    folder = _folder()
    if not supervisor_of(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return False
    Sandbox.attach(folder / programs.KUBECONFIG).stop()
    return True


def _folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state.absolute() / "launcher" / "sandbox"
