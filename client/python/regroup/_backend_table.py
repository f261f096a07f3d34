"""Presents a Backend that is written in Python to the library, as a regroup_backend of C callbacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from regroup._native import Pointer, caller_callback, check, ffi, lib, result_of, set_last_error, to_c_string
from regroup.errors import Failed, Invalid

if TYPE_CHECKING:
    from regroup.backend import Backend, Build

# The library calls a backend until its close, which never comes if the builder thread is stuck. So no table
# is ever freed.
_tables: list[_BackendTable] = []


def make_table(backend: Backend, make_build: Callable[[Pointer], Build]) -> Pointer:
    """Gives a `regroup_backend *` that stays valid for the rest of the process."""
    table = _BackendTable(backend, make_build)
    _tables.append(table)
    return table.pointer


class _BackendTable:
    """Each method is the function of that name in regroup_backend. The backend's C `state` is not used."""

    def __init__(self, backend: Backend, make_build: Callable[[Pointer], Build]) -> None:
        self._backend = backend
        self._make_build = make_build
        self._is_open = False
        self._gpu = ffi.new("char[]", (backend.gpu or "").encode())

        types = {name: field.type for name, field in ffi.typeof("regroup_backend").fields}
        # The struct does not keep its fields' values alive.
        self._fields = {
            "struct_size": ffi.sizeof("regroup_backend"),
            "name": ffi.new("char[]", to_c_string(backend.name, "the backend's name")),
            # What these raise comes out of the program's own call.
            "open": caller_callback(types["open"], self.open),
            "wait": caller_callback(types["wait"], self.wait),
            "copy": caller_callback(types["copy"], self.copy),
            # These have no caller to raise to.
            "can_shrink": ffi.callback(types["can_shrink"], self.can_shrink),
            "gpu": ffi.callback(types["gpu"], self.gpu),
            "build": ffi.callback(types["build"], self.build),
            "probe": ffi.callback(types["probe"], self.probe),
            "stop": ffi.callback(types["stop"], self.stop),
            "close": ffi.callback(types["close"], self.close),
        }
        self.pointer = ffi.new("regroup_backend *", self._fields)

    def open(self, table: Pointer, state: Pointer) -> int:
        if self._is_open:  # the library opens a backend once more for each subgroup
            refusal = Invalid(f"the {self._backend.name} backend has no subgroups")
            return set_last_error(lib.REGROUP_FAILED, refusal)
        self._is_open = True
        return int(lib.REGROUP_OK)

    def can_shrink(self, state: Pointer) -> bool:
        return self._backend.can_shrink

    def gpu(self, state: Pointer) -> Pointer:
        return self._gpu

    def build(self, state: Pointer, request: Pointer, comm: Pointer) -> int:
        build = self._make_build(request)
        result = _result_on_builder(lambda: self._backend.build(build))
        build._end()
        return result

    def probe(self, state: Pointer, queued: Pointer) -> int:
        def run() -> None:
            queued[0] = self._backend.probe()

        return _result_on_builder(run)

    def wait(self, state: Pointer, view: Pointer) -> int:
        return result_of(lambda: self._backend.wait(_step_checker(view)))

    def copy(
        self, state: Pointer, view: Pointer, address: Pointer, size: int, peer: int, sending: bool
    ) -> int:
        data = memoryview(ffi.buffer(address, size))
        return result_of(lambda: self._backend.copy(data, peer, sending, _step_checker(view)))

    def stop(self, state: Pointer) -> None:
        self._backend.stop()

    def close(self, state: Pointer) -> None:
        backend = self._backend
        del self._backend  # the table stays for ever, and the backend need not
        backend.close()


def _step_checker(view: Pointer) -> Callable[[], None]:
    def check_step() -> None:
        check(lib.regroup_operation_check(view))

    return check_step


def _result_on_builder(work: Callable[[], None]) -> int:
    """Turns what a backend raises on the library's builder thread into a result."""
    try:
        work()
    except Failed as error:
        return set_last_error(lib.REGROUP_FAILED, error)
    except BaseException as error:
        return set_last_error(lib.REGROUP_INTERRUPTED, error)
    return int(lib.REGROUP_OK)
