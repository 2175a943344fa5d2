"""The gang schedulers, in the order that `auto` prefers them."""

from launcher.render.schedulers.coscheduling import Coscheduling
from launcher.render.schedulers.default import Default
from launcher.render.schedulers.kai import Kai
from launcher.render.schedulers.kueue import Kueue
from launcher.render.schedulers.volcano import Volcano
from launcher.render.stack import Scheduler

SCHEDULERS: dict[str, Scheduler] = {
    scheduler.name: scheduler
    for scheduler in (Kueue(), Kai(), Volcano(), Coscheduling(), Default())
}

PAIRINGS: dict[str, tuple[str, ...]] = {
    "default": ("native", "lws", "grove", "dynamo", "jobset", "trainjob"),
    "coscheduling": ("native",),
    "volcano": ("native", "lws"),
    "kueue": ("native", "jobset"),
    "kai": ("jobset", "grove", "dynamo"),
}
"""The runtimes that each scheduler is tested with. Any other pairing is refused."""
