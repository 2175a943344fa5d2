"""One TCP connection to a pod's port, through the API server."""

from __future__ import annotations

import contextlib
import socket
import threading
from typing import Any

import urllib3
import websocket
from kubernetes.stream.ws_client import PortForward

from launcher.cluster import failures
from launcher.cluster.api import Api, path_of
from launcher.kube import kinds


class Tunnel(PortForward):  # type: ignore[misc]
    """The client's port-forward. Read and write `stream`, and `close` it afterwards."""

    def __init__(self, api: Api, namespace: str, pod: str, port: int) -> None:
        self._broken = ""
        self._port = port
        self._started = threading.Event()
        path = f"{path_of(kinds.POD, namespace, pod)}/portforward?ports={port}"
        super().__init__(_upgrade(api, path), [port])
        self.stream: socket.socket = self.socket(port)
        self.stream.settimeout(None)
        self._started.wait()

    @property
    def failure(self) -> str:
        """Once `stream` has ended: why, unless the pod simply hung up."""
        return str(self.error(self._port) or self._broken).strip()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError, AttributeError, TypeError):  # it may be gone already
            socket.socket.shutdown(self.websocket.sock, socket.SHUT_RDWR)
        self._thread.join()
        self.stream.close()

    def _proxy(self) -> None:
        # When either side breaks off, the client's thread drops the end of the answer and leaves
        # its sockets open.
        self._thread = threading.current_thread()
        self._started.set()
        end = self.local_ports[self._port]
        end.python.settimeout(None)
        try:
            super()._proxy()
        except Exception as error:
            self._broken = str(error) or type(error).__name__
        finally:
            with contextlib.suppress(OSError), end.python:
                end.python.sendall(end.data)
            self.websocket.shutdown()


def _upgrade(api: Api, path: str) -> Any:
    # The client's own handshake would send the token alone, and so drop impersonation.
    access = api.access()
    connection = api.dial()
    upgraded: Any = websocket.WebSocket()
    try:
        upgraded.connect(
            access.host.replace("http", "ws", 1) + path,
            socket=connection,
            header=[f"{name}: {value}" for name, value in access.headers],
            subprotocols=["v4.channel.k8s.io"],
            redirect_limit=0,
        )
    except BaseException as error:
        connection.close()
        if isinstance(error, websocket.WebSocketBadStatusException):
            answer = urllib3.HTTPResponse(
                error.resp_body or b"", status=error.status_code, reason="to a port-forward"
            )
            raise failures.from_response(answer, access.host) from None
        if isinstance(error, websocket.WebSocketException | OSError):
            raise failures.from_transport(error, access.host) from None
        raise
    return upgraded
