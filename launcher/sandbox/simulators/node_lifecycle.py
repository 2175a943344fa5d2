"""What the node lifecycle controller does about lost and cordoned nodes."""

from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.nodes import Taint
from launcher.kube.objects import (
    annotations_of,
    condition,
    dig,
    format_time,
    holds,
    is_deleting,
    name_of,
)
from launcher.kube.pods import is_finished, node_of
from launcher.sandbox.hardware import CORDONED, LOST, UNREACHABLE, ready_condition
from launcher.sandbox.simulators.base import Clock, Simulator


def is_lost(node: Obj) -> bool:
    return LOST in annotations_of(node)


class NodeLifecycle(Simulator):
    workers = 4

    def setup(self) -> None:
        self._nodes = self.watch(kinds.NODE)
        self._pods = self.watch(kinds.POD, self._lost_node_of)

    def _lost_node_of(self, pod: Obj) -> list[str]:
        node = self._nodes.get(key := f"/{node_of(pod)}")
        return [key] if node and is_lost(node) else []

    def reconcile(self, key: str) -> float | None:
        if not (node := self._nodes.get(key)):
            return None
        clock, lost = Clock(), is_lost(node)
        if lost != (condition(node, "Ready").get("reason") == "NodeStatusUnknown"):
            status = {"conditions": [ready_condition(lost=lost)]}
            node = self.api.patch_status(node, status, how="strategic")
        if lost:
            since = float(annotations_of(node)[LOST])
            for pod in self._pods.values():
                if node_of(pod) == name_of(node) and not is_finished(pod):
                    self._strand(pod, since, clock)
        self._update_taints(node, lost, clock)
        return clock.until_next

    def _strand(self, pod: Obj, since: float, clock: Clock) -> None:
        if holds(pod, "Ready"):
            self._set_condition(pod, clock, type="Ready", status="False")
            self.record(
                pod, "NodeNotReady", "Node is not ready", source="node-controller", warning=True
            )
        tolerations = pod["spec"].get("tolerations") or ()
        for_ever = [each for each in tolerations if "tolerationSeconds" not in each]
        if is_deleting(pod) or Taint(UNREACHABLE, "", "NoExecute").tolerated_by(for_ever):
            return
        # The real taint eviction controller runs too, and honours tolerationSeconds.
        if clock.reached(since + self.world.settings.behavior(pod).eviction):
            self._set_condition(
                pod,
                clock,
                type="DisruptionTarget",
                status="True",
                reason="DeletionByTaintManager",
                message="Taint manager: deleting due to NoExecute taint",
            )
            self.api.delete(pod)

    def _set_condition(self, pod: Obj, clock: Clock, **fields: str) -> None:
        changed = fields | {"lastTransitionTime": format_time(clock.now)}
        self.api.patch_status(pod, {"conditions": [changed]}, how="strategic")

    def _update_taints(self, node: Obj, lost: bool, clock: Clock) -> None:
        wanted = {(UNREACHABLE, "NoSchedule"), (UNREACHABLE, "NoExecute")} if lost else set()
        if dig(node, "spec", "unschedulable"):
            wanted.add((CORDONED, "NoSchedule"))
        taints = dig(node, "spec", "taints", default=[])
        kept = [
            taint
            for taint in taints
            if taint["key"] not in (UNREACHABLE, CORDONED)
            or (taint["key"], taint["effect"]) in wanted
        ]
        added = [
            {"key": key, "effect": effect, "timeAdded": format_time(clock.now)}
            for key, effect in sorted(wanted - {(t["key"], t["effect"]) for t in kept})
        ]
        if kept + added != taints:
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            patch = {"metadata": unchanged, "spec": {"taints": kept + added}}
            self.api.patch(kinds.NODE, name_of(node), None, patch)
