"""Deleting the volume claims that a run made with `keep=False`, and no others."""

from __future__ import annotations

import time

from launcher.cluster.api import Api
from launcher.cluster.failures import if_allowed
from launcher.kube import kinds, labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import name_of
from launcher.render.names import is_rendered
from launcher.state.record import Record
from launcher.state.run import RunState

_RELEASE_SECONDS = 10
"""A claim goes a moment after its last pod. One that somebody else mounts is not waited for."""


def disown_kept(api: Api, state: RunState) -> None:
    """Take the run's labels off claims that it now keeps, so that nothing deletes them by label."""
    keeps, unlabel = _keeps(state), dict.fromkeys([labels.RUN, labels.KEY, labels.REVISION])
    for claim in _labelled(api, state) if any(keeps.values()) else ():
        if keeps.get(name_of(claim)):
            patch = {"metadata": {"labels": unlabel}}
            api.patch(kinds.VOLUME_CLAIM, name_of(claim), state.namespace, patch)


def delete_unkept(api: Api, record: Record, deadline: float) -> None:
    state, keeps = record.state, _keeps(record.state)
    disown_kept(api, state)
    # A claim that the workload no longer names is an earlier revision's. Before rendering 2, a
    # revision that kept it left the labels on.
    doomed = {
        name_of(claim): claim
        for claim in _labelled(api, state)
        if name_of(claim) in keeps
        or (state.choices.rendering > 1 and _created(claim) >= _created(record.obj))
    }
    for claim in doomed.values():
        api.delete(claim)
    deadline = min(deadline, time.monotonic() + _RELEASE_SECONDS)
    while doomed and time.monotonic() < deadline:
        time.sleep(0.1)
        doomed = {name_of(c): c for c in _labelled(api, state) if name_of(c) in doomed}


def _keeps(state: RunState) -> dict[str, bool]:
    """By claim. Only a description with a size can say `keep=False`, and they must all agree."""
    used = [volume for role in state.roles.values() for volume in role.settings.volumes]
    kept = {volume.claim for volume in used if volume.size and volume.keep}
    unkept = {volume.claim for volume in used if not volume.keep} - kept
    return {volume.claim: volume.claim not in unkept for volume in used}


def _labelled(api: Api, state: RunState) -> list[Obj]:
    selector = f"{labels.KEY}={state.key}"
    found = if_allowed(lambda: api.list(kinds.VOLUME_CLAIM, state.namespace, labels=selector))
    return [claim for claim in found or () if not is_rendered(claim)]


def _created(obj: Obj) -> str:
    return str(obj["metadata"]["creationTimestamp"])
