"""Programs from conda-forge, installed into the user's cache on first use."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from launcher.sandbox.errors import SandboxError

BINARIES_SETTING = "LAUNCHER_SANDBOX_BINARIES"
PACKAGES = ("kubernetes-server 1.34.*", "etcd")
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")

_USE_YOUR_OWN = f"set {BINARIES_SETTING} to a folder that holds {', '.join(PROGRAMS)}"
_COMPLETE = ".complete"

# Runs in a child, because rattler can crash the interpreter as it exits. The marker file, not
# the exit code, says that it worked.
_INSTALLER = f"""
import asyncio, os, pathlib, sys
import rattler

async def main(prefix, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
    pathlib.Path(prefix, "{_COMPLETE}").touch()
    if sys.stderr.isatty():
        print(file=sys.stderr, flush=True)  # the bar leaves its line open

try:
    asyncio.run(main(*sys.argv[1:]))
except Exception as error:
    print(error, flush=True)
os._exit(0)
"""


def control_plane_binaries() -> Path:
    """The folder that holds etcd and the Kubernetes servers."""
    if setting := os.environ.get(BINARIES_SETTING):
        folder = Path(setting).expanduser().resolve()
        if missing := [name for name in PROGRAMS if not os.access(folder / name, os.X_OK)]:
            raise SandboxError(
                f"{BINARIES_SETTING} names {folder}, which has no executable "
                f"{', '.join(missing)}. Put them there, or unset it."
            )
        return folder
    if sys.platform != "linux":
        raise SandboxError(
            "conda-forge builds the Kubernetes servers for Linux only. Run the sandbox in a Linux "
            f"container or virtual machine, or build them and {_USE_YOUR_OWN}."
        )
    return install(PACKAGES, otherwise=_USE_YOUR_OWN)


def install(packages: Sequence[str], *, otherwise: str = "install it yourself") -> Path:
    """Install conda-forge packages unless they are cached, and return their `bin` folder."""
    names = [package.split()[0] for package in packages]
    listed = " and ".join(names)

    def fill(prefix: Path, lock: int) -> None:
        installer = subprocess.run(
            [sys.executable, "-P", "-c", _INSTALLER, str(prefix), *packages],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[lock],
        )
        if not (prefix / _COMPLETE).exists():
            cause = " ".join(installer.stdout.split()) or f"exit code {installer.returncode}"
            raise SandboxError(
                f"Could not install {listed} from conda-forge: {cause.rstrip('.')}. "
                f"Check the network and try again, or {otherwise}."
            )

    return cached(names[0], packages, listed, fill) / "bin"


def cached(name: str, key: Sequence[str], what: str, fill: Callable[[Path, int], None]) -> Path:
    """The cache's folder for `name` and `key`, which `fill(folder, lock)` makes on first use.

    `fill` passes the lock to its children, so that nobody installs over them if we are killed.
    """
    digest = hashlib.sha256("\n".join(key).encode()).hexdigest()[:8]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "launcher"
    prefix = cache / f"{name}-{digest}"
    if (prefix / _COMPLETE).exists():
        return prefix
    with locked(prefix, "XDG_CACHE_HOME") as lock:
        if not (prefix / _COMPLETE).exists():
            print(f"Installing {what} into {prefix} (first use only)", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            fill(prefix, lock)
            (prefix / _COMPLETE).touch()
    return prefix


@contextlib.contextmanager
def locked(folder: Path, variable: str) -> Iterator[int]:
    """Hold a lock file beside the folder. The environment `variable` would move them both."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("w")
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {folder.parent}: {error.strerror}. "
            f"Set {variable} to a writable folder."
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()
