"""Phrases that findings share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from launcher.findings import Evidence
from launcher.kube.kinds import Obj
from launcher.kube.objects import name_of, ref_of

MOST_EVIDENCE = 5


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    listed = list(names)
    if len(listed) > most + 1:
        listed = [*listed[:most], f"{len(listed) - most} more"]
    return " and ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))


def who(pods: Sequence[Obj]) -> str:
    """`Pod a`, or `Pod a and 17 more`."""
    return f"Pod {name_of(pods[0])}" + (f" and {len(pods) - 1} more" if len(pods) > 1 else "")


def refs(objects: Iterable[Obj]) -> tuple[str, ...]:
    return tuple(ref_of(obj) for obj in objects)


def quote(message: str, most: int = 400) -> str:
    """Someone else's message, on one line of bounded length and with no full stop."""
    words = " ".join(message[: 4 * most].split())
    line = "".join(character for character in words if character.isprintable())
    return line.rstrip(".") if len(line) <= most else line[: most - 1] + "…"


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
