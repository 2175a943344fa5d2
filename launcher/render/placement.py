"""The selectors and affinities that keep a pod where the plan put it, with launcher gone too."""

from __future__ import annotations

from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.nodes import required_node_terms
from launcher.kube.objects import dig, merge
from launcher.placement.contention import is_spread, kept_off, must_spread
from launcher.plan.roles import Shape
from launcher.render import names
from launcher.state.run import Launch, Replica

CHANNEL = "compute-domain-channel"

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def tenant(launch: Launch, replica: Replica | None) -> str:
    return f"{launch.key}-{replica.name}" if replica else launch.key


def placed(template: Obj, launch: Launch, shape: Shape, replica: Replica | None) -> Obj:
    """The template with our constraints added to whatever it has."""
    workload, seat = launch.workload, replica and replica.seat
    key = workload.topology_key
    # An imagined node has a space in its name, which the API server would refuse.
    theirs = [node for node in kept_off(launch, replica) if " " not in node] if replica else []
    avoided = (*workload.avoid_nodes, *launch.avoid_nodes, *sorted(theirs))
    term = {"matchFields": [_rule("metadata.name", "NotIn", node) for node in avoided]}
    if seat and seat.rack:
        template = merge(template, {"spec": {"nodeSelector": {key: seat.rack}}})
    elif shape.in_rack:
        allowed = _rule(key, "In", *workload.racks) if workload.racks else _rule(key, "Exists")
        term["matchExpressions"] = [allowed]
    template = _require(template, term)

    if seat and seat.nodes:
        template = _prefer(template, _rule("kubernetes.io/hostname", "In", *seat.nodes))
    elif not shape.gpus and not shape.in_rack:
        template = _prefer(template, _rule(labels.CLIQUE, "DoesNotExist"))

    if replica and is_spread(launch, replica):
        # Where nothing depends on it this is only preferred, so a replacement can still double up.
        peers = {"matchLabels": names.replica_labels(launch, replica)}
        spread = {"topologyKey": "kubernetes.io/hostname", "labelSelector": peers}
        if must_spread(launch, replica):
            template = _append(template, "podAntiAffinity", _REQUIRED, spread)
        else:
            preference = {"weight": 100, "podAffinityTerm": spread}
            template = _append(template, "podAntiAffinity", _PREFERRED, preference)

    if seat and seat.group and launch.choices.placer == "affinity":
        group = {labels.KEY: launch.key, labels.GROUP: str(seat.group)}
        together = {"topologyKey": key, "labelSelector": {"matchLabels": group}}
        template = _append(template, "podAffinity", _REQUIRED, together)
    if shape.in_rack and workload.exclusive != "none":
        others = [
            _rule(labels.TENANT, "Exists"),
            _rule(labels.TENANT, "NotIn", tenant(launch, replica)),
        ]
        apart: Obj = {"topologyKey": key, "labelSelector": {"matchExpressions": others}}
        if workload.exclusive == "everyone":
            apart["namespaceSelector"] = {}
        else:
            others.append(_rule(labels.KEY, "In", launch.key))
        template = _append(template, "podAntiAffinity", _REQUIRED, apart)
    return template


def _rule(key: str, operator: str, *values: str) -> Obj:
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def _require(template: Obj, term: Obj) -> Obj:
    """Terms are alternatives, so ours goes into each one."""
    term = {name: rules for name, rules in term.items() if rules}
    if not term:
        return template
    terms = [
        theirs | {name: [*(theirs.get(name) or ()), *rules] for name, rules in term.items()}
        for theirs in required_node_terms(template["spec"]) or [{}]
    ]
    affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
    return merge(template, {"spec": {"affinity": affinity}})


def _prefer(template: Obj, rule: Obj) -> Obj:
    preference = {"weight": 100, "preference": {"matchExpressions": [rule]}}
    return _append(template, "nodeAffinity", _PREFERRED, preference)


def _append(template: Obj, kind: str, strength: str, item: Obj) -> Obj:
    items = [*dig(template, "spec", "affinity", kind, strength, default=()), item]
    return merge(template, {"spec": {"affinity": {kind: {strength: items}}}})
