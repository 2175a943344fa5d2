"""A service's endpoint on this machine's loopback. Each connection finds a ready pod afresh."""

from __future__ import annotations

import contextlib
import json
import random
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from launcher.cluster.api import Api
from launcher.cluster.deadline import Deadline
from launcher.cluster.failures import ApiError
from launcher.errors import ClusterError, InvalidInput, LauncherError, Refused
from launcher.kube import kinds
from launcher.kube.objects import name_of
from launcher.kube.pods import is_ready
from launcher.render import names
from launcher.state.run import RunState

if TYPE_CHECKING:
    from launcher.cluster.portforward import Tunnel

PATIENCE = 60.0
"""How many seconds a connection waits for a ready pod."""
_PAUSE = 0.25
_HOST = "127.0.0.1"


@contextlib.contextmanager
def forward(api: Api, read: Callable[[], RunState], port: int) -> Iterator[str]:
    """Yields the URL. `read` gives the run's launch as it is now."""
    with _listen(port) as listener:
        _open(api, read()).close()
        with contextlib.closing(_Relay(listener, lambda: _open(api, read()))):
            yield f"http://{_HOST}:{listener.getsockname()[1]}"


def _listen(port: int) -> socket.socket:
    if type(port) is not int or not 0 <= port <= 65535:
        raise InvalidInput(f"port: {port!r} should be an int from 1 to 65535, or 0 for a free one.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InvalidInput(
            f"Cannot listen on {_HOST}:{port}: {cause}. "
            "Choose another port, or leave it out to get a free one."
        ) from None


def _open(api: Api, state: RunState) -> Tunnel:
    """To one of the pods that the run's Service would send a request to."""
    from launcher.cluster.portforward import Tunnel  # loads the Kubernetes client

    name, namespace = state.name, state.namespace
    if names.url(state) is None:
        raise InvalidInput(
            f"{name} is a training job, and has no endpoint to forward. Name a service; "
            "`launcher list` shows the runs."
        )
    if state.outcome:
        raise Refused(
            f"{name} is not serving ({state.outcome}). "
            "Start it again with `launcher restart` or `launcher submit`.",
            code="not-serving",
        )
    pods = []
    if service := api.get(kinds.SERVICE, names.endpoint(state), namespace):
        selector = ",".join(map("=".join, service["spec"]["selector"].items()))
        pods = list(filter(is_ready, api.list(kinds.POD, namespace, labels=selector)))
    if not service or not pods:
        raise Refused(
            f"No pod behind {name}'s endpoint is ready. `launcher why {name}` gives the cause.",
            code="not-serving",
            retryable=True,
        )
    pod = name_of(random.choice(pods))
    try:
        return Tunnel(api, namespace, pod, service["spec"]["ports"][0]["targetPort"])
    except ApiError as error:
        if error.status == 403:
            raise ClusterError(
                f"You may not forward ports in namespace {namespace}. "
                "Ask for the rights to get and create pods/portforward.",
                code="forbidden",
            ) from None
        raise ClusterError(
            f"Cannot forward to pod {pod}: {error}",
            code=error.code,
            retryable=error.retryable or error.status in (400, 404),  # it has just gone
        ) from None


class _Relay:
    """Carries each of the listener's connections through a tunnel of its own."""

    def __init__(self, listener: socket.socket, open_tunnel: Callable[[], Tunnel]) -> None:
        self._open_tunnel = open_tunnel
        self._closing = threading.Event()
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._wake, self._woken = socket.socketpair()
        self._accepting = _start(lambda: self._accept(listener))

    def close(self) -> None:
        self._closing.set()
        self._wake.close()
        self._accepting.join()
        self._woken.close()
        for client in self._clients:
            _hang_up(client, socket.SHUT_RDWR)
        patience = Deadline(time.monotonic() + 2)  # one may be waiting for a server that hangs
        for thread in self._clients.values():
            thread.join(patience.left)

    def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        with selectors.DefaultSelector() as selector:
            selector.register(listener, selectors.EVENT_READ)
            selector.register(self._woken, selectors.EVENT_READ)
            while selector.select() and not self._closing.is_set():
                try:
                    client, _ = listener.accept()
                except OSError:  # the client has left, or we are out of descriptors
                    self._closing.wait(_PAUSE)
                    continue
                self._clients = {c: t for c, t in self._clients.items() if t.is_alive()}
                self._clients[client] = _start(partial(self._serve, client))

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            client.settimeout(None)  # the process's default would cut a slow answer
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # tokens are small
            try:
                tunnel = self._wait_for_tunnel()
            except LauncherError as error:
                client.sendall(_unavailable(str(error)))
                client.shutdown(socket.SHUT_WR)
                while client.recv(1 << 16):  # closing on an unread request would reset the answer
                    pass
            else:
                with contextlib.closing(tunnel):
                    _carry(client, tunnel)

    def _wait_for_tunnel(self) -> Tunnel:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self._open_tunnel()
            except LauncherError as error:
                if not error.retryable or time.monotonic() > deadline or self._closing.wait(_PAUSE):
                    raise


def _carry(client: socket.socket, tunnel: Tunnel) -> None:
    """Until the client hangs up. A port-forward cannot close one direction alone."""

    def answer() -> None:
        if not _copy(tunnel.stream, client) and tunnel.failure:
            with contextlib.suppress(OSError):
                client.sendall(_unavailable(f"The pod did not answer: {tunnel.failure}"))
        _hang_up(client, socket.SHUT_WR)

    answering = _start(answer)
    _copy(client, tunnel.stream)
    _hang_up(tunnel.stream, socket.SHUT_RDWR)
    answering.join()


def _copy(source: socket.socket, target: socket.socket) -> bool:
    """Read `source` to its end, also if `target` ends first. False if it was empty."""
    copied = False
    with contextlib.suppress(OSError):  # a reset is an end too
        while data := source.recv(1 << 16):
            copied = True
            with contextlib.suppress(OSError):
                target.sendall(data)
    return copied


def _unavailable(message: str) -> bytes:
    """An HTTP answer in the shape that OpenAI clients show."""
    body = json.dumps({"error": {"message": message}})
    head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def _hang_up(connection: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(how)


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="launcher forward", daemon=True)
    thread.start()
    return thread
