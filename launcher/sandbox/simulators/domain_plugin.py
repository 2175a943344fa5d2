"""The ComputeDomain driver's half on the nodes: its kubelet plugin, and the IMEX daemons."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from launcher.cluster.failures import ignoring
from launcher.cluster.informer import key_of
from launcher.kube import kinds
from launcher.kube.claims import claim_keys
from launcher.kube.kinds import Obj
from launcher.kube.labels import CHANNEL_DRIVER, CLIQUE, DOMAIN_UID
from launcher.kube.objects import dig, is_deleting, labels_of, name_of
from launcher.sandbox.addons import predates_gates
from launcher.sandbox.controller import Controller
from launcher.sandbox.simulators.addresses import cluster_address
from launcher.sandbox.simulators.base import Clock, World

_MAX_NODES_PER_CLIQUE = 18
_RETRY_SECONDS = 0.25
# The plugin retries until the kubelet's call times out, so its own reason reaches only its log.
_TIMED_OUT = "rpc error: code = DeadlineExceeded desc = context deadline exceeded"


@dataclass
class Daemon:
    """One node's membership of one domain."""

    node: str
    domain: str
    clique: str
    index: int | None
    """None for a node too many in its clique, whose daemon never registers."""
    joined: float
    pods: dict[str, str] = field(default_factory=dict)
    """Their keys, by UID."""
    saw_everyone: bool = False
    ready: bool = False

    def entry(self) -> Obj:
        return {
            "name": self.node,
            "ipAddress": cluster_address(f"{self.domain}/{self.node}"),
            "cliqueID": self.clique,
            "index": self.index,
            "status": "Ready" if self.ready else "NotReady",
        }


