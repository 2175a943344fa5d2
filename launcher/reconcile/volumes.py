"""Which volume claims a run must wait for."""

from __future__ import annotations

from launcher.findings import Evidence, Finding
from launcher.kube import kinds
from launcher.kube.objects import dig, is_deleting
from launcher.kube.snapshot import Snapshot
from launcher.render.objects import volumes_of
from launcher.state.run import RunState


def unbound_volume(state: RunState, snapshot: Snapshot) -> Finding | None:
    """A claim that does not exist yet, or that binds by itself and has not.

    One whose class waits for its first pod is never waited for: that would be a deadlock.
    """
    if kinds.VOLUME_CLAIM not in snapshot.objects:
        return None
    for name in volumes_of(state):
        claim = snapshot.find(kinds.VOLUME_CLAIM, name)
        if claim and is_deleting(claim):
            cause = f"Volume claim {name} is being deleted, so no new pod can mount it."
            fix = "Make it again once it has gone, or submit with another claim."
            return Finding("missing-volume", cause, fix, True)
        if dig(claim, "status", "phase") == "Bound":
            continue
        if class_name := dig(claim, "spec", "storageClassName"):
            storage = snapshot.find(kinds.STORAGE_CLASS, class_name)
            if dig(storage, "volumeBindingMode") != "Immediate":
                continue
        said = [
            Evidence(f"PersistentVolumeClaim/{name}", event.get("message", ""))
            for event in snapshot.events
            if dig(event, "involvedObject", "uid") == dig(claim, "metadata", "uid", default="")
        ]
        return Finding(
            "volume-unbound",
            f"Volume claim {name} is not bound yet, so no pod has been created.",
            f"If this lasts, see what its provisioner says: kubectl describe pvc {name}",
            True,
            tuple(said[-2:]),
        )
    return None
