"""Object names and labels. They are fixed by the launch, so doing a step again is harmless."""

from __future__ import annotations

import re

from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import labels_of
from launcher.spec.workloads import Disaggregated
from launcher.state.run import BASE, Gang, Launch, Replica

LABEL_LIMIT = 63

# The endings that launcher and operators add to a run's name, a digest among them.
_LOOKS_DERIVED = re.compile(
    r"-(prefill|decode|frontend|etcd|trainer|node|discovery|(r|s|ask)\d+|[0-9a-f]{5})(-\d+)*$"
)


def fit(run: str, suffix: str, limit: int = LABEL_LIMIT) -> str:
    """`run-suffix`, with the run's name shortened in a stable way if that is over the limit."""
    tail = f"-{suffix}" if suffix else ""
    if len(run) + len(tail) <= limit:
        return run + tail
    return f"{run[: max(limit - len(tail) - 6, 1)].rstrip('-')}-{labels.digest(run, 5)}{tail}"


def record(run: str) -> str:
    """Also the name of the run's Lease."""
    return f"launcher-{run}"


def of_replica(launch: Launch, replica: Replica, limit: int) -> str:
    return fit(launch.name, _with_attempt(replica.name, replica.attempt), limit)


def of_gang(launch: Launch, gang: Gang, limit: int = LABEL_LIMIT) -> str:
    """A base gang's first attempt has the run's bare name, so `exp-r1` could also be `exp`'s.

    Every other name, and a bare one that could be mistaken, therefore ends in the run's digest.
    """
    suffix = _with_attempt("" if gang.name == BASE else gang.name, gang.attempt)
    if launch.choices.rendering == 1 or not (suffix or _LOOKS_DERIVED.search(launch.name)):
        return fit(launch.name, suffix, limit)
    tail = "-".join(filter(None, [suffix, labels.digest(launch.name, 5)]))
    return f"{launch.name[: max(limit - len(tail) - 1, 1)].rstrip('-')}-{tail}"


def domain(launch: Launch, number: int) -> str:
    """Also the name of the domain's claim template."""
    return fit(launch.name, f"nvl{number}")


def peers(launch: Launch) -> str:
    """The headless Service through which the native runtime's pods find each other."""
    return fit(launch.name, "peers")


def endpoint(launch: Launch) -> str:
    return fit(launch.name, "api")


def url(launch: Launch) -> str | None:
    """Where a service answers inside the cluster."""
    if not isinstance(launch.workload, Disaggregated):
        return None
    return f"http://{endpoint(launch)}.{launch.namespace}.svc:{launch.workload.port}"


def etcd(launch: Launch) -> str:
    return fit(launch.name, "etcd")


def files(launch: Launch) -> str:
    name = fit(launch.name, "files")
    if launch.choices.rendering > 1 and name.startswith(record("")):
        return f"files-{launch.key}"  # or it could be the name of another run's record
    return name


def run_labels(launch: Launch) -> dict[str, str]:
    return {labels.RUN: launch.name, labels.KEY: launch.key, labels.REVISION: launch.revision}


def is_rendered(obj: Obj) -> bool:
    """Whether it came from `launcher render`. It has a run's labels, but the user made it."""
    return labels_of(obj).get(labels.REVISION) == Launch.revision


def replica_labels(launch: Launch, replica: Replica) -> dict[str, str]:
    """What selects the pods of one attempt of one replica."""
    return {
        labels.KEY: launch.key,
        labels.ROLE: replica.role,
        labels.REPLICA: str(replica.index),
        labels.ATTEMPT: str(replica.attempt),
    }


def _with_attempt(part: str, attempt: int) -> str:
    return "-".join(filter(None, [part, f"r{attempt}" if attempt else ""]))
