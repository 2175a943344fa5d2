"""The loop that both autoscalers share."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.nodes import Node
from launcher.kube.objects import annotations_of, condition, dig, is_deleting, labels_of, name_of
from launcher.kube.pods import is_finished, node_of
from launcher.kube.resources import GPU
from launcher.sandbox.autoscalers.cloud import SET_UP, Cloud, Machine
from launcher.sandbox.autoscalers.options import Options, Pool
from launcher.sandbox.autoscalers.packing import Bin, pack, place
from launcher.sandbox.cleanup import delete_all
from launcher.sandbox.controller import Controller

_SCAN_SECONDS = 0.1
# Its copy of a node lags behind its own writes.
_SETTLE_SECONDS = 2


class Autoscaler(Controller):
    source: str
    pool_label: str
    protection: tuple[str, str]
    """The pod annotation that keeps a node."""
    eviction: tuple[str, str]
    """The reason and message of the event for a pod that it evicts."""

    def setup(self) -> None:
        self.cloud = Cloud(self.api, self.pool_label)
        self.nodes = self.watch(kinds.NODE, lambda _: ())
        self.pods = self.watch(kinds.POD, lambda _: ())
        self.backoff_until: dict[str, float] = {}
        """The pools that are left alone after a stock-out."""
        self._first_seen: dict[str, float] = {}
        self._told: dict[tuple[str, str], float] = {}
        self._idle_since: dict[str, float] = {}
        self.config, self.now = Options.parse(self.options), time.time()
        self.publish()
        self.enqueue("loop")

    def teardown(self) -> None:
        # A client would conclude from its events that it still runs.
        for namespace in ("default", "kube-system"):
            delete_all(self.api, kinds.EVENT, namespace, fieldSelector=f"source={self.source}")

    def reconcile(self, key: str) -> float:
        self.config, self.now = Options.parse(self.options), time.time()
        for pool in self.config.pools:
            if failed := self.cloud.advance(pool, self.now):
                self.out_of_stock(pool, failed)
        for machine in list(self.cloud.starting.values()):
            if machine.stage == SET_UP and self.now > machine.since + _SETTLE_SECONDS:
                del self.cloud.starting[machine.name]
        pods = self.pods.values()
        bins = self._bins(pods)
        self.scale_up(self._unschedulable(pods), bins)
        self._scale_down(bins)
        self.publish()
        return _SCAN_SECONDS

    def scale_up(self, pods: list[Obj], bins: dict[str, Bin]) -> None:
        """Order nodes for the pods that do not fit, and put those that do into their bins."""
        raise NotImplementedError

    def out_of_stock(self, pool: Pool, machines: Sequence[Machine]) -> None:
        raise NotImplementedError

    def publish(self) -> None:
        """Write the autoscaler's own objects."""
        raise NotImplementedError

    def template(self, pool: Pool) -> Node:
        """What a new node is imagined to be."""
        node = self.cloud.template(pool)
        if not pool.declares_gpus:
            del node["status"]["allocatable"][GPU]
        return Node.parse(node)

    def members(self, pool: Pool) -> list[Obj]:
        return [n for n in self.nodes.values() if labels_of(n).get(self.pool_label) == pool.name]

    def size(self, pool: Pool) -> int:
        ordered = {m.name for m in self.cloud.starting.values() if m.pool == pool.name}
        return len(ordered.union(map(name_of, self.members(pool))))

    def estimate(self, pool: Pool, pods: list[Obj]) -> list[Bin]:
        """The new nodes that the pool may add for these pods."""
        room = 0 if self.in_backoff(pool) else pool.max_nodes - self.size(pool)
        return pack(pods, self.template(pool), room) if room > 0 else []

    def in_backoff(self, pool: Pool) -> bool:
        return self.now < self.backoff_until.get(pool.name, 0)

    def tell(self, pod: Obj, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an event, unless the pod had one with that reason a moment ago."""
        key = (pod["metadata"]["uid"], reason)
        if self.now >= self._told.get(key, 0) + self.config.quiet:
            self._told[key] = self.now
            self.record(pod, reason, message, source=self.source, warning=warning)

    def _unschedulable(self, pods: list[Obj]) -> list[Obj]:
        pending = {
            pod["metadata"]["uid"]: pod
            for pod in pods
            if not (node_of(pod) or is_deleting(pod) or dig(pod, "status", "nominatedNodeName"))
            and condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        }
        self._first_seen = {uid: self._first_seen.get(uid, self.now) for uid in pending}
        # A burst of pods is taken as one batch, for ten times the window at the most.
        ages = [self.now - seen for seen in self._first_seen.values()]
        ripe = ages and (min(ages) >= self.config.pod_age or max(ages) >= 10 * self.config.pod_age)
        return sorted(pending.values(), key=name_of) if ripe else []

    def _bins(self, pods: list[Obj]) -> dict[str, Bin]:
        """Every node, those on order included, with its pods."""
        bins = {name_of(node): Bin(Node.parse(node)) for node in self.nodes.values()}
        for pool in self.config.pools:
            if ordered := [m.name for m in self.cloud.starting.values() if m.pool == pool.name]:
                template = self.template(pool)
                bins |= {name: Bin(replace(template, name=name)) for name in ordered}
        for pod in pods:
            if (found := bins.get(node_of(pod) or "")) and not is_finished(pod):
                found.add(pod)
        return bins

    def _scale_down(self, bins: dict[str, Bin]) -> None:
        members = [name_of(node) for pool in self.config.pools for node in self.members(pool)]
        unneeded = [
            name
            for name in members
            if name in bins and name not in self.cloud.starting and self._is_unneeded(name, bins)
        ]
        self._idle_since = {name: self._idle_since.get(name, self.now) for name in unneeded}
        due = [name for name in unneeded if self.now >= self._idle_since[name] + self.config.idle]
        # Empty nodes go first; others one at a time, as each moves pods onto the rest.
        for name in [name for name in due if not bins[name].pods] or due[:1]:
            del self._idle_since[name]
            self.cloud.remove(name)
            for pod in bins[name].pods:
                if node_of(pod):
                    self.tell(pod, *self.eviction)
                    self.api.delete(pod, grace=0)

    def _is_unneeded(self, name: str, bins: dict[str, Bin]) -> bool:
        own, (key, value) = bins[name], self.protection
        if 2 * own.used[GPU] >= max(own.node.allocatable.get(GPU, 0), 1):
            return False
        if not own.pods:
            return True
        if any(annotations_of(pod).get(key) == value or not node_of(pod) for pod in own.pods):
            return False
        others = [Bin(b.node, list(b.pods), b.used.copy()) for b in bins.values() if b is not own]
        return all(
            pod["metadata"].get("ownerReferences") and place(pod, others) for pod in own.pods
        )
