"""What the sandbox has in place of NVIDIA's Dynamo images: the real frontend, and the mocker."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from launcher.sandbox.errors import SandboxError
from launcher.sandbox.install import cached

IMAGES = "nvcr.io/nvidia/ai-dynamo/*"
ENV = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

_REQUIREMENTS = Path(__file__).with_name("dynamo_requirements.txt")
_ENGINE = Path(__file__).with_name("dynamo_engine.py")
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PYTHON = """#!/bin/sh
case "$1 $2" in "-m dynamo.sglang" | "-m dynamo.vllm" | "-m dynamo.trtllm")
    shift 2
    exec {python} -P {engine} {tokenizer} "$@"
esac
exec {python} "$@"
"""
_DOWNLOAD = f"""
import sys, huggingface_hub
for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
    huggingface_hub.hf_hub_download(
        "{_TOKENIZER}", name + ".json", local_dir=sys.argv[1],
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    )
"""


def write_programs(folder: Path) -> Path:
    """Give `folder` the image's `python3`, which starts the mocker when asked for an engine."""
    prefix = environment()
    python, engine, tokenizer = (
        shlex.quote(str(path)) for path in (prefix / "bin/python", _ENGINE, prefix / "tokenizer")
    )
    folder.mkdir(exist_ok=True)
    for name in ("python", "python3"):
        (folder / name).write_text(
            _PYTHON.format(python=python, engine=engine, tokenizer=tokenizer)
        )
        (folder / name).chmod(0o755)
    return folder


def environment() -> Path:
    """Dynamo's own virtual environment, with a tokenizer in it. Installed unless it is cached."""
    key = os.path.realpath(sys.executable), _REQUIREMENTS.read_text(), _DOWNLOAD
    return cached("dynamo", key, "Dynamo", _install)


def _install(prefix: Path, lock: int) -> None:
    def step(what: str, fix: str, python: str | Path, *args: str | Path) -> None:
        done = subprocess.run(
            [python, "-I", *args],
            env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            pass_fds=[lock],
        )
        if done.returncode:
            shutil.rmtree(prefix, ignore_errors=True)
            cause = done.stdout.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
            raise SandboxError(f"Could not {what}: {cause.rstrip('.')}. {fix}")

    python, again = prefix / "bin/python", "Check the network and try again."
    venv = "Install Python's venv module (python3-venv on Debian)."
    pip = ["-m", "pip", "--disable-pip-version-check", "install", "--no-deps", "--no-compile", "-r"]
    step("make an environment for Dynamo", venv, sys.executable, "-m", "venv", prefix)
    step("install Dynamo", again, python, *pip, _REQUIREMENTS)
    step(f"download {_TOKENIZER}'s tokenizer", again, python, "-c", _DOWNLOAD, prefix / "tokenizer")
