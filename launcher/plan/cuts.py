"""Warning of a job whose size divides only into small segments."""

from __future__ import annotations

from launcher.errors import InvalidInput
from launcher.plan.choices import Choices
from launcher.plan.roles import TRAINER, RolePlan, shapes_of
from launcher.spec.workloads import AnyWorkload, Training
from launcher.status import WARNING


def cut_notes(job: AnyWorkload, choices: Choices) -> tuple[str, ...]:
    if not isinstance(job, Training) or job.segment is not None:
        return ()
    role = shapes_of(job, choices)[TRAINER]
    if _cuts_well(role, choices):
        return ()
    nodes = role.replicas * role.pods

    def offer(size: int) -> str | None:
        resized = {"nodes": size, "gpus": None, "gpus_per_node": role.gpus}
        try:
            other = shapes_of(job.model_copy(update=resized), choices)[TRAINER]
        except InvalidInput:
            return None  # over a limit
        field = f"nodes={size}" if job.nodes else f"gpus={size * role.gpus}"
        return f"{field} ({other.replicas} × {other.pods})" if _cuts_well(other, choices) else None

    reach = choices.rack_size + 1
    sides = range(nodes - 1, max(nodes - reach, 0), -1), range(nodes + 1, nodes + reach)
    nearest = filter(None, (next(filter(None, map(offer, side)), None) for side in sides))
    return (
        f"{WARNING}{nodes} nodes divide no better than into {role.replicas} segments of "
        f"{role.pods}, and only the nodes of one segment are sure to share a rack. The nearest "
        f"sizes that cut well are {' and '.join(nearest)}. Set segment={role.pods} to keep it.",
    )


def _cuts_well(role: RolePlan, choices: Choices) -> bool:
    """Into at most twice as many segments as it needs racks, and not into single nodes."""
    racks = -(-role.replicas * role.pods // choices.rack_size)
    return role.replicas <= (2 * racks if role.pods > 1 else racks)
