"""What happens in one run, drawn from a seed."""

import random
from dataclasses import dataclass

from e2e.chaos.proxy import READ_FAULTS, WATCH_FAULTS, WRITE_FAULTS
from e2e.runs import service, training
from launcher import Timing

MODES = ("elastic", "barrier")
RACK_SIZE = 5
"""Each run has two racks, and always leaves a node spare in each."""
SHAPES = {
    "service": (service, {}),
    "two-rack-service": (service, {"prefill_nodes": 2}),
    "batched-service": (service, {"prefill": 3, "decode_nodes": 1, "max_starting": 1}),
    "domain-per-replica": (service, {"prefill": 1, "prefill_nodes": 2, "nvlink": "replica"}),
    "job": (training, {"nodes": 3}),
    "restarting-job": (training, {"nodes": 3, "restarts": 3}),
    "two-rack-job": (training, {"nodes": 6, "segment": 3, "restarts": 1}),
}
HARMS = ("lose-node", "delete-pod", "delete-domain", "delete-record")
_TIMING = Timing(gang_grace=6, retry_pause=0.1, terminating_grace=1)


@dataclass(frozen=True)
class Act:
    """One command, and what befalls it."""

    mishaps: tuple[tuple[int, str], ...] = ()
    """Each strikes after the first process's n-th write. Harm comes at the end if there is none."""
    processes: int = 1


@dataclass(frozen=True)
class Story:
    name: str
    mode: str
    shape: str
    launch: Act = Act()
    delete: Act = Act()
    request_faults: float = 0
    """The share of requests that meet a fault."""
    watch_faults: float = 0
    skew: float = 0
    plugin: bool = False
    """Whether the token comes from an exec plugin."""

    @classmethod
    def of(cls, seed):
        dice = random.Random(seed)

        def act(writes, drivers, **chances):
            drawn = [name.replace("_", "-") for name, p in chances.items() if dice.random() < p]
            drawn += [drivers] if drivers == "freeze" else []
            mishaps = sorted((dice.randint(1, writes), name) for name in drawn)
            return Act(tuple(mishaps), 2 if drivers == "two" else 1)

        def drivers():
            return dice.choices(["one", "two", "freeze"], [7, 2, 1])[0]

        harms = {"lose_node": 0.25, "delete_pod": 0.2, "delete_domain": 0.15, "delete_record": 0.1}
        return cls(
            name=f"seed{seed}",
            mode=MODES[seed % 2],
            shape=dice.choice(list(SHAPES)),
            launch=act(20, drivers(), kill=0.4, expire_token=0.2, restart_apiserver=0.01, **harms),
            delete=act(6, drivers(), kill=0.3, expire_token=0.1, delete_record=0.1, lose_node=0.05),
            request_faults=dice.choice([0, 0.03, 0.1]),
            watch_faults=dice.choice([0, 0.15, 0.4]),
            skew=dice.choice([0, 0, 3 * 3600, -3 * 3600, 20, -20]),
            plugin=dice.random() < 0.3,
        )

    def workload(self, racks):
        make, sizes = SHAPES[self.shape]
        return make(self.name, racks=racks, timing=_TIMING, termination_grace=1, **sizes)

    def weather(self, process):
        """A proxy's `fault_for`."""
        dice = random.Random(f"{self.name}/{process}")

        def fault_for(request):
            if request.is_watch:
                fault = dice.choice(WATCH_FAULTS), dice.choice([0, 0, 1, 3, 8])
                return fault if dice.random() < self.watch_faults else None
            faults = READ_FAULTS if request.method == "GET" else WRITE_FAULTS
            return dice.choice(faults) if dice.random() < self.request_faults else None

        return fault_for
