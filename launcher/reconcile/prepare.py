"""From a workload and a survey to a launch that can work, or a refusal. Pure."""

from __future__ import annotations

from dataclasses import replace

from launcher.diagnose import explain_room
from launcher.errors import Refused
from launcher.findings import Finding
from launcher.integrations import ROUTES
from launcher.kube.snapshot import Snapshot
from launcher.placement.fit import emptied
from launcher.placement.hardware import read_fleet
from launcher.placement.pool import need_of
from launcher.placement.quota import Budget
from launcher.placement.refusals import never_fits, wait_cycle
from launcher.plan.choices import Choices
from launcher.plan.cluster_info import Survey
from launcher.plan.cuts import cut_notes
from launcher.reconcile.choose import choose_stack
from launcher.reconcile.preview import Preview
from launcher.spec.workloads import AnyWorkload
from launcher.state.run import Launch
from launcher.words import some


def prepare(workload: AnyWorkload, name: str, survey: Survey) -> tuple[Launch, Preview]:
    """The launch with no seats yet, and the same launch seated on paper."""
    snapshot = survey.snapshot
    route = _route(workload, survey)
    choices = read_fleet(workload, survey, can_grow=route != "none")
    choices = _with_route(workload, choose_stack(workload, choices, survey), route, survey)
    choices = replace(choices, notes=(*cut_notes(workload, choices), *choices.notes))
    launch = Launch(snapshot.namespace, name, workload, choices)
    launch.enrol()
    refuse(Budget(launch, snapshot).exceeded(launch.replicas.values()))
    preview = Preview(launch, snapshot)
    if not preview.fits_now:
        finding = _no_node_suits(launch, snapshot) or never_fits(launch, snapshot)
        refuse(finding and _with_uncounted_gpus(finding, launch, survey))
    refuse(wait_cycle(preview.launch))
    return launch, preview


def refuse(finding: Finding | None) -> None:
    if finding:
        raise Refused(findings=[finding])


def _route(workload: AnyWorkload, survey: Survey) -> str:
    if workload.autoscaler == "auto":
        usable = (
            name
            for name, route in ROUTES.items()
            if route.installed(survey)
            and not any(kind in survey.forbidden for kind in route.creates(Choices()))
        )
        return next(usable, "none")
    needed = ROUTES[workload.autoscaler].requires if workload.autoscaler in ROUTES else ()
    if needed and not survey.offline and not any(kind in survey.served for kind in needed):
        cause = f'autoscaler="{workload.autoscaler}" needs {needed[0].name}, which is not served.'
        refuse(Finding("unsupported-stack", cause, 'Use autoscaler="placeholders".', False))
    return workload.autoscaler


def _with_route(workload: AnyWorkload, choices: Choices, route: str, survey: Survey) -> Choices:
    if route == "none":
        return choices
    if choices.placer == "affinity":
        note = "No nodes are asked for: without sight of the fleet, launcher cannot tell how many."
        return replace(choices, notes=(*choices.notes, note))
    setup = ROUTES[route].configure(workload, choices, survey)
    refuse(next(iter(setup.refusals), None))
    note = f"Missing nodes are asked for by {route}."
    return replace(
        choices,
        autoscaler=route,
        options=choices.options | setup.options,
        notes=(*choices.notes, note, *setup.notes),
    )


def _with_uncounted_gpus(finding: Finding, launch: Launch, survey: Survey) -> Finding:
    nodes = survey.snapshot.nodes or {}
    uncounted = sorted(name for name in survey.dra_nodes if name in nodes and not nodes[name].gpus)
    if not (uncounted and any(shape.gpus for shape in launch.shapes.values())):
        return finding
    return replace(
        finding,
        cause=f"{finding.cause} The GPUs of {some(uncounted)} are served only through DRA "
        "(ResourceSlices), and launcher does not count those.",
        fix=f"{finding.fix} To use those GPUs, have NVIDIA's device plugin serve them.",
    )


def _no_node_suits(launch: Launch, snapshot: Snapshot) -> Finding | None:
    """A selector, a taint or an architecture that rules out every node of the right size."""
    if launch.choices.autoscaler != "none":
        return None
    for shape in launch.shapes.values():
        need = need_of(shape)
        nodes = [node for node in (snapshot.nodes or {}).values() if node.gpus >= shape.gpus]
        if shape.base_replicas and nodes and not any(map(need.suits, nodes)):
            found = explain_room(
                shape.pod_specs[-1], shape.pods, emptied(snapshot), one_rack=False, what=shape.role
            )
            return replace(found, waiting_helps=False)
    return None
