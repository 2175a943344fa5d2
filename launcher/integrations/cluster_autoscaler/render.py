"""Cluster Autoscaler's ProvisioningRequest: all the nodes or none, with no pods and no quota."""

from __future__ import annotations

from collections.abc import Mapping

from launcher.diagnose.phrases import quote
from launcher.findings import Evidence, Finding
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import condition, dig, holds, parse_time, ref_of
from launcher.kube.snapshot import Snapshot
from launcher.plan.cluster_info import ClusterInfo
from launcher.render.placeholder import (
    placeholder_template,
    placement,
    request_labels,
    request_name,
)
from launcher.render.stack import Provisioner, ProvisionStatus
from launcher.state.run import CapacityRequest, RunState

CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"


class ProvisioningRequests(Provisioner):
    name = "provisioning-request"
    requires = (kinds.PROVISIONING_REQUEST,)
    fallback = "placeholders"
    makes = (kinds.POD_TEMPLATE, kinds.PROVISIONING_REQUEST, kinds.JOB)

    def installed(self, cluster: ClusterInfo) -> bool:
        return super().installed(cluster) and cluster.autoscalers != ("karpenter",)

    def can_ask_for(self, state: RunState, pods: Mapping[str, int]) -> bool:
        """One node group must take them all, and a group is often one rack of one kind of node."""
        roles = [state.roles[name] for name in pods]
        wants = [(bool(role.gpus), placement(state, role)) for role in roles]
        gpus = sum(role.gpus * pods[role.name] for role in roles)
        alike = all(each == wants[0] for each in wants)
        return alike and gpus <= state.choices.rack_size * state.choices.node_gpus

    def objects(self, state: RunState, request: CapacityRequest) -> list[Obj]:
        named = {role: request_name(state, request, role) for role in request.pods}
        templates = [
            kinds.POD_TEMPLATE.new(
                name,
                metadata={"labels": request_labels(request)},
                template=placeholder_template(state, request, role),
            )
            for role, name in named.items()
        ]
        pod_sets = [
            {"podTemplateRef": {"name": name}, "count": request.pods[role]}
            for role, name in named.items()
        ]
        # Templates first: a request that misses one fails for good.
        return [
            *templates,
            kinds.PROVISIONING_REQUEST.new(
                request_name(state, request),
                metadata={"labels": request_labels(request)},
                spec={"provisioningClassName": CLASS, "podSets": pod_sets},
            ),
        ]

    def status(
        self, state: RunState, request: CapacityRequest, snapshot: Snapshot, now: float
    ) -> ProvisionStatus:
        live = snapshot.find(kinds.PROVISIONING_REQUEST, request_name(state, request))
        if live is None:
            return ProvisionStatus("silent")
        if not dig(live, "status", "conditions"):
            # The CRD alone does nothing: the autoscaler needs a flag that is off by default.
            patience = state.policy.timing.gang_grace
            return ProvisionStatus("ignored" if now >= request.asked + patience else "silent")
        count = sum(request.pods.values())
        provisioned = condition(live, "Provisioned")
        for kind in ("Failed", "CapacityRevoked"):
            if holds(live, kind):
                return ProvisionStatus("retry", _not_found(live, condition(live, kind), count))
        if provisioned.get("status") == "False":
            return ProvisionStatus("retry", _not_found(live, provisioned, count))
        if provisioned.get("status") != "True":
            return ProvisionStatus("silent")
        # This says that the cloud took the order. An expired booking cancels no node.
        coming = Finding(
            "nodes-coming",
            f"Cluster Autoscaler has ordered nodes for {count} pods; they are on the way.",
            "Wait. GPU nodes often take 10 to 15 minutes to join.",
            True,
            (_evidence(live, provisioned),),
        )
        return ProvisionStatus("coming", coming, parse_time(provisioned.get("lastTransitionTime")))


def _not_found(live: Obj, said: Obj, count: int) -> Finding:
    return Finding(
        "capacity-not-found",
        f"Cluster Autoscaler could not get nodes for all {count} pods at once: its node groups "
        "are out of stock, backing off, at their limit or of the wrong kind.",
        'Try again later. With autoscaler="placeholders" it says which of these it is.',
        True,
        (_evidence(live, said),),
    )


def _evidence(live: Obj, said: Obj) -> Evidence:
    detail = f"{said['type']}={said['status']} {said.get('reason')}: {said.get('message')}"
    return Evidence(ref_of(live), quote(detail))


COMPONENT = ProvisioningRequests()
