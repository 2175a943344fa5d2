"""Two volume provisioners: shared file systems, and disks that belong to one zone."""

from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import annotations_of, dig, is_deleting, labels_of, name_of
from launcher.sandbox import hardware
from launcher.sandbox.addons import DISK_PROVISIONER, FILE_PROVISIONER
from launcher.sandbox.simulators.base import Clock, Simulator

_PROVISIONERS = (DISK_PROVISIONER, FILE_PROVISIONER)
_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Provisioner(Simulator):
    def setup(self) -> None:
        self._asked_at: dict[tuple[str, str], float] = {}
        self._claims = self.watch(kinds.VOLUME_CLAIM)
        self._volumes = self.watch(kinds.PERSISTENT_VOLUME)

    def reconcile(self, key: str) -> float | None:
        if volume := self._volumes.get(key):
            self._reclaim(volume)
            return None
        claim = self._claims.get(key)
        if not claim or is_deleting(claim) or claim["spec"].get("volumeName"):
            self._asked_at = {k: since for k, since in self._asked_at.items() if k[0] != key}
            return None
        provisioner = annotations_of(claim).get(_WANTED_FROM)
        if provisioner not in _PROVISIONERS or self._volumes.get(f"/{_volume_name(claim)}"):
            return None
        clock, asked = Clock(), (key, claim["metadata"]["uid"])
        if asked not in self._asked_at:
            self._asked_at[asked] = clock.now
            message = f'External provisioner is provisioning volume for claim "{key}"'
            self.record(claim, "Provisioning", message, source=provisioner)
        if clock.reached(self._asked_at[asked] + self.world.settings.behavior(claim).provision):
            self._provision(claim, provisioner)
        return clock.until_next

    def _provision(self, claim: Obj, provisioner: str) -> None:
        spec, name = claim["spec"], _volume_name(claim)
        if not (storage_class := self.api.get(kinds.STORAGE_CLASS, spec["storageClassName"])):
            return
        zonal = provisioner == DISK_PROVISIONER
        if zonal and {"ReadWriteMany", "ReadOnlyMany"} & set(spec["accessModes"]):
            message = (
                f'failed to provision volume with StorageClass "{name_of(storage_class)}": rpc '
                "error: code = InvalidArgument desc = multi-node access modes are not supported"
            )
            self.record(claim, "ProvisioningFailed", message, source=provisioner, warning=True)
            return
        volume = {
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": name_of(storage_class),
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": provisioner, "volumeHandle": name},
        }
        if zonal:
            zone = self._zone(claim, storage_class)
            term = {
                "matchExpressions": [{"key": hardware.ZONE, "operator": "In", "values": [zone]}]
            }
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        metadata = {"annotations": {_PROVISIONED_BY: provisioner}}
        self.api.create(kinds.PERSISTENT_VOLUME.new(name, metadata=metadata, spec=volume))

    def _zone(self, claim: Obj, storage_class: Obj) -> str:
        selected = annotations_of(claim).get(_SELECTED_NODE)
        if selected and (node := self.api.get(kinds.NODE, selected)):
            return labels_of(node).get(hardware.ZONE, hardware.DEFAULT_ZONE)
        allowed = (
            str(expression["values"][0])
            for term in storage_class.get("allowedTopologies") or ()
            for expression in term["matchLabelExpressions"]
            if expression["key"] == hardware.ZONE
        )
        return next(allowed, hardware.DEFAULT_ZONE)

    def _reclaim(self, volume: Obj) -> None:
        if (
            annotations_of(volume).get(_PROVISIONED_BY) in _PROVISIONERS
            and dig(volume, "status", "phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            and not is_deleting(volume)
        ):
            self.api.delete(volume)


def _volume_name(claim: Obj) -> str:
    return f"pvc-{claim['metadata']['uid']}"
