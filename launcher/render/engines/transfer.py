"""Keeping the KV cache on NVLink: which decode a prefill hands over to, and by what transport."""

from __future__ import annotations

from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.plan.choices import Choices
from launcher.plan.roles import Shape, shapes_of
from launcher.spec.template import CONTAINER
from launcher.spec.workloads import Disaggregated
from launcher.state.run import Launch

SIDES = ("prefill", "decode")
ENFORCEMENT = "DYN_KV_TRANSFER_ENFORCEMENT"
UCX_NVLINK = "UCX_CUDA_IPC_ENABLE_MNNVL"

_SEVERAL_RACKS = "kv.several-racks"
_VOLUME = "launcher-topology"
_FOLDER = "/etc/dynamo/topology"


def transfer_options(service: Disaggregated, choices: Choices) -> dict[str, str]:
    """Settled at submit, so that scaling does not change what a replica is given."""
    if service.engine != "trtllm" or not service.prefill:
        return {}
    shapes = shapes_of(service, choices)
    nodes = sum(shapes[role].pods * shapes[role].replicas for role in SIDES)
    several = nodes > choices.rack_size or service.exclusive != "none"
    return {_SEVERAL_RACKS: "true"} if several else {}


def shares_domains(launch: Launch) -> bool:
    """Whether a prefill and a decode in one rack are in one ComputeDomain."""
    claims = (role in launch.shapes and launch.shapes[role].claims for role in SIDES)
    return launch.choices.nvlink == "rack" and all(claims)


def routes_by_rack(launch: Launch) -> bool:
    """A gang scheduler picks racks only where replicas share no domain, and tells the pods none."""
    choices = launch.choices
    return "prefill" in launch.shapes and choices.racked and choices.placer != "scheduler"


def transfer_patch(launch: Launch, shape: Shape) -> Obj:
    """Laid under the user's settings."""
    if "prefill" not in launch.shapes:
        return {}
    container: Obj = {"name": CONTAINER}
    spec: Obj = {"containers": [container]}
    own = shape.settings.env
    if shape.role == "frontend":
        env = {"DYN_ROUTER_MODE": "kv"} if routes_by_rack(launch) else {}
    else:
        env = transport_env(launch, shape)
        own_topology = own.keys() & {"DYN_KV_TRANSFER_DOMAIN", "DYN_TOPOLOGY_MOUNT_PATH"}
        if routes_by_rack(launch) and not own_topology:
            env |= _routing_env(own.get(ENFORCEMENT, "preferred"))
            # The group stands for the rack, and is known even where the rack's name is not.
            rack = {"path": "rack", "fieldRef": {"fieldPath": f"metadata.labels['{labels.GROUP}']"}}
            spec["volumes"] = [{"name": _VOLUME, "downwardAPI": {"items": [rack]}}]
            container["volumeMounts"] = [{"name": _VOLUME, "mountPath": _FOLDER, "readOnly": True}]
    container["env"] = [{"name": name, "value": value} for name, value in env.items()]
    return {"spec": spec}


def _routing_env(enforcement: str) -> dict[str, str]:
    """Under `required`, a prefill whose rack has no decode still gets requests, and fails them."""
    return {
        "DYN_TOPOLOGY_ENABLED": "true",
        "DYN_TOPOLOGY_MOUNT_PATH": _FOLDER,
        "DYN_KV_TRANSFER_DOMAIN": "rack",
        ENFORCEMENT: enforcement,
        **({"DYN_KV_TRANSFER_PREFERRED_WEIGHT": "1"} if enforcement == "preferred" else {}),
    }


def transport_env(launch: Launch, shape: Shape) -> dict[str, str]:
    if not shares_domains(launch):
        return {UCX_NVLINK: "n"}  # UCX would try a peer that is in no domain of this pod's
    own = shape.settings.env
    match getattr(launch.workload, "engine", None):
        case "vllm":
            return {UCX_NVLINK: "y"}
        case "sglang":
            # The pool of NVLink memory works with neither EFA nor expandable segments.
            allocator = own.get("PYTORCH_CUDA_ALLOC_CONF", "") + own.get("PYTORCH_ALLOC_CONF", "")
            unfit = own.get("MOONCAKE_PROTOCOL") == "efa" or "expandable_segments:True" in allocator
            return {} if unfit else {"SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "True"}
        case "trtllm" if _SEVERAL_RACKS in launch.choices.options:
            # It can hang on a transfer between domains, which only `required` rules out.
            return {} if own.get(ENFORCEMENT) == "required" else {UCX_NVLINK: "n"}
    return {}
