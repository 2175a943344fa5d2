"""Run in a pod in place of SGLang, vLLM or TensorRT-LLM: TOKENIZER_FOLDER, then the engine's flags.

It runs in Dynamo's environment, so it imports nothing of launcher.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence


def mocker_flags(tokenizer: str, engine_flags: Sequence[str]) -> list[str] | None:
    """For a mocker with the worker's role and name. None for a rank that follows a leader."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--model", "--model-path", required=True)
    parser.add_argument("--served-model-name")
    parser.add_argument("--disaggregation-mode")
    parser.add_argument("--node-rank", type=int, default=0)
    parser.add_argument("--data-parallel-start-rank", type=int, default=0)
    parser.add_argument("--headless", action="store_true")
    given, _ = parser.parse_known_args(engine_flags)
    if given.node_rank or given.data_parallel_start_rank or given.headless:
        return None
    mode = given.disaggregation_mode
    return [
        f"--model-path={tokenizer}",
        f"--model-name={given.served_model_name or given.model}",
        f"--disaggregation-mode={mode if mode in ('prefill', 'decode') else 'agg'}",
        "--speedup-ratio=100",
    ]


if __name__ == "__main__":
    if flags := mocker_flags(sys.argv[1], sys.argv[2:]):
        os.execv(sys.executable, [sys.executable, "-m", "dynamo.mocker", *flags])
    print("This rank follows its leader, which runs Dynamo's mocker.", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
