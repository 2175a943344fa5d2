"""Telling a claim on a node's ComputeDomain channel from one on any other device."""

from __future__ import annotations

import re

from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig
from launcher.kube.resources import GPU, pod_requests

CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
CHANNEL_NAME = re.compile("compute-?domain|imex|channel")


def is_channel(claim_spec: Obj) -> bool:
    """Whether the spec of a ResourceClaim asks for a channel."""
    return any(
        choice.get("deviceClassName") == CHANNEL_CLASS
        for request in dig(claim_spec, "devices", "requests", default=())
        for choice in request.get("firstAvailable") or [request.get("exactly") or request]
    )


def seems_to_claim_channel(pod: Obj) -> bool:
    """A guess from the pod alone, for when its claims cannot be read."""
    claims = pod["spec"].get("resourceClaims") or ()
    if any(CHANNEL_NAME.search(str(name)) for claim in claims for name in claim.values()):
        return True
    # launcher gives its own claim such a name. Others may not, but need GPUs to use a channel.
    ours = labels.RUN in dig(pod, "metadata", "labels", default=())
    return bool(claims and not ours and pod_requests(pod["spec"]).get(GPU))


def claim_keys(pod: Obj) -> tuple[str, ...]:
    """`namespace/name` of each ResourceClaim that the pod has so far."""
    made = dig(pod, "status", "resourceClaimStatuses", default=())
    return tuple(
        f"{pod['metadata']['namespace']}/{name}"
        for entry in (*(pod["spec"].get("resourceClaims") or ()), *made)
        if (name := entry.get("resourceClaimName"))
    )


def claim_entry(claim: Obj) -> tuple[str, bool]:
    """A ResourceClaim's key, and whether it is on a channel."""
    metadata = claim["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}", is_channel(claim["spec"])
