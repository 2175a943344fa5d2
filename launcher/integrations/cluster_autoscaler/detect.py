"""Whether Cluster Autoscaler is at work. It has no kind of its own to go by."""

from launcher.kube.kinds import CONFIG_MAP, EVENT
from launcher.plan.cluster_info import Read

STATUS = "cluster-autoscaler-status"
"""Its ConfigMap in kube-system."""


def is_running(read: Read, namespace: str) -> bool:
    return bool(
        read(CONFIG_MAP, "kube-system", STATUS)
        or read(EVENT, namespace, fieldSelector="source=cluster-autoscaler", limit="1")
    )
