"""What a closed Launcher leaves open."""

import contextlib
import os
from pathlib import Path

from e2e.support import wait_until
from launcher import Training


def sockets():
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(os.readlink(descriptor))
    return {name for name in found if name.startswith("socket:")}


def test_no_socket_stays_open_and_a_kept_run_still_works(sandbox, launcher):
    sandbox.add_rack("a", 2)
    before = sockets()
    run = launcher.submit(Training(name="t", image="x:1", nodes=2, command=["train"]))
    assert sockets() - before

    launcher.close()
    wait_until(lambda: not sockets() - before, "the sockets to close")

    assert run.wait().phase == "Running"
    list(run.logs())
    assert run.delete()
    wait_until(lambda: not sockets() - before, "the sockets to close again")
