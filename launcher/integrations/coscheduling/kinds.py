"""Coscheduling's kinds and labels."""

from launcher.kube.kinds import Kind

COSCHEDULING_GROUP = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup")
COSCHEDULING_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
