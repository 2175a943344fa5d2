"""Removing objects at once, without the grace that a cluster would give them."""

from collections.abc import Iterable

from launcher.cluster.api import Api, path_of
from launcher.cluster.failures import ApiError
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import name_of
from launcher.sandbox.waiting import in_parallel


def delete_all(api: Api, kind: Kind, namespace: str | None = None, **query: str) -> None:
    options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
    api.request("DELETE", path_of(kind, namespace), options, query=query)


def force_delete(api: Api, objects: list[Obj]) -> None:
    in_parallel(lambda obj: api.delete(obj, grace=0), objects)
    _drop_finalizers(api, objects)


def _drop_finalizers(api: Api, objects: Iterable[Obj]) -> None:
    def drop(obj: Obj) -> None:
        metadata = obj["metadata"]
        patch = {"metadata": {"uid": metadata["uid"], "finalizers": None}}
        try:
            api.patch(Kind.of(obj), name_of(obj), metadata.get("namespace"), patch)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise

    in_parallel(drop, [obj for obj in objects if obj["metadata"].get("finalizers")])
