"""NVIDIA Dynamo's inference engines: their commands, ports, probes and discovery."""

from launcher.render.engines.cache import NEW_VOLUMES, cache_patch, with_download
from launcher.render.engines.discovery import DISCOVERY_KINDS, DISCOVERY_RULES, discovery_objects
from launcher.render.engines.flags import as_rank_0
from launcher.render.engines.own_command import with_multinode_flags
from launcher.render.engines.pods import engine_template
from launcher.render.engines.spelling import read_flags
from launcher.render.engines.support import refusals
from launcher.render.engines.transfer import transfer_options

__all__ = [
    "DISCOVERY_KINDS",
    "DISCOVERY_RULES",
    "NEW_VOLUMES",
    "as_rank_0",
    "cache_patch",
    "discovery_objects",
    "engine_template",
    "read_flags",
    "refusals",
    "transfer_options",
    "with_download",
    "with_multinode_flags",
]
