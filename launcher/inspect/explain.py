"""`why`, for a workload that launcher may not have started."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from urllib3.exceptions import HTTPError

from launcher.cluster.api import Api, path_of
from launcher.cluster.failures import ApiError
from launcher.diagnose import diagnose
from launcher.diagnose.containers import last_exit
from launcher.diagnose.phrases import quote
from launcher.diagnose.view import created, has_begun
from launcher.findings import Evidence, Finding
from launcher.inspect.ownership import OwnerTree, find_tree
from launcher.inspect.reader import Reader
from launcher.inspect.snapshot import read_snapshot
from launcher.integrations import RULES
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import dig, is_deleting, name_of, ref_of
from launcher.kube.pods import gates_of, is_finished, is_ready, node_of, phase_of
from launcher.kube.snapshot import Snapshot
from launcher.status import Diagnosis
from launcher.text import count, some

_ENDED_BY_ITSELF = ("crash-loop", "out-of-memory", "container-failed")
_DONE = ("Complete", "Completed", "Succeeded")
_OPERATOR_ACTS_WITHIN = 10.0
_LOG_LINES = 20
_LOG_BYTES = 16384


def why(api: Api, namespace: str, subject: str) -> Diagnosis:
    """Why `KIND/NAME` is not running. It only reads, and makes do with the rights it has."""
    reader = Reader(api, namespace)
    tree = find_tree(reader, subject)
    snapshot = read_snapshot(reader, tree)
    now = api.now()
    findings = _concerning(tree, diagnose(snapshot, now, RULES)) or _no_pods(tree, snapshot, now)
    summary = f"{_tally(tree.pods or list(snapshot.pods))} {_skipped(reader)}".strip()
    findings = [_with_log(api, finding, snapshot) for finding in findings]
    return Diagnosis(tree.ref, namespace, summary, tuple(findings))


def _concerning(tree: OwnerTree, findings: list[Finding]) -> list[Finding]:
    """A peer's trouble counts only if nothing else explains why our own pods are held."""
    peers = {ref_of(pod) for pod in tree.other_pods}
    own = [f for f in findings if not f.subjects or not peers.issuperset(f.subjects)]
    held = not tree.pods or any(node_of(pod) and not has_begun(pod) for pod in tree.pods)
    return own or (findings if held else [])


def _no_pods(tree: OwnerTree, snapshot: Snapshot, now: float) -> list[Finding]:
    """An operator that has made nothing may have said why, in its own way."""
    if snapshot.pods or not tree.root or dig(tree.root, "spec", "replicas") == 0:
        return []
    if now - created(tree.root) < _OPERATOR_ACTS_WITHIN:
        return []
    if any(c.get("type") in _DONE and c.get("status") == "True" for c in _conditions(tree.root)):
        return []
    evidence = [
        Evidence(ref_of(obj), quote(f"{c.get('type')}={c.get('status')}: {c.get('message', '')}"))
        for obj in tree.members
        for c in _conditions(obj)
        if _is_bad(c)
    ]
    members = {obj["metadata"]["uid"] for obj in tree.members}
    evidence += [
        Evidence(tree.ref, quote(f"{event.get('reason')}: {event.get('message', '')}"))
        for event in snapshot.events
        if event.get("type") == "Warning" and event["involvedObject"].get("uid") in members
    ]
    is_custom = "." in Kind.of(tree.root).group
    if not evidence and (tree.root.get("status") or not is_custom):
        return []
    said = f"It says: {evidence[0].detail}." if evidence else "No controller has given it a status."
    return [
        Finding(
            "unknown",
            f"{tree.ref} has no pods, and the cause is unknown to launcher. {said}",
            "Check that its operator is running, and read that operator's log.",
            True,
            tuple(evidence[:5]),
            (tree.ref,),
        )
    ]


def _conditions(obj: Obj) -> list[Obj]:
    conditions = dig(obj, "status", "conditions")
    return [c for c in conditions if isinstance(c, dict)] if isinstance(conditions, list) else []


def _is_bad(condition: Obj) -> bool:
    kind = str(condition.get("type"))
    if "Fail" in kind or "Error" in kind:
        return condition.get("status") == "True"
    return kind in ("Ready", "Available", "Progressing") and condition.get("status") == "False"


def _tally(pods: list[Obj]) -> str:
    if not pods:
        return "It has no pods."
    states = Counter(map(_state, pods)).most_common()
    return f"{count(len(pods), 'pod')}: {', '.join(f'{n} {state}' for state, n in states)}."


def _state(pod: Obj) -> str:
    if is_finished(pod):
        return phase_of(pod).lower()
    if is_deleting(pod):
        return "terminating"
    if not node_of(pod):
        return "gated" if gates_of(pod) else "without a node"
    if is_ready(pod):
        return "ready"
    return "running but not ready" if phase_of(pod) == "Running" else "starting"


def _skipped(reader: Reader) -> str:
    names = sorted(
        "other namespaces' pods" if kind == kinds.POD else kind.plural for kind in reader.forbidden
    )
    names.sort(key=lambda name: name not in ("nodes", "events", "other namespaces' pods"))
    return f"You may not read {some(names, 6)}, so those were not checked." if names else ""


def _with_log(api: Api, finding: Finding, snapshot: Snapshot) -> Finding:
    if finding.code not in _ENDED_BY_ITSELF or finding.log:
        return finding
    pod = next((pod for pod in snapshot.pods if ref_of(pod) == finding.subjects[0]), None)
    if not (ended := pod and last_exit(pod)):
        return finding
    query: dict[str, str | int | None] = {
        "container": ended.status["name"],
        "previous": None if "terminated" in ended.status["state"] else "true",
        "tailLines": _LOG_LINES,
        "limitBytes": _LOG_BYTES,
    }
    path = path_of(kinds.POD, snapshot.namespace, name_of(ended.pod)) + "/log"
    try:
        text = api.open(path, query, seconds=5).read().decode(errors="replace")
    except (ApiError, HTTPError):
        return finding  # the finding stands without it
    return replace(finding, log=tuple(text.splitlines()))
