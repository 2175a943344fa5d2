"""One turn of deciding: the launch being changed, and all that it is judged by."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from launcher.findings import Finding
from launcher.integrations import RUNTIMES, SCHEDULERS
from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import labels_of
from launcher.kube.pods import Occupant, claim_templates, is_finished
from launcher.kube.snapshot import Snapshot
from launcher.placement.pool import Floor
from launcher.placement.quota import Budget
from launcher.plan.roles import TRAINER
from launcher.reconcile.pod_index import Roll, is_overdue
from launcher.render import names
from launcher.render.stack import Runtime, Scheduler
from launcher.state.run import Launch, Replica

_INTENT_SECONDS = 60
"""For how long another launch's gated or held-up pods count as coming. Its driver may be dead."""


@dataclass(frozen=True)
class Turn:
    launch: Launch
    snapshot: Snapshot
    roll: Roll
    findings: Sequence[Finding]
    now: float

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.launch.choices.runtime]

    @property
    def scheduler(self) -> Scheduler:
        return SCHEDULERS[self.launch.choices.scheduler]

    @property
    def pins(self) -> bool:
        return self.launch.choices.placer == "launcher"

    def is_up(self, replica: Replica) -> bool:
        """Whether it is Ready, or is a training segment whose pods are finishing."""
        turnout = self.roll.of(replica)
        winding_down = replica.role == TRAINER and replica.served and turnout.is_bound
        return turnout.is_ready or bool(winding_down and not turnout.stranded)

    def is_senior(self, rival: Occupant) -> bool:
        """Whether another launch goes first: by priority, then by its first submit."""
        launch = self.launch
        ours = (
            -launch.priority,
            round(launch.submitted, 3),
            launch.namespace,
            f"run/{launch.name}",
        )
        return (-rival.priority, rival.submitted or 0.0, rival.namespace, rival.owner) < ours

    def is_coming(self, rival: Occupant) -> bool:
        """Whether another launch's unbound pod is about to take a node."""
        if rival.deleting or rival.queued:
            return False
        return not (rival.gated or rival.held_up) or self.now < rival.created + _INTENT_SECONDS

    def leaving(self) -> list[Obj]:
        """Our pods that are no longer wanted and will soon be gone."""
        asking = self.launch.capacity and self.launch.capacity.pods
        return [
            pod
            for pod in self.roll.leftovers(self.launch)
            if not (is_finished(pod) or is_overdue(pod, self.launch, self.now))
            and not (asking and labels.PLACEHOLDER in labels_of(pod))
        ]

    def blocked_domains(self) -> dict[int, list[Obj]]:
        """Barrier domains that still count a lost node, so that no newcomer can start in them."""
        launch, blocked = self.launch, dict[int, list[Obj]]()
        leftovers = self.roll.leftovers(launch) if launch.choices.barrier else []
        for pod in filter(self.snapshot.is_stranded, leftovers):
            claimed = claim_templates(pod)
            for number in launch.domains:
                if names.domain(launch, number) in claimed:
                    blocked.setdefault(number, []).append(pod)
        return blocked

    def floor(
        self,
        reserved: Sequence[Replica],
        expect: Callable[[Occupant], bool],
        racks: Collection[str | None] | None = None,
    ) -> Floor:
        """What is free once our leftovers have gone and `reserved` replicas have their nodes."""
        launch, roll = self.launch, self.roll
        stuck = [pod for pod in roll.leftovers(launch) if is_overdue(pod, launch, self.now)]
        floor = Floor.survey(
            launch, self.snapshot, [*roll.current(launch), *stuck], expect=expect, racks=racks
        )
        self.reserve(floor, reserved)
        return floor

    def reserve(self, floor: Floor, replicas: Sequence[Replica]) -> bool:
        """Set room aside for the replicas' unbound pods; False if some find none."""
        unbound = {r.name: (t := self.roll.of(r)).expected - t.bound for r in replicas}
        return floor.reserve(self.launch, [r for r in replicas if unbound[r.name] > 0], unbound)

    def budget(self) -> Budget:
        """The quota left once our leftovers have gone and seated replicas have their pods."""
        budget = Budget(self.launch, self.snapshot, self.roll.leftovers(self.launch))
        seated = (r for r in self.launch.replicas.values() if r.seat)
        budget.spend(replica for replica in seated if not self.roll.of(replica).pods)
        return budget
