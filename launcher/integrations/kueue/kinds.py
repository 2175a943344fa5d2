"""Kueue's kinds and labels."""

from launcher.kube.kinds import Kind

KUEUE = "kueue.x-k8s.io/"
"""The prefix of its labels, annotations and gates."""
KUEUE_VERSIONS = ("v1beta2", "v1beta1")


def kueue_kinds(name: str) -> tuple[Kind, ...]:
    """One of Kueue's kinds in each API version, the newest first."""
    return tuple(Kind(KUEUE + version, name) for version in KUEUE_VERSIONS)
