"""The way to the API server: its address, a proxy, TLS, and the open connections."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
import ssl
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from launcher.cluster.kubeconfig import Cluster

_CONNECTIONS = 64
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 9}


def address(server: str) -> str:
    """The URL that paths are added to. Raises ValueError."""
    try:
        url = urlsplit(server if "://" in server else f"http://{server}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            host = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
            urllib3.util.parse_url(host)
            if "://" in server or not url.path.strip("/"):
                return host
    except ValueError:
        pass
    raise ValueError("its server should be a URL such as https://host:6443")


def is_loopback(host: str) -> bool:
    return _matches("127.0.0.0/8", host) or _matches("::1", host) or _name(host) == "localhost"


def proxy_for(host: str, proxy_url: str, env: Mapping[str, str]) -> str | None:
    """The kubeconfig's proxy, or else the environment's. Raises ValueError."""

    def setting(name: str) -> str:
        return env.get(name.upper()) or env.get(name, "")

    proxy, source = proxy_url, "its proxy-url"
    if not proxy:
        source = f"{urlsplit(host).scheme}_proxy"
        proxy, source = setting(source), source.upper()
        exempt = (rule.strip().lower() for rule in setting("no_proxy").split(","))
        if not proxy or is_loopback(host) or any(_matches(rule, host) for rule in exempt):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
    with contextlib.suppress(ValueError):
        url = urllib3.util.parse_url(proxy)
        if url.scheme in ("http", "https", "socks5", "socks5h") and url.host:
            return url.url
    raise ValueError(f"{source} should be an http://, https:// or socks5:// URL")


def _name(host: str) -> str:
    return urlsplit(host).hostname or ""


def _matches(rule: str, host: str) -> bool:
    """One NO_PROXY entry: `*`, an address, a network, or a domain; perhaps with a port."""
    url, name = urlsplit(host), _name(host)
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d+)", rule):
        if int(with_port[3]) != (url.port or (443 if url.scheme == "https" else 80)):
            return False
        rule = with_port[1] or with_port[2]
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_address(name)
        with contextlib.suppress(ValueError):
            return ip in ipaddress.ip_network(rule, strict=False)
        return rule == "*"
    below = "." + rule.removeprefix("*").removeprefix(".")
    return rule in ("*", name) or (below != "." and name.endswith(below))


def tls_for(cluster: Cluster, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    """Raises ValueError. Python's strict checks stay off: many clusters' CAs would fail them."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.hostname_checks_common_name = False
    try:
        if cluster.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif authority:
            tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        else:
            tls.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise ValueError("its certificate authority is not a PEM certificate") from None
    if certificate:
        # ssl reads keys only from files.
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "pair")
            pair.write_bytes(certificate + os.linesep.encode() + key)
            try:
                tls.load_cert_chain(pair, password="")
            except ssl.SSLError:
                raise ValueError("its client certificate and key are not a PEM pair") from None
    return tls


def connect(
    host: str, tls: ssl.SSLContext | None, server_name: str | None, proxy: str | None
) -> urllib3.HTTPConnectionPool:
    """A pool that connects when it is first used."""
    keep_alive = [
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in {"TCP_NODELAY": 1, **_KEEP_ALIVE}.items()
        if hasattr(socket, name)
    ]
    options: dict[str, Any] = {
        "maxsize": _CONNECTIONS,
        "socket_options": [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *keep_alive],
    }
    if tls:
        options |= {"ssl_context": tls, "server_hostname": server_name}
        if tls.verify_mode == ssl.CERT_NONE:  # as the kubeconfig asks
            about = f".*'{re.escape(_name(host))}'"
            warnings.filterwarnings("ignore", about, urllib3.exceptions.InsecureRequestWarning)
    if not proxy:
        return urllib3.PoolManager(**options).connection_from_url(host)
    url = urlsplit(proxy)
    user, password = unquote(url.username or ""), unquote(url.password or "")
    place = url.netloc.rpartition("@")[2]
    if url.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # The proxy looks the name up, as it does for kubectl.
        socks = SOCKSProxyManager(f"socks5h://{place}", user or None, password or None, **options)
        return socks.connection_from_url(host)
    login = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    through = urllib3.ProxyManager(
        f"{url.scheme}://{place}", proxy_headers=login, proxy_ssl_context=tls, **options
    )
    return through.connection_from_url(host)
