"""A real Kubernetes control plane on this machine, with simulated GPU racks."""

from launcher.sandbox.autoscalers import Pool
from launcher.sandbox.controller import Controller
from launcher.sandbox.detached import down, up
from launcher.sandbox.errors import SandboxError
from launcher.sandbox.sandbox import Sandbox

__all__ = ["Controller", "Pool", "Sandbox", "SandboxError", "down", "up"]
