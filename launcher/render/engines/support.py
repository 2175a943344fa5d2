"""The layouts that an engine cannot run, which are refused rather than rendered broken."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.findings import Finding
from launcher.plan.revision import Revision
from launcher.plan.roles import RolePlan
from launcher.render.engines.flags import Layout
from launcher.render.stack import Runtime


def refusals(revision: Revision, runtime: Runtime) -> list[Finding]:
    if not (engine := revision.policy.engine):
        return []
    return [
        Finding("unsupported-stack", f"{role.name}: {cause}", fix, waiting_helps=False)
        for role in revision.roles.values()
        if role.worker
        for cause, fix in _obstacles(engine.name, role, runtime)
    ]


def _obstacles(engine: str, role: RolePlan, runtime: Runtime) -> Iterator[tuple[str, str]]:
    if engine == "trtllm" and role.pods > 1 and not runtime.launches_mpi:
        words = " ".join([*(role.settings.command or ()), *role.settings.args])
        if not role.settings.command or ("dynamo.trtllm" in words and "mpirun" not in words):
            yield (
                f"TensorRT-LLM on {role.pods} nodes is started by MPI over SSH, which the "
                f"{runtime.name} runtime does not set up.",
                'Use runtime="dynamo" on a cluster with the Dynamo operator, keep each replica on '
                'one node, or use engine="sglang" or "vllm".',
            )
    if role.settings.command:
        return
    layout = Layout.of(role)
    if layout.nodes > 1 and not layout.node_gpus:
        yield (
            f"an engine cannot be split over {layout.nodes} nodes with no GPUs.",
            "Give the role GPUs, or use `replicas` instead of `nodes`.",
        )
    elif engine == "vllm":
        yield from _vllm_obstacles(layout)
    elif engine == "trtllm" and layout.dp > 1 and layout.tp > 1:
        yield (
            "TensorRT-LLM's attention is either tensor parallel or data parallel, but tp is "
            f"{layout.tp} and dp is {layout.dp}.",
            f"Set dp={layout.tp * layout.dp}, or leave `dp` out.",
        )


def _vllm_obstacles(layout: Layout) -> Iterator[tuple[str, str]]:
    if layout.ep not in (1, layout.tp * layout.dp):
        yield (
            f"vLLM spreads experts over all of tp × dp = {layout.tp * layout.dp} GPUs, but ep is "
            f"{layout.ep}.",
            f"Set ep={layout.tp * layout.dp}, or leave `ep` out.",
        )
    small, large = sorted((layout.copy_gpus, layout.node_gpus))
    if layout.nodes > 1 and large % small:
        yield (
            f"vLLM cannot lay data-parallel ranks of tp × pp = {layout.copy_gpus} GPUs evenly "
            f"over nodes of {layout.node_gpus}.",
            f"Make tp × pp a divisor or a multiple of {layout.node_gpus}.",
        )
