"""Fixes to suggest for a refused layout. Each has itself passed the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from launcher.model.worker import Problem, Worker

Judge = Callable[[Worker], list[Problem]]
"""What is wrong with a layout."""

_MOST_NODES = 256


def suggest_fixes(worker: Worker, judge: Judge, node_gpus: int, nodes: int) -> str:
    """`nodes` is the most that one replica can have."""
    sentences = []
    if flags := _fixing_flags(worker, judge):
        sentences.append(f"Add `{' '.join(flags)}` to the args of {worker.role}.")
    most = min(nodes, _MOST_NODES) * node_gpus
    sizes = [*range(1, node_gpus), *range(node_gpus, most + 1, node_gpus)]
    searches = (
        [size for size in sizes if size == worker.gpus],
        [size for size in reversed(sizes) if size < worker.gpus],
        [size for size in sizes if size > worker.gpus],
    )
    found = (next(_working(worker, search, judge, node_gpus), "") for search in searches)
    if layouts := list(filter(None, found)):
        sentences.append(f"The nearest layouts that work: {'; '.join(layouts)}.")
        sentences.append("A size in your own `args` or `command` wins, so change it there too.")
    return " ".join(sentences) or f"No similar layout of up to {most} GPUs works."


def _fixing_flags(worker: Worker, judge: Judge) -> list[str] | None:
    """The flags that leave nothing certain to fail; None if there are none."""
    flags: list[str] = []
    for _ in range(3):  # one flag can call for another
        problems = [problem for problem in judge(worker.given(flags)) if problem.certain]
        if not problems:
            return flags
        flags += [word for problem in problems for word in problem.flags]
    return None


def _working(worker: Worker, sizes: list[int], judge: Judge, node_gpus: int) -> Iterator[str]:
    for gpus in sizes:
        for other in _resized(worker, gpus, node_gpus):
            flags = _fixing_flags(other, judge)
            # Redundant experts make nearly any size work, and are named for the size asked for.
            if flags is None or "redundant" in "".join(flags) or judge(other.given(flags)):
                continue
            split = {"pp": other.pp, "dp": other.dp, "ep": other.given(flags).ep}
            fields = [f"gpus={gpus}", *(f"{k}={v}" for k, v in split.items() if v > 1)]
            yield ", ".join(fields) + (f" with `{' '.join(flags)}`" if flags else "")


def _resized(worker: Worker, gpus: int, node_gpus: int) -> Iterator[Worker]:
    """Layouts of that size, from the most like this one."""
    stage, left = divmod(gpus, worker.pp)
    keeping_dp = max(stage // worker.dp, 1)
    for tp in (worker.tp, keeping_dp) if worker.dp > 1 else (keeping_dp,):
        dp, small, large = stage // tp, *sorted((tp * worker.pp, node_gpus))
        if left or stage % tp or (worker.engine == "vllm" and gpus > node_gpus and large % small):
            continue
        for ep in (stage, 1) if worker.ep > 1 else (1, stage):
            joined = worker.engine != "vllm" and dp > 1 and (ep > 1 or gpus > node_gpus)
            yield replace(worker, tp=tp, dp=dp, ep=ep, dp_attention=joined)
