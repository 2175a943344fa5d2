"""What the runtimes that go through an operator share."""

from __future__ import annotations

from launcher.findings import Finding
from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import labels_of, merge
from launcher.plan.policy import Policy
from launcher.plan.roles import RolePlan
from launcher.spec.template import main_container

FIRST_RANK = labels.PREFIX + "first-rank"
"""Where a template covers only some ranks: the rank of its pod with index 0."""


def from_rank(template: Obj, first: int) -> Obj:
    return merge(template, {"metadata": {"labels": {FIRST_RANK: str(first)}}})


def first_rank(pod: Obj) -> int:
    return int(labels_of(pod).get(FIRST_RANK, 0))


def has_command(policy: Policy, role: RolePlan) -> bool:
    """Whether the command is known, so that a shell can add an offset to the rank before it."""
    return bool(policy.engine or main_container({"spec": role.pod_specs[-1]}).get("command"))


def unsupported(cause: str, fix: str) -> Finding:
    return Finding("unsupported-stack", cause, fix, False)
