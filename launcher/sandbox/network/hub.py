"""The process that owns the namespaces. It makes sockets in them, and hands those out.

A socket stays in the namespace that it was made in, so the simulators can serve pods while they
remain on the machine's network. This is a script, because only a process with one thread can
enter a user namespace. Its argument is a socket on which requests arrive.
"""

import ctypes
import os
import socket
import sys
from pathlib import Path

_NEW_USER, _NEW_NET = 0x10000000, 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current() -> int:
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def _make(request: list[bytes], namespace: int) -> int:
    if request == [b"namespace"]:
        _check(_libc.unshare(_NEW_NET))
        return _current()
    _check(_libc.setns(namespace, _NEW_NET))
    family, kind, protocol = map(int, request)
    return socket.socket(family, kind, protocol).detach()


def main(channel: socket.socket) -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_USER | _NEW_NET))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    own = _current()
    while True:
        request, fds, _, _ = socket.recv_fds(channel, 64, 1)
        if not request:
            return
        try:
            fds.append(_make(request.split(), fds[0] if fds else own))
            socket.send_fds(channel, [b"0"], fds[-1:])
        except OSError as error:
            channel.send(b"%d" % (error.errno or 1))
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    try:
        main(socket.socket(fileno=int(sys.argv[1])))
    except OSError as error:
        sys.exit(error.strerror)
