"""What can go wrong between any operator and its objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from launcher.diagnose.admission import refusal
from launcher.diagnose.phrases import duration, quote, refs, who
from launcher.diagnose.view import SnapshotView, grouped, last_seen, scheduler_message
from launcher.findings import Evidence, Finding
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import is_deleting, ref_of
from launcher.kube.pods import node_of

_SILENT_AFTER = 30.0
# A controller's retries slow down to one in about 17 minutes.
_RETRIES_WITHIN = 1200.0


def live(view: SnapshotView, *kinds: Kind) -> list[Obj]:
    return [obj for kind in kinds for obj in view.snapshot.all(kind) if not is_deleting(obj)]


def silent(view: SnapshotView, objects: Sequence[Obj], operator: str) -> Iterator[Finding]:
    """A CRD outlives its operator, and then accepts objects that nobody acts on."""
    ignored = [
        obj
        for obj in objects
        if not obj.get("status") and view.age(obj) >= _SILENT_AFTER and not view.events(obj)
    ]
    if ignored and not view.snapshot.pods:
        yield Finding(
            "operator-silent",
            f"{operator} has not acted on {ref_of(ignored[0])} in "
            f"{duration(view.age(ignored[0]))}: it has no status, no events and no pods.",
            f"Ask an administrator whether {operator} is running and watches this namespace. "
            'launcher\'s runtime="native" needs no operator.',
            True,
            (Evidence(ref_of(ignored[0]), "no status"),),
            refs(ignored),
        )


def refused(view: SnapshotView, owner: Obj, what: str, *reasons: str) -> Iterator[Finding]:
    """For an owner that lacks `what`: some operators tell of a refusal in an event alone."""
    event = view.last_event(owner, *reasons)
    recent = event and view.now - last_seen(event) < _RETRIES_WITHIN
    if event and recent and (finding := refusal(view, owner, event, what)):
        yield finding


def error(obj: Obj, operator: str, message: str) -> Finding:
    return Finding(
        "operator-error",
        f"{operator} reports an error for {ref_of(obj)}: {quote(message)}.",
        f"It goes on trying. If the message is not enough, ask for the log of {operator}.",
        True,
        (Evidence(ref_of(obj), quote(message, 800)),),
        (ref_of(obj),),
    )


def is_repelled(pod: Obj) -> bool:
    """Whether the scheduler has ruled out a node for this pod by pod anti-affinity."""
    return "anti-affinity" in scheduler_message(pod)


def shut_out(view: SnapshotView, pods: Sequence[Obj], key: str, rule: str, holders: str) -> Finding:
    """`holders` is the kind that owns the pods which the rule keeps these away from."""
    snapshot = view.snapshot
    running = [(o.owner, o.node) for o in snapshot.occupants or () if o.owner.startswith(holders)]
    running += [(owner, node_of(pod)) for owner, own in view.by_owner.items() for pod in own]
    nodes = snapshot.nodes or {}
    places = grouped(
        running, lambda pair: node.labels.get(key) if (node := nodes.get(pair[1] or "")) else None
    )
    evidence = [
        Evidence(f"{key}={value}", "has pods of " + ", ".join(sorted({o for o, _ in there})))
        for value, there in sorted(places.items())[:5]
    ]
    said = quote(scheduler_message(pods[0]), 800)
    return Finding(
        "exclusive-topology",
        f"{who(pods)} cannot be placed: {rule}, and no {key} that has room is free of them.",
        "Wait for one to empty, or drop the exclusive-topology annotation and only keep each "
        'group together. In launcher, exclusive="workload" keeps out just a replica\'s siblings.',
        True,
        (*evidence, Evidence(ref_of(pods[0]), said)),
        refs(pods),
    )
