"""What plan, submit and status say about traffic that leaves NVLink."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.plan.choices import Choices
from launcher.plan.roles import TRAINER
from launcher.render.devices import NO_IPC_LOCK, asks_for_rdma, may_have_rdma, spans_nodes
from launcher.render.engines.transfer import (
    ENFORCEMENT,
    SIDES,
    UCX_NVLINK,
    shares_domains,
    transport_env,
)
from launcher.state.run import Launch
from launcher.status import WARNING
from launcher.words import some


def traffic_notes(launch: Launch) -> tuple[str, ...]:
    """Goes by the seats that the replicas have now."""
    if launch.choices.rendering < 2 or launch.outcome:
        return ()
    shapes = launch.shapes
    transfers = all(r in shapes and shapes[r].gpus and shapes[r].replicas for r in SIDES)
    notes = list(_kv_notes(launch)) if transfers else []
    groups = {r.seat.group for r in launch.replicas.values() if r.seat and r.seat.group}
    off_nvlink = [
        shape
        for shape in shapes.values()
        if (notes and shape.role in SIDES)
        or (spans_nodes(shape) and not shape.claims)
        or (spans_nodes(shape) and shape.role == TRAINER and len(groups) > 1)
    ]
    if bare := [shape.role for shape in off_nvlink if not may_have_rdma(shape)]:
        notes.append(
            f"{WARNING}No RDMA device is requested for {some(bare)}, so what leaves NVLink goes "
            'over TCP, which is far slower. Add your site\'s, such as resources={"rdma/ib": 1}.'
        )
    if NO_IPC_LOCK in launch.choices.options and any(map(asks_for_rdma, shapes.values())):
        notes.append(
            f"{WARNING}The namespace refuses the IPC_LOCK capability, so the pods go without it. "
            "RDMA then needs nodes whose containers have no limit on locked memory."
        )
    return tuple(notes)


def _kv_notes(launch: Launch) -> Iterator[str]:
    """Nothing where every transfer stays on NVLink."""
    if not launch.choices.racked:
        yield "KV transfer goes over the network, as the nodes have no NVLink racks."
        return
    if not shares_domains(launch):
        yield f"{WARNING}No KV transfer between nodes will be on NVLink: {_why_no_domain(launch)}"
        return
    members: dict[int, dict[str, list[str]]] = {}
    for replica in launch.replicas.values():
        if replica.domain:
            members.setdefault(replica.domain, {}).setdefault(replica.role, []).append(replica.name)
    if {role for roles in members.values() for role in roles} != set(SIDES):
        return  # the rest are yet to be seated
    engine, prefill = getattr(launch.workload, "engine", None), launch.shapes["prefill"]
    ucx = (transport_env(launch, prefill) | prefill.settings.env).get(UCX_NVLINK)
    strict = bool(engine) and prefill.settings.env.get(ENFORCEMENT) == "required"
    lone = [roles for roles in members.values() if len(roles) == 1]
    if lone:
        names = some(name for roles in lone for found in roles.values() for name in found)
        what = (
            "No KV transfer will be on NVLink: prefill and decode share no rack's domain"
            if len(lone) == len(members)
            else f"KV transfer will leave NVLink for {names}: the other role is not in that rack"
        )
        failing = strict and any("prefill" in roles for roles in lone)
        fails = f" With {ENFORCEMENT}=required, those requests fail." if failing else ""
        yield f"{WARNING}{what}.{fails} {_how_to_share(launch)}"
    elif len(members) > 1 and not engine:
        yield "KV transfer stays on NVLink only if your router pairs workers of one rack."
    elif len(members) > 1 and not strict:
        yield (
            "The router prefers a decode in the prefill's rack. KV transfer can still cross racks "
            "for very short prompts, under uneven load, and while that decode is down."
        )
    if engine == "trtllm" and ucx == "n":
        yield (
            f"{WARNING}No KV transfer between nodes will be on NVLink: {UCX_NVLINK}=n keeps "
            "TensorRT-LLM from hanging between racks. Where every rack has both roles, "
            f"{ENFORCEMENT}=required does that instead."
        )
    elif engine == "trtllm" and len(members) > 1 and not strict:
        yield f"{WARNING}TensorRT-LLM can hang between racks unless `env` has {UCX_NVLINK}=n."


def _why_no_domain(launch: Launch) -> str:
    workload, node_gpus = launch.workload, launch.choices.node_gpus
    if workload.nvlink in ("replica", "none"):
        return (
            f'nvlink="{workload.nvlink}" gives prefill and decode no domain in common. '
            'Use nvlink="rack".'
        )
    shapes = [launch.shapes[role] for role in SIDES]
    if small := [shape.role for shape in shapes if shape.pods == 1 and shape.gpus < node_gpus]:
        return (
            f"the pods of {some(small)} share nodes, and so join no ComputeDomain. "
            f"Replicas of whole nodes ({node_gpus} GPUs) can join one."
        )
    return "the run has no ComputeDomain."


def _how_to_share(launch: Launch) -> str:
    if launch.workload.exclusive != "none":
        return f'exclusive="{launch.workload.exclusive}" keeps them apart.'
    nodes = launch.pod_count(r for r in launch.replicas.values() if r.role in SIDES)
    size = max(launch.choices.rack_size, Choices.rack_size)  # a rack may have trays out
    if nodes <= size:
        return f'placement="one-rack" keeps them together, in a rack with room for {nodes} nodes.'
    return f"Choose sizes and counts that let each rack of {size} nodes hold both."
