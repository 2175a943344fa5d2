"""Removing objects at once, without the grace that a cluster would give them."""

from collections.abc import Iterable

from launcher.cluster.api import Api, path_of
from launcher.cluster.failures import ignoring
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import name_of
from launcher.kube.pods import is_finished
from launcher.sandbox.waiting import in_parallel

_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def delete_all(api: Api, kind: Kind, namespace: str | None = None, **query: str) -> None:
    options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
    api.request("DELETE", path_of(kind, namespace), options, query=query)


def force_delete(api: Api, objects: list[Obj]) -> None:
    in_parallel(lambda obj: api.delete(obj, grace=0), objects)
    _drop_finalizers(api, objects)


def collect_orphans(api: Api, pods: list[Obj]) -> None:
    """What the pod garbage collector does when a node is gone, without its 40 s of quarantine."""
    reason = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}

    def collect(pod: Obj) -> None:
        where = (kinds.POD, name_of(pod), pod["metadata"]["namespace"])
        failed = {"status": {"phase": "Failed", "conditions": [reason]}}
        if not is_finished(pod):
            with ignoring(404):
                api.patch(*where, failed, how="strategic", subresource="status")
        api.delete(pod, grace=0)

    in_parallel(collect, pods)
    # A Job that has not counted the failure would quietly make the pod again.
    counted = (pod for pod in pods if _JOB_TRACKING not in pod["metadata"].get("finalizers", ()))
    _drop_finalizers(api, counted)


def _drop_finalizers(api: Api, objects: Iterable[Obj]) -> None:
    def drop(obj: Obj) -> None:
        metadata = obj["metadata"]
        patch = {"metadata": {"uid": metadata["uid"], "finalizers": None}}
        with ignoring(404, 409, 422):
            api.patch(Kind.of(obj), name_of(obj), metadata.get("namespace"), patch)

    in_parallel(drop, [obj for obj in objects if obj["metadata"].get("finalizers")])
