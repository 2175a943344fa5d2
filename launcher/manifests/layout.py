"""What a manifest asks for, in the same terms for every kind. `import` and `check` both read it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from launcher.errors import Refused
from launcher.kube.kinds import Obj
from launcher.kube.nodes import REQUIRED, required_terms
from launcher.kube.objects import dig
from launcher.kube.resources import GPU, ONE, parse_quantity, pod_requests
from launcher.manifests.manifest import Manifest
from launcher.manifests.source import Node
from launcher.spec.template import CONTAINER

_TEXTS = {"*": str}
_AMOUNTS = {"*": parse_quantity}
_TERMS = {REQUIRED: [{"topologyKey!": str}]}
_EXPRESSIONS = [{"key!": str, "operator": str, "values": [str]}]

ENV = [
    {
        "name!": str,
        "value": str,
        "valueFrom": {"secretKeyRef": {"name!": str, "key!": str}, "fieldRef": _TEXTS},
    }
]
RESOURCES = {"requests": _AMOUNTS, "limits": _AMOUNTS, "claims": [{"name!": str}]}
CONTAINER_FIELDS = {
    "image": str,
    "command": [str],
    "args": [str],
    "env": ENV,
    "envFrom": [{"secretRef": {"name!": str}}],
    "ports": [{"containerPort!": int}],
    "resources": RESOURCES,
    "volumeMounts": [{"name!": str, "mountPath!": str, "subPath": str, "readOnly": bool}],
    **dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), dict),
}
POD_FIELDS = {
    "containers": [{"name!": str, **CONTAINER_FIELDS}],
    "initContainers": [{"name!": str, **CONTAINER_FIELDS}],
    "resourceClaims": [{"name!": str, "resourceClaimTemplateName": str}],
    "volumes": [
        {
            "name!": str,
            "emptyDir": {"sizeLimit": parse_quantity},
            "configMap": {"name!": str, "items": [{"key!": str, "path!": str}]},
            "secret": {"secretName!": str},
            "persistentVolumeClaim": {"claimName!": str, "readOnly": bool},
        }
    ],
    "affinity": {
        "podAffinity": _TERMS,
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": _EXPRESSIONS}]}},
    },
    "nodeSelector": _TEXTS,
    "tolerations": [dict],
    "imagePullSecrets": [{"name!": str}],
    "schedulingGates": [{"name!": str}],
    "overhead": _AMOUNTS,
    "resources": RESOURCES,
    "terminationGracePeriodSeconds": int,
    **dict.fromkeys(("schedulerName", "subdomain", "priorityClassName", "serviceAccountName"), str),
}


class After(NamedTuple):
    """Pods that are not made, or do not start, until another part is scheduled or ready."""

    part: str
    state: Literal["scheduled", "ready"]
    because: str
    node: Node


@dataclass(eq=False)
class Part:
    """The pods of one replica that share a template."""

    name: str
    pods: int
    template: Obj
    spec: Node
    """Where the file has the pod spec."""
    metadata: Node
    created_after: list[After] = field(default_factory=list)
    started_after: list[After] = field(default_factory=list)

    @property
    def main(self) -> Obj:
        """The container that does the work."""
        containers: list[Obj] = self.template["spec"]["containers"]
        return max(
            containers,
            key=lambda c: (c["name"] == CONTAINER, GPU in pod_requests({"containers": [c]})),
        )

    @property
    def containers(self) -> list[Obj]:
        spec = self.template["spec"]
        return [*spec["containers"], *spec.get("initContainers", ())]

    @property
    def gpus(self) -> int:
        return pod_requests(self.template["spec"]).get(GPU, 0) // ONE

    @property
    def claims(self) -> dict[str, str]:
        """The claim template behind each of the pod's claims."""
        declared = self.template["spec"].get("resourceClaims", ())
        return {claim["name"]: claim.get("resourceClaimTemplateName", "") for claim in declared}

    @property
    def affinity_terms(self) -> list[Obj]:
        return required_terms(self.template["spec"], "podAffinity")

    def meta(self, key: str) -> str:
        """The pod's label or annotation of that name."""
        metadata = self.template["metadata"]
        return str(dig(metadata, "labels", key) or dig(metadata, "annotations", key, default=""))


