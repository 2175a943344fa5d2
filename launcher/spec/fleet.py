"""A described fleet, for planning with no cluster."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from launcher.spec.base import Model
from launcher.spec.values import Count, LabelValue, Positive


class Fleet(Model):
    """`Fleet(racks=4)` is four whole NVL72s; `Fleet(racks={"a": 18, "b": 15})` names them."""

    racks: Count | dict[LabelValue, Count] = 1
    """How many racks, or each rack's free nodes."""
    nodes_per_rack: Positive = Field(default=18, le=1024)
    gpus_per_node: Positive = 4
    nvlink: bool = True
    """Whether the racks have multi-node NVLink."""
    domain_mode: Literal["barrier", "elastic"] = "elastic"
