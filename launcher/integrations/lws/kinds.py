"""LeaderWorkerSet's kinds and labels."""

from launcher.kube.kinds import Kind

LWS = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
