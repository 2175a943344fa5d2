"""Pod addresses. They follow from names, so a peer's is known before the peer exists."""

import hashlib

from launcher.kube.kinds import Obj


def identity(pod: Obj) -> str:
    spec, metadata = pod["spec"], pod["metadata"]
    if spec.get("hostname") and spec.get("subdomain"):
        return f"{spec['hostname']}.{spec['subdomain']}.{metadata['namespace']}"
    return str(metadata["uid"])


def cluster_address(name: str) -> str:
    """What the API shows and eth0 has. An EndpointSlice may hold no loopback address."""
    return f"10.{_octets(name)}"


def local_address(name: str) -> str:
    """What a container is told instead on a machine that allows no namespaces."""
    return f"127.{_octets(name)}"


def _octets(name: str) -> str:
    return ".".join(str(1 + byte % 254) for byte in hashlib.sha256(name.encode()).digest()[:3])
