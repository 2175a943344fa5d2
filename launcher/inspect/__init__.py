"""Looking at a cluster without changing it: `why` for anyone's workload, and `doctor`."""

from launcher.inspect.examine import doctor
from launcher.inspect.explain import why

__all__ = ["doctor", "why"]
