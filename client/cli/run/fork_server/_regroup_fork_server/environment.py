"""The server's environment variables, and the change from them to a member's."""

from __future__ import annotations

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Variables = dict[bytes, bytes]
Changes = dict[bytes, bytes | None]  # None unsets

# Its value only takes up room, for the variables that /proc is to show of a member.
ROOM_VARIABLE = b"REGROUP_FORK_SERVER_ROOM"
ROOM_BYTES = 1024

_OWN_PREFIX = b"REGROUP_FORK_SERVER"


def parse(block: bytes) -> Variables:
    """Reads the format of /proc/PID/environ."""
    pairs = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, separator, value in pairs if name and separator}


def at_start() -> Variables:
    """Python itself may have set some since, such as LC_CTYPE."""
    return parse(Path("/proc/self/environ").read_bytes())


class Environment:
    """As it is made, it takes out what only the server needed, so that no import sees that."""

    def __init__(self) -> None:
        self._initial = at_start()
        self._read: set[bytes] = set()
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        # /proc shows the memory in which the process got its variables, whatever has been set since.
        self._places = {
            name: (getenv(name) - len(name) - 1, len(name) + 1 + len(value))
            for name, value in self._initial.items()
            if os.environb.get(name) == value
        }
        self._own: Changes = {name: None for name in self._initial if name.startswith(_OWN_PREFIX)}
        self._own[b"PYTHONPATH"] = self._initial[b"PYTHONPATH"].partition(b":")[2] or None
        _apply(self._own)

    @contextmanager
    def noting_reads(self) -> Iterator[None]:
        """Every way of reading a variable from Python ends in __getitem__, also for one that is unset."""
        environ_class: Any = type(os.environ)
        get_item = environ_class.__getitem__

        def noting(environ: object, name: str | bytes) -> object:
            self._read.add(os.fsencode(name))
            return get_item(environ, name)

        environ_class.__getitem__ = noting
        try:
            yield
        finally:
            environ_class.__getitem__ = get_item

    def variables_read(self) -> set[bytes]:
        return set(self._read)

    def changes_to(self, wanted: Variables) -> Changes:
        """What the imports have set stays, as it would in a new process."""
        given = self._initial | self._own
        return {name: wanted.get(name) for name in given | wanted if given.get(name) != wanted.get(name)}

    def find_read(self, changes: Changes) -> str:
        """The name of a variable among these that an import has read, or else nothing."""
        # An empty PYTHONPATH came to the server as none.
        names = (name for name, value in changes.items() if (name, value) != (b"PYTHONPATH", b""))
        return next((os.fsdecode(name) for name in names if name in self._read), "")

    def take(self, changes: Changes) -> None:
        """In a member. Tools find a process's RANK in /proc, so the changes are written there too."""
        _apply(changes)
        changes = self._own | changes
        for name in changes.keys() & self._places.keys():
            address, size = self._places[name]
            ctypes.memset(address, 0, size)
        address, room = self._places[ROOM_VARIABLE]
        entries = [b"%s=%s\0" % (name, value) for name, value in changes.items() if value is not None]
        for entry in sorted(entries, key=len):
            if len(entry) > room:
                break
            ctypes.memmove(address, entry, len(entry))
            address += len(entry)
            room -= len(entry)


def warn_of_changes(names: set[bytes]) -> None:
    """In a member, for the variables that only the compiler's early import has read.

    The script names none of the usual ones, but it may still set one, as from a file of settings."""
    put = os.putenv  # through which os.environ goes

    def putenv(name: Any, value: Any, /) -> None:
        has_compiled = "torch._inductor.compile_fx" in sys.modules  # which sets some for its own use
        if (
            os.fsencode(name) in names
            and os.getenvb(os.fsencode(name)) != os.fsencode(value)
            and not has_compiled
        ):
            warnings.warn(
                f"PyTorch's compiler has read {os.fsdecode(name)} already, as it was imported ahead. "
                "Set it before 'regroup run', or give that --preload none",
                RuntimeWarning,
                stacklevel=3,
            )
        put(name, value)

    os.putenv = putenv


def _apply(changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value
