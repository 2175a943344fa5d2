"""The one registry of third parties. Each has a folder here."""

from __future__ import annotations

from launcher.diagnose import Rules
from launcher.integrations.cluster_autoscaler import diagnose as cluster_autoscaler
from launcher.integrations.cluster_autoscaler.render import ProvisioningRequests
from launcher.integrations.coscheduling import diagnose as coscheduling
from launcher.integrations.coscheduling.render import Coscheduling
from launcher.integrations.dynamo import diagnose as dynamo
from launcher.integrations.dynamo.render import Dynamo
from launcher.integrations.grove import diagnose as grove
from launcher.integrations.grove.render import Grove
from launcher.integrations.jobset import diagnose as jobset
from launcher.integrations.jobset.render import JobSet
from launcher.integrations.kai import diagnose as kai
from launcher.integrations.kai.render import Kai
from launcher.integrations.karpenter import diagnose as karpenter
from launcher.integrations.kubernetes.render import Native
from launcher.integrations.kubernetes.scheduler import Default
from launcher.integrations.kueue import diagnose as kueue
from launcher.integrations.kueue.render import Kueue
from launcher.integrations.lws import diagnose as lws
from launcher.integrations.lws.render import LeaderWorkerSet
from launcher.integrations.placeholders.render import Placeholders
from launcher.integrations.trainer import diagnose as trainer
from launcher.integrations.trainer.render import TrainJob
from launcher.integrations.volcano import diagnose as volcano
from launcher.integrations.volcano.render import Volcano
from launcher.plan.choices import Choices
from launcher.render.stack import Provisioner, Runtime, Scheduler, Stack

# Each in the order that `auto` prefers them. Operators come before native, as they restart a
# replica with nobody attached. Among them, those that keep replicas most independent come first.
RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (LeaderWorkerSet(), Grove(), Dynamo(), JobSet(), TrainJob(), Native())
}
SCHEDULERS: dict[str, Scheduler] = {
    scheduler.name: scheduler
    for scheduler in (Kueue(), Kai(), Volcano(), Coscheduling(), Default())
}
PROVISIONERS: dict[str, Provisioner] = {
    provisioner.name: provisioner for provisioner in (ProvisioningRequests(), Placeholders())
}

PAIRINGS: dict[str, tuple[str, ...]] = {
    "default": ("native", "lws", "grove", "dynamo", "jobset", "trainjob"),
    "coscheduling": ("native",),
    "volcano": ("native", "lws"),
    "kueue": ("native", "jobset"),
    "kai": ("jobset", "grove", "dynamo"),
}
"""The runtimes that each scheduler is tested with. Any other pairing is refused."""

RULES: tuple[Rules, ...] = (
    dynamo,
    grove,
    lws,
    trainer,
    jobset,
    kueue,
    kai,
    volcano,
    coscheduling,
    cluster_autoscaler,
    karpenter,
)
"""In the order of their findings: a cause comes before its effects."""


def stack_for(choices: Choices) -> Stack:
    provisioners, name = {}, choices.autoscaler
    while name in PROVISIONERS:
        provisioners[name] = PROVISIONERS[name]
        name = PROVISIONERS[name].fallback or ""
    return Stack(RUNTIMES[choices.runtime], SCHEDULERS[choices.scheduler], provisioners)
