"""The model cache: writable by an image that is not root, and filled once."""

from __future__ import annotations

import re

from launcher.kube.kinds import Obj
from launcher.kube.objects import dig
from launcher.plan.roles import MODEL_CACHE, RolePlan
from launcher.render.engines.spelling import read_flags
from launcher.spec.template import main_container
from launcher.state.run import RunState

NEW_VOLUMES = "volumes.new"
"""The option that says that none of the run's claims existed at submit."""

_GROUP = 1000
_POD_OWN = {"name", "emptyDir", "configMap", "secret", "downwardAPI", "projected", "ephemeral"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_OWN_LOADING = {"revision", "load-format", "download-dir", "config"}
# Folders hold other formats of the same weights. A failure is left to the engine, which may well
# find what it needs in the cache.
_DOWNLOAD = """\
import sys
try:
    from huggingface_hub import snapshot_download
    snapshot_download(sys.argv[1], ignore_patterns="*/*")
except Exception as error:
    print("Leaving the download to the engine:", error)
"""


def cache_patch(state: RunState, role: RolePlan) -> Obj:
    """Laid under the user's settings."""
    if not _writes_cache(state, role):
        return {}
    # The group alone changes no file, and opens a cache that an earlier run made.
    context: Obj = {"supplementalGroups": [_GROUP]}
    claims = {volume.claim for volume in role.settings.volumes}
    # fsGroup hands every volume of the pod to the group, so none may be one that has files.
    if NEW_VOLUMES in state.choices.options and all(
        volume.keys() <= _POD_OWN or dig(volume, "persistentVolumeClaim", "claimName") in claims
        for spec in role.pod_specs
        for volume in spec.get("volumes", ())
    ):
        context |= {"fsGroup": _GROUP, "fsGroupChangePolicy": "OnRootMismatch"}
    return {"spec": {"securityContext": context}}


def with_download(template: Obj, state: RunState, role: RolePlan) -> Obj:
    """Dynamo's downloader fails on a file that another pod is fetching; Hugging Face's waits."""
    engine, main = state.policy.engine, main_container(template)
    generated = role.worker and not role.settings.command
    if not (engine and generated and _writes_cache(state, role)):
        return template
    flags = read_flags(engine.name, main.get("args", ()))
    model = str(flags.get("model-path") or flags.get("model"))
    if not _HUB_NAME.fullmatch(model) or flags.keys() & _OWN_LOADING:
        return template
    same = ("image", "imagePullPolicy", "env", "envFrom", "volumeMounts", "securityContext")
    download = {
        "name": "launcher-download",
        "command": ["python3", "-c", _DOWNLOAD, model],
        **{key: main[key] for key in same if key in main},
        # A quota can demand these of every container. Devices stay with the engine.
        "resources": {
            side: {name: amount for name, amount in amounts.items() if "/" not in name}
            for side, amounts in main.get("resources", {}).items()
            if side != "claims"
        },
    }
    first = [*template["spec"].get("initContainers", ()), download]
    return template | {"spec": template["spec"] | {"initContainers": first}}


def _writes_cache(state: RunState, role: RolePlan) -> bool:
    mounts = {volume.mount: volume for volume in role.settings.volumes}
    cached = state.policy.model_cache and MODEL_CACHE in mounts
    return bool(cached) and not mounts[MODEL_CACHE].read_only
