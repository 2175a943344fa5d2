"""The gang schedulers' kinds, and the keys by which a pod joins a gang or a queue."""

from __future__ import annotations

from launcher.kube.kinds import Kind

COSCHEDULING_GROUP = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup")
COSCHEDULING_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"

VOLCANO_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup")
VOLCANO_QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue")
HYPER_NODE = Kind("topology.volcano.sh/v1alpha1", "HyperNode")
VOLCANO_GROUP_ANNOTATION = "scheduling.k8s.io/group-name"

KAI_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup")
KAI_QUEUE = Kind("scheduling.run.ai/v2", "Queue")
KAI_TOPOLOGY = Kind("kai.scheduler/v1alpha1", "Topology")
KAI_GROUP_ANNOTATION = "pod-group-name"
KAI_QUEUE_LABEL = "kai.scheduler/queue"

KUEUE = "kueue.x-k8s.io/"
"""The prefix of its labels, annotations and gates."""
KUEUE_TOPOLOGY_GATE = KUEUE + "topology"
KUEUE_VERSIONS = ("v1beta2", "v1beta1")


def kueue_kinds(name: str) -> tuple[Kind, ...]:
    """One of Kueue's kinds in each API version, the newest first."""
    return tuple(Kind(KUEUE + version, name) for version in KUEUE_VERSIONS)
