"""SGLang's and vLLM's real argument parsers, in an environment of their own."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from launcher.sandbox.install import install

# Without their dependencies, which would bring CUDA.
ENGINES = """
ai-dynamo==1.6.1 ai-dynamo-runtime==1.6.1 sglang==0.5.21 vllm==0.31.0 triton openai-harmony
xgrammar==0.2.7 apache-tvm-ffi==0.1.11 llguidance
"""
LIBRARIES = """
numpy transformers==5.12.1 pydantic==2.13.5 msgspec orjson psutil pybase64 pyzmq requests aiohttp
fastapi uvloop pillow openai partial_json_parser prometheus-client regex cachetools cloudpickle
cbor2 blake3 py-cpuinfo einops sentencepiece setproctitle IPython jsonschema tqdm
"""
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",  # unset, Dynamo looks for a route out
}
PARSE = """
import argparse, json, sys

engine, results = sys.argv[1], []
if engine == "sglang":
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    parse = lambda words: vars(parser.parse_args(words))
else:
    from dynamo.vllm.args import parse_args

    parse = lambda words: vars(parse_args(words).engine_args)
for words in json.load(sys.stdin):
    try:
        results.append(parse(words))
    except (SystemExit, Exception) as error:
        results.append({"refused": repr(error)})
with open(sys.argv[2], "w") as file:
    json.dump(results, file, default=repr, skipkeys=True)
"""


def python():
    torch = install(("pytorch-cpu 2.13.*", "python 3.11.*"))
    digest = hashlib.sha256(f"{torch}{ENGINES}{LIBRARIES}".encode()).hexdigest()[:8]
    prefix = torch.parent.with_name(f"parsers-{digest}")
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            venv = [torch / "python", "-m", "venv", "--system-site-packages", prefix]
            subprocess.run(venv, check=True)
            pip = [prefix / "bin/python", "-m", "pip", "install", "-q", "--only-binary=:all:"]
            subprocess.run([*pip, "--no-compile", *LIBRARIES.split()], check=True)
            subprocess.run([*pip, "--no-compile", "--no-deps", *ENGINES.split()], check=True)
            (prefix / ".complete").touch()
    return prefix / "bin/python"


def parse(engine, command_lines, folder):
    """For each command line, the settings that the engine reads from it, or `refused`."""
    subprocess.run(
        [python(), "-I", "-c", PARSE, engine, folder / "parsed.json"],
        input=json.dumps(command_lines),
        env=os.environ | OFFLINE | {"HOME": str(folder)},
        cwd=folder,
        text=True,
        check=True,
    )
    return json.loads((folder / "parsed.json").read_text())
