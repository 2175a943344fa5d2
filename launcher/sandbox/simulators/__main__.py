"""Runs the simulators in the sandbox's folder. The argument is the kubelet's listening socket."""

import contextlib
import gc
import importlib
import logging
import os
import queue
import signal
import socket
import sys
import time
from pathlib import Path

from launcher.cluster.api import Api
from launcher.cluster.failures import ApiError
from launcher.cluster.informer import Informer
from launcher.kube import kinds
from launcher.sandbox import processes
from launcher.sandbox.controller import Controller
from launcher.sandbox.programs import KUBECONFIG
from launcher.sandbox.settings import SETTINGS_MAP, SETTINGS_NAME, SETTINGS_NAMESPACE, Settings
from launcher.sandbox.simulators.base import World
from launcher.sandbox.simulators.domain_controller import DomainController
from launcher.sandbox.simulators.kubelet import Kubelet
from launcher.sandbox.simulators.node_lifecycle import NodeLifecycle
from launcher.sandbox.simulators.provisioner import Provisioner
from launcher.sandbox.simulators.server import serve


def main(listener: socket.socket) -> None:
    api = Api(Path(KUBECONFIG).absolute(), manager="sandbox-simulators")
    world = World(api, _first_settings(api))
    kubelet = Kubelet(world).start()
    serve(listener, kubelet)
    built_in = [
        kubelet,
        DomainController(world, kubelet.plugin).start(),
        NodeLifecycle(world).start(),
        Provisioner(world).start(),
    ]
    extras: dict[str, Controller] = {}
    changes: queue.SimpleQueue[Settings | None] = queue.SimpleQueue()
    Informer(
        api,
        kinds.CONFIG_MAP,
        SETTINGS_NAMESPACE,
        fields=f"metadata.name={SETTINGS_NAME}",
        keep=Settings.parse,
        on_change=lambda key, old, new: changes.put(new),
    ).start()
    while settings := changes.get():
        before, world.settings = world.settings, settings
        if settings.domain_mode and not before.domain_mode:
            world.feeds[kinds.COMPUTE_DOMAIN].start()
        _update_extras(world, extras)
        for simulator in built_in:
            simulator.resync()
        api.patch(*SETTINGS_MAP, {"data": {"applied": str(settings.revision)}})


def _first_settings(api: Api) -> Settings:
    while True:
        with contextlib.suppress(ApiError):
            if stored := api.get(*SETTINGS_MAP):
                return Settings.parse(stored)
        time.sleep(0.1)


def _update_extras(world: World, running: dict[str, Controller]) -> None:
    wanted = world.settings.controllers
    for path in running.keys() - wanted.keys():
        running.pop(path).stop()
    for path, options in wanted.items():
        module, _, name = path.partition(":")
        if controller := running.get(path):
            if controller.options != options:
                controller.options = options
                controller.resync()
        elif module.startswith("launcher.sandbox."):
            try:
                build = getattr(importlib.import_module(module), name)
                running[path] = build(world.api, options, world.feeds).start()
            except Exception:
                logging.exception("could not start %s", path)


def _exit(*_: object) -> None:
    processes.kill(processes.descendants(os.getpid()))
    os._exit(0)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    # The copies of a large cluster are millions of objects without cycles; do not keep scanning.
    gc.set_threshold(100_000, 50, 100)
    signal.signal(signal.SIGTERM, _exit)
    main(socket.socket(fileno=int(sys.argv[1])))
