"""Proving who we are to the cluster that kubectl would use."""

from __future__ import annotations

import base64
import contextlib
import os
import ssl
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3

from launcher.cluster import exec_plugin, transport
from launcher.cluster import kubeconfig as kubeconfigs
from launcher.cluster.deadline import Deadline
from launcher.cluster.exec_plugin import Credential
from launcher.cluster.kubeconfig import Target, User
from launcher.errors import ClusterError

_FILE_SECONDS = 60.0
"""How long a token or certificate from a file is used before the file is read again."""


@dataclass(frozen=True)
class Access:
    """All that a connection to the API server needs, for now."""

    host: str
    """The server's URL, which may have a path."""
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    """Authorization and impersonation. A name may come more than once."""
    tls: ssl.SSLContext | None
    """With the client certificate. None for plain HTTP."""
    server_name: str | None
    """The name that the server's certificate should have, if not the host's."""
    proxy: str | None = field(repr=False)
    pool: urllib3.HTTPConnectionPool


class Credentials:
    """A kubeconfig's context, or the pod's service account where there is no kubeconfig."""

    def __init__(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> None:
        self._target = target = kubeconfigs.find(kubeconfig, context)
        self.namespace = target.namespace
        try:
            self.host = transport.address(target.cluster.server)
            self._proxy = transport.proxy_for(self.host, target.cluster.proxy_url, os.environ)
        except ValueError as error:
            raise target.unusable(str(error)) from None
        self._secure = self.host.startswith("https:")
        self._lock = threading.Lock()
        self._swap = threading.Lock()
        """For replacing the pool. Unlike `_lock`, it is never held while a plugin runs."""
        self._access: Access | None = None
        self._credential = Credential(expires=0)
        self._trusted: object = None
        self._provider: Any = None
        if not target.user.exec and not target.user.auth_provider:
            self.access(Deadline(None))  # a missing file is an error now, and nothing can hang

    def access(self, deadline: Deadline) -> Access:
        """Runs the credential plugin if what it last gave has expired."""
        if (access := self._access) and time.time() < self._credential.expires:
            return access
        if not self._lock.acquire(timeout=-1 if deadline.left is None else deadline.left):
            raise self._too_slow(deadline)
        try:
            if self._access is None or time.time() >= self._credential.expires:
                return self._renew(deadline)
            return self._access
        except TimeoutError:
            raise self._too_slow(deadline) from None
        finally:
            self._lock.release()

    def refused(self, access: Access) -> None:
        """After a 401: read the kubeconfig again, and have its plugin run again."""
        if access is not self._access or not self._lock.acquire(blocking=False):
            return  # another thread has seen to it
        try:
            self._credential, old = replace(self._credential, expires=0), self._target
            # Whatever the files have come to say, we stay with the cluster that we began with.
            with contextlib.suppress(ClusterError):
                new = kubeconfigs.load(old.files, old.context) if old.context else old
                if new.cluster.server == old.cluster.server:
                    self._target, self._provider = new, None
        finally:
            self._lock.release()

    def disconnect(self) -> None:
        """Close idle connections now, and busy ones as they finish. New ones can be made."""
        with self._swap:
            if old := self._access:
                pool = transport.connect(old.host, old.tls, old.server_name, old.proxy)
                self._access = replace(old, pool=pool)
                old.pool.close()

    def _too_slow(self, deadline: Deadline) -> Exception:
        command = self._target.user.exec.command if self._target.user.exec else "auth-provider"
        return deadline.missed(f"the kubeconfig's credential plugin ({command})")

    def _renew(self, deadline: Deadline) -> Access:
        target = self._target
        cluster, name = target.cluster, target.cluster.tls_server_name or None
        # Secrets never cross a network in the clear.
        local = cluster.server.startswith("http:") and transport.is_loopback(self.host)
        authority, credential = b"", Credential()
        if self._secure:
            authority = cluster.certificate_authority_data or _read(
                target, cluster.certificate_authority
            )
        if self._secure or (local and not self._proxy):
            credential = self._authenticate(target, authority, deadline)
        headers = _headers(target.user, credential)
        trusted = (cluster, authority, credential.certificate, credential.key)
        with self._swap:
            if (old := self._access) and trusted == self._trusted:
                new = replace(old, headers=headers)
            else:
                try:
                    tls = transport.tls_for(*trusted) if self._secure else None
                except ValueError as error:
                    raise target.unusable(str(error)) from None
                pool = transport.connect(self.host, tls, name, self._proxy)
                new = Access(self.host, headers, tls, name, self._proxy, pool)
            self._access, self._credential, self._trusted = new, credential, trusted
        if old and old.pool is not new.pool:
            old.pool.close()  # its connections carry the old certificate
        return new

    def _authenticate(self, target: Target, authority: bytes, deadline: Deadline) -> Credential:
        user = target.user
        certificate = user.client_certificate_data or _read(target, user.client_certificate)
        key = certificate and (user.client_key_data or _read(target, user.client_key))
        token = user.token
        if user.token_file and (not token or os.path.exists(user.token_file)):
            token = _read(target, user.token_file).decode("utf-8-sig", "replace").strip() or token
            if not token or not token.isprintable():
                raise target.unusable(f"{user.token_file} should hold one token")
        authorization = token and f"Bearer {token}"
        if user.username:
            login = base64.b64encode(f"{user.username}:{user.password}".encode())
            authorization = f"Basic {login.decode()}"
        if user.exec and not authorization and not certificate:
            return exec_plugin.run(user.exec, target.cluster, authority, deadline.left)
        if user.auth_provider and not authorization:
            authorization = deadline.run(lambda: self._ask_provider(target))
        return Credential(authorization, certificate, key, time.time() + _FILE_SECONDS)

    def _ask_provider(self, target: Target) -> str:
        """The official client knows the old `auth-provider` entries, and how to refresh them."""
        from kubernetes import client, config

        try:
            self._provider = self._provider or config.kube_config.KubeConfigLoader(
                {
                    "current-context": "x",
                    "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
                    "clusters": [{"name": "x", "cluster": {}}],
                    "users": [{"name": "x", "user": {"auth-provider": target.user.auth_provider}}],
                }
            )
            self._provider.load_and_set(client.Configuration())
            return str(self._provider.token)
        except Exception as error:
            why = f"its auth-provider gave no token: {type(error).__name__}"
            raise target.unusable(why) from None


def _read(target: Target, file: str) -> bytes:
    try:
        return Path(file).read_bytes() if file else b""
    except (OSError, ValueError) as error:
        raise target.unusable(f"{file}: {getattr(error, 'strerror', error)}") from None


def _headers(user: User, credential: Credential) -> tuple[tuple[str, str], ...]:
    headers = [
        ("Authorization", credential.authorization),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    return tuple((name, value) for name, value in headers if value)
