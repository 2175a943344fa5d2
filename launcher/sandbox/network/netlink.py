"""The few things that `ip` would do, said to the kernel directly: see rtnetlink(7)."""

import fcntl
import os
import socket
import struct
import threading

LOOPBACK = 1
LOCAL_TABLE, MAIN_TABLE = 255, 254

_NEW_LINK, _DELETE_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_RULE = 16, 17, 20, 24, 32
_REQUEST_AND_ACK, _CREATE, _REPLACE = 0x5, 0x400, 0x100
_UP, _NO_ARP = 0x1, 0x80
_UNICAST, _LOCAL = 1, 2
_GLOBAL_SCOPE, _LINK_SCOPE, _HOST_SCOPE = 0, 253, 254
_STATIC, _ON_LINK, _TO_TABLE = 4, 4, 1
_GET_INDEX = 0x8933

_LINK_NAME, _LINK_INFO, _LINK_NAMESPACE = 3, 18, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER = 1, 2, 1
_LOCAL_ADDRESS = 2
_DESTINATION, _DEVICE, _GATEWAY, _METRIC = 1, 4, 5, 6
_RULE_PROTOCOL, _RULE_PORTS = 22, 24


class Netlink:
    """Configures the namespace that its socket was made in. Raises OSError."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()

    def add_pair(self, name: str, peer: str, peer_namespace: int | None = None) -> None:
        other = _link() + _text(_LINK_NAME, peer)
        if peer_namespace is not None:
            other += _number(_LINK_NAMESPACE, peer_namespace)
        info = _text(_INFO_KIND, "veth") + _field(_INFO_DATA, _field(_VETH_PEER, other))
        self._ask(_NEW_LINK, _CREATE, _link() + _text(_LINK_NAME, name) + _field(_LINK_INFO, info))

    def bring_up(self, name: str, *, arp: bool = True) -> int:
        """Returns the link's index."""
        flags = _UP if arp else _UP | _NO_ARP
        self._ask(_NEW_LINK, 0, _link(flags) + _text(_LINK_NAME, name))
        answer = fcntl.ioctl(self._channel, _GET_INDEX, struct.pack("40s", name.encode()))
        return int(struct.unpack_from("i", answer, 16)[0])

    def delete_link(self, name: str) -> None:
        self._ask(_DELETE_LINK, 0, _link() + _text(_LINK_NAME, name))

    def add_address(self, link: int, address: str) -> None:
        header = struct.pack("BBBBI", socket.AF_INET, 32, 0, _GLOBAL_SCOPE, link)
        self._ask(_NEW_ADDRESS, _CREATE, header + _address(_LOCAL_ADDRESS, address))

    def add_route(
        self, to: str | None, link: int, table: int, *, via: str | None = None, metric: int = 0
    ) -> None:
        """`to` is one address, or None for all. A route to loopback makes them our own."""
        kind, scope = _UNICAST, _GLOBAL_SCOPE if via else _LINK_SCOPE
        if link == LOOPBACK:
            kind, scope = _LOCAL, _HOST_SCOPE
        body = _route(32 if to else 0, table, _STATIC, scope, kind, _ON_LINK if via else 0)
        body += _number(_DEVICE, link) + _number(_METRIC, metric)
        body += _address(_DESTINATION, to) + _address(_GATEWAY, via)
        self._ask(_NEW_ROUTE, _CREATE | _REPLACE, body)

    def add_rule(self, to: str, port: int, table: int) -> None:
        """Route TCP to one port of one address by another table."""
        body = _route(32, table, 0, 0, _TO_TABLE, 0) + _address(_DESTINATION, to)
        body += _field(_RULE_PROTOCOL, bytes([socket.IPPROTO_TCP]))
        self._ask(_NEW_RULE, _CREATE, body + _field(_RULE_PORTS, struct.pack("HH", port, port)))

    def _ask(self, kind: int, flags: int, body: bytes) -> None:
        header = struct.pack("IHHII", 16 + len(body), kind, flags | _REQUEST_AND_ACK, 0, 0)
        with self._lock:
            self._channel.send(header + body)
            code = -struct.unpack_from("i", self._channel.recv(4096), 16)[0]
        if code:
            raise OSError(code, os.strerror(code))


def _link(flags: int = 0) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, 0, flags, flags)


def _route(prefix: int, table: int, origin: int, scope: int, kind: int, flags: int) -> bytes:
    return struct.pack("8BI", socket.AF_INET, prefix, 0, 0, table, origin, scope, kind, flags)


def _field(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _text(kind: int, value: str) -> bytes:
    return _field(kind, value.encode() + b"\0")


def _number(kind: int, value: int) -> bytes:
    return _field(kind, struct.pack("I", value))


def _address(kind: int, value: str | None) -> bytes:
    return _field(kind, socket.inet_aton(value)) if value else b""
