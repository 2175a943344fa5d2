"""Pods that are free to be placed, and are not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from launcher.diagnose import mismatch, verdicts, volumes
from launcher.diagnose.capacity import Capacity, Offer
from launcher.diagnose.deadlock import deadlock
from launcher.diagnose.phrases import duration, quote, refs, who
from launcher.diagnose.room import Need, shortage
from launcher.diagnose.scene import Scene, grouped, is_launched, owner_of, scheduled_at, verdict
from launcher.findings import Evidence, Finding
from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, labels_of, ref_of
from launcher.kube.pods import node_of

_DEFAULT_SCHEDULER = "default-scheduler"
_SILENT_SCHEDULER_AFTER = 10.0
_SILENT_DEFAULT_SCHEDULER_AFTER = 120.0
_AUTOSCALER_SPEAKS_WITHIN = 60.0
# Each kind of pod costs a look at every node; past this many the scheduler's message serves.
_MOST_KINDS_MODELLED = 8
_SHORTAGES = ("rack-full", "fleet-fragmented", "nodes-fragmented", "no-room")


def findings(scene: Scene) -> Iterator[Finding]:
    # A pod with a nominated node is only waiting for those it preempts to go.
    unbound = [pod for pod in scene.unbound if not dig(pod, "status", "nominatedNodeName")]
    yield from _unserved(scene, scene.undeferred([pod for pod in unbound if not verdict(pod)]))
    kinds = grouped(unbound, lambda pod: (_peers(pod), _asks(pod))).values()
    refused = [pods for pods in kinds if any(map(verdict, pods))]
    # Sixty replicas that ask alike and are told the same have one cause.
    alike = grouped(refused, lambda pods: (_asks(pods[0]), max(map(verdict, pods))))
    capacity = Capacity(scene.snapshot)
    for number, (pods, *others) in enumerate(alike.values()):
        pods.sort(key=lambda pod: not verdict(pod))
        modelled = scene.snapshot.nodes is not None and number < _MOST_KINDS_MODELLED
        finding = _explain(scene, pods, capacity if modelled else None)
        # Next to a stack's finding, only what is free and who holds the rest is news.
        if finding and (scene.undeferred(pods) or (modelled and finding.code in _SHORTAGES)):
            said = Evidence(ref_of(pods[0]), quote(verdict(pods[0]), 800))
            evidence = tuple(dict.fromkeys((*finding.evidence, said)))
            yield replace(finding, evidence=evidence, subjects=refs(chain(pods, *others)))


def _explain(scene: Scene, pods: list[Obj], capacity: Capacity | None) -> Finding | None:
    snapshot, pod = scene.snapshot, pods[0]
    spec, message = pod["spec"], verdict(pod)
    what = owner_of(pod) if len({owner_of(p) for p in pods}) == 1 else who(pods)
    pinned = snapshot.topology_key in (spec.get("nodeSelector") or {})
    follows = _follows_peers(spec, snapshot.topology_key)
    waited = scene.now - min(map(scheduled_at, pods))
    may_change = waited < _AUTOSCALER_SPEAKS_WITHIN or scene.autoscaler_in_sight
    # launcher chose this rack when it was there, and chooses again if it has gone.
    may_change |= pinned and is_launched(pod)
    if capacity:
        offers = capacity.offers(spec)
        if finding := mismatch.explain(what, spec, offers, may_change=may_change):
            return finding
        placed = [p for p in scene.live if node_of(p) and _peers(p) == _peers(pod)]
        if follows and placed:
            offers = _in_racks_of(scene, placed, offers)
        need = Need(what, spec, len(pods), pinned or follows, len(placed))
        finding = shortage(need, offers)
        # With others' pods hidden, nodes only seem free.
        if finding and (snapshot.occupants is not None or finding.code not in _SHORTAGES):
            return deadlock(scene, need, placed, offers) or finding
    if finding := volumes.wrong_zone(pods):
        return finding
    if capacity and snapshot.occupants is not None:
        return verdicts.conflict(what, message)  # any other reason has passed, or is unknown
    return verdicts.shortage(what, message, one_rack=pinned or follows, may_change=may_change)


def _unserved(scene: Scene, pods: list[Obj]) -> Iterator[Finding]:
    by_name = grouped(pods, lambda pod: pod["spec"].get("schedulerName", _DEFAULT_SCHEDULER))
    for name, waiting in by_name.items():
        if any(_scheduler_is_alive(scene, name, pod) for pod in scene.live):
            continue
        # No scheduler looks at a pod until its claims are made.
        waiting = [
            pod
            for pod in waiting
            if dig(pod, "status", "resourceClaimStatuses") or not pod["spec"].get("resourceClaims")
        ]
        age = min(map(scene.age, waiting), default=0.0)
        default = name == _DEFAULT_SCHEDULER
        if age >= (_SILENT_DEFAULT_SCHEDULER_AFTER if default else _SILENT_SCHEDULER_AFTER):
            yield Finding(
                "scheduler-missing",
                f"No scheduler named {name} has looked at {who(waiting)} in {duration(age)}.",
                "Ask an administrator whether it is running."
                if default
                else "Correct schedulerName, or ask an administrator whether that scheduler runs.",
                True,
                (Evidence(ref_of(waiting[0]), f"schedulerName {name}; no verdict and no event"),),
                refs(waiting),
            )


def _scheduler_is_alive(scene: Scene, name: str, pod: Obj) -> bool:
    if pod["spec"].get("schedulerName", _DEFAULT_SCHEDULER) != name:
        return False
    recent = scene.now - scheduled_at(pod) < _SILENT_DEFAULT_SCHEDULER_AFTER
    return bool((node_of(pod) and recent) or verdict(pod))


def _peers(pod: Obj) -> str:
    """The same for pods that are placed together."""
    return labels_of(pod).get(labels.GROUP) or owner_of(pod)


def _asks(pod: Obj) -> str:
    """The same for pods that ask the same of a node."""
    spec = pod["spec"]
    return repr((spec.get("nodeSelector"), [each.get("resources") for each in spec["containers"]]))


def _follows_peers(spec: Obj, topology_key: str) -> bool:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = dig(spec, "affinity", "podAffinity", required, default=())
    return any(term.get("topologyKey") == topology_key for term in terms)


def _in_racks_of(scene: Scene, placed: list[Obj], offers: list[Offer]) -> list[Offer]:
    racks = {scene.snapshot.rack_of(node_of(pod)) for pod in placed}
    return [offer for offer in offers if offer.rack in racks]
