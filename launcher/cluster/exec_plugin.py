"""Running a kubeconfig's exec plugin, as kubectl does."""

from __future__ import annotations

import base64
import json
import math
import os
import subprocess
from dataclasses import dataclass, field
from datetime import datetime

import yaml

from launcher.cluster.failures import ApiError
from launcher.cluster.kubeconfig import Cluster, Plugin
from launcher.kube.kinds import Obj

_OWN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Credential:
    """Who we are, and until when by the local clock."""

    authorization: str = field(default="", repr=False)
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    expires: float = math.inf


def run(plugin: Plugin, cluster: Cluster, authority: bytes, seconds: float | None) -> Credential:
    """Its prompts and complaints go to the user's stderr. Raises TimeoutError after `seconds`."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise _failed(plugin, "needs a terminal", "Run launcher in one.")
    spec: Obj = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {entry.name: entry.value for entry in plugin.env}
    try:
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except (OSError, ValueError) as error:
        fix = " ".join(plugin.install_hint.split()) or "Install it, or correct the kubeconfig."
        why = getattr(error, "strerror", error)
        raise _failed(plugin, f"cannot be run ({why})", fix) from None
    if done.returncode:
        raise _failed(plugin, f"exited with {done.returncode}")
    try:
        return _credential(plugin, done.stdout)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
        what = f"printed no {plugin.api_version} ExecCredential with a token or a key pair"
        raise _failed(plugin, what) from None


def _cluster_info(cluster: Cluster, authority: bytes) -> Obj:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((e.extension for e in cluster.extensions if e.name == _OWN_EXTENSION), None)
    return {key: value for key, value in info.items() if value} | {"config": config}


def _credential(plugin: Plugin, printed: bytes) -> Credential:
    reply = json.loads(printed) if printed.lstrip().startswith(b"{") else yaml.safe_load(printed)
    token, certificate, key, expires = (
        reply["status"].get(name) or ""
        for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
    )
    whole = (token or key) and bool(certificate) == bool(key) and token.isprintable()
    if not whole or reply["apiVersion"] != plugin.api_version:
        raise ValueError
    return Credential(
        token and f"Bearer {token}",
        certificate.encode(),
        key.encode(),
        datetime.fromisoformat(str(expires)).timestamp() if expires else math.inf,
    )


def _failed(
    plugin: Plugin,
    what: str,
    fix: str = "Log in to the cluster again, and check with `kubectl auth whoami`.",
) -> ApiError:
    message = f"The kubeconfig's credential plugin {plugin.command} {what}. {fix}"
    return ApiError(message, status=401, code="unauthorized")
