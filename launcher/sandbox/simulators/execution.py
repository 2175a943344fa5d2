"""Running a container's command as a local process, without root and without isolation.

A process cannot be given mounts or DNS names of its own, so wherever a mount path or a peer's name
appears in its command, arguments or environment, it is replaced by one that works here.
"""

import contextlib
import os
import posixpath
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from launcher.cluster.api import Api
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, name_of
from launcher.sandbox import processes
from launcher.sandbox.settings import Image
from launcher.sandbox.simulators import inputs
from launcher.sandbox.simulators.addresses import local_address
from launcher.sandbox.simulators.logs import Log

# What an image would have set up: how this machine reaches its package indexes, and its locale.
_INHERITED = re.compile(r"(PIP|UV|SSL_CERT|LC)_.*|LANG|.*_CA_BUNDLE|(HTTPS?|NO)_PROXY", re.I)
_MAX_LINE = 1 << 16


def pod_folder(pod: Obj) -> Path:
    return Path("pods", pod["metadata"]["uid"]).absolute()


class Process:
    """Raises OSError or ValueError if the command cannot start."""

    def __init__(
        self,
        api: Api,
        pod: Obj,
        container: Obj,
        image: Image,
        log: Log,
        on_exit: Callable[[], None],
    ) -> None:
        self.exit_code: int | None = None
        namespace = pod["metadata"]["namespace"]

        def lookup(kind: kinds.Kind, name: str) -> Obj | None:
            return api.get(kind, name, namespace)

        root = pod_folder(pod) / "containers" / container["name"]
        env = inputs.environment(pod, container, lookup)
        words = [*container["command"], *container.get("args", ())]
        paths = [container["terminationMessagePath"], *_mount(pod, container, root, env, lookup)]
        self._message_file = _inside(root, paths[0])
        self._message_file.parent.mkdir(parents=True, exist_ok=True)
        self._message_file.write_text("")
        workdir = _inside(root, container.get("workingDir", "/"))
        for folder in (workdir, root / "tmp", root / "home"):
            folder.mkdir(parents=True, exist_ok=True)
        peers = _peer_names(api, namespace)

        def localize(text: str) -> str:
            return _rewrite_paths(peers(text), paths, root)

        self._popen = subprocess.Popen(
            [localize(inputs.expand(word, env)) for word in words],
            env=_with_defaults(
                {key: localize(value) for key, value in env.items()}, pod, image, root
            ),
            cwd=workdir,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._attend, args=(log, on_exit), daemon=True).start()

    def terminate(self) -> None:
        self._popen.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        if self._popen.returncode is None:
            processes.kill([*processes.descendants(self._popen.pid), -self._popen.pid])

    def termination_message(self) -> str:
        with contextlib.suppress(OSError):
            return self._message_file.read_bytes()[-4096:].decode(errors="replace")
        return ""

    def _attend(self, log: Log, on_exit: Callable[[], None]) -> None:
        def copy_output() -> None:
            assert self._popen.stdout
            with self._popen.stdout as output:
                while line := output.readline(_MAX_LINE):
                    log.write(line)

        reader = threading.Thread(target=copy_output, daemon=True)
        reader.start()
        code = self._popen.wait()
        processes.kill([-self._popen.pid])  # A container ends with its first process.
        reader.join(5)
        self.exit_code = 128 - code if code < 0 else code
        on_exit()


def _mount(
    pod: Obj, container: Obj, root: Path, env: dict[str, str], lookup: inputs.Lookup
) -> list[str]:
    """Link each volume into the container's folder, and return the mount paths."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes") or ()}
    paths = []
    for mount in sorted(container.get("volumeMounts") or (), key=lambda m: len(m["mountPath"])):
        volume = volumes[mount["name"]]
        folder = pod_folder(pod) / "volumes" / volume["name"]
        if claim := dig(volume, "persistentVolumeClaim", "claimName"):
            uid = dig(lookup(kinds.VOLUME_CLAIM, claim), "metadata", "uid", default="gone")
            folder = Path("claims", uid).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        for name, content, mode in inputs.files(pod, volume, lookup):
            file = _inside(folder, name)
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
                file.chmod(mode)
        part = mount.get("subPath") or inputs.expand(mount.get("subPathExpr", ""), env)
        target, link = _inside(folder, part), _inside(root, mount["mountPath"])
        if not target.exists():
            target.mkdir(parents=True)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        paths.append(mount["mountPath"].rstrip("/"))
    return paths


def _inside(folder: Path, path: str) -> Path:
    return folder / posixpath.normpath("/" + path).lstrip("/")


def _rewrite_paths(text: str, paths: Collection[str], root: Path) -> str:
    whole_path = rf"(?<![\w./~-])(?:{'|'.join(map(re.escape, paths))})(?![\w.-])"
    return re.sub(whole_path, lambda match: f"{root}{match[0]}", text)


def _peer_names(api: Api, namespace: str) -> Callable[[str], str]:
    """Replaces HOST.SERVICE[.NAMESPACE[.svc[.cluster.local]]], for each headless Service."""
    services = api.list(kinds.SERVICE, namespace)
    headless = [name_of(each) for each in services if each["spec"].get("clusterIP") == "None"]
    if not headless:
        return lambda text: text
    # A host is a pod that exists, or has the form of one that an index will name.
    hosts = {pod["spec"].get("hostname") for pod in api.list(kinds.POD, namespace)} - {None}
    host = "|".join([r"[a-z0-9-]+-\d+", *hosts])
    suffix = rf"(?:\.{namespace}(?:\.svc(?:\.cluster\.local\.?)?)?)?"
    name = re.compile(rf"(?<![\w.-])((?:{host})\.(?:{'|'.join(headless)})){suffix}(?![\w.-])")
    return lambda text: name.sub(lambda match: local_address(f"{match[1]}.{namespace}"), text)


def _with_defaults(env: dict[str, str], pod: Obj, image: Image, root: Path) -> dict[str, str]:
    env = {**image.env, **env}
    defaults = {key: value for key, value in os.environ.items() if _INHERITED.fullmatch(key)}
    defaults |= {
        "HOSTNAME": pod["spec"].get("hostname") or name_of(pod),
        "HOME": str(root / "home"),
        "TMPDIR": str(root / "tmp"),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    path = env.get("PATH") or os.environ.get("PATH", os.defpath)
    return (
        defaults
        | env
        | {
            "PATH": os.pathsep.join(
                filter(None, [image.bin, str(Path(sys.executable).parent), path])
            )
        }
    )
