"""Reading the signs of NVIDIA's DRA driver and of autoscalers, as far as rights allow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Literal, TypeVar

from launcher.cluster.api import Api, path_of
from launcher.cluster.failures import ApiError
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.nodes import Node
from launcher.kube.objects import dig, name_of

T = TypeVar("T")

_DRIVER_NAMES = "app.kubernetes.io/name in (nvidia-dra-driver-gpu,dra-driver-nvidia-gpu)"
_NODE_POOL = Kind("karpenter.sh/v1", "NodePool")


def if_allowed(read: Callable[[], T]) -> T | None:
    """The result, or None where rights forbid it or the kind is not served."""
    try:
        return read()
    except ApiError as error:
        if error.status in (403, 404):
            return None
        raise


def domain_mode(api: Api, namespace: str) -> tuple[Literal["barrier", "elastic"], str]:
    """The driver's mode, and how that was told. The best witness is its controller."""
    for controller in if_allowed(lambda: api.list(kinds.DEPLOYMENT, labels=_DRIVER_NAMES)) or ():
        if not name_of(controller).endswith("controller"):
            continue
        version = dig(controller, "metadata", "labels", "app.kubernetes.io/version", default="")
        release = f"driver v{version.lstrip('v')}" if version else "the driver"
        if version.lstrip("v").startswith("25.3."):
            return "barrier", f"{release} has no other"
        if "imexdaemonswithdnsnames=false" in _feature_gates(controller):
            return "barrier", f"{release} runs with IMEXDaemonsWithDNSNames=false"
        return "elastic", f"{release} runs with IMEXDaemonsWithDNSNames on"
    spec = {"numNodes": 1, "channel": {"resourceClaimTemplate": {"name": "probe"}}}
    probe = kinds.COMPUTE_DOMAIN.new("", namespace, metadata={"generateName": "probe-"}, spec=spec)
    reply = if_allowed(lambda: api.create(probe, dry_run=True))
    if reply and "allocationMode" not in reply["spec"]["channel"]:
        return "barrier", "the ComputeDomain schema is older than v25.8"
    return "elastic", (
        "assumed, as it is the default since v25.8 and the driver's settings cannot be read; "
        'set domain_mode="barrier" if IMEXDaemonsWithDNSNames is off'
    )


def _feature_gates(controller: Obj) -> str:
    containers = dig(controller, "spec", "template", "spec", "containers")
    env = (entry for container in containers for entry in container.get("env") or ())
    gates = ",".join(entry.get("value", "") for entry in env if entry["name"] == "FEATURE_GATES")
    return gates.replace(" ", "").lower()


def autoscalers(
    api: Api, namespace: str, served: Collection[Kind], nodes: Iterable[Node]
) -> tuple[str, ...]:
    def first(kind: Kind, namespace: str | None, fields: str = "") -> list[Obj] | None:
        query = {"limit": "1", "fieldSelector": fields}
        page = if_allowed(lambda: api.request("GET", path_of(kind, namespace), query=query))
        return None if page is None else page.get("items") or []

    seen = []
    try:
        running = bool(api.get(kinds.CONFIG_MAP, "cluster-autoscaler-status", "kube-system"))
    except ApiError as error:
        if error.status != 403:
            raise
        running = False
    if running or first(kinds.EVENT, namespace, "source=cluster-autoscaler"):
        seen.append("cluster-autoscaler")
    if _NODE_POOL in served and (
        any("karpenter.sh/nodepool" in node.labels for node in nodes)
        or first(_NODE_POOL, None) != []
    ):
        seen.append("karpenter")
    return tuple(seen)
