"""What a simulated autoscaler is told. Times are seconds, far shorter than the real ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from launcher.kube.kinds import Obj


@dataclass(frozen=True)
class Pool:
    """A node group or a NodePool of GB200 trays, which fill racks NAME-1, NAME-2 and so on."""

    name: str = "gb200"
    max_nodes: int = 36
    rack_size: int = 18
    labels: dict[str, str] = field(default_factory=dict)
    declares_gpus: bool = True
    """Whether the template of an empty pool lists its GPUs."""
    stock_outs: int = 0
    """How many scale-ups fail before one succeeds."""
    fails_late: bool = True
    """Whether the cloud accepts an order that it cannot fill, and says so only after `boot`."""
    scattered: int = 0
    """How many of the first nodes each land in a rack of their own."""
    boot: float = 0.3
    """From the order until the first node joins, still without GPUs, rack label or channel."""
    stagger: float = 0.01
    """Between one node and the next."""
    equip: float = 0.1
    """For each of: the GPUs, the rack label, the channel."""
    startup_taint: str | None = None
    """New nodes join with it, as `key=value:Effect`. The autoscaler knows that it will go."""
    setup: float = 0.3
    """From the channel until that taint is lifted; `math.inf` is never."""


@dataclass(frozen=True)
class Options:
    pools: tuple[Pool, ...]
    pod_age: float = 0.3
    """How long pods are unschedulable before they count: Karpenter's batch window."""
    backoff: float = 3
    """After a stock-out. Cluster Autoscaler doubles it, up to six times as long."""
    quiet: float = 3
    """How long a pod gets no second event with the same reason."""
    idle: float = 60
    """How long a node is not needed before it is removed."""
    dra: bool = True
    """Whether Cluster Autoscaler considers resource claims."""
    status: bool = True
    """Whether Cluster Autoscaler writes its ConfigMap."""
    provisioning_requests: Literal["absent", "ignored", "served"] = "absent"
    """`ignored` is the CRD without the flag that enables it."""
    booking: float = 6
    """How long a ProvisioningRequest's nodes stay booked."""

    @classmethod
    def parse(cls, stored: Obj) -> Options:
        return replace(cls(**stored), pools=tuple(Pool(**pool) for pool in stored["pools"]))
