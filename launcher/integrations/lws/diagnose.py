"""LeaderWorkerSet: exclusive topology, workers held for their leader, and groups made again."""

from __future__ import annotations

import math
from collections.abc import Iterator

from launcher.diagnose import operators
from launcher.diagnose.phrases import duration, event_evidence, refs, who
from launcher.diagnose.view import (
    SnapshotView,
    first_seen,
    grouped,
    last_seen,
    scheduled_at,
    times_seen,
)
from launcher.findings import Evidence, Finding
from launcher.integrations.lws.kinds import LWS, LWS_EXCLUSIVE, LWS_NAME, LWS_WORKER_INDEX
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import annotations_of, dig, holds, labels_of, name_of, ref_of

KINDS = (LWS, kinds.STATEFUL_SET)

_LEADER_SLOW_AFTER = 30.0
_RECREATED = ("RecreateGroup", "RecreateGroupOnPodRestart")  # the second up to v0.8
_RECREATIONS = 5
_RECENT = 900.0
# Ranks that die together can each set off an event for the same recreation.
_ONE_BURST = 2.0


def findings(view: SnapshotView) -> Iterator[Finding]:
    if not view.snapshot.all(LWS):
        return
    sets = operators.live(view, LWS)
    yield from operators.silent(view, sets, "The LeaderWorkerSet controller")
    yield from _shut_out(view, sets)
    pods = grouped(view.snapshot.pods, lambda pod: labels_of(pod).get(LWS_NAME))
    for lws in sets:
        if not holds(lws, "Available"):
            yield from _recreated(view, lws, pods.get(name_of(lws), []))
            yield from _waits_for_leader(view, lws)


def _shut_out(view: SnapshotView, sets: list[Obj]) -> Iterator[Finding]:
    """An exclusive leader avoids every other group, and every other group must then avoid it."""
    keys = [key for lws in sets if (key := annotations_of(lws).get(LWS_EXCLUSIVE))]
    repelled = [p for p in view.unbound if LWS_NAME in labels_of(p) and operators.is_repelled(p)]
    by_key = grouped(
        repelled, lambda p: annotations_of(p).get(LWS_EXCLUSIVE, min(keys, default=None))
    )
    for key, pods in by_key.items():
        rule = (
            "LeaderWorkerSet's exclusive topology keeps a group apart from all other groups in "
            "the namespace, those of other workloads included"
        )
        yield operators.shut_out(view, pods, key, rule, "StatefulSet/")


def _recreated(view: SnapshotView, lws: Obj, pods: list[Obj]) -> Iterator[Finding]:
    events = [e for e in view.events(lws, *_RECREATED) if view.now - last_seen(e) < _RECENT]
    for group, own in grouped(events, lambda e: e.get("message", "").rpartition(" ")[2]).items():
        times = sum(map(times_seen, own))
        if times >= _RECREATIONS and last_seen(own[-1]) - min(map(first_seen, own)) >= _ONE_BURST:
            yield Finding(
                "crash-loop",
                f"Group {group} of {ref_of(lws)} has been made again {times} times: a pod of it "
                "keeps failing, and each time LeaderWorkerSet deletes the group with its logs.",
                "To keep the log of the crash, run it with restartPolicy: None, or with launcher's "
                'runtime="native".',
                last_seen(own[-1]) < _pulled_at(view, lws),
                (event_evidence(own[-1]),),
                (ref_of(lws), *refs(pods)),
            )
            return


def _pulled_at(view: SnapshotView, lws: Obj) -> float:
    """When every pod first had its images: until then, ranks die for want of their peers."""
    first: dict[tuple[str, str], float] = {}
    # By name, since each recreation makes new pods while the node's pull goes on.
    for event in view.snapshot.events:
        about, reason = event["involvedObject"], event.get("reason")
        if reason in ("Pulling", "Pulled") and about.get("name", "").startswith(f"{name_of(lws)}-"):
            key = about["name"], about.get("fieldPath", "")
            pulled = first_seen(event) if reason == "Pulled" else math.inf
            first[key] = min(first.get(key, math.inf), pulled)
    return max(first.values(), default=0.0)


def _waits_for_leader(view: SnapshotView, lws: Obj) -> Iterator[Finding]:
    size = dig(lws, "spec", "leaderWorkerTemplate", "size", default=1)
    if dig(lws, "spec", "startupPolicy") != "LeaderReady" or size == 1:
        return
    leaders = [
        pod
        for pod in view.starting
        if labels_of(pod).get(LWS_NAME) == name_of(lws)
        and labels_of(pod).get(LWS_WORKER_INDEX) == "0"
        and view.now - scheduled_at(pod) >= _LEADER_SLOW_AFTER
    ]
    if leaders:
        yield Finding(
            "start-order",
            f"{ref_of(lws)} creates no workers until their leader is Ready, and {who(leaders)} "
            f"has not been for {duration(view.now - scheduled_at(leaders[0]))}.",
            "A leader that needs its workers, as a multi-node model server or a barrier-mode "
            "ComputeDomain does, never will be. Set startupPolicy: LeaderCreated.",
            True,
            (Evidence(ref_of(lws), f"startupPolicy LeaderReady, size {size}"),),
            (ref_of(lws),),
        )
