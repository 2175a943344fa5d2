"""Phrases that findings share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from launcher.findings import Evidence, Finding
from launcher.kube.kinds import Obj
from launcher.kube.objects import name_of, ref_of

MOST_EVIDENCE = 5
WAIT_OR_SHRINK = "Wait for other work to end, ask for less, or add nodes."


def who(pods: Sequence[Obj]) -> str:
    """`Pod a`, or `Pod a and 17 more`."""
    return f"Pod {name_of(pods[0])}" + (f" and {len(pods) - 1} more" if len(pods) > 1 else "")


def refs(objects: Iterable[Obj]) -> tuple[str, ...]:
    return tuple(ref_of(obj) for obj in objects)


def quote(message: str, most: int = 400) -> str:
    """Someone else's message, on one line of bounded length and with no full stop."""
    return _line(message, most).rstrip(".")


def tidied(finding: Finding) -> Finding:
    """Fit to print and to store, whatever was in the messages that it was made from."""
    evidence = tuple(Evidence(each.object, _line(each.detail, 1000)) for each in finding.evidence)
    cause, fix = _line(finding.cause, 1500), _line(finding.fix, 1000)
    return replace(finding, cause=cause, fix=fix, evidence=evidence)


def _line(text: str, most: int) -> str:
    line = "".join(filter(str.isprintable, " ".join(text[: 4 * most].split())))
    return line if len(line) <= most else line[: most - 1] + "…"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def event_evidence(event: Obj) -> Evidence:
    about = event["involvedObject"]
    return Evidence(
        f"{about.get('kind')}/{about.get('name')}",
        f"{event.get('reason')}: {quote(event.get('message') or '', 800)}",
    )
