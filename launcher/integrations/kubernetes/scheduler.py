"""kube-scheduler, which knows no gangs: gates and giving back do that work."""

from __future__ import annotations

from launcher.kube.kinds import Obj
from launcher.render.stack import GangView, Ranks, Scheduler
from launcher.state.run import Replica


class Default(Scheduler):
    name = "default"
    runtimes = ("native", "lws", "grove", "dynamo", "jobset", "trainjob")

    def pod_patch(self, view: GangView, replica: Replica | None, ranks: Ranks) -> Obj:
        name = view.state.policy.scheduler_name
        return {"spec": {"schedulerName": name}} if name else {}
