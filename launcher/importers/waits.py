"""Who waits for whom among a manifest's pods, gangs and ComputeDomains."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.findings import Finding
from launcher.importers.placement import POD_GROUP_KEYS
from launcher.manifests.layout import Gang, Layout, Part
from launcher.manifests.manifest import Manifest
from launcher.manifests.source import Node
from launcher.placement.cycles import Wait, find_cycle

_Edges = Iterator[tuple[Wait, Node | None]]

_OLD_GROVE = "Grove v0.1.0-alpha.1 lifts their gates only when the base gang is Ready"


class Census:
    """All the pods of a file, and the gangs and domains that they belong to."""

    def __init__(self, manifest: Manifest, layouts: list[Layout]) -> None:
        self.manifest, self.layouts = manifest, layouts
        self.domains = manifest.domains()
        self.groups = {p: g for layout in layouts for g in layout.groups for p in g.parts}
        self.layout = {part: layout for layout in layouts for part in layout.parts}
        self.parts = list(self.groups)
        self.gangs = [gang for layout in layouts for gang in layout.gangs]
        members: dict[int, tuple[Node, list[Part]]] = {}
        for part in self.parts:
            if pod_group := self.pod_group(part):
                members.setdefault(id(pod_group.source), (pod_group, []))[1].append(part)
        for pod_group, parts in members.values():
            least = pod_group.at("spec", "minMember")
            setting = f"minMember of {pod_group.source.ref}"
            self.gangs.append(Gang(least.number(1), parts, setting, least, per_replica=False))

    def pod_group(self, part: Part) -> Node | None:
        name = next(filter(None, map(part.mark, POD_GROUP_KEYS)), None)
        return self.manifest.find("PodGroup", name) if name else None

    def total(self, part: Part) -> int:
        return part.pods * self.groups[part].replicas

    def members(self, gang: Gang, parts: list[Part]) -> int:
        return sum(part.pods if gang.per_replica else self.total(part) for part in parts)

    def claimers(self, template: str) -> list[Part]:
        return [part for part in self.parts if template in part.claims.values()]


def gang_findings(census: Census) -> Iterator[Finding]:
    for gang in census.gangs:
        layout = census.layout[gang.parts[0]]
        prompt = [part for part in gang.parts if not part.created_after]
        if layout.training:
            needed = census.members(gang, prompt)
        else:
            needed = max(census.groups[part].pods for part in gang.parts)
        most = census.members(gang, gang.parts)
        if gang.minimum > most > 0:
            cause = f"The gang waits for {gang.minimum} pods, and there are only {most}"
        elif gang.minimum < needed and not gang.elastic:
            cause = (
                f"The gang guarantees {gang.minimum} of the {needed} pods that work together, so "
                "some can hold GPUs while the rest find no room"
            )
        else:
            continue
        yield Finding(
            "gang-size",
            f"{cause} ({gang.setting}).",
            f"Make the minimum cover exactly those {min(needed, most)} pods.",
            False,
            evidence=(gang.node.evidence(gang.setting),),
            subjects=(layout.top.source.ref,),
        )


def cycle_findings(census: Census) -> Iterator[Finding]:
    """A cycle that is there on any cluster, or else one that needs a barrier-mode domain."""
    edges = dict([*_pod_waits(census), *_gang_waits(census)])
    cycle = find_cycle(edges)
    lead, fix = "The pods can never all start", "Change one of these settings."
    if not cycle:
        edges |= _domain_waits(census)
        cycle = find_cycle(edges)
        lead = "With the DRA driver in barrier mode, the pods can never start"
        fix = "Change one of these settings, or set numNodes to 0 with driver v25.8 or later."
    if any(wait.because == _OLD_GROVE for wait in cycle):
        fix = (
            "Set minAvailable to the number of replicas, which is safe on every Grove version, "
            "or set numNodes to 0 with driver v25.8 or later."
        )
    if cycle:
        first = min(range(len(cycle)), key=lambda index: cycle[index].waiter)
        cycle = cycle[first:] + cycle[:first]
        yield Finding(
            "wait-cycle",
            f"{lead}: {'; '.join(map(str, cycle))}.",
            fix,
            False,
            evidence=tuple(
                node.evidence(w.because) for w in cycle if (node := edges[w]) is not None
            ),
            subjects=tuple(layout.top.source.ref for layout in census.layouts),
        )


def _step(census: Census, part: Part, state: str, name: str | None = None) -> str:
    owner = f" of {census.layout[part].top.source.ref}" if len(census.layouts) > 1 else ""
    return f"{name or part.name}{owner} being {'Ready' if state == 'ready' else state}"


def _pod_waits(census: Census) -> _Edges:
    for part in census.parts:
        scheduled, ready = _step(census, part, "scheduled"), _step(census, part, "ready")
        yield Wait(ready, scheduled, "a pod needs a node to run"), None
        for waiter, waits in ((scheduled, part.created_after), (ready, part.started_after)):
            for after in waits:
                target = _step(census, part, after.state, after.part)
                yield Wait(waiter, target, after.because), after.node


def _gang_waits(census: Census) -> _Edges:
    for number, gang in enumerate(census.gangs, 1):
        name = "the gang" if len(census.gangs) == 1 else f"gang {number}"
        prompt = [part for part in gang.parts if not part.created_after]
        if gang.minimum <= census.members(gang, prompt):
            continue
        for part in gang.parts:
            scheduled = _step(census, part, "scheduled")
            if part.created_after:
                yield Wait(name, scheduled, f"{gang.setting} is {gang.minimum}"), gang.node
            else:
                yield Wait(scheduled, name, "a gang is placed whole"), None


def _domain_waits(census: Census) -> _Edges:
    for template, domain in census.domains.items():
        size, name = domain.at("spec", "numNodes"), domain.source.ref
        claimers = census.claimers(template)
        late = sum(
            census.total(p) if p.created_after else p.pods * census.groups[p].scaled
            for p in claimers
        )
        if size.number(0) <= sum(map(census.total, claimers)) - late:
            continue
        for part in claimers:
            ready, because = _step(census, part, "ready"), f"numNodes is {size.value}"
            yield Wait(ready, name, "no pod starts until all have joined"), None
            if part.created_after:
                yield Wait(name, _step(census, part, "scheduled"), because), size
            if (group := census.groups[part]).scaled:
                scaled = f"the scaled gangs of {group.name}"
                yield Wait(name, scaled, because), size
                yield Wait(scaled, ready, _OLD_GROVE), group.node["minAvailable"]
