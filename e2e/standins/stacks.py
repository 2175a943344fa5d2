"""Installing stand-ins on a sandbox, and leaving it bare again."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable

from e2e.standins.base import StandIn
from e2e.standins.crds import kinds_of
from e2e.standins.webhooks import WebhookServer, probe
from launcher.cluster.api import Api
from launcher.cluster.failures import ApiError
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import name_of


class Stacks:
    """Large CRDs are slow to install, so they stay for as long as tests go on asking for them."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._server = WebhookServer()
        self._crds: dict[str, Obj] = {}
        self._running: list[StandIn] = []
        self._registered: tuple[Obj, Obj] | None = None

    def use(self, *standins: StandIn) -> None:
        """Make these the cluster's only stacks. Hooks are called in this order."""
        wanted = {name_of(crd): crd for standin in standins for crd in standin.crds()}
        self.stop()
        self._install(wanted)
        for standin in standins:
            standin.start(self._api)
            self._running.append(standin)
        if hooks := [hook for standin in standins for hook in standin.hooks()]:
            hook, marked = probe(uuid.uuid4().hex)
            self._server.hooks = {hook.name: hook for hook in (*hooks, hook)}
            configuration = self._api.create(self._server.configuration("standins"))
            self._registered = configuration, marked
            _until(lambda: "data" in self._api.create(marked, dry_run=True), "webhooks to be live")

    def stop(self) -> None:
        """End the stand-ins and their webhooks, and fail if any of them crashed."""
        if self._registered:
            (configuration, marked), self._registered = self._registered, None
            self._api.delete(configuration)
            _until(lambda: "data" not in self._api.create(marked, dry_run=True), "webhooks to go")
        running, self._running = self._running, []
        for standin in running:
            standin.stop()
        crashes = [crash for part in (self._server, *running) for crash in part.crashes]
        self._server.crashes.clear()
        assert not crashes, crashes[0]

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self._install({})
            self._server.close()

    def _install(self, wanted: dict[str, Obj]) -> None:
        api = self._api
        unwanted = [crd for name, crd in self._crds.items() if wanted.get(name) != crd]
        for crd in unwanted:
            self._drop_finalizers(crd)
            api.delete(self._crds.pop(name_of(crd)))
        gone = {kind for crd in unwanted for kind in kinds_of(crd)}
        _until(lambda: not any(api.get(kinds.CRD, name_of(c)) for c in unwanted), "CRDs to go")
        _until(lambda: not gone or gone.isdisjoint(api.served()), "discovery to forget CRDs")
        added = set()
        for name, crd in wanted.items():
            # One that the sandbox itself brings is not ours to remove.
            if name not in self._crds and not api.get(kinds.CRD, name):
                api.create(crd)
                self._crds[name] = crd
                added.update(kinds_of(crd))
        _until(lambda: not added or added <= api.served().keys(), "CRDs to be served")

    def _drop_finalizers(self, crd: Obj) -> None:
        kind = kinds_of(crd)[0]
        for obj in self._api.list(kind):
            if obj["metadata"].get("finalizers"):
                patch = {"metadata": {"finalizers": None}}
                try:
                    self._api.patch(kind, name_of(obj), obj["metadata"].get("namespace"), patch)
                except ApiError as error:
                    if error.status != 404:
                        raise


def _until(done: Callable[[], bool], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
