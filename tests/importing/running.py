"""Running a pod's command for real, with stubs for the programs that it starts."""

import os
import subprocess

from launcher.sandbox.simulators.inputs import environment, expand

PROGRAMS = ("python3", "serve", "join", "train", "wait-for")


def command_line(pod, folder, container=None):
    """The words that the program is finally started with."""
    for name in PROGRAMS:
        stub = folder / name
        stub.write_text(f'#!/bin/sh\nprintf "%s\\0" {name} "$@" >> "$SEEN"\n')
        stub.chmod(0o755)
    container = container or pod["spec"]["containers"][0]
    secret = {"data": {"token": ""}}
    env = environment(pod, container, lambda kind, name: secret)
    words = [expand(word, env) for word in (*container["command"], *container.get("args", ()))]
    seen = folder / "seen"
    seen.write_text("")
    env |= {"PATH": f"{folder}{os.pathsep}{os.defpath}", "SEEN": str(seen)}
    subprocess.run(words, env=env, cwd=folder, check=True, timeout=60)
    return seen.read_text().split("\0")[:-1]
