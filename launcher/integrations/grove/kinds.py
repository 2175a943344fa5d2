"""Grove's kinds and labels."""

from launcher.kube.kinds import Kind

POD_CLIQUE_SET = Kind("grove.io/v1alpha1", "PodCliqueSet")
POD_CLIQUE = Kind("grove.io/v1alpha1", "PodClique")
SCALING_GROUP = Kind("grove.io/v1alpha1", "PodCliqueScalingGroup")
TOPOLOGY_BINDING = Kind("grove.io/v1alpha1", "ClusterTopologyBinding")
POD_GANG = Kind("scheduler.grove.io/v1alpha1", "PodGang")
GROVE_GATE = "grove.io/podgang-pending-creation"
GROVE_CLIQUE = "grove.io/podclique"
GROVE_POD_INDEX = "grove.io/podclique-pod-index"
GROVE_GANG = "grove.io/podgang"
GROVE_BASE_GANG = "grove.io/base-podgang"
GROVE_NAME_LIMIT = 45
"""For the names of a set, a scaling group and a clique together."""
