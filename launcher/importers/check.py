"""What would leave a manifest Pending, or running without NVLink, judged with no cluster."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from launcher.errors import InvalidInput
from launcher.findings import Finding
from launcher.importers.placement import (
    KAI_TOPOLOGY,
    REQUIRED_TOPOLOGY,
    SLICE_TOPOLOGY,
    looks_like_channel,
    slice_size,
    top_mark,
    whole_job_topology,
)
from launcher.importers.readers import read_layouts
from launcher.importers.waits import Census, cycle_findings, gang_findings
from launcher.kube.labels import CLIQUE
from launcher.kube.nodes import required_node_terms
from launcher.kube.objects import dig
from launcher.loading.textfile import FilePath
from launcher.manifests.layout import Group, Layout, Part
from launcher.manifests.manifest import Manifest
from launcher.spec.base import suggest
from launcher.text import printable_line

_RACK_LABEL = re.compile("clique|(?<![a-z])rack|nvl|subblock|hostname")
_WIDER_THAN_A_RACK = re.compile(r"zone|region|datacenter|(?<!sub)block")
_RACK_RULES = {
    "DynamoGraphDeployment": "a `topologyConstraint` with `packDomain: rack`",
    "PodCliqueSet": "a `topologyConstraint` with `pack.required: rack` on the scaling group",
    "LeaderWorkerSet": f"the annotation leaderworkerset.sigs.k8s.io/exclusive-topology: {CLIQUE}",
}


def check_manifest(path: FilePath, *, rack_nodes: int = 18, node_gpus: int = 4) -> list[Finding]:
    """The faults of a manifest as it stands, the gravest first, on racks of that shape."""
    if rack_nodes < 1 or node_gpus < 1:
        raise InvalidInput("rack_nodes and node_gpus should be at least 1.")
    return check(Manifest.read(path), rack_nodes=rack_nodes, node_gpus=node_gpus)


def check(manifest: Manifest, *, rack_nodes: int = 18, node_gpus: int = 4) -> list[Finding]:
    census = Census(manifest, read_layouts(manifest))
    groups = [(layout, group) for layout in census.layouts for group in layout.groups]
    findings = [
        *(f for pair in groups for f in _size(census, *pair, rack_nodes, node_gpus)),
        *_domains(census),
        *cycle_findings(census),
        *(f for layout in census.layouts for f in _names(layout)),
        *gang_findings(census),
        *(f for layout in census.layouts for f in _claims(layout)),
        *(f for pair in groups for f in _loose(census, *pair, rack_nodes, node_gpus)),
        *(f for pair in groups for f in _channels(census, *pair, node_gpus)),
    ]
    shown = (replace(f, cause=printable_line(f.cause), fix=printable_line(f.fix)) for f in findings)
    return list(dict.fromkeys(shown))


def _claims_channel(census: Census, part: Part) -> bool:
    return any(t in census.domains or looks_like_channel(t) for t in part.claims.values())


def _nodes(census: Census, group: Group, node_gpus: int) -> int:
    """The fewest GPU nodes that hold one replica, or one slice where it is cut into slices."""
    most = slice_size(group.parts[-1]) or group.pods
    by_channel = sum(part.pods for part in group.parts if _claims_channel(census, part))
    by_gpus = sum(part.pods / max(node_gpus // part.gpus, 1) for part in group.parts if part.gpus)
    return math.ceil(max(by_channel, round(by_gpus, 6)) * min(most, group.pods) / group.pods)


def _kept_in_a_rack(census: Census, layout: Layout, group: Group) -> bool:
    def pinned(part: Part) -> bool:
        spec = part.template["spec"]
        keys = [
            *(part.mark(key) for key in (REQUIRED_TOPOLOGY, SLICE_TOPOLOGY)),
            *(term["topologyKey"] for term in part.affinity_terms),
            group.together,
            top_mark(layout, KAI_TOPOLOGY).peek(),
        ]
        terms = required_node_terms(spec)
        fixed = [*spec.get("nodeSelector", ())] + [
            rule["key"]
            for rule in (terms[0].get("matchExpressions", ()) if len(terms) == 1 else ())
            if rule.get("operator") == "In" and len(rule.get("values", ())) == 1
        ]
        network = (found := census.pod_group(part)) and found.at("spec", "networkTopology")
        return (
            any(key and not _WIDER_THAN_A_RACK.search(key) for key in keys)
            or any(_RACK_LABEL.search(key) for key in fixed)
            or bool(network and network["mode"].peek() != "soft")
        )

    on_gpus = [part for part in group.parts if part.gpus or _claims_channel(census, part)]
    return all(map(pinned, on_gpus))


def _size(
    census: Census, layout: Layout, group: Group, rack_nodes: int, node_gpus: int
) -> Iterator[Finding]:
    subjects = (layout.top.source.ref,)
    largest = max(group.parts, key=lambda part: part.gpus)
    if largest.gpus > node_gpus:
        yield Finding(
            "never-fits",
            f"Each pod of {group.name} asks for {largest.gpus} GPUs, and a node has {node_gpus}.",
            f"Use more pods of {node_gpus} GPUs. For other nodes, check again with --node-gpus.",
            False,
            evidence=(largest.spec.evidence(f"{largest.gpus} GPUs a pod"),),
            subjects=subjects,
        )
    nodes = _nodes(census, group, node_gpus)
    if layout.training and (key := whole_job_topology(layout, group)):
        nodes *= 1 if _WIDER_THAN_A_RACK.search(key) else group.replicas
    if nodes > rack_nodes and (not layout.training or _kept_in_a_rack(census, layout, group)):
        unit = "segment" if layout.training else "replica"
        yield Finding(
            "never-fits",
            f"A {unit} of {group.name} needs {nodes} nodes in one rack, and a rack has "
            f"{rack_nodes}.",
            f"Use more {unit}s of at most {rack_nodes} nodes.",
            False,
            evidence=(group.node.evidence(f"{group.pods} pods"),),
            subjects=subjects,
        )


def _domains(census: Census) -> Iterator[Finding]:
    for template, domain in census.domains.items():
        size, ref = domain.at("spec", "numNodes"), domain.source.ref
        claimers = census.claimers(template)
        pods = sum(census.total(part) for part in claimers)
        if not claimers:
            others = {name for part in census.parts for name in part.claims.values()}
            yield Finding(
                "unused-claim",
                f"No pod claims {template}, the channel of {ref}, so none gets multi-node NVLink.",
                "Name it as a `resourceClaimTemplateName` in the pods' `resourceClaims`."
                + suggest(template, others).replace("Did you mean", "Is it misspelt as"),
                False,
                evidence=(domain.at("spec", "channel").evidence(f"makes {template}"),),
                subjects=(ref,),
            )
        elif size.number(0) not in (0, pods):
            outcome = (
                "It never turns Ready, and in barrier mode no pod starts."
                if size.value > pods
                else "In barrier mode the pods beyond that number may never start."
            )
            yield Finding(
                "domain-size",
                f"{ref} has numNodes {size.value}, but {pods} pods claim it, each on a node of "
                f"its own. {outcome}",
                f"Set numNodes to {pods}, or to 0 with driver v25.8 or later.",
                False,
                evidence=(
                    size.evidence(f"numNodes: {size.value}"),
                    *(p.spec.evidence(f"{p.name}: {census.total(p)} pods") for p in claimers),
                ),
                subjects=(ref,),
            )


def _names(layout: Layout) -> Iterator[Finding]:
    worst = max(layout.names, key=lambda name: name.length - name.limit, default=None)
    if worst and worst.length > worst.limit:
        over = [name for name in layout.names if name.length > name.limit and name is not worst]
        yield Finding(
            "name-too-long",
            f"The {worst.what} {worst.name} has {worst.length} characters, and the limit is "
            f"{worst.limit}.",
            f"Shorten the names in it by {worst.length - worst.limit}.",
            False,
            evidence=tuple(
                name.node.evidence(f"{name.what} {name.name}: {name.length} of {name.limit}")
                for name in (worst, *over[:8])
            ),
            subjects=(layout.top.source.ref,),
        )


def _claims(layout: Layout) -> Iterator[Finding]:
    for part in layout.parts:
        declared = part.claims
        uses = {
            use["name"]
            for container in part.containers
            for use in dig(container, "resources", "claims", default=())
        }
        for name in sorted(uses ^ declared.keys()):
            if name in uses:
                cause = f"A container of {part.name} uses the claim {name}, which its pod lacks."
                fix = "Add it to the pod's `resourceClaims`, or the API server refuses the pod."
            else:
                cause = f"The pods of {part.name} hold the claim {name}, but no container uses it."
                fix = "List it in the container's `resources.claims`, or it gets no device."
                if layout.top.at("spec", "trainer", "resourcesPerNode"):
                    fix += " `trainer.resourcesPerNode` erases that list; keep it in the runtime."
            yield Finding(
                "unused-claim",
                cause,
                fix,
                False,
                evidence=(part.spec["resourceClaims"].evidence(f"claim {name}"),),
                subjects=(layout.top.source.ref,),
            )


def _loose(
    census: Census, layout: Layout, group: Group, rack_nodes: int, node_gpus: int
) -> Iterator[Finding]:
    nodes = _nodes(census, group, node_gpus)
    # A job that claims no channel was written for an ordinary network, and may span racks.
    wants_nvlink = not layout.training or any(_claims_channel(census, p) for p in group.parts)
    if nodes > 1 and wants_nvlink and not _kept_in_a_rack(census, layout, group):
        rule = _RACK_RULES.get(layout.top["kind"].value, f"a required pod affinity on {CLIQUE}")
        if layout.training and nodes > rack_nodes:
            rule = f"slices of at most {rack_nodes} pods, with {SLICE_TOPOLOGY}"
        yield Finding(
            "domain-split",
            f"Nothing keeps the {nodes} nodes of {group.name} in one rack. Across racks its pods "
            "still start, even in a ComputeDomain, but with no NVLink between them.",
            f"Add {rule}, or start it with launcher.",
            False,
            evidence=(group.node.evidence(f"{group.pods} pods with no rack rule"),),
            subjects=(layout.top.source.ref,),
        )


def _channels(census: Census, layout: Layout, group: Group, node_gpus: int) -> Iterator[Finding]:
    claimers = [part for part in group.parts if _claims_channel(census, part)]
    pods = sum(census.total(part) for part in claimers)
    gpus = sum(census.total(part) * part.gpus for part in claimers)
    if pods > (enough := math.ceil(gpus / node_gpus)):
        yield Finding(
            "channel-taken",
            f"{group.name} needs {pods} nodes, though {enough} would hold its {gpus} GPUs: each "
            "pod claims a ComputeDomain channel, and a node has only one.",
            f"Use pods of {node_gpus} GPUs, and give no claim to a pod without GPUs.",
            False,
            evidence=tuple(p.spec.evidence(f"{p.name}: {p.gpus} GPUs a pod") for p in claimers),
            subjects=(layout.top.source.ref,),
        )