class DomainPlugin:
    """Called by the kubelet, whose pods it wakes when they may go on."""

    def __init__(self, world: World, kubelet: Controller) -> None:
        self.on_change: Callable[[str], None] = lambda domain_key: None
        self._world, self._wake = world, kubelet.enqueue
        self._lock = threading.RLock()
        self._by_node: dict[str, Daemon] = {}
        self._by_domain: dict[str, dict[str, Daemon]] = {}
        self._domain_keys: dict[str, str] = {}
        self._claims = kubelet.watch(kinds.RESOURCE_CLAIM, lambda claim: ())
        self._domains = kubelet.watch(kinds.COMPUTE_DOMAIN, self._index)

    def members(self, domain_uid: str) -> list[Obj]:
        """The domain's `status.nodes`."""
        with self._lock:
            daemons = self._by_domain.get(domain_uid, {}).values()
            return [daemon.entry() for daemon in daemons if daemon.index is not None]

    def prepare(self, pod: Obj, node: Obj, clock: Clock) -> str | None:
        """Why the pod's containers cannot start yet, or None once they can."""
        for key in claim_keys(pod):
            if not (claim := self._claims.get(key)):
                clock.wake_in(0.05)
                return f'resourceclaims.resource.k8s.io "{key.partition("/")[2]}" not found'
            if (uid := _domain_of(claim)) and (why := self._join(pod, node, uid, clock)):
                return why
        return None

    def unprepare(self, pod_uid: str, node: str) -> None:
        with self._lock:
            daemon = self._by_node.get(node)
            if not daemon or pod_uid not in daemon.pods:
                return
            if len(daemon.pods) > 1:
                del daemon.pods[pod_uid]
                return
        self.remove_label(node, daemon.domain)
        with self._lock:
            del daemon.pods[pod_uid]
            del self._by_node[node]
            daemons = self._by_domain[daemon.domain]
            del daemons[node]
            if not daemons:
                del self._by_domain[daemon.domain]
            elif domain := self._domain(daemon.domain):
                self._count(domain, daemons)
        self._changed(daemon.domain)

    def remove_label(self, node: str, domain_uid: str) -> None:
        """Unless the node has moved on to another domain."""
        path = "/metadata/labels/" + DOMAIN_UID.replace("/", "~1")
        steps = [{"op": "test", "path": path, "value": domain_uid}, {"op": "remove", "path": path}]
        with ignoring(404, 422):
            self._world.api.patch(kinds.NODE, node, None, steps, how="json")

    def _join(self, pod: Obj, node: Obj, uid: str, clock: Clock) -> str | None:
        domain = self._domain(uid)
        if not domain or is_deleting(domain):
            clock.wake_in(1)
            return f"ComputeDomain not found: {uid}"
        if domain["metadata"]["namespace"] != pod["metadata"]["namespace"]:
            return "the ResourceClaim's namespace is different than the ComputeDomain's namespace"
        settings, name, pod_uid = self._world.settings, name_of(node), pod["metadata"]["uid"]
        daemon = self._by_node.get(name)
        if daemon and daemon.domain != uid:
            clock.wake_in(_RETRY_SECONDS)
            return _TIMED_OUT
        if not daemon:
            label = {"metadata": {"labels": {DOMAIN_UID: uid}}}
            self._world.api.patch(kinds.NODE, name, None, label)
        with self._lock:
            daemon = self._by_node.get(name) or self._add_daemon(node, domain, clock)
            daemon.pods[pod_uid] = key_of(pod)
            peers = self._by_domain[uid].values()
            may_start = daemon.saw_everyone or settings.domain_mode == "elastic"
            if not daemon.ready and may_start and daemon.index is not None:
                daemon.ready = clock.reached(daemon.joined + settings.behavior(pod).daemon)
                if daemon.ready:
                    self._changed(uid)
                    if predates_gates(settings) and all(peer.ready for peer in peers):
                        self._wake_pods(list(peers))
            awaited = peers if predates_gates(settings) else [daemon]
            return None if all(each.ready for each in awaited) else _TIMED_OUT

    def _add_daemon(self, node: Obj, domain: Obj, clock: Clock) -> Daemon:
        uid, name = domain["metadata"]["uid"], name_of(node)
        daemons = self._by_domain.setdefault(uid, {})
        clique = labels_of(node).get(CLIQUE, "")
        taken = {daemon.index for daemon in daemons.values() if daemon.clique == clique}
        unused = (index for index in range(_MAX_NODES_PER_CLIQUE) if index not in taken)
        daemon = Daemon(name, uid, clique, next(unused, None) if clique else -1, clock.now)
        self._by_node[name] = daemons[name] = daemon
        self._count(domain, daemons)
        self._changed(uid)
        return daemon

    def _count(self, domain: Obj, daemons: dict[str, Daemon]) -> None:
        """In barrier mode, daemons start at a moment when exactly `numNodes` have joined."""
        registered = [daemon for daemon in daemons.values() if daemon.index is not None]
        if len(registered) == domain["spec"].get("numNodes", 0):
            self._wake_pods([daemon for daemon in registered if not daemon.ready])
            for daemon in registered:
                daemon.saw_everyone = True

    def _wake_pods(self, daemons: list[Daemon]) -> None:
        for daemon in daemons:
            for key in daemon.pods.values():
                self._wake(key)

    def _index(self, domain: Obj) -> list[str]:
        self._domain_keys[domain["metadata"]["uid"]] = key_of(domain)
        return []

    def _domain(self, uid: str) -> Obj | None:
        domain = self._domains.get(self._domain_keys.get(uid, ""))
        return domain if domain and domain["metadata"]["uid"] == uid else None

    def _changed(self, uid: str) -> None:
        self.on_change(self._domain_keys[uid])


def _domain_of(claim: Obj) -> str | None:
    for config in dig(claim, "spec", "devices", "config", default=()):
        parameters = dig(config, "opaque", "parameters", default={})
        is_ours = dig(config, "opaque", "driver") == CHANNEL_DRIVER
        if is_ours and parameters.get("kind") == "ComputeDomainChannelConfig":
            return str(parameters.get("domainID"))
    return None
