"""What a way of asking for nodes must tell the rest of launcher."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from launcher.findings import Finding
from launcher.kube.kinds import Obj
from launcher.kube.snapshot import Snapshot
from launcher.plan.cluster_info import ClusterInfo
from launcher.plan.revision import Revision
from launcher.render.stack import Component, Setup
from launcher.state.run import CapacityRequest, RunState

IN_SIGHT = "autoscalers"
"""The option that lists the autoscalers seen at submit."""


@dataclass(frozen=True)
class ProvisionStatus:
    """What the autoscaler makes of a request.

    silent: no nodes promised yet. coming: nodes are on their way. retry: this request failed, a
    later one may not. limit: no more nodes will come. ignored: nobody serves this route.
    """

    verdict: Literal["silent", "coming", "retry", "limit", "ignored"]
    finding: Finding | None = None
    progress: float = 0.0
    """When it last showed progress, which is what moves the deadline."""
    refused: int = 0
    """How many of the pods asked for will get no node."""
    held: int = 0
    """How many GPU pods of the request hold a node."""


class Provisioner(Component):
    fallback: str | None = None
    """The route to take if this one is ignored, or keeps failing without saying why."""

    def configure(self, revision: Revision, cluster: ClusterInfo) -> Setup:
        return Setup(options={IN_SIGHT: ",".join(cluster.autoscalers)})

    @abstractmethod
    def objects(self, state: RunState, request: CapacityRequest) -> list[Obj]:
        """What asks for `request.pods`. Each is created once, after those before it."""

    @abstractmethod
    def status(
        self, state: RunState, request: CapacityRequest, snapshot: Snapshot, now: float
    ) -> ProvisionStatus: ...

    def renewal(self, request: CapacityRequest, live: Obj) -> Obj | None:
        """The merge patch that makes a live object last until `request.deadline`, if needed."""
        return None
