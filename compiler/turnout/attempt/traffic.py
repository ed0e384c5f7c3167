"""Telling a slow stream from a dead one, by asking Linux how many bytes an agent's sockets have received."""

import os
import socket
import struct
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from turnout.base import guard

# From linux/netlink.h, linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ERROR, _DONE = 2, 3
_ESTABLISHED, _INET_DIAG_INFO = 1 << 1, 2
_HEADER = struct.Struct("=IHHII")
_PORTS_AT, _INODE_AT, _ATTRIBUTES_AT, _BYTES_ACKED_AT = 4, 68, 72, 120
# A client that is only listening still sends a little, such as HTTP/2 window updates.
_SMALLEST_REQUEST = 1024
_HAS_ENDED = FileNotFoundError, ProcessLookupError


class _Socket(NamedTuple):
    ports: tuple[int, int]  # its own, and its peer's
    sent: int
    received: int
    growths: int = 0  # how many looks have found more bytes received since its last request


class Traffic:
    """Watches the TCP sockets of an agent and of the processes that it started."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._sockets: dict[int, _Socket] = {}

    def is_streaming(self) -> bool | None:
        """Whether a reply has kept arriving since the last call. None if the sockets' counters cannot be read.

        An error, or the answer to a CLI's telemetry, arrives all at once. So a socket counts as streaming only when two
        calls have found new bytes on it since its last request.
        """
        try:
            found = _sockets_of(_family_of(self._leader)) if sys.platform == "linux" else None
        except (OSError, struct.error):
            return None
        if found is None:
            return None
        before, self._sockets, streaming = self._sockets, found, False
        for inode, now in found.items():
            if (old := before.get(inode)) and now.sent - old.sent < _SMALLEST_REQUEST:
                has_grown = now.received > old.received
                found[inode] = now._replace(growths=old.growths + has_grown)
                streaming |= has_grown and old.growths > 0
        return streaming


def _family_of(leader: int) -> list[int]:
    """A process and its descendants. Most kernels list each thread's children, which spares us all other processes."""
    if not os.path.exists("/proc/thread-self/children"):
        return [leader, *guard.strays(leader, "")]
    family = [leader]
    for pid in family:
        with suppress(*_HAS_ENDED):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(*_HAS_ENDED), open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as children:
                    family += map(int, children.read().split())
    return family


def _sockets_of(processes: list[int]) -> dict[int, _Socket] | None:
    """The processes' sockets, by inode. None if any are in another network namespace, where we cannot see them."""
    programs: dict[int, str] = {}
    ours = os.readlink("/proc/self/ns/net")
    for pid in processes:
        with suppress(*_HAS_ENDED):
            links = _links(f"/proc/{pid}/fd")
            own = {int(link[8:-1]) for link in links if link.startswith("socket:[")}
            if own and os.readlink(f"/proc/{pid}/ns/net") != ours:
                return None
            programs |= dict.fromkeys(own, os.readlink(f"/proc/{pid}/exe"))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        sockets = dict(each for family in (socket.AF_INET, socket.AF_INET6) for each in _dump(kernel, family, programs))
    # A CLI that starts itself as a server hears from that, whether or not its model answers.
    ends = {(programs[inode], each.ports) for inode, each in sockets.items()}
    return {inode: each for inode, each in sockets.items() if (programs[inode], each.ports[::-1]) not in ends}


def _links(folder: str) -> Iterator[str]:
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            yield os.readlink(f"{folder}/{name}")


def _dump(kernel: socket.socket, family: int, wanted: Container[int]) -> Iterator[tuple[int, _Socket]]:
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ESTABLISHED)
    kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while True:
        for kind, message in _parts(kernel.recv(65536), _HEADER):
            if kind == _ERROR and family == socket.AF_INET:
                raise OSError("this kernel has no socket diagnostics")
            if kind in (_DONE, _ERROR):
                return
            (inode,) = struct.unpack_from("=I", message, _INODE_AT)
            if inode not in wanted:
                continue
            attributes = dict(_parts(message[_ATTRIBUTES_AT:], struct.Struct("=HH")))
            counts = struct.unpack_from("=QQ", attributes.get(_INET_DIAG_INFO, b""), _BYTES_ACKED_AT)
            yield inode, _Socket(struct.unpack_from("!HH", message, _PORTS_AT), *counts)


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages and their attributes both start with a length and a type, and are padded to four bytes."""
    offset = 0
    while offset + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += max((length + 3) & ~3, header.size)
