"""KAI's kinds and labels."""

from launcher.kube.kinds import Kind

KAI_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup")
KAI_QUEUE = Kind("scheduling.run.ai/v2", "Queue")
KAI_TOPOLOGY = Kind("kai.scheduler/v1alpha1", "Topology")
KAI_GROUP_ANNOTATION = "pod-group-name"
KAI_QUEUE_LABEL = "kai.scheduler/queue"
