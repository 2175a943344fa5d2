"""Whether Karpenter is at work."""

from launcher.kube.kinds import Kind
from launcher.plan.cluster_info import Read

NODE_POOL = Kind("karpenter.sh/v1", "NodePool")


def is_running(read: Read) -> bool:
    """NodePools that are served but may not be read are taken to exist."""
    return read(NODE_POOL, limit="1") != []
