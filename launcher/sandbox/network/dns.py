"""The pods' name server. It knows IPv4 addresses only."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

from launcher.sandbox.network.router import GATEWAY, Router

DOMAIN = "cluster.local"

_A, _INTERNET = 1, 1
_ANSWER, _NO_SUCH_NAME = 0x8580, 3
_SAME_NAME = 0xC00C
_MAX_ADDRESSES = 24
"""What fits in a datagram that every resolver takes."""


def resolv_conf(namespace: str) -> str:
    search = f"{namespace}.svc.{DOMAIN} svc.{DOMAIN} {DOMAIN}"
    return f"search {search}\nnameserver {GATEWAY}\noptions ndots:5\n"


def serve_names(router: Router, resolve: Callable[[str], list[str]]) -> None:
    server = router.new_socket(kind=socket.SOCK_DGRAM)
    server.bind((GATEWAY, 53))

    def reply(query: bytes, client: tuple[str, int]) -> None:
        with contextlib.suppress(OSError, LookupError, ValueError, struct.error):
            server.sendto(_answer(query, resolve), client)

    def listen() -> None:
        while True:
            threading.Thread(target=reply, args=server.recvfrom(512), daemon=True).start()

    threading.Thread(target=listen, daemon=True).start()


def ask_the_machine(name: str) -> list[str]:
    try:
        return socket.gethostbyname_ex(name)[2]
    except OSError:
        return []


def _answer(query: bytes, resolve: Callable[[str], list[str]]) -> bytes:
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode().lower())
        at += 1 + size
    (kind,) = struct.unpack_from("!H", query, at + 1)
    found = resolve(".".join(labels))
    records = [
        struct.pack("!HHHIH", _SAME_NAME, _A, _INTERNET, 0, 4) + socket.inet_aton(address)
        for address in (found[:_MAX_ADDRESSES] if kind == _A else ())
    ]
    flags = _ANSWER if found else _ANSWER | _NO_SUCH_NAME
    header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
    return header + query[12 : at + 5] + b"".join(records)
