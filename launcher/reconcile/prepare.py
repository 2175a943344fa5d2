"""From a workload and a cluster to a run that can work, or a refusal. Pure."""

from __future__ import annotations

from dataclasses import replace

from launcher.diagnose.shortage import explain_shortage
from launcher.errors import Refused
from launcher.findings import Finding
from launcher.integrations import PROVISIONERS
from launcher.kube.snapshot import Snapshot
from launcher.placement.fit import emptied
from launcher.placement.hardware import read_fleet
from launcher.placement.pool import need_of
from launcher.placement.quota import Budget
from launcher.placement.refusals import never_fits, wait_cycle
from launcher.plan.choices import Choices
from launcher.plan.cluster_info import ClusterInfo
from launcher.plan.kinds import kind_of
from launcher.plan.revision import compile_workload
from launcher.reconcile.choose import choose_stack
from launcher.reconcile.preview import Preview
from launcher.render.stack import IN_SIGHT
from launcher.spec.workloads import AnyWorkload
from launcher.state.run import RunState
from launcher.text import some


def prepare(workload: AnyWorkload, name: str, cluster: ClusterInfo) -> tuple[RunState, Preview]:
    """The run with no racks yet, and the same run placed on paper."""
    snapshot = cluster.snapshot
    provisioner = _provisioner(workload, cluster)
    choices = read_fleet(workload, cluster, can_grow=provisioner != "none")
    choices = _with_provisioner(choose_stack(workload, choices, cluster), provisioner, cluster)
    choices = replace(choices, notes=(*kind_of(workload).notes(workload, choices), *choices.notes))
    state = RunState(snapshot.namespace, name, compile_workload(workload, choices))
    state.sync_replicas()
    refuse(Budget(state, snapshot).exceeded(state.replicas.values()))
    preview = Preview(state, snapshot)
    if not preview.fits_now:
        finding = _no_node_suits(state, snapshot) or never_fits(state, snapshot)
        refuse(finding and _with_uncounted_gpus(finding, state, cluster))
    refuse(wait_cycle(preview.state))
    return state, preview


def refuse(finding: Finding | None) -> None:
    if finding:
        raise Refused(findings=[finding])


def _provisioner(workload: AnyWorkload, cluster: ClusterInfo) -> str:
    if workload.autoscaler == "auto":
        usable = (
            name
            for name, provisioner in PROVISIONERS.items()
            if provisioner.installed(cluster)
            and not any(kind in cluster.forbidden for kind in provisioner.creates(Choices()))
        )
        return next(usable, "none")
    asked = PROVISIONERS.get(workload.autoscaler)
    if asked and not (cluster.offline or asked.is_served(cluster.served)):
        cause = f'autoscaler="{asked.name}" needs {asked.requires[0].name}, which is not served.'
        refuse(Finding("unsupported-stack", cause, 'Use autoscaler="placeholders".', False))
    return workload.autoscaler


def _with_provisioner(choices: Choices, provisioner: str, cluster: ClusterInfo) -> Choices:
    if provisioner == "none":
        return choices
    if choices.placer == "affinity":
        note = "No nodes are asked for: without sight of the fleet, launcher cannot tell how many."
        return replace(choices, notes=(*choices.notes, note))
    fallback = PROVISIONERS[provisioner].fallback if cluster.autoscalers else None
    otherwise = f", or by {fallback} where that cannot get them" if fallback else ""
    note = f"Missing nodes are asked for by {provisioner}{otherwise}."
    return replace(
        choices,
        autoscaler=provisioner,
        options=choices.options | {IN_SIGHT: ",".join(cluster.autoscalers)},
        notes=(*choices.notes, note),
    )


def _with_uncounted_gpus(finding: Finding, state: RunState, cluster: ClusterInfo) -> Finding:
    nodes = cluster.snapshot.nodes or {}
    uncounted = sorted(name for name in cluster.dra_nodes if name in nodes and not nodes[name].gpus)
    if not (uncounted and any(role.gpus for role in state.roles.values())):
        return finding
    return replace(
        finding,
        cause=f"{finding.cause} The GPUs of {some(uncounted)} are served only through DRA "
        "(ResourceSlices), and launcher does not count those.",
        fix=f"{finding.fix} To use those GPUs, have NVIDIA's device plugin serve them.",
    )


def _no_node_suits(state: RunState, snapshot: Snapshot) -> Finding | None:
    """A selector, a taint or an architecture that rules out every node of the right size."""
    if state.choices.autoscaler != "none":
        return None
    for role in state.roles.values():
        need = need_of(role)
        nodes = [node for node in (snapshot.nodes or {}).values() if node.gpus >= role.gpus]
        if role.min_available and nodes and not any(map(need.suits, nodes)):
            found = explain_shortage(
                role.pod_specs[-1], role.pods, emptied(snapshot), one_rack=False, what=role.name
            )
            return replace(found, waiting_helps=False)
    return None
