"""The stand-ins that each runtime and each scheduler needs. The contract suite reads this."""

from e2e.standins.base import StandIn
from e2e.standins.coscheduling import Coscheduling
from e2e.standins.dynamo import Dynamo
from e2e.standins.grove import Grove
from e2e.standins.jobset import JobSet
from e2e.standins.kai import Kai
from e2e.standins.kueue import Kueue
from e2e.standins.lws import Lws
from e2e.standins.trainer import Trainer
from e2e.standins.volcano import Volcano

RUNTIME_STANDINS: dict[str, tuple[type[StandIn], ...]] = {
    "native": (),
    "lws": (Lws,),
    "grove": (Grove,),
    "dynamo": (Dynamo, Grove),
    "jobset": (JobSet,),
    "trainjob": (Trainer, JobSet),
}

SCHEDULER_STANDINS: dict[str, tuple[type[StandIn], ...]] = {
    "default": (),
    "coscheduling": (Coscheduling,),
    "volcano": (Volcano,),
    "kueue": (Kueue,),
    "kai": (Kai,),
}
