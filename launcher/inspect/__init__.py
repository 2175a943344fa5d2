"""Looking at a cluster without changing it: `why` for anyone's workload, and `doctor`."""

from launcher.inspect.explain import why
from launcher.inspect.health import doctor

__all__ = ["doctor", "why"]
