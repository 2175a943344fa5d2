"""A pod's first process when code is shipped: unpack, install, then become the command.

This file runs in the user's image, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import base64
import importlib.util
import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path


def main() -> None:
    mount = Path(sys.argv[0]).absolute().parent
    steps = json.loads((mount / "steps.json").read_text())
    scratch = Path(tempfile.mkdtemp(prefix="launcher-"))
    code = scratch / "code"
    unpack(base64.b64decode((mount / "code.tgz.b64").read_bytes()), code)
    if steps["enter"]:
        os.chdir(code)
    python = install(steps["packages"], scratch / "env") if steps["packages"] else sys.executable
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    command = sys.argv[1:]
    if steps["script"]:
        command = [python, *prepare_ranks(), str(code / steps["script"])]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"launcher: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def unpack(content: bytes, folder: Path) -> None:
    folder.mkdir()
    with tarfile.open(fileobj=io.BytesIO(content), encoding="utf-8") as archive:
        if hasattr(tarfile, "data_filter"):
            archive.extraction_filter = tarfile.data_filter
        archive.extractall(folder)


def install(packages: list[str], folder: Path) -> str:
    """Install over the image's packages, which stay visible and untouched. Needs no root."""
    venv.create(folder, symlinks=True)
    python = str(folder / "bin" / "python")
    site = next(folder.glob("lib/*/site-packages"))
    inherited = [path for path in sys.path if path.endswith("-packages")]
    (site / "image.pth").write_text(
        "".join(f"import site; site.addsitedir({path!a})\n" for path in inherited)
    )
    words = [w for p in packages for w in (shlex.split(p) if p.startswith("-") else [p])]
    commands = [["pip", "install", "--disable-pip-version-check", "--no-input", *words]]
    if not importlib.util.find_spec("pip"):
        commands.insert(0, ["ensurepip"])
    for command in commands:
        if status := subprocess.call([python, "-m", *command]):
            print(f"launcher: `packages` was not installed: {command[0]} failed", file=sys.stderr)
            sys.exit(status)
    # Scripts such as torchrun name the image's interpreter, which reads only PYTHONPATH.
    for name, path in (("PYTHONPATH", site), ("PATH", folder / "bin")):
        os.environ[name] = os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
    sys.path.append(str(site))
    return python


def prepare_ranks() -> list[str]:
    """Python's arguments for torchrun. Without torch: none, and its env for one process a pod."""
    if importlib.util.find_spec("torch"):
        return ["-m", "torch.distributed.run"]
    env = os.environ
    env.setdefault("RANK", env.get("LAUNCHER_NODE_RANK", "0"))
    env.setdefault("WORLD_SIZE", env.get("LAUNCHER_NUM_NODES", "1"))
    env.setdefault("LOCAL_RANK", "0")
    env.setdefault("MASTER_ADDR", env.get("LAUNCHER_LEADER_ADDR", "localhost"))
    env.setdefault("MASTER_PORT", env.get("PET_MASTER_PORT", "29500"))
    return []


if __name__ == "__main__":
    main()
