"""What each view says, apart from how it is drawn."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from launcher.findings import WARNING, Finding
from launcher.text import count, duration, shorten, some

if TYPE_CHECKING:
    from launcher.inspect import Checkup
    from launcher.status import Diagnosis, Domain, GangStatus, Plan, Rack, Status

Tone = Literal["good", "busy", "warn", "bad", "quiet"]

STEPS = ("gated", "scheduled", "starting", "ready")

_STEPS_DONE = {
    "gated": 1,
    "scheduling": 1,
    "scheduled": 2,
    "starting": 3,
    "ready": 4,
    "succeeded": 4,
}
_TONES: dict[str, Tone] = {
    "running": "good",
    "ready": "good",
    "succeeded": "good",
    "waiting": "warn",
    "degraded": "warn",
    "parked": "warn",
    "failed": "bad",
    "planned": "quiet",
    "stopped": "quiet",
}
_MOST_GANGS = 8
_MOST_SPANS = 8


@dataclass(frozen=True)
class GangRow:
    """One gang, or all the scaled gangs of a role that are in one state."""

    name: str
    state: str
    pods: str
    detail: str

    @property
    def steps_done(self) -> int:
        return _STEPS_DONE.get(self.state, 0)


@dataclass(frozen=True)
class Span:
    activity: str
    start: float
    """As a share of the whole timeline, like `share`."""
    share: float
    seconds: float


@dataclass(frozen=True)
class Page:
    title: str
    verdict: str
    tone: Tone
    figures: str
    summary: str = ""
    racks: Sequence[Rack] = ()
    gangs: Sequence[GangRow] = ()
    findings: Sequence[Finding] = ()
    timeline: Sequence[Span] = ()
    facts: Sequence[tuple[str, str]] = ()
    commands: Sequence[tuple[str, str]] = ()
    """Facts to copy and paste, and so never wrapped."""
    notes: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        return warnings_in(self.notes)

    @property
    def remarks(self) -> list[str]:
        return [note for note in self.notes if not note.startswith(WARNING)]


def warnings_in(notes: Sequence[str]) -> list[str]:
    return [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]


def page_of(view: object) -> Page:
    # By name, as the views import this package.
    return _PAGES[type(view).__name__](view)


def tone_of(state: str) -> Tone:
    return _TONES.get(state.lower(), "busy")


def in_flight(status: Status) -> bool:
    return status.phase in ("Waiting", "Starting")


def _plan(plan: Plan) -> Page:
    used = sum(any(tray.role for tray in rack.trays) for rack in plan.racks)
    sizes = [count(plan.pods, "pod"), count(plan.gpus, "GPU"), *[count(used, "rack")] * bool(used)]
    choices = ", ".join(f"{name}={value}" for name, value in plan.choices.items())
    return Page(
        plan.name,
        "fits now" if plan.fits_now else "must wait",
        "good" if plan.fits_now else "warn",
        " · ".join([*sizes, f"namespace {plan.namespace}"]),
        racks=plan.racks,
        gangs=_gang_rows(plan.gangs, plan.racks),
        findings=plan.findings,
        facts=[
            *_domains(plan.domains, planned=True),
            ("order", "\n→ ".join(plan.order)),
            ("using", choices),
            *((role, _command_line(words)) for role, words in plan.commands.items() if words),
        ],
        notes=plan.notes,
    )


def _command_line(words: Sequence[str]) -> str:
    """Quoted as for a shell, but for the kubelet's `$(NAME)`."""
    return " ".join(w if re.fullmatch(r"\$\(\w+\)[\w:]*", w) else shlex.quote(w) for w in words)


def _status(status: Status) -> Page:
    pods = f"{status.ready}/{count(status.pods, 'pod')} ready"
    if status.phase in ("Succeeded", "Failed", "Stopped"):
        pods = count(status.pods, "pod")
    age = duration(status.time - status.submitted)
    facts = _domains(status.domains, planned=False)
    if status.driver:
        facts.append(("driver", status.driver))
    forward = status.endpoint and f"launcher forward {status.name} -n {status.namespace}"
    commands = [("endpoint", status.endpoint), ("forward", forward)]
    return Page(
        status.name,
        str(status.phase),
        tone_of(status.phase),
        f"{pods} · {count(status.gpus, 'GPU')} · {age}",
        summary="" if status.activity.lower() == status.phase.lower() else status.activity,
        racks=status.racks,
        gangs=_gang_rows(status.gangs, status.racks),
        findings=status.findings,
        timeline=_timeline(status),
        facts=facts,
        commands=[(label, value) for label, value in commands if value],
        notes=status.notes,
    )


def _diagnosis(diagnosis: Diagnosis) -> Page:
    findings = diagnosis.findings
    repeats = bool(findings) and diagnosis.summary in (findings[0].cause, str(findings[0]))
    return Page(
        diagnosis.subject,
        count(len(findings), "finding") if findings else "no findings",
        tone_of_findings(findings),
        f"namespace {diagnosis.namespace}",
        summary="" if repeats else diagnosis.summary,
        findings=findings,
    )


