"""What the built-in simulators share."""

import math
import time
from dataclasses import dataclass, field

from launcher.cluster.api import Api
from launcher.kube.kinds import Kind
from launcher.sandbox.controller import Controller, Feed
from launcher.sandbox.settings import Settings


@dataclass
class World:
    api: Api
    settings: Settings
    feeds: dict[Kind, Feed] = field(default_factory=dict)


class Simulator(Controller):
    def __init__(self, world: World) -> None:
        super().__init__(world.api, feeds=world.feeds)
        self.world = world


class Clock:
    """The time of one reconcile. It remembers the earliest moment that is not yet `reached`."""

    def __init__(self) -> None:
        self.now = time.time()
        self._next = math.inf

    def reached(self, moment: float) -> bool:
        if moment > self.now:
            self._next = min(self._next, moment)
        return moment <= self.now

    def wake_in(self, seconds: float) -> None:
        self._next = min(self._next, self.now + seconds)

    @property
    def until_next(self) -> float | None:
        return None if self._next == math.inf else max(self._next - time.time(), 0)
