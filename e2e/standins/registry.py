"""The stand-ins that each runtime and each scheduler needs. The contract suite reads this."""

from e2e.standins.base import StandIn

RUNTIME_STANDINS: dict[str, tuple[type[StandIn], ...]] = {
    "native": (),
}

SCHEDULER_STANDINS: dict[str, tuple[type[StandIn], ...]] = {
    "default": (),
}
