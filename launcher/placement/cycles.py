"""Finding a cycle in a graph of who waits for whom."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple


class Wait(NamedTuple):
    waiter: str
    target: str
    because: str

    def __str__(self) -> str:
        return f"{self.waiter} waits for {self.target} ({self.because})"


def find_cycle(waits: Iterable[Wait]) -> list[Wait]:
    """One cycle, in order, or an empty list."""
    edges = {(wait.waiter, wait.target): wait for wait in waits}
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for waiter, target in edges:
        sorter.add(waiter, target)
    try:
        sorter.prepare()
    except CycleError as error:
        return [edges[pair] for pair in pairwise(reversed(error.args[1]))]
    return []
