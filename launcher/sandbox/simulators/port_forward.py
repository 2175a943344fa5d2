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
from typing import Any

from websocket import ABNF, frame_buffer

PROTOCOL = "v4.channel.k8s.io"

_HANDSHAKE_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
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
        self._frames = frame_buffer(self._read, skip_utf8_validation=True)

    def run(self, ports: list[int], dial: Callable[[int], socket.socket]) -> None:
        try:
            for channel in range(2 * len(ports)):
                self._send(ABNF.OPCODE_BINARY, struct.pack("<BH", channel, ports[channel // 2]))
            for index, port in enumerate(ports):
                try:
                    self._pods[2 * index] = dial(port)
                except OSError as error:
                    message = f"error forwarding port {port} to pod: {error}"
                    self._send(ABNF.OPCODE_BINARY, bytes([2 * index + 1]) + message.encode())
                else:
                    self._pods[2 * index].setblocking(False)
                    self._unsent[2 * index] = bytearray()
            while self._pods and self._step():
                pass
            self._send(ABNF.OPCODE_CLOSE, struct.pack("!H", 1000))
            # Hanging up with unread data would reset the connection, and lose what we last sent.
            self._client.settimeout(5)
            while self._client.recv(1 << 16):
                pass
        finally:
            for pod in self._pods.values():
                pod.close()

    def _step(self) -> bool:
        """False once the client has sent a close frame."""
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
                self._send(ABNF.OPCODE_BINARY, bytes([channel]) + data)
            else:
                del self._pods[channel], self._unsent[channel]
                pod.close()
                return
        if happened & selectors.EVENT_WRITE:
            with contextlib.suppress(OSError):  # The next read tells of it.
                del unsent[: pod.send(unsent)]

    def _receive(self) -> bool:
        frame: Any = self._frames.recv_frame()
        kind, data = frame.opcode, frame.data
        if kind == ABNF.OPCODE_PING:
            self._send(ABNF.OPCODE_PONG, data)
        elif kind < ABNF.OPCODE_CLOSE and data:
            if kind:  # or else it continues the message before
                self._channel, data = data[0], data[1:]
            self._unsent.get(self._channel, bytearray()).extend(data)
        return bool(kind != ABNF.OPCODE_CLOSE)

    def _read(self, size: int) -> bytes:
        if data := self._client.recv(size):
            return data
        raise ConnectionResetError

    def _send(self, kind: int, data: bytes) -> None:
        self._client.sendall(ABNF(fin=1, opcode=kind, mask_value=0, data=data).format())
