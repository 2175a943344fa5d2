"""Running a command on a machine that allows no namespaces.

There a process cannot be given mounts or DNS names of its own, so wherever a mount path or a peer's
name appears in its command, arguments or environment, it is replaced by one that works.
"""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from launcher.cluster.api import Api
from launcher.kube import kinds
from launcher.kube.objects import name_of
from launcher.sandbox.simulators.addresses import local_address
from launcher.sandbox.simulators.volumes import inside


def link_mounts(root: Path, mounts: Mapping[str, Path]) -> None:
    for path, source in mounts.items():
        link = inside(root, path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(source)


def rewriter(api: Api, namespace: str, paths: Collection[str], root: Path) -> Callable[[str], str]:
    peers = _peer_names(api, namespace)
    whole_path = rf"(?<![\w./~-])(?:{'|'.join(map(re.escape, paths))})(?![\w.-])"
    return lambda text: re.sub(whole_path, lambda match: f"{root}{match[0]}", peers(text))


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
