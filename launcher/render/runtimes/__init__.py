"""The runtimes, in the order that `auto` prefers them.

Operators come before native, as they restart a replica with nobody attached. Among them, those
that keep replicas most independent come first.
"""

from launcher.render.runtimes.dynamo import Dynamo
from launcher.render.runtimes.grove import Grove
from launcher.render.runtimes.jobset import JobSet
from launcher.render.runtimes.lws import LeaderWorkerSet
from launcher.render.runtimes.native import Native
from launcher.render.runtimes.trainjob import TrainJob
from launcher.render.stack import Runtime

RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (LeaderWorkerSet(), Grove(), Dynamo(), JobSet(), TrainJob(), Native())
}
