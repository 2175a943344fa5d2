"""A described fleet, for planning with no cluster."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import model_validator

from launcher.spec.base import Model
from launcher.spec.values import Count, LabelValue, Positive

MAX_FLEET_NODES = 65536


class Fleet(Model):
    """`Fleet(racks=4)` is four whole NVL72s; `Fleet(racks={"a": 18, "b": 15})` names them."""

    racks: Count | dict[LabelValue, Count] = 1
    """How many racks, or each rack's free nodes."""
    nodes_per_rack: Positive = 18
    gpus_per_node: Positive = 4
    nvlink: bool = True
    """Whether the racks have multi-node NVLink."""
    domain_mode: Literal["barrier", "elastic"] = "elastic"

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        racks = self.racks
        nodes = racks * self.nodes_per_rack if isinstance(racks, int) else sum(racks.values())
        if nodes > MAX_FLEET_NODES:
            raise ValueError(f"{nodes} nodes is over the limit of {MAX_FLEET_NODES}")
        return self