def _checkup(checkup: Checkup) -> Page:
    sizes = []
    if checkup.gpus is not None:
        free = "" if checkup.free_gpus is None else f"{checkup.free_gpus} of "
        gpus = f"{free}{count(checkup.gpus, 'GPU')}{' free' * bool(free)}"
        sizes = [count(len(checkup.racks), "rack"), gpus]
    mode = checkup.domain_mode
    rights = [
        (
            "missing" if right.required else "optional",
            f"{', '.join(right.verbs)} {right.resource}{' (cluster-wide)' * right.cluster_wide}: "
            f"{right.consequence}",
        )
        for right in sorted(checkup.missing_rights, key=lambda right: not right.required)
    ]
    blocked = any(right.required for right in checkup.missing_rights)
    return Page(
        f"namespace {checkup.namespace}",
        "rights missing" if blocked else "can launch",
        "bad" if blocked else "warn" if rights else "good",
        " · ".join(sizes),
        racks=checkup.racks,
        facts=[
            ("kubernetes", checkup.kubernetes),
            ("domains", f"{mode} mode" if mode else "none, as NVIDIA's DRA driver is not there"),
            ("runtimes", ", ".join(checkup.runtimes)),
            ("schedulers", ", ".join(checkup.schedulers)),
            ("autoscalers", ", ".join(checkup.autoscalers) or "none"),
            *(rights or [("rights", "all that launcher uses")]),
            *(("note", note) for note in checkup.notes),
        ],
    )


def tone_of_findings(findings: Sequence[Finding]) -> Tone:
    if not findings:
        return "quiet"
    return "warn" if all(finding.waiting_helps for finding in findings) else "bad"


def evidence_rows(finding: Finding, most: int) -> list[tuple[str, str]]:
    """Objects and what was seen of them. Those that say the same share a row."""
    alike: dict[str, list[str]] = defaultdict(list)
    for evidence in finding.evidence:
        alike[evidence.detail].append(evidence.object)
    rows = [(some(objects, 2), detail) for detail, objects in alike.items()]
    if more := sum(map(len, list(alike.values())[most:])):
        rows[most:] = [(f"and {more} more", "")]
    return rows


def _gang_rows(gangs: Sequence[GangStatus], racks: Sequence[Rack]) -> list[GangRow]:
    names = [rack.name for rack in racks]
    short = dict(zip(names, shorten(names, 14), strict=True))
    if len(gangs) <= _MOST_GANGS:
        return [_gang_row([gang], short) for gang in gangs]
    alike: dict[tuple[str, str], list[GangStatus]] = defaultdict(list)
    for gang in gangs:
        alike[gang.name.partition("-")[0], gang.state].append(gang)
    # A fixed order, so that rows do not jump about as gangs move on.
    order = sorted(alike, key=lambda k: (k[0] != "base", k[0], -_STEPS_DONE.get(k[1], 0), k[1]))
    return [_gang_row(alike[key], short) for key in order]


def _gang_row(gangs: Sequence[GangStatus], short: dict[str, str]) -> GangRow:
    first, state = gangs[0], gangs[0].state
    replicas = [replica for gang in gangs for replica in gang.replicas]
    racks = list(dict.fromkeys(replica.rack for replica in replicas if replica.rack))
    details = []
    if first.name == "base":
        roles = Counter(replica.role for replica in replicas)
        details.append(
            ", ".join(
                count(n, "segment") if role == "trainer" else f"{n} {role}" if n > 1 else role
                for role, n in roles.items()
            )
        )
    elif len(gangs) > 1 and state in ("parked", "failed"):
        details.append(some([gang.name for gang in gangs], 2))
        racks = []
    if racks:
        where = count(len(racks), "rack") if racks[1:] else short.get(racks[0], racks[0])
        details.append(f"on {where}")
    pods = sum(gang.pods for gang in gangs)
    if state in ("planned", "waiting", "gated", "parked", "succeeded", "failed", "stopped"):
        progress = f"{pods}"
    else:
        done = sum(g.scheduled if state.startswith("schedul") else g.ready for g in gangs)
        progress = f"{done}/{pods}"
    name = f"{len(gangs)} × {first.name.partition('-')[0]}" if gangs[1:] else first.name
    return GangRow(name, state, progress, " ".join(details))


def _domains(domains: Sequence[Domain], *, planned: bool) -> list[tuple[str, str]]:
    if not domains:
        return []
    nodes = count(sum(domain.num_nodes for domain in domains), "node")
    if not planned:
        nodes = f"{sum(domain.ready_nodes for domain in domains)}/{nodes} joined"
    if domains[1:]:
        return [("domains", f"{len(domains)} ComputeDomains, {nodes}")]
    return [("domain", f"{domains[0].name}, {nodes}")]


def _timeline(status: Status) -> list[Span]:
    """Time by activity. What a settled run is doing now would dwarf the rest, and is left out."""
    marks = status.timeline
    ends = [mark.time for mark in marks[1:]] + [status.time] * in_flight(status)
    spent: dict[str, float] = defaultdict(float)
    for mark, end in zip(marks, ends, strict=False):
        spent[mark.activity] += max(end - mark.time, 0)
    longest = set(sorted(spent, key=spent.__getitem__)[-_MOST_SPANS:])
    kept = {name: seconds for name, seconds in spent.items() if name in longest and seconds >= 0.05}
    total, start, spans = sum(kept.values()), 0.0, []
    for activity, seconds in kept.items():
        spans.append(Span(activity, start / total, seconds / total, seconds))
        start += seconds
    return spans


_PAGES: dict[str, Callable[[Any], Page]] = {
    "Plan": _plan,
    "Status": _status,
    "Diagnosis": _diagnosis,
    "Checkup": _checkup,
}
