"""Finding the cluster and proving who we are, through the official client."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3

from launcher.errors import ClusterError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECTIONS = 64
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Credentials:
    """A kubeconfig's context, or the pod's service account where there is no kubeconfig."""

    host: str
    namespace: str
    pool: urllib3.PoolManager

    def __init__(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> None:
        # The client reads KUBECONFIG once, at import; a notebook may have set it since.
        self._chosen = os.fspath(kubeconfig or os.environ.get("KUBECONFIG", ""))
        self._context = context
        self._lock = threading.Lock()
        self.reload()

    def reload(self) -> None:
        """Read the kubeconfig again, which also runs its credential plugin again."""
        from kubernetes import client, config

        paths = self._chosen or "~/.kube/config"
        settings = client.Configuration()
        ambient_proxy = settings.proxy
        with self._lock:
            if any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
                self.namespace = self._load_file(config, paths, settings)
            elif not self._chosen and "KUBERNETES_SERVICE_HOST" in os.environ:
                self.namespace = _load_service_account(config, settings)
            else:
                raise ClusterError(
                    f"There is no kubeconfig at {paths}. Set KUBECONFIG or pass --kubeconfig, or "
                    "try launcher without a cluster: launcher submit FILE --sandbox",
                    code="no-kubeconfig",
                )
            if urlsplit(settings.host).hostname in _LOOPBACK and settings.proxy == ambient_proxy:
                settings.proxy = None  # as kubectl does
            settings.retries = False  # Api owns the retry policy
            settings.keep_alive = True
            settings.connection_pool_maxsize = _CONNECTIONS
            self._settings = settings
            self.host = settings.host.rstrip("/")
            self.pool = client.ApiClient(settings).rest_client.pool_manager

    def headers(self) -> dict[str, str]:
        # The client's refresh hook has no lock of its own.
        with self._lock:
            found = self._settings.auth_settings().values()
            return {auth["key"]: auth["value"] for auth in found if auth["value"]}

    def _load_file(self, config: Any, paths: str, settings: Any) -> str:
        try:
            contexts, current = _contexts(config, paths)
            name = self._context or current
            if name not in contexts:
                problem = f"has no context {name!r}" if name else "has no current context"
                raise ClusterError(
                    f"The kubeconfig {paths} {problem}. "
                    f"Pass --context with one of: {', '.join(contexts) or '(it has none)'}.",
                    code="bad-kubeconfig",
                )
            config.load_kube_config(paths, name, settings, persist_config=False)
        except ClusterError:
            raise
        except Exception as error:
            # Only the client's own messages are quoted: a parser's can show a token.
            why = error if isinstance(error, config.ConfigException) else type(error).__name__
            raise ClusterError(
                f"The kubeconfig {paths} cannot be used ({str(why).splitlines()[0][:160]}). "
                "Check it with `kubectl config view`.",
                code="bad-kubeconfig",
            ) from None
        return str(contexts[name].get("namespace") or "default")


def _contexts(config: Any, paths: str) -> tuple[dict[str, dict[str, str]], str | None]:
    merged = config.kube_config.KubeConfigMerger(paths).config
    named = {entry["name"]: entry["context"].value for entry in merged["contexts"]}
    return named, merged.safe_get("current-context")


def _load_service_account(config: Any, settings: Any) -> str:
    try:
        config.load_incluster_config(settings)
        return _POD_NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise ClusterError(
            f"This pod has no service account token ({error}). "
            "Set automountServiceAccountToken: true, or set KUBECONFIG.",
            code="no-kubeconfig",
        ) from None
