"""Volcano's kinds and labels."""

from launcher.kube.kinds import Kind

VOLCANO_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup")
VOLCANO_QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue")
HYPER_NODE = Kind("topology.volcano.sh/v1alpha1", "HyperNode")
VOLCANO_GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
