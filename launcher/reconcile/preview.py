"""A launch seated on paper: what `plan` shows and `render` prints."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import replace

from launcher.errors import Refused
from launcher.kube.kinds import Obj
from launcher.kube.snapshot import Snapshot
from launcher.placement.assignment import Placement, place, seat
from launcher.placement.pool import Floor
from launcher.placement.refusals import best_floor
from launcher.reconcile.decide import observe
from launcher.reconcile.explain import explain
from launcher.reconcile.report import domain_views, gang_statuses, rack_views
from launcher.render import objects
from launcher.render.pods import command_words
from launcher.render.traffic import traffic_notes
from launcher.state.run import BASE, Launch
from launcher.status import Plan, Tray
from launcher.words import count, some


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Planning makes many objects and no cycles, and each full collection walks the whole fleet."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Preview:
    """Seated in the racks that are free now or, failing that, in those that could be."""

    @_uncollected()
    def __init__(self, launch: Launch, snapshot: Snapshot) -> None:
        self._unseated = launch
        self._snapshot = snapshot = replace(snapshot, pods=())
        replicas = list(launch.replicas.values())
        blind = snapshot.nodes is None or snapshot.occupants is None
        self._floor = Floor.imagined(launch) if blind else Floor.survey(launch, snapshot)
        self._placement: Placement = place(launch, replicas, self._floor)
        self.fits_now = len(self._placement) == len(replicas)
        if not self.fits_now:
            floor = best_floor(launch, snapshot)
            later = place(launch, replicas, floor)
            if len(later) > len(self._placement) and (
                not self._placement or launch.choices.autoscaler != "none"
            ):
                self._floor, self._placement = floor, later
        self.launch = launch.copy()
        seat(self.launch, self._placement, 0.0, pinned=launch.choices.placer == "launcher")

    @_uncollected()
    def plan(self, now: float, notes: tuple[str, ...] = ()) -> Plan:
        launch, choices = self.launch, self.launch.choices
        gangs = gang_statuses(observe(launch, self._snapshot, (), now), "planned")
        ours = {
            node: Tray(node, "planned", launch.replicas[name].role)
            for name, (rack, nodes) in self._placement.items()
            for node in nodes
            if rack
        }
        used = {rack: self._floor.racks[rack] for rack, _ in self._placement.values() if rack}
        partial = self.launch if len(self._placement) < len(launch.replicas) else self._unseated
        waits = [] if self.fits_now else explain(observe(partial, self._snapshot, (), now))
        chosen = "runtime scheduler autoscaler nvlink domain_mode discovery placer"
        return Plan(
            name=launch.name,
            namespace=launch.namespace,
            kind=launch.workload.kind,
            pods=sum(gang.pods for gang in gangs),
            gpus=sum(replica.gpus for gang in gangs for replica in gang.replicas),
            fits_now=self.fits_now,
            choices={name: getattr(choices, name) for name in chosen.split()},
            notes=(*choices.notes, *traffic_notes(launch), *notes),
            racks=rack_views(used, ours),
            domains=domain_views(launch, {}),
            gangs=gangs,
            order=self._order(),
            findings=tuple(waits),
            commands={r: tuple(command_words(launch, r)) for r in launch.shapes if r != "etcd"},
        )

    def manifests(self, *, pin: bool) -> list[Obj]:
        """`pin` says that the racks' names are real ones."""
        launch = self.launch.copy()
        real = {self._snapshot.rack_of(name) for name in self._snapshot.nodes or ()}
        seats = [replica.seat for replica in launch.replicas.values()]
        if not all(seats):
            findings = self.plan(0.0).findings
            raise Refused(
                f"{launch.name} does not fit, so it cannot be rendered.", findings=findings
            )
        if any(seat and seat.rack and seat.rack not in real for seat in seats) or not pin:
            # There is no real rack to name, so affinity keeps each group together.
            if launch.choices.placer == "launcher":
                launch.choices = replace(launch.choices, placer="affinity")
            launch.put(
                *(
                    replace(r, seat=replace(r.seat, rack=None, nodes=()))
                    for r in launch.replicas.values()
                    if r.seat
                )
            )
        launch.put(*(replace(replica, stage="released") for replica in launch.replicas.values()))
        return objects.standalone(launch)

    def _order(self) -> tuple[str, ...]:
        launch = self.launch
        base = launch.members()[BASE]
        scaled = [name for name in launch.gangs if name != BASE]
        release_on = getattr(launch.workload, "release_on", "scheduled")
        steps = [
            "the run's record",
            (claims := objects.volume_claims(launch)) and count(len(claims), "volume claim"),
            launch.domains
            and f"{count(len(launch.domains), 'ComputeDomain')}, with claim templates",
            launch.choices.scheduler != "default"
            and f"each gang's place with {launch.choices.scheduler}",
            f"the base gang ({some(r.name for r in base)}): {count(launch.pod_count(base), 'pod')}",
            scaled and f"once the base gang is {release_on}: {some(scaled)}",
        ]
        return tuple(step for step in steps if isinstance(step, str))
