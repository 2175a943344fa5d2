"""What kube-proxy and CoreDNS do: a Service's name and address lead to its ready endpoints."""

import functools
import random
import re
import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import dig, labels_of, name_of
from launcher.sandbox.network import dns
from launcher.sandbox.network.egress import serve_egress
from launcher.sandbox.network.relay import Relay
from launcher.sandbox.network.router import Router
from launcher.sandbox.programs import API_ADDRESS
from launcher.sandbox.simulators.addresses import cluster_address, identity
from launcher.sandbox.simulators.base import Simulator, World

_ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice")
_INDEXED = re.compile(r".+-\d+")


class Services(Simulator):
    def __init__(self, world: World, router: Router) -> None:
        super().__init__(world)
        self._router = router
        self._relays: dict[str, dict[tuple[str, int], Relay]] = {}

    def setup(self) -> None:
        self._pods = self.world.feeds[kinds.POD]
        serve_egress(self._router, self._is_pod)
        self._services = self.watch(kinds.SERVICE)
        self._slices = self.watch(_ENDPOINT_SLICE, lambda each: [_service_of(each)])
        dns.serve_names(self._router, self._resolve)
        server = urlsplit(self.api.access().host)
        self._router.reserve(API_ADDRESS)
        Relay(
            self._router.listen(API_ADDRESS, 443),
            lambda: socket.create_connection((server.hostname, server.port or 443)),
        )

    def reconcile(self, key: str) -> None:
        """A port is open only while it has a ready endpoint, so that otherwise it refuses."""
        spec = dig(self._services.get(key), "spec", default={})
        wanted = set()
        if (address := spec.get("clusterIP")) not in (None, "", "None"):
            self._router.reserve(address)
            wanted = {(address, p["port"]) for p in spec["ports"] if self._targets(key, p["port"])}
        relays = self._relays.setdefault(key, {})
        for place in relays.keys() - wanted:
            relays.pop(place).close()
        for place in wanted - relays.keys():
            dial = functools.partial(self._dial, key, place[1])
            relays[place] = Relay(self._router.listen(*place), dial)
        if not relays:
            del self._relays[key]

    def _dial(self, key: str, port: int) -> socket.socket:
        if not (targets := self._targets(key, port)):
            raise ConnectionRefusedError
        return self._router.dial(*random.choice(targets))

    def _targets(self, key: str, port: int) -> list[tuple[str, int]]:
        ports = dig(self._services.get(key), "spec", "ports", default=())
        names = [p.get("name", "") for p in ports if (p["port"], p["protocol"]) == (port, "TCP")]
        return [
            (endpoint["addresses"][0], target["port"])
            for endpoint, targets in self._ready(key)
            for target in targets
            if target.get("name", "") in names and "port" in target
        ]

    def _ready(self, key: str) -> Iterator[tuple[Obj, list[Obj]]]:
        """Each ready endpoint, with its ports."""
        for each in self._slices.values():
            if _service_of(each) == key and each["addressType"] == "IPv4":
                for endpoint in each.get("endpoints") or ():
                    if dig(endpoint, "conditions", "ready", default=True):
                        yield endpoint, each.get("ports") or []

    def _resolve(self, name: str) -> list[str]:
        match name.removesuffix(f".svc.{dns.DOMAIN}").split("."):
            case [*_, "local" | "arpa" | "svc"]:
                return []
            case [service, namespace] if name.endswith(dns.DOMAIN):
                return self._addresses(service, namespace)
            case [host, service, namespace] if name.endswith(dns.DOMAIN):
                return self._peer(host, service, namespace)
        ours = {name_of(each) for each in self._services.values()}
        if name.endswith(dns.DOMAIN) or ("." not in name and name in ours):
            return []
        return dns.ask_the_machine(name)

    def _addresses(self, service: str, namespace: str) -> list[str]:
        spec = self._spec(service, namespace)
        if outside := spec.get("externalName"):
            return self._resolve(outside.rstrip("."))
        if spec.get("clusterIP") == "None":
            return [each["addresses"][0] for each, _ in self._ready(f"{namespace}/{service}")]
        return [spec["clusterIP"]] if spec else []

    def _peer(self, host: str, service: str, namespace: str) -> list[str]:
        """Known before the peer is ready, and even before it exists if an index will name it."""
        address = cluster_address(f"{host}.{service}.{namespace}")
        is_host = _INDEXED.fullmatch(host) or self._is_pod(address)
        if not is_host or self._spec(service, namespace).get("clusterIP") != "None":
            return []
        self._router.reserve(address)
        return [address]

    def _spec(self, service: str, namespace: str) -> Obj:
        found = self._services.get(f"{namespace}/{service}")
        spec: Obj = dig(
            found or self.api.get(kinds.SERVICE, service, namespace), "spec", default={}
        )
        if (address := spec.get("clusterIP")) not in (None, "", "None"):
            self._router.reserve(address)  # in case `reconcile` has yet to
        return spec

    def _is_pod(self, address: str) -> bool:
        return any(cluster_address(identity(pod)) == address for pod in self._pods.values())


def _service_of(endpoint_slice: Obj) -> str:
    service = labels_of(endpoint_slice).get("kubernetes.io/service-name", "")
    return f"{endpoint_slice['metadata']['namespace']}/{service}"
