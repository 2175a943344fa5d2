"""NVIDIA Dynamo's inference engines: their commands, ports, probes and discovery."""

from launcher.render.engines.cache import NEW_VOLUMES
from launcher.render.engines.discovery import DISCOVERY_KINDS, DISCOVERY_RULES

__all__ = ["DISCOVERY_KINDS", "DISCOVERY_RULES", "NEW_VOLUMES"]
