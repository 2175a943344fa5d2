"""Runs a page's shell blocks as if in one terminal: exports and `cd` carry over."""

import os
import subprocess
import tempfile


def sh(commands):
    with tempfile.NamedTemporaryFile() as after:
        script = f'{commands}\nenv -0 > "$1"'
        subprocess.run(["bash", "-euo", "pipefail", "-c", script, "sh", after.name], check=True)
        pairs = os.fsdecode(after.read()).split("\0")[:-1]
    os.environ.clear()
    os.environ.update(pair.split("=", 1) for pair in pairs)
    os.chdir(os.environ["PWD"])
