"""Reading what rights allow, and remembering what they did not."""

from __future__ import annotations

from launcher.cluster.api import Api
from launcher.cluster.failures import ApiError
from launcher.inspect.catalog import Catalog
from launcher.kube.kinds import Kind, Obj


class Reader:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api, self.namespace = api, namespace
        self.catalog = Catalog(api)
        self.forbidden: set[Kind] = set()
        self._lists: dict[Kind, list[Obj] | None] = {}

    def all(self, kind: Kind) -> list[Obj] | None:
        """In the namespace, or the cluster for kinds that have none. None if it cannot be read."""
        resource = self.catalog.find(kind.api_version, kind.name)
        if resource is None:
            return None
        if resource.kind not in self._lists:
            try:
                found = self.api.list(
                    resource.kind, self.namespace if resource.namespaced else None
                )
            except ApiError as error:
                # An operator that is down takes its conversion webhook, and so its kinds, along.
                if error.status in (0, 401):
                    raise
                if error.status == 403:
                    self.forbidden.add(resource.kind)
                found = None
            self._lists[resource.kind] = found
        return self._lists[resource.kind]
