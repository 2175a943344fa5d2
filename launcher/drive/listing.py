"""Every run in a namespace, from a few lists."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from functools import partial

from launcher.cluster.api import Api
from launcher.cluster.detect import if_allowed
from launcher.drive.decide import observe
from launcher.drive.lease import holder_of
from launcher.drive.record import decode
from launcher.drive.report import status_of
from launcher.errors import LauncherError
from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import labels_of, name_of
from launcher.kube.snapshot import Snapshot
from launcher.render.runtimes import RUNTIMES
from launcher.status import Status


def list_runs(api: Api, namespace: str) -> list[Status]:
    records = []
    for obj in api.list(kinds.CONFIG_MAP, namespace, labels=labels.RECORD):
        with contextlib.suppress(LauncherError):  # `status` says why a record cannot be read
            records.append(decode(obj))
    if not records:
        return []
    choices = [record.launch.choices for record in records]
    wanted = {kinds.POD, *(kind for c in choices for kind in RUNTIMES[c.runtime].creates(c))}
    wanted |= {kinds.COMPUTE_DOMAIN for c in choices if c.nvlink != "none"}
    owned: dict[str, dict[Kind, list[Obj]]] = defaultdict(lambda: defaultdict(list))
    for kind in wanted:
        for obj in if_allowed(partial(api.list, kind, namespace, labels=labels.KEY)) or ():
            owned[labels_of(obj)[labels.KEY]][kind].append(obj)
    leases = {name_of(o): o for o in if_allowed(partial(api.list, kinds.LEASE, namespace)) or ()}
    statuses, now = [], api.now()
    for record in sorted(records, key=lambda record: record.launch.name):
        launch, objects = record.launch, owned[record.launch.key]
        pods = objects.pop(kinds.POD, [])
        turn = observe(launch, Snapshot(namespace, pods=pods, objects=objects), (), now)
        driver = holder_of(leases.get(name_of(record.obj)), now)
        statuses.append(status_of(turn, turn.launch.findings, driver))
    return statuses
