"""The folders behind the volumes of a pod that really runs."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig
from launcher.sandbox.simulators import inputs


def pod_folder(pod: Obj) -> Path:
    return Path("pods", pod["metadata"]["uid"]).absolute()


def inside(folder: Path, path: str) -> Path:
    return folder / posixpath.normpath("/" + path).lstrip("/")


def mounts(pod: Obj, container: Obj, env: dict[str, str], lookup: inputs.Lookup) -> dict[str, Path]:
    """Fill the container's volumes, and return what belongs at each path, outermost first."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes") or ()}
    found = {}
    for mount in sorted(container.get("volumeMounts") or (), key=lambda m: len(m["mountPath"])):
        volume = volumes[mount["name"]]
        folder = folder_of(pod, volume)
        if claim := dig(volume, "persistentVolumeClaim", "claimName"):
            uid = dig(lookup(kinds.VOLUME_CLAIM, claim), "metadata", "uid", default="gone")
            folder = Path("claims", uid).absolute()
        fill(folder, inputs.files(pod, volume, lookup))
        part = mount.get("subPath") or inputs.expand(mount.get("subPathExpr", ""), env)
        if not (source := inside(folder, part)).exists():
            source.mkdir(parents=True)
        found[str(inside(Path("/"), mount["mountPath"]))] = source
    return found


def refresh_metadata(pod: Obj, lookup: inputs.Lookup) -> None:
    """Bring the files that show the pod's labels and annotations up to date."""
    for volume in pod["spec"].get("volumes") or ():
        if "downwardAPI" in volume:
            fill(folder_of(pod, volume), inputs.files(pod, volume, lookup))


def folder_of(pod: Obj, volume: Obj) -> Path:
    return pod_folder(pod) / "volumes" / str(volume["name"])


def fill(folder: Path, files: Iterable[tuple[str, bytes, int]]) -> None:
    """A reader sees a file's old content or its new, never a part."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content, mode in files:
        file = inside(folder, name)
        if not file.exists() or file.read_bytes() != content:
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = folder.with_name(f".{folder.name}.draft")
            draft.write_bytes(content)
            draft.chmod(mode)
            draft.replace(file)
