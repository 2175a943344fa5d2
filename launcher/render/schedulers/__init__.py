"""The gang schedulers, in the order that `auto` prefers them."""

from launcher.render.stack import Scheduler


class Default(Scheduler):
    """kube-scheduler, which knows no gangs: gates and giving back do that work."""

    name = "default"


SCHEDULERS: dict[str, Scheduler] = {scheduler.name: scheduler for scheduler in (Default(),)}

PAIRINGS: dict[str, tuple[str, ...]] = {
    "default": ("native", "lws", "grove", "dynamo", "jobset", "trainjob"),
}
"""The runtimes that each scheduler is tested with. Any other pairing is refused."""
