"""The kubelet's side of port-forward over a WebSocket.

A message begins with its channel. Each port has two: one for its data, and one for an error.
"""

import base64
import contextlib
import hashlib
import selectors
import socket
import ssl
import struct
from collections.abc import Callable

PROTOCOL = "v4.channel.k8s.io"

_HANDSHAKE_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_MAX_BACKLOG = 1 << 20


def accept_key(key: str) -> str:
    return base64.b64encode(hashlib.sha1((key + _HANDSHAKE_SUFFIX).encode()).digest()).decode()


class Forwarding:
    """One thread does it all, because a TLS socket cannot be read and written by two."""

    def __init__(self, client: ssl.SSLSocket) -> None:
        self._client = client
        self._pods: dict[int, socket.socket] = {}
        self._unsent: dict[int, bytearray] = {}
        self._channel = 0

    def run(self, ports: list[int], dial: Callable[[int], socket.socket]) -> None:
        try:
            for channel in range(2 * len(ports)):
                self._send(_BINARY, struct.pack("<BH", channel, ports[channel // 2]))
            for index, port in enumerate(ports):
                try:
                    self._pods[2 * index] = dial(port)
                except OSError as error:
                    message = f"error forwarding port {port} to pod: {error}"
                    self._send(_BINARY, bytes([2 * index + 1]) + message.encode())
                else:
                    self._pods[2 * index].setblocking(False)
                    self._unsent[2 * index] = bytearray()
            while self._pods and self._step():
                pass
            self._send(_CLOSE, struct.pack("!H", 1000))
            # Hanging up with unread data would reset the connection, and lose our last words.
            self._client.settimeout(5)
            while self._client.recv(1 << 16):
                pass
        finally:
            for pod in self._pods.values():
                pod.close()

    def _step(self) -> bool:
        """False once the client has said goodbye."""
        has_room = sum(map(len, self._unsent.values())) < _MAX_BACKLOG
        if has_room and self._client.pending():
            return self._receive()
        with selectors.PollSelector() as selector:
            if has_room:
                selector.register(self._client, selectors.EVENT_READ)
            for channel, pod in self._pods.items():
                writing = selectors.EVENT_WRITE if self._unsent[channel] else 0
                selector.register(pod, selectors.EVENT_READ | writing, channel)
            events = selector.select()
        for key, happened in events:
            if key.data is not None:
                self._exchange(key.data, happened)
            elif not self._receive():
                return False
        return True

    def _exchange(self, channel: int, happened: int) -> None:
        pod, unsent = self._pods[channel], self._unsent[channel]
        if happened & selectors.EVENT_READ:
            data = b""
            with contextlib.suppress(OSError):
                data = pod.recv(1 << 15)
            if data:
                self._send(_BINARY, bytes([channel]) + data)
            else:
                del self._pods[channel], self._unsent[channel]
                pod.close()
                return
        if happened & selectors.EVENT_WRITE:
            with contextlib.suppress(OSError):  # The next read tells of it.
                del unsent[: pod.send(unsent)]

    def _receive(self) -> bool:
        first, second = self._read(2)
        kind, size = first & 0xF, second & 0x7F
        if size >= 126:
            size = int.from_bytes(self._read(2 if size == 126 else 8))
        mask = self._read(4) if second & 0x80 else bytes(4)
        masked = int.from_bytes(self._read(size))
        data = (masked ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
        if kind == _PING:
            self._send(_PONG, data)
        elif kind < _CLOSE and data:
            if kind:  # or else it continues the message before
                self._channel, data = data[0], data[1:]
            self._unsent.get(self._channel, bytearray()).extend(data)
        return kind != _CLOSE

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self._client.recv(min(size - len(data), 1 << 16))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    def _send(self, kind: int, data: bytes) -> None:
        size = bytes([len(data)]) if len(data) < 126 else struct.pack("!BH", 126, len(data))
        self._client.sendall(bytes([0x80 | kind]) + size + data)
