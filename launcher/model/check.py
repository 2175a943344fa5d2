"""The check as a whole: read each role's command and its model's config, then judge them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from launcher.errors import Refused
from launcher.findings import Finding
from launcher.kube.kinds import Obj
from launcher.model import source
from launcher.model.advice import suggest_fixes
from launcher.model.agreement import disagreements
from launcher.model.command import engine_call
from launcher.model.dimensions import Dimensions
from launcher.model.memory import GpuMemory, memory_problems
from launcher.model.rules import layout_problems
from launcher.model.worker import Problem, Uneven, Worker
from launcher.placement.pool import need_of
from launcher.plan.cluster_info import ClusterInfo
from launcher.render.pods import pod_template
from launcher.render.stack import Ranks
from launcher.spec.template import main_container
from launcher.state.run import RunState
from launcher.text import printable_line

_GPU_MEMORY = "nvidia.com/gpu.memory"  # in MiB, set by GPU Feature Discovery
_OFF = "model_check=False turns this check off."

_Outcome = Finding | str
"""A refusal, or a note."""


def check_model(state: RunState, cluster: ClusterInfo) -> tuple[str, ...]:
    """Notes on what may fail or was not checked. Raises Refused for what is certain to fail."""
    if not state.policy.model_check:
        return ()
    outcomes = list(dict.fromkeys(_outcomes(state, cluster)))
    if refusals := [outcome for outcome in outcomes if isinstance(outcome, Finding)]:
        raise Refused(findings=refusals)
    return tuple(printable_line(str(note)) for note in outcomes)


def _outcomes(state: RunState, cluster: ClusterInfo) -> Iterator[_Outcome]:
    @cache
    def read(model: str, revision: str) -> Dimensions | str:
        if file := state.policy.model_config_file:
            return source.from_file(file)
        return source.from_hub(model, revision or None, offline=cluster.offline)

    workers: dict[str, Worker] = {}
    for role, container in _containers(state):
        skipped = f"The model check was skipped for {role}:"
        if call := engine_call(container):
            try:
                workers[role] = Worker.of(role, call)
            except Uneven as reason:
                yield _refusal(f"{role} cannot start: {reason}.", "Correct its args.")
            except ValueError as reason:
                yield f"{skipped} {reason}."
        elif state.policy.engine or state.policy.model_config_file:
            yield f"{skipped} its command does not plainly run one engine."
    if len(workers) == 2:
        yield from _agreement(workers["prefill"], workers["decode"])
    for role, worker in workers.items():
        gpus, doubt = state.roles[role].replica_gpus, worker.flags.doubt
        for word in worker.joined_words:
            yield f"{role} may not start: {word[:80]!r} is one argument. Split it in two."
        if doubt and worker.gpus < gpus:
            yield f"The model check was skipped for {role}: its layout depends on {doubt[:80]}."
            continue
        if 0 < gpus < worker.tp * worker.pp or 0 < gpus < worker.wide:
            yield f"{role} may not start: its command needs {worker.gpus} GPUs, and it has {gpus}."
        model = read(worker.model, worker.flags.text("revision"))
        if isinstance(model, str):
            hint = "Correct" if state.policy.model_config_file else "Name its config with"
            yield f"The model check was skipped: {model} {hint} model_config_file."
        else:
            yield from _fit(worker, model, state, _gpu_memory(state, role, cluster))


def _containers(state: RunState) -> Iterator[tuple[str, Obj]]:
    """Rank 0's, as it is rendered: a patch can change the command too."""
    for role in ("prefill", "decode"):
        if replica := state.replicas.get(f"{role}-0"):
            gang = state.gangs[replica.gang]
            template = pod_template(state, gang, replica, Ranks("leader"), {}, gated=False)
            yield role, main_container(template)


def _agreement(prefill: Worker, decode: Worker) -> Iterator[_Outcome]:
    problems = disagreements(prefill, decode)
    certain = [p for p in problems if p.certain and not (prefill.flags.doubt or decode.flags.doubt)]
    if certain:
        yield _refusal(
            f"KV transfer from prefill to decode would fail: {_listed(certain)}.",
            "Give both roles the same value; the workload's own `args` go to both.",
        )
    elif problems:
        yield f"KV transfer from prefill to decode may fail: {_listed(problems)}."


def _fit(
    worker: Worker, model: Dimensions, state: RunState, gpu: GpuMemory | None
) -> Iterator[_Outcome]:
    def judge(layout: Worker) -> list[Problem]:
        return layout_problems(layout, model) + memory_problems(layout, model, gpu)

    problems, name = judge(worker), worker.model[:200] or "the model"
    certain = [problem for problem in problems if problem.certain]
    if certain and not worker.flags.doubt:
        choices, role = state.choices, state.roles[worker.role]
        node_gpus = role.gpus if role.pods > 1 and role.gpus else choices.node_gpus
        yield _refusal(
            f"{worker.role} cannot load {name} on {worker.gpus} GPUs: {_listed(certain)}.",
            suggest_fixes(worker, judge, node_gpus, max(choices.rack_size, role.pods)),
        )
    elif problems:
        flags = " ".join(word for problem in problems for word in problem.flags)
        hint = f" `{flags}` in its args may mend that." if flags else ""
        yield f"{worker.role} may fail to load {name}: {_listed(problems)}.{hint}"


def _gpu_memory(state: RunState, role_name: str, cluster: ClusterInfo) -> GpuMemory | None:
    """The most on any node that the role could get."""
    role = state.roles[role_name]
    need, nodes = need_of(role), (cluster.snapshot.nodes or {}).values()
    labels = {n.labels.get(_GPU_MEMORY, "") for n in nodes if n.gpus and need.suits(n)}
    sizes = [int(label) << 20 for label in labels if label.isdecimal() and int(label)]
    if not (sizes and role.gpus):
        return None
    return GpuMemory(max(sizes), len(sizes) == len(labels) and state.choices.autoscaler == "none")


def _listed(problems: list[Problem]) -> str:
    return "; ".join(problem.text for problem in problems)


def _refusal(cause: str, fix: str) -> Finding:
    return Finding("model-mismatch", printable_line(cause), f"{fix} {_OFF}", False)
