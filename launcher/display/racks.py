"""How a tray is marked. The mark alone tells role and state, so colour is never needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from launcher.display.page import Rack, Tray
from launcher.text import count, natural

Look = Literal["done", "planned", "coming", "failed", "free", "taken", "out"]

_MOST_DRAWN = 128
_MOST_WITH_IDLE = 8
_LOOKS: dict[str, Look] = {
    "ready": "done",
    "succeeded": "done",
    "planned": "planned",
    "failed": "failed",
    "parked": "failed",
    "stopped": "free",
    "free": "free",
    "taken": "taken",
    "out": "out",
}
_SIGNS = {"failed": "!", "free": "·", "taken": "#", "out": "x"}
_MEANINGS = {
    "failed": "failed or parked",
    "free": "free",
    "taken": "taken",
    "out": "out of service",
}


class Mark(NamedTuple):
    sign: str
    look: Look
    role: str


def mark_of(tray: Tray) -> Mark:
    look = _LOOKS.get(tray.state, "coming")
    if look in _SIGNS:
        return Mark(_SIGNS[look], look, "")
    role = tray.role or "?"
    return Mark(role[0] if look == "coming" else role[0].upper(), look, role)


def legend(racks: Sequence[Rack]) -> list[tuple[Mark, str]]:
    """What each mark in the picture means."""
    marks = {mark_of(tray) for rack in racks for tray in rack.trays}
    return [
        (mark, _MEANINGS.get(mark.look) or mark.role + " not ready" * (mark.look == "coming"))
        for mark in sorted(marks, key=lambda m: (not m.role, m.role != "prefill", m.role, m.sign))
    ]


def caption(rack: Rack) -> str:
    looks = [mark_of(tray).look for tray in rack.trays]
    free, used = looks.count("free"), sum(tray.role is not None for tray in rack.trays)
    if not used:
        return f"{free} of {len(looks)} free"
    return f"{used} of {count(len(looks), 'node')}"


def worth_drawing(racks: Sequence[Rack]) -> tuple[list[Rack], int]:
    """In a large fleet only the racks in use, and how many that leaves out."""
    used = [rack for rack in racks if any(tray.role for tray in rack.trays)]
    chosen = used if used and len(racks) > _MOST_WITH_IDLE else racks
    drawn = sorted(chosen, key=lambda rack: natural(rack.name))[:_MOST_DRAWN]
    return [_by_role(rack) for rack in drawn], len(racks) - len(drawn)


def _by_role(rack: Rack) -> Rack:
    """Which tray of a rack a pod has makes no difference, and roles read better together."""
    trays = sorted(
        rack.trays, key=lambda tray: (not tray.role, tray.role != "prefill", tray.role or "")
    )
    return replace(rack, trays=tuple(trays))


def overall(rack: Rack) -> Mark:
    """One mark for a whole rack: that of its tray which most needs attention."""
    order = ("failed", "coming", "planned", "done", "free", "taken", "out")
    marks = map(mark_of, rack.trays)
    return min(marks, key=lambda mark: order.index(mark.look), default=Mark("x", "out", ""))
