"""What launcher tells its callers. Every view, and all JSON output, is made from these."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal

from launcher.findings import Finding


class Phase(StrEnum):
    WAITING = "Waiting"
    STARTING = "Starting"
    RUNNING = "Running"
    DEGRADED = "Degraded"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"


State = Literal[
    "planned",
    "waiting",
    "gated",
    "scheduling",
    "scheduled",
    "starting",
    "ready",
    "parked",
    "succeeded",
    "failed",
    "stopped",
]
"""Of a gang, a replica or a pod."""


class _View:
    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `-o json` prints it."""
        plain: dict[str, Any] = _lists(asdict(self))  # type: ignore[call-overload]
        return plain

    def _repr_html_(self) -> str:
        from launcher.display import to_html

        return to_html(self)

    def __str__(self) -> str:
        from launcher.display import to_text

        return to_text(self)


def _lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _lists(item) for key, item in value.items()}
    return [_lists(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Tray:
    """One node of a rack. `role` is set where this run has, or plans, a pod on it."""

    node: str
    state: State | Literal["free", "taken", "out"]
    role: str | None = None


@dataclass(frozen=True)
class Rack:
    name: str
    trays: tuple[Tray, ...]


@dataclass(frozen=True)
class ReplicaStatus:
    """One replica of a role, or one segment of a training job."""

    role: str
    index: int
    state: State
    pods: int
    gpus: int
    rack: str | None
    domain: str | None
    attempt: int
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class GangStatus:
    name: str
    """`base`, or the name of a scaled gang's replica, such as `prefill-2`."""
    state: State
    pods: int
    scheduled: int
    ready: int
    replicas: tuple[ReplicaStatus, ...]


@dataclass(frozen=True)
class Domain:
    name: str
    num_nodes: int
    racks: tuple[str, ...]
    ready_nodes: int = 0


@dataclass(frozen=True)
class Milestone:
    """From `time` (seconds since the epoch) until the next one, the run was doing `activity`."""

    time: float
    activity: str


@dataclass(frozen=True)
class Plan(_View):
    """What a submit would do."""

    name: str
    namespace: str
    kind: str
    pods: int
    gpus: int
    fits_now: bool
    """If not, the racks shown are those that it would use once they are free."""
    choices: dict[str, str]
    """runtime, scheduler, autoscaler, nvlink, domain_mode, discovery and placer."""
    notes: tuple[str, ...]
    """Why each was chosen, and which checks were skipped."""
    racks: tuple[Rack, ...]
    domains: tuple[Domain, ...]
    gangs: tuple[GangStatus, ...]
    order: tuple[str, ...]
    findings: tuple[Finding, ...]
    """What it would have to wait for."""
    commands: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each role's final command, as rank 0 gets it. Without `command`, only the image's `args`."""


@dataclass(frozen=True)
class Status(_View):
    """Where a run stands."""

    name: str
    namespace: str
    kind: str
    phase: Phase
    time: float
    """When this was seen, in seconds since the epoch."""
    submitted: float
    pods: int
    ready: int
    gpus: int
    gangs: tuple[GangStatus, ...]
    racks: tuple[Rack, ...]
    domains: tuple[Domain, ...]
    activity: str
    """What is going on now, in a few words."""
    findings: tuple[Finding, ...]
    timeline: tuple[Milestone, ...]
    notes: tuple[str, ...]
    driver: str | None
    """The process that is driving the launch, if any is."""
    endpoint: str | None
    """A service's URL inside the cluster."""
    port_forward: str | None
    """The command that brings that URL to localhost."""


@dataclass(frozen=True)
class Diagnosis(_View):
    """Why a workload is not running, root cause first. With no findings, nothing is wrong."""

    subject: str
    namespace: str
    summary: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Event:
    """One step of progress, as `on_event` gets it."""

    message: str
    """What changed, in a line; empty when only counts did."""
    status: Status
