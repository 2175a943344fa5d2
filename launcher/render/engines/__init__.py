"""NVIDIA Dynamo's inference engines: their commands, ports, probes and discovery."""

from launcher.render.engines.discovery import DISCOVERY_KINDS, DISCOVERY_RULES, discovery_objects
from launcher.render.engines.own_command import with_multinode_flags
from launcher.render.engines.pods import engine_template
from launcher.render.engines.support import refusals

__all__ = [
    "DISCOVERY_KINDS",
    "DISCOVERY_RULES",
    "discovery_objects",
    "engine_template",
    "refusals",
    "with_multinode_flags",
]