@dataclass(eq=False)
class Variables:
    """What an operator tells its pods, in launcher's terms."""

    renamed: dict[str, str] = field(default_factory=dict)
    """Its env name to ours."""
    computed: dict[str, str] = field(default_factory=dict)
    """Its env name to a shell word that gives the value."""
    implied: dict[str, str] = field(default_factory=dict)
    """Env that programs read without the manifest showing it."""
    fields: dict[str, str] = field(default_factory=dict)
    """Its pod label or annotation to the env name, ours or its own, that holds the same."""
    phrases: dict[str, str] = field(default_factory=dict)
    """A pattern, such as that of the leader's address, to the env name of ours that it spells."""
    hosts: str = ""
    """A pattern for its pods' host names, which launcher's pods do not have."""


@dataclass(eq=False)
class Group:
    """Replicas of one set of pods that work together. The leader's part comes first."""

    name: str
    node: Node
    parts: list[Part]
    replicas: int = 1
    role: str | None = None
    min_available: int = 1
    scaled: int = 0
    """How many replicas Grove holds back until the base gang is placed."""
    together: str = ""
    """The node label, or the named level, within which the operator keeps each replica."""
    variables: dict[str, Variables] = field(default_factory=dict)
    """By part."""

    @property
    def pods(self) -> int:
        return sum(part.pods for part in self.parts)


class Gang(NamedTuple):
    """A gang scheduler's minimum."""

    minimum: int
    parts: list[Part]
    setting: str
    node: Node
    per_replica: bool = True
    """If not, the pods of all replicas count toward it."""
    elastic: bool = False


class DerivedName(NamedTuple):
    """The longest name that an operator makes out of those in the manifest."""

    what: str
    name: str
    length: int
    limit: int
    node: Node


@dataclass(eq=False)
class Layout:
    """One workload object of a manifest. The reader for its kind fills in the rest."""

    manifest: Manifest
    top: Node
    training: bool
    groups: list[Group] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Workload fields that follow from the object itself."""
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`Volume` fields for the claims that the operator would create."""
    notes: list[str] = field(default_factory=list)
    gangs: list[Gang] = field(default_factory=list)
    names: list[DerivedName] = field(default_factory=list)
    image_hint: str = "Give one there, or pass --image"
    refusals: list[Refused] = field(default_factory=list)
    """Why it cannot be imported. It can still be checked."""

    @property
    def name(self) -> str:
        metadata = self.top["metadata"]
        if metadata["generateName"] and not metadata["name"]:
            return metadata["generateName"].name() + "xxxxx"
        return metadata["name"].name()

    @property
    def parts(self) -> list[Part]:
        return [part for group in self.groups for part in group.parts]

    def limit_name(self, what: str, name: str, limit: int = 63, node: Node | None = None) -> None:
        node = node or self.top["metadata"]["name"]
        self.names.append(DerivedName(what, name, len(name), limit, node))

    def refuse(self, node: Node, shape: str, fix: str) -> None:
        self.refusals.append(node.unmodelled(shape, fix))

    def read_time_limit(self, spec: Node) -> None:
        if seconds := spec["activeDeadlineSeconds"].count(0, most=10**11):
            self.fields["time_limit"] = seconds


def read_metadata(metadata: Node) -> Obj:
    return {key: metadata[key].plain(_TEXTS) or {} for key in ("labels", "annotations")}


def read_part(name: str, pods: int, metadata: Node, spec: Node) -> Part:
    if not spec["containers"].items():
        raise spec["containers"].invalid("is required")
    template = {"metadata": read_metadata(metadata), "spec": spec.plain(POD_FIELDS)}
    return Part(name, pods, template, spec, metadata)


def role_named(name: str) -> str | None:
    found = re.search("prefill|decode|frontend|router", name.lower())
    return found[0].replace("router", "frontend") if found else None


def reference(name: str) -> str:
    """A pattern for the ways in which Kubernetes and shells read a variable."""
    return rf"\$(?:\({name}\)|\{{{name}\}}|{name}\b)"
