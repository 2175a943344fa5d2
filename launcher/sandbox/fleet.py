"""Changing the sandbox's machines, and who occupies them."""

import time
from collections.abc import Iterable, Mapping, Sequence

from launcher.cluster.api import Api
from launcher.errors import InvalidInput
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.labels import CLIQUE
from launcher.kube.nodes import Node
from launcher.kube.objects import annotations_of, dig, labels_of, name_of
from launcher.kube.pods import PodInfo, node_of
from launcher.kube.resources import GPU
from launcher.sandbox import hardware
from launcher.sandbox.cleanup import collect_orphans, delete_all, force_delete
from launcher.sandbox.settings import OTHER_TEAM
from launcher.sandbox.waiting import in_parallel, wait_for


class Fleet:
    """The methods of a Sandbox that act on nodes."""

    api: Api

    def add_rack(
        self,
        name: str,
        nodes: int = 18,
        gpus: int = 4,
        *,
        cpu: int | str = 144,
        memory: str = "900Gi",
        zone: str = hardware.DEFAULT_ZONE,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str | Obj] = (),
        resources: Mapping[str, int | str] | None = None,
        channel: bool = True,
    ) -> list[str]:
        """Add GB200 trays whose clique label is `name`, and return their names.

        They are NAME-01, NAME-02 and so on; calling again adds more trays to the same rack.
        `taints` (`key=value:Effect`) come on top of the GPU taint.
        """
        trays = [
            hardware.tray(
                tray,
                name,
                gpus=gpus,
                cpu=cpu,
                memory=memory,
                zone=zone,
                labels=labels,
                taints=taints,
                resources=resources,
            )
            for tray in self._unused_names(name, nodes)
        ]
        created = in_parallel(self.api.create, trays)
        if channel:
            in_parallel(self.api.create, map(hardware.channel_slice, created))
        return [name_of(node) for node in created]

    def add_nodes(
        self,
        name: str,
        nodes: int = 1,
        gpus: int = 8,
        *,
        cpu: int | str = 192,
        memory: str = "2000Gi",
        arch: str = "amd64",
        zone: str = hardware.DEFAULT_ZONE,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str | Obj] = (),
        resources: Mapping[str, int | str] | None = None,
    ) -> list[str]:
        """Add nodes without multi-node NVLink: no clique label and no channel."""
        machines = [
            hardware.node(
                machine,
                gpus=gpus,
                cpu=cpu,
                memory=memory,
                arch=arch,
                zone=zone,
                labels=labels,
                taints=taints,
                resources=resources,
            )
            for machine in self._unused_names(name, nodes)
        ]
        return [name_of(node) for node in in_parallel(self.api.create, machines)]

    def remove_nodes(self, names: Iterable[str]) -> None:
        """Delete nodes with their devices and pods, and wait until their channels are free."""
        removed = set(names)
        if not removed:
            return
        api = self.api
        slices = [s for s in api.list(kinds.RESOURCE_SLICE) if s["spec"].get("nodeName") in removed]
        in_parallel(api.delete, [*slices, *map(kinds.NODE.new, removed)])

        def vacated() -> bool:
            pods = [pod for pod in self._bound_pods() if node_of(pod) in removed]
            collect_orphans(api, pods)
            return not pods and not any(
                device["pool"] in removed
                for claim in api.list(kinds.RESOURCE_CLAIM)
                for device in dig(claim, "status", "allocation", "devices", "results", default=())
            )

        wait_for("removed nodes to lose their pods and claims", vacated)

    def nodes(self, rack: str | None = None) -> list[str]:
        """The names of a rack's nodes, or of all nodes."""
        return [name_of(node) for node in self._nodes(rack)]

    def fill_rack(
        self,
        rack: str,
        nodes: int | Sequence[str] | None = None,
        *,
        gpus: int | None = None,
        requests: Mapping[str, int | str] | None = None,
    ) -> list[str]:
        """Have another team occupy nodes of a rack, and return their names.

        `nodes` is a count of free nodes, taken from the end of the rack, or their names; the
        default is every free one. Each pod takes `gpus` (all by default) and `requests`. The
        name given to `add_nodes` also serves as `rack`.
        """
        members = {name_of(node): Node.parse(node) for node in self._nodes(rack)}
        occupants = filter(None, map(PodInfo.parse, self._bound_pods()))
        taken = {occupant.node for occupant in occupants if occupant.gpus}
        free = [name for name in members if name not in taken]
        if nodes is None:
            chosen = free
        elif isinstance(nodes, int):
            if not 0 <= nodes <= len(free):
                raise InvalidInput(f"Cannot fill {nodes} nodes of {rack}: {len(free)} are free.")
            chosen = free[len(free) - nodes :]
        elif unknown := [name for name in nodes if name not in members]:
            raise InvalidInput(f"{rack} has no node {unknown[0]}. It has {', '.join(members)}.")
        else:
            chosen = list(nodes)
        pods = [
            _filler(name, {GPU: members[name].gpus if gpus is None else gpus, **(requests or {})})
            for name in chosen
        ]
        in_parallel(self.api.create, pods)
        return chosen

    def free_rack(self, rack: str, nodes: int | Sequence[str] | None = None) -> list[str]:
        """Undo `fill_rack` on that many nodes, on the named ones or on all; return their names."""
        members = set(self.nodes(rack))
        pods = [pod for pod in self.api.list(kinds.POD, OTHER_TEAM) if node_of(pod) in members]
        filled = sorted({pod["spec"]["nodeName"] for pod in pods})
        if isinstance(nodes, int):
            filled = filled[:nodes]
        elif nodes is not None:
            filled = [name for name in filled if name in nodes]
        force_delete(self.api, [pod for pod in pods if node_of(pod) in filled])
        return filled

    def lose_node(self, name: str) -> None:
        """Silence a node's kubelet. Its pods turn unready, are evicted and stay Terminating."""
        lost = {"annotations": {hardware.LOST: str(time.time())}}
        self._patch_node(name, {"metadata": lost}, hardware.UNREACHABLE, tainted=True)

    def restore_node(self, name: str) -> None:
        found = {"annotations": {hardware.LOST: None}}
        self._patch_node(name, {"metadata": found}, hardware.UNREACHABLE, tainted=False)

    def cordon(self, name: str) -> None:
        self._patch_node(name, {"spec": {"unschedulable": True}}, hardware.CORDONED, tainted=True)

    def uncordon(self, name: str) -> None:
        self._patch_node(name, {"spec": {"unschedulable": None}}, hardware.CORDONED, tainted=False)

    def _reset_nodes(self) -> None:
        """Leave only the CPU nodes, as they were at first."""
        wanted = {name: hardware.node(name) for name in hardware.CPU_NODES}
        present = {name_of(node): node for node in self.api.list(kinds.NODE)}
        intact = {n for n in wanted if n in present and _shape(present[n]) == _shape(wanted[n])}
        delete_all(self.api, kinds.RESOURCE_SLICE)
        self.remove_nodes(present.keys() - intact)
        in_parallel(self.api.create, [wanted[name] for name in wanted.keys() - intact])

    def _nodes(self, rack: str | None) -> list[Obj]:
        members = [
            node
            for node in self.api.list(kinds.NODE)
            if rack in (None, labels_of(node).get(CLIQUE, name_of(node).rpartition("-")[0]))
        ]
        if rack and not members:
            raise InvalidInput(f"The sandbox has no rack {rack!r}. Add it with add_rack.")
        return members

    def _unused_names(self, prefix: str, count: int) -> list[str]:
        taken = set(self.nodes())
        prefix = prefix.lower().replace("_", "-")
        names = (f"{prefix}-{number:02}" for number in range(1, count + len(taken) + 1))
        return [name for name in names if name not in taken][:count]

    def _bound_pods(self) -> list[Obj]:
        return self.api.list(kinds.POD, fields="spec.nodeName!=")

    def _patch_node(self, name: str, patch: Obj, key: str, *, tainted: bool) -> None:
        """Returns once the node has, or has lost, the taint that follows from the patch."""
        if not self.api.get(kinds.NODE, name):
            raise InvalidInput(f"The sandbox has no node {name!r}. nodes() lists their names.")
        self.api.patch(kinds.NODE, name, None, patch)

        def settled() -> bool:
            taints = dig(self.api.get(kinds.NODE, name), "spec", "taints", default=())
            return any(taint["key"] == key for taint in taints) == tainted

        wait_for(f"the taints of {name} to change", settled)


def _shape(node: Obj) -> object:
    parsed = Node.parse(node)
    capacity = node["status"]["capacity"]
    return parsed.labels, parsed.taints, parsed.in_service, annotations_of(node), capacity


def _filler(node: str, limits: Mapping[str, int | str]) -> Obj:
    container = {"name": "main", "image": "pause", "resources": {"limits": dict(limits)}}
    return kinds.POD.new(
        "",
        OTHER_TEAM,
        metadata={"generateName": f"training-{node}-"},
        spec={"nodeName": node, "containers": [container], "tolerations": [{"operator": "Exists"}]},
    )
