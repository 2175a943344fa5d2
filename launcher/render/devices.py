"""What a pod needs to use the network between nodes: RDMA, or NCCL without multi-node NVLink."""

from __future__ import annotations

import re

from launcher.kube.kinds import Obj
from launcher.plan.choices import Choices
from launcher.plan.roles import RolePlan
from launcher.spec.template import CONTAINER

NO_IPC_LOCK = "pods.no-ipc-lock"
"""The option that says that admission refuses the capability."""

# Sites name their own devices: rdma/ib, nvidia.com/mlnxnics, vpc.amazonaws.com/efa, ...
RDMA = re.compile(r"rdma|infiniband|roce(?!ss)|mlnx|mlx|hostdev|(?<![a-z])(ib|efa)(?![a-z])", re.I)


def asks_for_rdma(role: RolePlan) -> bool:
    return any(amount and RDMA.search(name) for name, amount in role.requests.items())


def may_have_rdma(role: RolePlan) -> bool:
    """Also true where a device could come by a way that launcher cannot look into."""
    spec = role.pod_specs[-1]
    networks = any(key.endswith(("/networks", "/interfaces")) for key in role.settings.annotations)
    others = spec.get("resourceClaims") or spec.get("hostNetwork") or "/dev/infiniband" in str(spec)
    return bool(asks_for_rdma(role) or networks or others)


def spans_nodes(role: RolePlan) -> bool:
    """Whether NCCL runs between its pods."""
    pods = role.pods * (role.replicas if role.global_ranks else 1)
    return role.worker and role.gpus > 0 and pods > 1


def device_patch(role: RolePlan, choices: Choices) -> Obj:
    """Laid under the user's settings."""
    container: Obj = {"name": CONTAINER}
    if asks_for_rdma(role) and NO_IPC_LOCK not in choices.options:
        container["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}  # RDMA pins memory
    own_channel = "NVIDIA_IMEX_CHANNELS" in role.settings.env or any(
        spec.get("resourceClaims") for spec in role.pod_specs
    )
    if spans_nodes(role) and not (role.claims_channel or own_channel):
        # On a rack, NCCL would find the fabric up, and fail for want of a channel.
        container["env"] = [{"name": "NCCL_MNNVL_ENABLE", "value": "0"}]
    return {"spec": {"containers": [container]}}
