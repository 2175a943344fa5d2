"""A worker's whole command: the layout's flags, less any that the user's `args` override."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from launcher.plan.roles import RolePlan
from launcher.render.engines.flags import Layout, MultinodeFlags, multinode_flags, worker_flags
from launcher.render.engines.spelling import Flags, read_flags, split_flags
from launcher.render.engines.transfer import shares_domains
from launcher.render.stack import Ranks
from launcher.state.run import RunState

_VLLM_SIZES = {
    "tensor-parallel-size": "tp",
    "pipeline-parallel-size": "pp",
    "data-parallel-size": "dp",
}
_DEEPEP_TOKENS = "SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"
_OWN_BALANCING = (
    "data-parallel-external-lb",
    "data-parallel-multi-port-external-lb",
    "data-parallel-rank",
)
# Each of our flags, and the user's flags that the engine refuses beside it.
_CONFLICTS = {
    "enable-dp-lm-head": ("enable-tp-lm-head-all-to-all",),
    "data-parallel-hybrid-lb": (*_OWN_BALANCING, "headless"),
    "data-parallel-size-local": ("data-parallel-external-lb", "data-parallel-rank"),
    "data-parallel-start-rank": ("data-parallel-external-lb", "data-parallel-rank"),
}


def worker_command(
    state: RunState, role: RolePlan, ranks: Ranks
) -> tuple[MultinodeFlags, list[str]]:
    """The multi-node flags, which may need a shell, and every flag before the user's `args`."""
    assert state.policy.engine
    engine, flags = state.policy.engine.name, worker_flags(state.policy.engine, role)
    layout = Layout.of(role)
    if state.choices.rendering < 2:
        joining = multinode_flags(engine, layout, ranks)
        return joining, [*flags, *joining.args]

    own = read_flags(engine, role.settings.args)
    if engine == "vllm":
        given = {short: _size(own, name) for name, short in _VLLM_SIZES.items()}
        layout = replace(layout, **{short: size for short, size in given.items() if size})
    # A flag would override the user's file, which launcher cannot read.
    if "config" not in own:
        final = read_flags(engine, flags) | own
        if engine == "sglang":
            flags += _expert_flags(final, layout.nodes, role.settings.env)
        if engine == "vllm" and shares_domains(state) and "kv-transfer-config" not in own:
            flags.append("--enable-cumem-allocator")  # only such memory crosses nodes on NVLink

    def overridden(name: str) -> bool:
        return name in own or any(own.get(other) for other in _CONFLICTS.get(name, ()))

    joining, kept = multinode_flags(engine, layout, ranks), []
    for name, _, words in split_flags(engine, [*flags, *joining.args]):
        if not overridden(name):
            kept += words
    if engine == "vllm" and not ranks.engine_flags:
        # Dynamo's operator reads the sizes in no other spelling.
        for name in _VLLM_SIZES:
            if _size(own, name) and f"--{name}" not in role.settings.args:
                kept += [f"--{name}", str(own[name])]
    return MultinodeFlags() if overridden("data-parallel-start-rank") else joining, kept


def _expert_flags(final: Flags, nodes: int, env: Mapping[str, str]) -> list[str]:
    """Beside data-parallel attention, SGLang would cut every other layer over all the GPUs."""
    if not final.get("enable-dp-attention") or min(_size(final, f"{p}p-size") for p in "de") < 2:
        return []
    flags = ["--enable-dp-lm-head"]
    if nodes == 1:
        return flags
    flags += ["--moe-dense-tp-size", "1"]
    # DeepEP spreads experts over every GPU, whatever --ep-size says, and suits only some runners.
    if (
        _size(final, "ep-size") == _size(final, "tp-size")
        and final.get("moe-a2a-backend", "deepep") == "deepep"
        and final.get("moe-runner-backend", "auto") in ("auto", "deep_gemm")
    ):
        flags += ["--moe-a2a-backend", "deepep"]
        modes: dict[object, str] = {"prefill": "normal", "decode": "low_latency"}
        if mode := modes.get(final.get("disaggregation-mode")):
            flags += ["--deepep-mode", mode]
        if final.get("deepep-mode", mode) != "normal":
            # A rank's batch must fit DeepEP's low-latency buffer, and by default SGLang's does not.
            batch = _size(env, _DEEPEP_TOKENS) or 128
            flags += ["--max-running-requests", str(batch * _size(final, "dp-size"))]
    return flags


def _size(flags: Mapping[str, object], name: str) -> int:
    """0 where it is not given as a number."""
    text = str(flags.get(name))
    return int(text) if text.isdecimal() and len(text) < 7 else 0
