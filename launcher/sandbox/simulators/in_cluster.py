"""What a kubelet tells a container about who it is, and about where its cluster is."""

import contextlib
import re
from pathlib import Path

from launcher.cluster.api import Api, path_of
from launcher.kube import kinds
from launcher.kube.kinds import Obj
from launcher.kube.objects import name_of
from launcher.sandbox.network import dns
from launcher.sandbox.programs import API_ADDRESS
from launcher.sandbox.simulators import inputs, volumes

API_ENV = {"KUBERNETES_SERVICE_HOST": API_ADDRESS, "KUBERNETES_SERVICE_PORT": "443"}

_TOKEN_SECONDS = 30 * 86400
"""Long, because it is never renewed. It ends with its pod."""


def hostname(pod: Obj) -> str:
    return str(pod["spec"].get("hostname") or name_of(pod))[:63].rstrip("-.")


def name_files(pod: Obj, address: str) -> dict[str, Path]:
    """The pod's own files for /etc, by their paths there."""
    namespace, names = pod["metadata"]["namespace"], hostname(pod)
    if subdomain := pod["spec"].get("subdomain"):
        names = f"{names}.{subdomain}.{namespace}.svc.{dns.DOMAIN} {names}"
    hosts = ["127.0.0.1 localhost", "::1 localhost ip6-localhost", f"{address} {names}"]
    for alias in pod["spec"].get("hostAliases") or ():
        hosts.append(" ".join([alias["ip"], *alias.get("hostnames", ())]))
    texts = {
        "hostname": hostname(pod) + "\n",
        "hosts": "\n".join(hosts) + "\n",
        "resolv.conf": dns.resolv_conf(namespace),
    }
    with contextlib.suppress(OSError):  # The machine may ask a daemon instead of a name server.
        sources = Path("/etc/nsswitch.conf").read_text()
        texts["nsswitch.conf"] = re.sub(r"(?m)^hosts:.*", "hosts: files dns", sources)
    folder = volumes.pod_folder(pod) / "etc"
    volumes.fill(folder, [(name, text.encode(), 0o644) for name, text in texts.items()])
    return {f"/etc/{name}": folder / name for name in texts}


def write_token(api: Api, pod: Obj) -> None:
    """Fill the volume that admission adds for the pod's service account."""
    namespace = pod["metadata"]["namespace"]
    for volume in filter(inputs.is_api_access, pod["spec"].get("volumes") or ()):
        folder = volumes.folder_of(pod, volume)
        if (folder / "token").exists():
            continue
        bound = {"kind": "Pod", "name": name_of(pod), "uid": pod["metadata"]["uid"]}
        request = {"spec": {"expirationSeconds": _TOKEN_SECONDS, "boundObjectRef": bound}}
        account = path_of(kinds.SERVICE_ACCOUNT, namespace, pod["spec"]["serviceAccountName"])
        files = {
            "ca.crt": Path("ca.crt").read_text(),
            "namespace": namespace,
            "token": api.request("POST", f"{account}/token", request)["status"]["token"],
        }
        volumes.fill(folder, [(name, text.encode(), 0o644) for name, text in files.items()])
