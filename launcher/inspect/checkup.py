"""What `doctor` reports."""

from __future__ import annotations

from dataclasses import dataclass

from launcher.status import Rack, _View


@dataclass(frozen=True)
class MissingRight:
    resource: str
    """As RBAC names it, such as `statefulsets.apps` or `pods/log`."""
    verbs: tuple[str, ...]
    cluster_wide: bool
    required: bool
    """Whether launches fail without it. Otherwise they only know or do less."""
    consequence: str


@dataclass(frozen=True)
class Checkup(_View):
    """What a cluster offers one namespace."""

    namespace: str
    kubernetes: str
    racks: tuple[Rack, ...]
    """Each node is `free`, `taken` or `out`."""
    gpus: int | None
    """None if nodes may not be read."""
    free_gpus: int | None
    """None if other namespaces' pods may not be read."""
    domain_mode: str | None
    """`elastic` or `barrier`; None without NVIDIA's DRA driver."""
    runtimes: tuple[str, ...]
    schedulers: tuple[str, ...]
    autoscalers: tuple[str, ...]
    missing_rights: tuple[MissingRight, ...]
    notes: tuple[str, ...]
    """How the mode was told, and what is amiss with nodes."""
