"""The real kubectl, installed into the user's cache on first use, as the servers are."""

import functools
import os
import subprocess
import tempfile

from launcher.sandbox.install import install


@functools.cache
def program():
    return install(("kubernetes-client 1.34.*",)) / "kubectl"


def kubectl(kubeconfig, *args, input=None, expect=0):
    """Fails the test unless the exit code is `expect`; None accepts any."""
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [program(), f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}", *map(str, args)],
            input=input or "",
            capture_output=True,
            text=True,
            env=os.environ | {"KUBERC": "off"},  # the user's own aliases and default flags
        )
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done
