"""The process that owns a sandbox: it starts every program, and ends them all and removes the
folder when told to, when one of them dies, or when the process that it serves is gone.

It has one thread and a session of its own, so that neither the end of the caller's thread nor a
Ctrl-C in the caller's terminal reaches the control plane.
"""

import contextlib
import fcntl
import http.client
import os
import random
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from launcher.sandbox import pki, processes, programs
from launcher.sandbox.settings import SETTINGS_NAME, SETTINGS_NAMESPACE
from launcher.sandbox.supervision import PID_FILE, RESTART_REQUEST

_SIMULATORS = "simulators"
_POLL_SECONDS = 0.1


class _Stop(Exception):
    """Time to shut down. The message, if any, is the reason to report."""


class Supervisor:
    def __init__(self, folder: Path, binaries: Path, owner: int) -> None:
        self._folder = folder
        self._binaries = binaries
        self._owner = owner
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._token = secrets.token_urlsafe(32)
        self._port = _free_port()
        self._kubelet = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._told_to_stop = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        processes.adopt_orphans()
        try:
            self._start()
            while True:
                self._wait_until((self._folder / RESTART_REQUEST).exists)
                self._restart()
        finally:
            self._end_children()

    def _on_signal(self, *_: object) -> None:
        self._told_to_stop = True

    def _start(self) -> None:
        self._spawn("etcd")
        pki.write_keys(self._folder)
        programs.write_settings(self._folder, self._token)
        (self._folder / programs.POD_PROGRAMS).mkdir()
        (self._folder / programs.POD_PROGRAMS / "etcd").symlink_to(self._binaries / "etcd")
        server = f"https://127.0.0.1:{self._port}"
        draft = self._folder / "kubeconfig.draft"
        draft.write_text(programs.kubeconfig(server, self._folder, self._token))
        draft.rename(self._folder / programs.KUBECONFIG)
        self._spawn("kube-apiserver")
        self._spawn_simulators()
        # The settings are created after the CRDs, which the garbage collector would otherwise
        # take half a minute to discover.
        settings = f"/api/v1/namespaces/{SETTINGS_NAMESPACE}/configmaps/{SETTINGS_NAME}"
        self._wait_until(lambda: self._serves(settings))
        self._spawn("kube-controller-manager")
        self._spawn("kube-scheduler")

    def _restart(self) -> None:
        request = self._folder / RESTART_REQUEST
        name, downtime = request.read_text().split()
        child = self._children.pop(name)
        child.kill()
        child.wait()
        back_at = time.monotonic() + float(downtime)
        self._wait_until(lambda: time.monotonic() >= back_at)
        self._spawn(name)
        self._wait_until(lambda: self._serves("/readyz"))
        request.unlink()

    def _spawn(self, name: str) -> None:
        flags = programs.flags(self._port, self._kubelet.getsockname()[1])[name]
        self._launch(name, [str(self._binaries / name), *flags], signal.SIGKILL)

    def _spawn_simulators(self) -> None:
        listener = self._kubelet.fileno()
        command = [sys.executable, "-P", "-m", "launcher.sandbox.simulators", str(listener)]
        self._launch(_SIMULATORS, command, signal.SIGTERM, listener)

    def _launch(
        self, name: str, command: list[str], last_signal: signal.Signals, *fds: int
    ) -> None:
        # etcd reads ETCD_* as flags, and refuses to start if one repeats a flag of ours.
        env = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        env.setdefault("GOGC", "200")
        with (self._folder / f"{name}.log").open("ab") as log:
            try:
                self._children[name] = subprocess.Popen(
                    command,
                    cwd=self._folder,
                    env=env,
                    stdout=log,
                    stderr=log,
                    pass_fds=fds,
                    preexec_fn=lambda: processes.signal_when_parent_dies(last_signal),
                )
            except OSError as error:
                raise _Stop(f"cannot run {command[0]}: {error.strerror}") from error

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._told_to_stop or (self._owner and os.getppid() != self._owner):
                raise _Stop
            self._reap()
            time.sleep(_POLL_SECONDS)

    def _reap(self) -> None:
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            for name, child in self._children.items():
                if child.pid == pid:
                    del self._children[name]
                    log = (self._folder / f"{name}.log").read_text(errors="replace")
                    raise _Stop(f"{name} ended: {' '.join(log.splitlines()[-3:])}")

    def _serves(self, path: str) -> bool:
        trust = ssl.create_default_context(cafile=self._folder / "ca.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, timeout=2, context=trust)
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            return connection.getresponse().status == 200
        return False

    def _end_children(self) -> None:
        if simulators := self._children.get(_SIMULATORS):
            simulators.terminate()  # It ends the containers that it runs.
            with contextlib.suppress(subprocess.TimeoutExpired):
                simulators.wait(2)
        for child in self._children.values():
            child.kill()
        with contextlib.suppress(ChildProcessError):
            while True:
                processes.kill(processes.descendants(os.getpid()))
                os.wait()


def _free_port() -> int:
    """A port below the ephemeral range, so that no connection takes it during a restart."""
    while True:
        port = random.randrange(20000, 29000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def main(folder: Path, binaries: Path, owner: int) -> None:
    """`owner` is the process to end with, or 0 to run until stopped."""
    os.umask(0o077)
    with (folder / PID_FILE).open("w") as pid_file:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        print(os.getpid(), file=pid_file, flush=True)
        try:
            Supervisor(folder, binaries, owner).run()
        except _Stop as stop:
            print(stop, file=sys.stderr)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
