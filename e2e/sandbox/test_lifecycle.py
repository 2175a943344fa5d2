"""Starting and ending sandboxes of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.support import pod, ready_pods, wait_until
from launcher.errors import InvalidInput
from launcher.sandbox import Sandbox, SandboxError, processes
from launcher.sandbox.install import BINARIES_SETTING, PROGRAMS
from launcher.sandbox.supervision import supervisor_of

OWNER = """
import signal, threading, time
from launcher.sandbox import Sandbox
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
sandbox = Sandbox(racks=0, execute=True, durations={"pull": 0})
starter = threading.Thread(target=sandbox.start)
starter.start()
starter.join()
print(sandbox.kubeconfig, flush=True)
time.sleep(600)
"""


def command_of(pid):
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_outlives_a_thread_ctrl_c_and_its_api_server_but_not_its_owner(tmp_path):
    env = os.environ | {"KUBECONFIG": str(tmp_path / "config"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=env, process_group=0
    ) as owner:
        try:
            kubeconfig = Path(owner.stdout.readline().strip())
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.stdout.readline() == "interrupted\n"

            sandbox = Sandbox.attach(kubeconfig)
            sandbox.restart_apiserver()
            stray = {"command": ["sh", "-c", "(setsid sleep 601 &); sleep 600"]}
            sandbox.api.create(pod("one", "default", gpus=0, container=stray, nodeName="cpu-1"))
            wait_until(lambda: ready_pods(sandbox.api, "default"))
            supervisor = supervisor_of(kubeconfig.parent)
            wait_until(
                lambda: b"sleep\x00601\x00" in map(command_of, processes.descendants(supervisor))
            )
            family = [supervisor, *processes.descendants(supervisor)]
            assert kubeconfig.parent.stat().st_mode & 0o077 == 0
        finally:
            owner.kill()

    wait_until(lambda: not any(map(command_of, family)))
    assert not list(tmp_path.iterdir())


def test_a_program_that_dies_is_reported_and_nothing_is_left(tmp_path, monkeypatch):
    binaries, scratch = tmp_path / "bin", tmp_path / "tmp"
    binaries.mkdir()
    scratch.mkdir()
    monkeypatch.setenv(BINARIES_SETTING, str(binaries))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with pytest.raises(SandboxError, match="has no executable etcd, kube-apiserver"):
        Sandbox().start()

    for name in PROGRAMS:
        (binaries / name).write_text("#!/bin/sh\necho unknown flag >&2\nexit 1\n")
        (binaries / name).chmod(0o755)
    with pytest.raises(SandboxError, match=r"could not start: .* ended: unknown flag"):
        Sandbox().start()
    assert not list(scratch.iterdir())


def test_macos_is_told_what_to_do(monkeypatch):
    monkeypatch.delenv(BINARIES_SETTING, raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxError, match=f"Linux only.*{BINARIES_SETTING}"):
        Sandbox().start()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"racks": -1}, "from 0 to 256 racks"),
        ({"domain_mode": "auto"}, "'barrier' or 'elastic'"),
        ({"durations": {"pull": "3s"}}, "give seconds"),
        ({"crds": "no-such-folder"}, "Cannot read CRDs from no-such-folder"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message):
    with pytest.raises(InvalidInput, match=message):
        Sandbox(**options)
