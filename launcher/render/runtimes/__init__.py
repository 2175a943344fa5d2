"""The runtimes, in the order that `auto` prefers them."""

from launcher.render.runtimes.native import Native
from launcher.render.stack import Runtime

RUNTIMES: dict[str, Runtime] = {runtime.name: runtime for runtime in (Native(),)}
