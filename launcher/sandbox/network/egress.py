"""TCP from pods to the world, made again from the machine, since no link leads there."""

import contextlib
import functools
import ipaddress
import logging
import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from launcher.sandbox.network.netlink import LOOPBACK, MAIN_TABLE
from launcher.sandbox.network.relay import Relay
from launcher.sandbox.network.router import Router

_ACCEPT_TABLE = 100
_IPV4 = 0x800
_LOOPBACK_PORT = re.compile(r"\b(?:localhost|127\.0\.0\.1):(\d{1,5})\b")
_LISTENING = re.compile(r":([0-9A-F]{4}) 0+:0000 0A ")


def serve_egress(router: Router, is_pod: Callable[[str], bool]) -> None:
    """The default route is a dead end that we watch.

    The first packet for a new address and port is lost there. When the pod sends it again, a
    second later, a relay is listening.
    """
    netlink = router.netlink
    netlink.add_pair("out", "end")
    netlink.bring_up("end")
    netlink.add_route(None, netlink.bring_up("out", arp=False), MAIN_TABLE)
    netlink.add_route(None, LOOPBACK, _ACCEPT_TABLE)
    lost = router.new_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    lost.bind(("end", _IPV4))
    relays: dict[tuple[str, int], Relay] = {}

    def admit(address: str, port: int) -> None:
        # A cloud keeps the machine's own credentials at a link-local address.
        if is_pod(address) or ipaddress.ip_address(address).is_link_local:
            router.reserve(address)
        elif (address, port) not in relays:
            dial = functools.partial(socket.create_connection, (address, port), 30)
            relays[address, port] = Relay(router.listen(address, port), dial)
            netlink.add_rule(address, port, _ACCEPT_TABLE)

    def watch() -> None:
        while packet := lost.recv(128):
            if packet[9] == socket.IPPROTO_TCP:
                tcp = packet[(packet[0] & 0xF) * 4 :]
                try:
                    admit(socket.inet_ntoa(packet[16:20]), int.from_bytes(tcp[2:4]))
                except OSError:
                    logging.exception("could not let a pod's connection out")

    threading.Thread(target=watch, daemon=True).start()


def machine_ports(text: str) -> set[int]:
    """The loopback ports that a text names and the machine serves, such as a proxy's."""
    named = set(map(int, _LOOPBACK_PORT.findall(text)))
    served: set[int] = set()
    for table in ("tcp", "tcp6") if named else ():
        with contextlib.suppress(OSError):
            sockets = Path("/proc/net", table).read_text()
            served |= {int(port, 16) for port in _LISTENING.findall(sockets)}
    return named & served
