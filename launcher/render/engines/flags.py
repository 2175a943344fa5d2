"""Each engine's command-line flags, for ai-dynamo 1.6.1 with SGLang 0.5.21 and vLLM 0.31.0."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.plan.policy import Engine
from launcher.plan.roles import RolePlan
from launcher.render.stack import Ranks
from launcher.spec.template import literal

BOOTSTRAP_PORT = 30001
_RENDEZVOUS_PORT = 29500
_DATA_PARALLEL_PORT = 13445
_LEADER = "$(LAUNCHER_LEADER_ADDR)"
_RANK = "$(LAUNCHER_NODE_RANK)"
_START_RANK_SCRIPT = 'exec "$$@" --data-parallel-start-rank $$(('


@dataclass(frozen=True)
class Layout:
    """How one replica's GPUs are divided. `tp × pp × dp` is all of them."""

    nodes: int
    node_gpus: int
    tp: int
    pp: int = 1
    dp: int = 1
    ep: int = 1

    @classmethod
    def of(cls, role: RolePlan) -> Layout:
        spec = role.spec
        assert spec is not None
        tp = spec.tensor_parallel(role.pods * role.gpus)
        return cls(role.pods, role.gpus, tp, spec.pp, spec.dp, spec.ep or 1)

    @property
    def copy_gpus(self) -> int:
        """The GPUs of one data-parallel rank."""
        return self.tp * self.pp


@dataclass(frozen=True)
class MultinodeFlags:
    """What joins one pod to the others of its replica."""

    args: tuple[str, ...] = ()
    """Plain arguments, which read the pod's env through `$(NAME)`."""
    shell: str = ""
    """More flags that take arithmetic, as shell source."""

    def around(self, command: Sequence[str]) -> list[str]:
        """`command`, under a shell if one is needed. Its arguments never pass through that."""
        if not self.shell:
            return list(command)
        return ["/bin/sh", "-c", literal(f'exec "$@" {self.shell}'), "sh", *command]


def as_rank_0(words: list[str]) -> list[str]:
    """What rank 0 runs, where `words` are under the shell that `around` adds."""
    if words[:2] == ["/bin/sh", "-c"] and "".join(words[2:3]).startswith(_START_RANK_SCRIPT):
        return [*words[4:], "--data-parallel-start-rank", "0"]
    return words


def multinode_flags(engine: str, layout: Layout, ranks: Ranks) -> MultinodeFlags:
    """None for one node, where an operator adds them, or for TensorRT-LLM, which MPI starts."""
    if layout.nodes == 1 or not ranks.engine_flags or engine == "trtllm":
        return MultinodeFlags()
    nodes = _pairs(nnodes=layout.nodes, node_rank=_RANK)
    if engine == "sglang":
        return MultinodeFlags((*_pairs(dist_init_addr=f"{_LEADER}:{_RENDEZVOUS_PORT}"), *nodes))
    if layout.copy_gpus > layout.node_gpus:
        group = _pairs(
            distributed_executor_backend="mp", master_addr=_LEADER, master_port=_RENDEZVOUS_PORT
        )
        return MultinodeFlags((*group, *nodes, *(() if ranks.leader else ("--headless",))))
    local = layout.node_gpus // layout.copy_gpus
    group = _pairs(
        data_parallel_size_local=local,
        data_parallel_address=_LEADER,
        data_parallel_rpc_port=_DATA_PARALLEL_PORT,
    )
    return MultinodeFlags(
        ("--data-parallel-hybrid-lb", *group),
        shell=f"--data-parallel-start-rank $(({local} * LAUNCHER_NODE_RANK))",
    )


def worker_flags(engine: Engine, role: RolePlan) -> list[str]:
    """The model, the parallelism and the worker's part in disaggregation."""
    assert engine.model and engine.served_name
    mode = role.name if engine.disaggregated else None
    model = {"model_path" if engine.name == "sglang" else "model": literal(engine.model)}
    flags = _pairs(**model, served_model_name=literal(engine.served_name), disaggregation_mode=mode)
    layout = Layout.of(role)
    match engine.name:
        case "sglang":
            return flags + _sglang(layout, mode)
        case "vllm":
            return flags + _vllm(layout, mode)
        case "trtllm":
            return flags + _trtllm(layout, mode, role.settings.args)


def _sglang(layout: Layout, mode: str | None) -> list[str]:
    # Only attention can be data parallel across nodes or beside experts, and SGLang then counts
    # the data-parallel ranks within its tensor-parallel size.
    attention = layout.dp > 1 and (layout.ep > 1 or layout.nodes > 1)
    return _pairs(
        tp_size=layout.tp * layout.dp if attention else layout.tp,
        pp_size=_if_split(layout.pp),
        dp_size=_if_split(layout.dp),
        enable_dp_attention=attention,
        ep_size=_if_split(layout.ep),
        disaggregation_transfer_backend=mode and "nixl",
        disaggregation_bootstrap_port=mode and BOOTSTRAP_PORT,
        host="0.0.0.0",
    )


def _vllm(layout: Layout, mode: str | None) -> list[str]:
    side = "kv_producer" if mode == "prefill" else "kv_consumer"
    transfer = json.dumps({"kv_connector": "NixlConnector", "kv_role": side}, separators=(",", ":"))
    return _pairs(
        tensor_parallel_size=layout.tp,
        pipeline_parallel_size=_if_split(layout.pp),
        data_parallel_size=_if_split(layout.dp),
        enable_expert_parallel=layout.ep > 1,
        kv_transfer_config=mode and transfer,
    )


def _trtllm(layout: Layout, mode: str | None, own_args: Sequence[str]) -> list[str]:
    flags = _pairs(
        tensor_parallel_size=layout.tp * layout.dp,
        pipeline_parallel_size=_if_split(layout.pp),
        expert_parallel_size=_if_split(layout.ep),
        enable_attention_dp=layout.dp > 1,
    )
    # `--trtllm.*` would override the first of these options, and is refused beside the second.
    own_options = ("--extra-engine-args", "--override-engine-args")
    if mode and not any(arg.startswith(own_options) for arg in own_args):
        flags += ["--trtllm.cache_transceiver_config.backend", "DEFAULT"]
    return flags


def _if_split(size: int) -> int | None:
    return size if size > 1 else None


def _pairs(**values: str | int | None) -> list[str]:
    """`--long-flag value`, the only spelling that Dynamo's operator reads. True is a bare flag."""
    flags = []
    for name, value in values.items():
        if value is not None and value is not False:
            flags += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    return flags
