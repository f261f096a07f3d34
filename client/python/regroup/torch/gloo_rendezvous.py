"""PyTorch's rendezvous over a store that the daemons keep, so that no rank hosts it."""

from __future__ import annotations

import hashlib
import socket
import struct
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from regroup import store
from regroup.backend import VALUE_MAX, Build
from regroup.errors import Failed, Interrupted
from regroup.view import View

_WORD_BYTES = 8
_LOOPBACK = "127.0.0.1"
_OWN_CALL_SECONDS_MAX = 1


@dataclass(frozen=True)
class Meeting:
    """What a Gloo group needs to connect."""

    view_epoch: int
    rank: int
    size: int
    host: str | None  # the address to listen on, or None for the one that the host's name resolves to
    put: Callable[[str, bytes], None]
    get: Callable[[str], bytes]

    @staticmethod
    def in_build(build: Build) -> Meeting:
        """For all the members of a view. Values are padded, since a build's reader must know their size."""
        return Meeting(
            build.epoch,
            build.rank,
            build.size,
            build.host,
            put=lambda key, value: build.put(_short_key(key), value.ljust(VALUE_MAX, b"\0")),
            get=lambda key: build.get(_short_key(key), VALUE_MAX),
        )

    @staticmethod
    def in_round(view: View, ranks: Sequence[int], name: str, host: str | None) -> Meeting:
        """For some members, inside an open round. `name` keeps their keys apart from those of others."""
        is_on_one_node = len({view.members[rank].node for rank in ranks}) == 1
        return Meeting(
            view.epoch,
            ranks.index(view.rank),
            len(ranks),
            _LOOPBACK if host is None and is_on_one_node else host,
            put=lambda key, value: store.put(view, _short_key(f"{name}/{key}"), value),
            get=lambda key: store.get(view, _short_key(f"{name}/{key}")),
        )


class RendezvousStore(dist.Store):
    """The methods of PyTorch's Store that Gloo uses to connect.

    PyTorch holds only the C++ half of this object, so keep a reference for as long as it may be called.

    Attributes:
        meeting: Who connects.
        devices: Gloo's listeners. They are held so that their ports are still this process's in `cancel`.
    """

    def __init__(self, meeting: Meeting) -> None:
        super().__init__()
        self.meeting = meeting
        self.devices: list[object] = []
        self._known: dict[str, bytes] = {}  # packed, since all of them would take the square of the size
        self._latest_key = ""  # that Gloo has read
        self._is_cancelled = False

    def set(self, key: str, value: str | bytes) -> None:
        if isinstance(value, str):
            value = value.encode()
        packed = _pack(value)
        if len(packed) > VALUE_MAX:
            raise Failed(f"Gloo's address for {self.meeting.size} members does not fit the daemons' store")
        self.meeting.put(key, packed)
        self._known[key] = packed

    def get(self, key: str) -> bytes:
        self.wait([key])
        self._latest_key = key
        if self._is_cancelled:
            raise Interrupted("the rendezvous was cancelled")
        return _unpack(self._known[key])

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        """regroup's time limits take the place of `timeout`."""
        for key in keys:
            if key not in self._known:
                self._known[key] = self.meeting.get(key)

    def check(self, keys: list[str]) -> bool:
        return all(key in self._known for key in keys)

    def cancel(self) -> None:
        """Ends the connecting, so that its thread and its sockets are freed.

        Gloo reads all addresses, and may then wait for the call of a member that has stopped since it gave
        its own. Nothing but that call ends the wait, so this makes it in the place of each member.
        """
        self._is_cancelled = True
        # A key is a device's index and a rank. With another form, the thread is only left behind.
        device, _, rank = self._latest_key.rpartition("/")
        if rank == str(self.meeting.size - 1):
            with suppress(KeyError, OSError, ValueError, struct.error):
                _call_own_listener(_unpack(self._known[f"{device}/{self.meeting.rank}"]), self.meeting.size)


def _call_own_listener(value: bytes, size: int) -> None:
    """The value has the host's name and a sockaddr, each after its length, and then a word for each rank.

    A caller says who it is by sending its word.
    """
    (name_length,) = struct.unpack_from("=Q", value)
    sockaddr = value[2 * _WORD_BYTES + name_length :]
    (family,) = struct.unpack_from("=H", sockaddr)
    (port,) = struct.unpack_from("!H", sockaddr, 2)
    host = socket.inet_ntop(family, sockaddr[4:8] if family == socket.AF_INET else sockaddr[8:24])
    for start in range(len(value) - size * _WORD_BYTES, len(value), _WORD_BYTES):
        with socket.create_connection((host, port), timeout=_OWN_CALL_SECONDS_MAX) as call:
            call.sendall(value[start : start + _WORD_BYTES])


def _pack(value: bytes) -> bytes:
    """Gloo's value ends with a word for each member, and those count up.

    So the differences between the words are nearly all 1, and take a byte for each 128 members once they are
    compressed. That fits the largest group that the daemons allow. A first word says how much padding comes
    before the value, whose end is what must be aligned.
    """
    padding = -len(value) % _WORD_BYTES
    data = bytearray(padding.to_bytes(_WORD_BYTES, "little") + bytes(padding) + value)
    words = torch.frombuffer(data, dtype=torch.int64)
    words[1:] = words.diff()
    # Each byte of the words is compressed apart from the other seven, which gives the longest runs.
    return zlib.compress(b"".join(data[byte::_WORD_BYTES] for byte in range(_WORD_BYTES)), 9)


def _unpack(packed: bytes) -> bytes:
    planes = zlib.decompressobj().decompress(packed)  # which ignores any padding after the end
    data = bytearray(len(planes))
    word_count = len(planes) // _WORD_BYTES
    for byte in range(_WORD_BYTES):
        data[byte::_WORD_BYTES] = planes[byte * word_count : (byte + 1) * word_count]
    torch.frombuffer(data, dtype=torch.int64).cumsum_(0)
    padding = data[0]
    return bytes(data[_WORD_BYTES + padding :])


def _short_key(key: str) -> str:
    """PyTorch's keys can be longer than the daemons allow."""
    return "torch/" + hashlib.blake2s(key.encode(), digest_size=16).hexdigest()
