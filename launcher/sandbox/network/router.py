"""A network namespace for each pod, and one more that routes between them."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from launcher.sandbox.network.netlink import LOCAL_TABLE, LOOPBACK, MAIN_TABLE, Netlink
from launcher.sandbox.network.relay import Relay

GATEWAY = "169.254.1.1"
"""The router's own address. It is also the pods' name server."""

_IP_TRANSPARENT = 19


class Router:
    """Raises OSError if this machine does not let its user make namespaces."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("namespaces are a feature of Linux")
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        script = str(Path(__file__).with_name("hub.py"))
        with theirs:
            self._hub = subprocess.Popen(
                [sys.executable, "-I", "-S", script, str(theirs.fileno())],
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        self.user_namespace = f"/proc/{self._hub.pid}/ns/user"
        try:
            self.netlink = Netlink(self.new_socket(socket.AF_NETLINK, socket.SOCK_RAW))
        except OSError as error:
            self._channel.close()
            raise OSError(self._hub.communicate()[1].decode().strip() or error) from error
        self.netlink.add_address(self.netlink.bring_up("lo"), GATEWAY)

    def new_socket(
        self,
        family: int = socket.AF_INET,
        kind: int = socket.SOCK_STREAM,
        namespace: int | None = None,
    ) -> socket.socket:
        """In the router's own namespace, unless given another."""
        return socket.socket(fileno=self._ask(b"%d %d 0" % (family, kind), namespace))

    def dial(
        self, address: str, port: int, seconds: float = 10, namespace: int | None = None
    ) -> socket.socket:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(self.new_socket(family, namespace=namespace))
            connection.settimeout(seconds)
            connection.connect((address, port))
            on_failure.pop_all()
        return connection

    def listen(self, address: str, port: int, namespace: int | None = None) -> socket.socket:
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(self.new_socket(namespace=namespace))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.IPPROTO_IP, _IP_TRANSPARENT, 1)  # any address will do
            listener.bind((address, port))
            listener.listen(socket.SOMAXCONN)
            on_failure.pop_all()
        return listener

    def reserve(self, address: str) -> None:
        """Keep an address in the cluster: while no pod has it, the router answers in its place."""
        self.netlink.add_route(address, LOOPBACK, LOCAL_TABLE, metric=1)

    def attach(self, address: str) -> Attachment:
        """A new namespace whose eth0 has that address, which an earlier holder loses."""
        link = f"pod{next(self._numbers)}"
        pod = Attachment(self, address, link, self._ask(b"namespace", None))
        try:
            self.reserve(address)
            self.netlink.add_pair(link, "eth0", pod.namespace)
            outer = self.netlink.bring_up(link)
            with self.new_socket(socket.AF_NETLINK, socket.SOCK_RAW, pod.namespace) as channel:
                inside = Netlink(channel)
                inside.bring_up("lo")
                inner = inside.bring_up("eth0")
                inside.add_address(inner, address)
                inside.add_route(None, inner, MAIN_TABLE, via=GATEWAY)
            self.netlink.add_route(address, outer, LOCAL_TABLE)
        except OSError:
            pod.close()
            raise
        return pod

    def _ask(self, request: bytes, namespace: int | None) -> int:
        with self._lock:
            socket.send_fds(self._channel, [request], [] if namespace is None else [namespace])
            answer, fds, _, _ = socket.recv_fds(self._channel, 16, 1)
        if not fds:
            raise OSError(int(answer or 1), os.strerror(int(answer or 1)))
        return fds[0]


class Attachment:
    """One pod's place on the network, which its containers share."""

    def __init__(self, router: Router, address: str, link: str, namespace: int) -> None:
        self.router, self.address, self.namespace = router, address, namespace
        self._link = link
        self._lent: dict[int, Relay] = {}

    def dial_localhost(self, port: int) -> socket.socket:
        """As port-forward does: from inside, so that a port that is only on loopback is reached."""
        try:
            return self.router.dial("127.0.0.1", port, namespace=self.namespace)
        except ConnectionRefusedError:
            with contextlib.suppress(OSError):
                return self.router.dial("::1", port, namespace=self.namespace)
            raise

    def lend(self, port: int) -> None:
        """Make a port of the machine's loopback appear on the pod's, unless the pod uses it."""
        with contextlib.suppress(OSError):
            listener = self.router.listen("127.0.0.1", port, self.namespace)
            self._lent[port] = Relay(
                listener, lambda: socket.create_connection(("localhost", port))
            )

    def close(self) -> None:
        for relay in self._lent.values():
            relay.close()
        with contextlib.suppress(OSError):
            self.router.netlink.delete_link(self._link)
        namespace, self.namespace = self.namespace, -1
        os.close(namespace)
