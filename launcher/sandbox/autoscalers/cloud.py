"""The cloud under an autoscaler: it delivers machines late, singly, and in racks of its choice."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from launcher.cluster.api import Api
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.labels import CLIQUE
from launcher.kube.objects import dig, labels_of, name_of
from launcher.kube.resources import GPU
from launcher.sandbox import hardware
from launcher.sandbox.autoscalers.options import Pool

ORDERED, JOINED, HAS_GPUS, HAS_RACK, HAS_CHANNEL, SET_UP = range(6)


@dataclass
class Machine:
    name: str
    pool: str
    rack: str
    ordered: float
    position: int
    """Among the machines that were ordered together."""
    fails: bool
    stage: int = ORDERED
    since: float = 0.0


class Cloud:
    def __init__(self, api: Api, pool_label: str) -> None:
        self.starting: dict[str, Machine] = {}
        self._api, self._pool_label = api, pool_label
        self._orders: Counter[str] = Counter()
        self._made: Counter[str] = Counter()

    def template(self, pool: Pool, name: str = "template", rack: str | None = None) -> Obj:
        """A finished node of the pool. Nobody knows its rack beforehand."""
        labels = pool.labels | {self._pool_label: pool.name}
        node = hardware.tray(name, rack or "", labels=labels)
        if rack is None:
            del node["metadata"]["labels"][CLIQUE]
        node["status"]["allocatable"] = dict(node["status"]["capacity"])
        return node

    def order(self, pool: Pool, count: int, nodes: Collection[Obj], now: float) -> list[Machine]:
        """Empty where the cloud says at once that it is out of stock."""
        self._orders[pool.name] += 1
        fails = self._orders[pool.name] <= pool.stock_outs
        if fails and not pool.fails_late:
            return []
        racks = {name_of(node): labels_of(node).get(CLIQUE) for node in nodes}
        racks |= {machine.name: machine.rack for machine in self.starting.values()}
        filled, machines = Counter(racks.values()), []
        for position in range(count):
            self._made[pool.name] += not fails
            if self._made[pool.name] <= pool.scattered:
                rack = f"{pool.name}-far-{self._made[pool.name]}"
            else:
                usual = (f"{pool.name}-{number}" for number in itertools.count(1))
                rack = next(rack for rack in usual if filled[rack] < pool.rack_size)
            filled[rack] += 1
            name = f"{pool.name}-o{self._orders[pool.name]}n{position + 1:02}"
            machines.append(Machine(name, pool.name, rack, now, position, fails))
        self.starting |= {machine.name: machine for machine in machines}
        return machines

    def advance(self, pool: Pool, now: float) -> list[Machine]:
        """Take each machine's next step if it is due. Returns those that will never come."""
        failed = []
        for machine in [each for each in self.starting.values() if each.pool == pool.name]:
            if machine.fails:
                if now >= machine.ordered + pool.boot:
                    failed.append(self.starting.pop(machine.name))
            elif machine.stage < SET_UP and now >= self._due(pool, machine):
                self._step(pool, machine)
                machine.stage, machine.since = machine.stage + 1, now
        return failed

    def _due(self, pool: Pool, machine: Machine) -> float:
        if machine.stage == ORDERED:
            return machine.ordered + pool.boot + machine.position * pool.stagger
        if machine.stage == HAS_CHANNEL:
            return machine.since + (pool.setup if pool.startup_taint else 0)
        return machine.since + pool.equip

    def _step(self, pool: Pool, machine: Machine) -> None:
        api, where = self._api, (kinds.NODE, machine.name, None)
        taints = [hardware.taint(pool.startup_taint)] if pool.startup_taint else []
        finished = self.template(pool, machine.name)
        if machine.stage == ORDERED:
            del finished["status"]["capacity"][GPU], finished["status"]["allocatable"][GPU]
            finished["spec"]["taints"] += taints
            api.create(finished)
        elif machine.stage == JOINED:
            amounts = {key: finished["status"][key] for key in ("capacity", "allocatable")}
            api.patch(*where, {"status": amounts}, subresource="status")
        elif machine.stage == HAS_GPUS:
            api.patch(*where, {"metadata": {"labels": {CLIQUE: machine.rack}}})
        elif machine.stage == HAS_RACK and (node := api.get(*where)):
            api.create(hardware.channel_slice(node))
        elif taints and (node := api.get(*where)):
            kept = [each for each in dig(node, "spec", "taints", default=()) if each not in taints]
            api.patch(*where, {"spec": {"taints": kept}})

    def remove(self, name: str) -> None:
        for channel in self._api.list(kinds.RESOURCE_SLICE, fields=f"spec.nodeName={name}"):
            self._api.delete(channel)
        self._api.delete(kinds.NODE.new(name))
