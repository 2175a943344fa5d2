"""Why some pods find no room, judged node by node."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from launcher.diagnose import mismatch
from launcher.diagnose.capacity import (
    PASSING_BARS,
    Bar,
    Capacity,
    Offer,
    free_gpus,
    holders,
    maintenance_of,
    requests_of,
    seats,
)
from launcher.diagnose.phrases import MOST_EVIDENCE, WAIT_OR_SHRINK
from launcher.diagnose.scene import grouped
from launcher.findings import Evidence, Finding
from launcher.kube.kinds import Obj
from launcher.kube.resources import GPU, ONE, format_quantity
from launcher.kube.snapshot import Snapshot
from launcher.text import count, some


@dataclass(frozen=True)
class Need:
    what: str
    pod_spec: Obj
    pods: int
    one_rack: bool
    placed: int = 0
    """Pods of the same kind that have a node already."""

    @property
    def gpus(self) -> int:
        return requests_of(self.pod_spec).get(GPU, 0) // ONE

    def describe(self, offers: list[Offer]) -> tuple[str, str]:
        """The need as a clause, and the unit in which to count room for it."""
        whole = bool(self.pod_spec.get("resourceClaims")) or (
            self.gpus > 0 and all(offer.node.gpus < 2 * self.gpus for offer in offers)
        )
        unit = "node" if whole else "pod"
        amount = count(self.pods, f"more {unit}" if self.placed else unit)
        each = f" of {count(self.gpus, 'GPU')}" if self.gpus else ""
        where = " in one rack" if self.one_rack else ""
        # A phrase opens the sentence with a capital; a name is left as it is.
        what = self.what[0].upper() + self.what[1:] if " " in self.what else self.what
        return f"{what} needs {'' if whole else 'room for '}{amount}{each}{where}", unit


def explain_room(
    pod_spec: Obj, pods: int, snapshot: Snapshot, *, one_rack: bool, what: str
) -> Finding:
    """Why `pods` pods of that spec, which do not exist yet, find no room. It may yet come."""
    need = Need(what, pod_spec, pods, one_rack)
    offers = Capacity(snapshot).offers(pod_spec)
    if snapshot.nodes is None:
        why_not = "launcher may not read nodes, so it cannot say who has them"
    elif finding := mismatch.explain(what, pod_spec, offers, may_change=True) or shortage(
        need, offers
    ):
        return finding
    else:
        why_not = "the nodes that are free are meant for other pods, or ruled out for this one"
    return Finding("no-room", f"{need.describe(offers)[0]}; {why_not}.", WAIT_OR_SHRINK, True)


def shortage(need: Need, offers: list[Offer]) -> Finding | None:
    """None if there is room."""
    offers = [o for o in offers if o.bar not in (Bar.TOO_SMALL, Bar.NOT_SELECTED)]
    places = _places(need, offers)
    if any(seats(place) >= need.pods for place in places):
        return None
    for bars in ([Bar.MAINTENANCE], [Bar.STARTING], PASSING_BARS, [Bar.NO_CHANNEL], [Bar.TAINTED]):
        for place in places:
            barred = [offer for offer in place if offer.bar in bars and offer.seats]
            if seats(place) + sum(offer.seats for offer in barred) >= need.pods:
                return _barred(need, place, barred)
    for place in places:
        if sum(offer.by_resources for offer in place if offer.bar is None) >= need.pods:
            return _channel_taken(need, place)
    return _taken(need, offers, places)


def _places(need: Need, offers: list[Offer]) -> list[list[Offer]]:
    """Where all the pods could go, the roomiest first."""
    racks = grouped(offers, lambda offer: offer.rack) if need.one_rack else {}
    return sorted(racks.values(), key=seats, reverse=True) or [offers]


def _has(need: Need, place: list[Offer], *, best: bool = False) -> str:
    """`X needs 4 nodes in one rack, but rack R has 3 free`."""
    needs, unit = need.describe(place)
    where = "the cluster"
    if need.one_rack and place and place[0].rack:
        where = f"the best rack, {place[0].rack}," if best else f"rack {place[0].rack}"
    room = f"{seats(place)} free" if unit == "node" else f"room for {seats(place)}"
    return f"{needs}, but {where} has {room}"


def _barred(need: Need, place: list[Offer], barred: list[Offer]) -> Finding:
    has = _has(need, place)
    names = some(offer.node.name for offer in barred)
    evidence = tuple(
        Evidence(f"Node/{offer.node.name}", _state(need, offer)) for offer in barred[:MOST_EVIDENCE]
    )
    bars = {offer.bar for offer in barred}
    if bars == {Bar.MAINTENANCE}:
        works = sorted({maintenance_of(offer.node) or "" for offer in barred})
        return Finding(
            "node-maintenance",
            f"{has}: NodeWright has cordoned {names} for maintenance ({some(works)}).",
            "A node whose maintenance is erroring stays cordoned until an administrator repairs it."
            if any(work.endswith(": erroring") for work in works)
            else "Wait: each node comes back when its maintenance is complete.",
            True,
            evidence,
        )
    if bars == {Bar.STARTING}:
        return Finding(
            "nodes-starting",
            f"{has}: a startup taint is still on {names}.",
            "Wait: it is lifted once the node is set up. Do not tolerate it.",
            True,
            evidence,
        )
    if bars == {Bar.NO_CHANNEL}:
        return mismatch.no_channel(has, barred, may_change=True)
    if bars == {Bar.TAINTED}:
        return mismatch.tainted(has, need.pod_spec, barred, may_change=True)
    return Finding(
        "nodes-unavailable",
        f"{has}: {count(len(barred), 'node')} that would do cannot take pods now ({names}).",
        "Wait for them to come back, or ask an administrator why they are cordoned or not ready.",
        True,
        evidence,
    )


def _state(need: Need, offer: Offer) -> str:
    node = offer.node
    states = [
        *(["cordoned"] if node.cordoned else []),
        *([] if node.ready else ["not ready"]),
        *filter(None, [maintenance_of(node)]),
        *(f"taint {taint}" for taint in node.untolerated(need.pod_spec)),
    ]
    return ", ".join(states)


def _channel_taken(need: Need, place: list[Offer]) -> Finding:
    roomy = [o for o in place if o.bar is None and o.by_resources > o.seats]
    taken = [(o, holder) for o in roomy for holder in o.occupants if holder.claims]
    by = some(sorted({holder.holder for _, holder in taken}))
    total = need.pods + need.placed
    return Finding(
        "channel-taken",
        f"{_has(need, place)}: GPUs are free, but a node has one ComputeDomain channel, so "
        f"{count(total, 'pod')} with a claim take {count(total, 'node')}"
        + (f", and channels are held by {by}." if taken else "."),
        "Run one pod per node with all of its GPUs, or drop the claim from pods that share a node.",
        True,
        tuple(
            Evidence(f"Node/{offer.node.name}", f"channel held by {holder.holder}")
            for offer, holder in taken[:MOST_EVIDENCE]
        ),
    )


def _taken(need: Need, offers: list[Offer], places: list[list[Offer]]) -> Finding:
    best = places[0]
    has = _has(need, best, best=len(places) > 1)
    held = holders(best, gpus=need.gpus > 0).most_common()
    by = some(f"{holder} ({count(nodes, 'node')})" for holder, nodes in held)
    out = Counter(offer.bar.value for offer in best if offer.bar)
    tail = (f"; in the way: {by}" if held else "") + "".join(
        f"; {count(nodes, 'node')} {bar}" for bar, nodes in out.items()
    )
    evidence = tuple(
        Evidence(
            f"Rack/{place[0].rack}" if need.one_rack and place[0].rack else "Cluster",
            f"{count(len(place), 'node')}, with room for {count(seats(place), 'pod')}",
        )
        for place in places[:MOST_EVIDENCE]
        if place
    )
    if len(places) > 1 and seats(offers) >= need.pods:
        return Finding(
            "fleet-fragmented",
            f"{has}; the {seats(offers)} that are free lie in "
            f"{count(sum(seats(place) > 0 for place in places), 'rack')}{tail}.",
            "Wait for one rack to have enough, move other work, or use smaller replicas.",
            True,
            evidence,
        )
    usable = [offer for offer in best if offer.bar is None]
    if need.gpus and sum(map(free_gpus, usable)) >= need.gpus * need.pods:
        return Finding(
            "nodes-fragmented",
            f"{has}: {_scraps(need, usable)}{tail}.",
            "A pod takes all it needs from one node. Wait for nodes to empty, or ask for less.",
            True,
            evidence,
        )
    if need.one_rack and best and best[0].rack:
        return Finding("rack-full", f"{has}{tail}.", WAIT_OR_SHRINK, True, evidence)
    lacking = "" if need.gpus else _lacking(need, usable)
    return Finding("no-room", f"{has}{lacking}{tail}.", WAIT_OR_SHRINK, True, evidence)


def _scraps(need: Need, usable: list[Offer]) -> str:
    total = f"{sum(map(free_gpus, usable))} GPUs are free in total"
    unusable = [offer for offer in usable if not offer.seats]
    starved = [offer for offer in unusable if free_gpus(offer) >= need.gpus]
    if starved:
        return total + _lacking(need, starved)
    most = max(map(free_gpus, unusable or usable))
    return f"{total}, but at most {most} on any {'other ' if seats(usable) else ''}node"


def _lacking(need: Need, offers: list[Offer]) -> str:
    short = {
        f"{format_quantity(resource, amount)} {resource}": nodes
        for resource, amount in requests_of(need.pod_spec).items()
        if (nodes := sum(offer.free.get(resource, 0) < amount for offer in offers))
    }
    lacks = some(f"less than {what} is left on {count(n, 'node')}" for what, n in short.items())
    return f", and {lacks}" if short else ""
