"""What must divide evenly for SGLang 0.5.21 or vLLM 0.31.0 to build a model.

TensorRT-LLM's source was not consulted, so nothing is certain for it.
"""

from __future__ import annotations

from collections.abc import Iterator

from launcher.model.dimensions import Dimensions
from launcher.model.worker import Problem, Worker

_VOCABULARY_PADDING = 64
_NO_REDUNDANT_EXPERTS = ("mixtral", "gpt_oss", "llama4_text")
_NO_DP_ATTENTION = ("llama", "mixtral", "qwen2")


def layout_problems(worker: Worker, model: Dimensions) -> list[Problem]:
    if worker.engine == "trtllm":
        found = [*_heads(worker, model), *_expert_count(worker, model)]
        return [Problem(problem.text, False) for problem in found]
    rules = (_heads, _expert_count, _expert_width, _shared_width, _dense_width, _vocabulary)
    return [problem for rule in rules for problem in rule(worker, model)]


def _heads(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    ways = worker.wide if model.family in _NO_DP_ATTENTION else worker.tp
    if model.heads % ways:
        yield Problem(f"its {model.heads} attention heads cannot be split {ways} ways", True)
    elif not model.latent and max(ways, model.kv_heads) % min(ways, model.kv_heads):
        text = f"its {model.kv_heads} KV heads can be neither split nor repeated over {ways} GPUs"
        yield Problem(text, model.known)


def _expert_count(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    vllm, ep = worker.engine == "vllm", worker.ep
    if not model.experts:
        if vllm and ep > 1:
            yield Problem("it has no experts for expert parallelism to spread", model.known)
        return
    if worker.expert_gpus % ep:
        yield Problem(f"ep {ep} does not divide the {worker.expert_gpus} GPUs", bool(model.block))
    if vllm and "enable-eplb" not in worker.flags:
        return  # vLLM gives some GPUs one expert more
    fixed = worker.engine == "sglang" and model.family in _NO_REDUNDANT_EXPERTS
    redundant = 0 if fixed else worker.redundant
    if (model.experts + redundant) % ep:
        flag = "--eplb-config.num_redundant_experts" if vllm else "--ep-num-redundant-experts"
        more = f" and {redundant} redundant ones" if redundant else ""
        yield Problem(
            f"its {model.experts} experts{more} cannot be split {ep} ways",
            model.known or bool(model.experts % ep),
            () if fixed else (flag, str(-model.experts % ep)),
        )


def _expert_width(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    ways = max(worker.expert_gpus // worker.ep, 1)
    for problem in _cut("each expert", model.expert_width, ways, model):
        # vLLM can make its experts' blocks finer.
        mendable = worker.engine == "vllm" and model.expert_width % ways == 0
        excused = mendable or _shared_is_whole(worker)
        yield problem._replace(certain=False) if excused else problem


def _shared_width(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    if worker.engine == "vllm":
        if not _sequence_parallel(worker):
            yield from _cut("the shared expert", model.shared_width, worker.tp, model)
    elif not (worker.all_to_all or _shared_is_whole(worker)):
        flags = ("--moe-a2a-backend", "deepep")
        # With FP4 weights, this runner keeps the shared expert whole.
        unsure = worker.flags.text("moe-runner-backend") == "flashinfer_cutlass"
        for problem in _cut("the shared expert", model.shared_width, worker.wide, model, flags):
            yield problem._replace(certain=False) if unsure else problem


def _dense_width(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    optional = worker.engine == "sglang" and model.experts
    if (optional and worker.flags.text("moe-dense-tp-size") == "1") or _sequence_parallel(worker):
        return
    flags = ("--moe-dense-tp-size", "1") if optional else ()
    yield from _cut("each dense layer", model.dense_width, worker.wide, model, flags)


def _vocabulary(worker: Worker, model: Dimensions) -> Iterator[Problem]:
    padded = model.vocabulary + -model.vocabulary % _VOCABULARY_PADDING
    ways = worker.tp if model.tied or "enable-dp-lm-head" in worker.flags else worker.wide
    if padded % ways:
        yield Problem(
            f"its vocabulary of {model.vocabulary} cannot be split {ways} ways",
            model.known,
            ("--enable-dp-lm-head",) if ways > worker.tp else (),
        )


def _cut(
    part: str, width: int, ways: int, model: Dimensions, flags: tuple[str, ...] = ()
) -> Iterator[Problem]:
    if width % ways:
        yield Problem(f"{part} is {width} wide and cannot be split {ways} ways", model.known, flags)
    elif ways > 1 and model.block and width // ways % model.block:
        text = (
            f"{part} is {width} wide, and split {ways} ways that is {width // ways}, not a "
            f"multiple of the FP8 block of {model.block}"
        )
        yield Problem(text, model.known, flags)


def _sequence_parallel(worker: Worker) -> bool:
    return worker.engine == "vllm" and min(worker.tp, worker.dp, worker.ep) > 1


def _shared_is_whole(worker: Worker) -> bool:
    setting = worker.call.env.get("SGLANG_SHARED_EXPERT_TP1", "")
    return setting.lower() in ("1", "true", "yes", "y")
