"""A training job's function, source folder and packages, turned into plain files and a command."""

from __future__ import annotations

from launcher.errors import InvalidInput
from launcher.spec.workloads import AnyWorkload, Training


def ship(workload: AnyWorkload) -> AnyWorkload:
    if isinstance(workload, Training) and (
        workload.function or workload.workdir or workload.packages
    ):
        raise InvalidInput("Shipping code is not available yet.")
    return workload
