"""Simulated autoscalers. They see only what the real ones see: no gangs, and no racks."""

from launcher.sandbox.autoscalers.options import Pool

__all__ = ["Pool"]
