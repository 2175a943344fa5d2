"""Causes that only an autoscaler, an operator or a gang scheduler knows of: one module each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from launcher.diagnose.stacks import (
    cluster_autoscaler,
    coscheduling,
    dynamo,
    grove,
    jobset,
    kai,
    karpenter,
    kueue,
    lws,
    trainer,
    volcano,
)
from launcher.findings import Finding
from launcher.kube.kinds import Kind
from launcher.kube.snapshot import Snapshot


class Stack(Protocol):
    @property
    def KINDS(self) -> Sequence[Kind]:
        """What `why` should also read."""

    def findings(self, snapshot: Snapshot, now: float) -> Iterable[Finding]: ...


STACKS: tuple[Stack, ...] = (
    dynamo,
    grove,
    lws,
    trainer,
    jobset,
    kueue,
    kai,
    volcano,
    coscheduling,
    cluster_autoscaler,
    karpenter,
)
