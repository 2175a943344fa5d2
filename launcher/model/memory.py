"""A lower bound on the weights that each GPU holds, against its memory."""

from __future__ import annotations

import re
from typing import NamedTuple

from launcher.model.dimensions import Dimensions, least_bits
from launcher.model.worker import Problem, Worker

_USABLE = {"sglang": ("mem-fraction-static", 0.9), "vllm": ("gpu-memory-utilization", 0.92)}


class GpuMemory(NamedTuple):
    bytes: int
    certain: bool
    """No GPU that the role could get has more."""


def memory_problems(worker: Worker, model: Dimensions, gpu: GpuMemory | None) -> list[Problem]:
    if gpu is None:
        return []
    method = worker.flags.text("quantization")
    named = (least_bits(worker.model), method and (least_bits(method) or 4))
    bits = min(filter(None, (model.bits, *named)), default=0)
    weights = _weights_per_gpu(worker, model)
    flag, share = _USABLE.get(worker.engine, ("", 0.9))
    if re.fullmatch(r"0?\.\d+|1(\.0*)?", worker.flags.text(flag)):
        share = float(worker.flags.text(flag))
    needed = weights * (int(bits) or 16) / 8
    if needed <= gpu.bytes * share:
        return []
    # A checkpoint can be quantized without its config.json saying so, as ModelOpt's are.
    least = weights * (min(int(bits), model.bits) or 4) / 8
    offloads = any("offload" in name for name in worker.flags)
    certain = model.known and gpu.certain and worker.engine in _USABLE and not offloads
    text = (
        f"its weights take about {needed / 2**30:.0f} GiB of each GPU's {gpu.bytes / 2**30:.0f} "
        f"GiB, of which the engine uses {share:.0%}"
    )
    return [Problem(text, certain and least > gpu.bytes)]


def _weights_per_gpu(worker: Worker, model: Dimensions) -> float:
    """Counts the large matrices only. Latent attention counts as its output projection."""
    projections = model.heads if model.latent else 2 * (model.heads + model.kv_heads)
    attention = model.layers * model.hidden * model.head_width * projections
    sparse_layers, gated = model.layers - model.dense_layers, 3 * model.hidden
    experts = sparse_layers * gated * model.expert_width * (model.experts + worker.redundant)
    rest = gated * (model.dense_layers * model.dense_width + sparse_layers * model.shared_width)
    rest += model.vocabulary * model.hidden * (1 if model.tied else 2)
    return (attention / worker.tp + experts / worker.expert_gpus + rest / worker.wide) / worker.pp
