"""Joining a group: turns keywords and Python callbacks into the library's regroup_options."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from regroup._launchers import missing_options
from regroup._native import (
    Pointer,
    caller_callback,
    cancelled_callback,
    check,
    ffi,
    lib,
    result_of,
    to_c_string,
    to_milliseconds,
)
from regroup.backend import Backend, Builtin, table_of
from regroup.errors import Invalid
from regroup.group import Group
from regroup.view import Lifetime, Sync, View, read_sync, read_view

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A library thread that is stuck in a backend outlives the leave and may still call these, so none is freed.
_view_callbacks: list[Pointer] = []


class Options(TypedDict, total=False):
    """The keywords of `join`.

    They are those of the C API's `regroup_options`, except that times are in seconds and drop their `_ms`.
    One that is left out comes from the environment, as `min_size` does from REGROUP_MIN_SIZE, or else has its
    default. `regroup run` sets those that a job needs. docs/configuration.md lists the defaults.

    Attributes:
        name: The group's name, which is unique among this Unix user's groups.
        socket: The path of the daemon's socket.
        member: This founder's id, from 0.
        size: The number of founders.
        min_size: The fewest members that the group goes on with. -1 stands for all of them.
        max_size: The most members. Further newcomers wait as spares.
        unit: So many ranks in a row leave and join together.
        start_step: The first step, after a restart from a checkpoint. It has no variable in the environment.
        newcomer: Join a running group, which gives this member its id and the group's settings.
        stateless: A member needs nothing from the others to take a step.
        become_spare: Wait as a spare if this member's unit is broken up.
        buddies: Each rank has state of its own, of which its buddy in `View.buddies` keeps a copy. The
            program does the copying, and needs a `sync` callback, which runs whenever the members change.
        wait_for_abort: How long a rebuild waits for the old communicator to be freed: half of
            `rebuild_timeout` if true, and not at all if false.
        rebuild: "shrink" shrinks the old communicator where possible, "init" always makes a new one, and
            "auto" shrinks until a shrink has failed in this group.
        join_timeout: How long to wait for the other founders.
        stall_timeout: How long the group waits in one collective or vote.
        rebuild_timeout: How long building a communicator may take.
        newcomer_timeout: How long a group below `min_size` waits for newcomers.
    """

    name: str
    socket: str | os.PathLike[str]
    member: int
    size: int
    min_size: int
    max_size: int
    unit: int
    start_step: int
    newcomer: bool
    stateless: bool
    become_spare: bool
    buddies: bool
    wait_for_abort: bool
    rebuild: Literal["auto", "shrink", "init"]
    join_timeout: float
    stall_timeout: float
    rebuild_timeout: float
    newcomer_timeout: float


def join(
    backend: Backend | Builtin | None = None,
    *,
    sync: Callable[[Sync], None] | None = None,
    view_ready: Callable[[View], None] | None = None,
    view_ending: Callable[[View], None] | None = None,
    **options: Unpack[Options],
) -> Group:
    """Joins a group.

    A founder waits until all founders have arrived and the first communicator is built. A newcomer waits only
    until the group exists, and its first begin waits for a rank.

    A script that no launcher has started runs as a group of one, with a daemon that ends with the script. So
    do the workers of a torchrun on one node get a daemon, if none runs. See docs/reference/python.md.

    Args:
        backend: What makes the communicator. The default is TCP, whose collectives are in `regroup.tcp`.
        sync: Copies the state that `Group.protect` cannot name. It runs inside a begin on every member, after
            the protected buffers have been copied, and may use `Sync.copy` and collectives. It may be
            interrupted and run again. An exception of its own comes out of that begin.
        view_ready: Runs on a library thread for each view, before any step can use the view. It must not
            begin, commit or leave, and what it raises goes to `sys.unraisablehook`.
        view_ending: As `view_ready`, but runs after a view's work has been told to end, and before its
            communicator is freed.
        **options: See `Options`.

    Returns:
        This member's handle on the group. Use it in a `with` statement, which leaves the group at its end.

    Raises:
        TypeError: There is no option of that name.
        Invalid: An option has a wrong value, or this process is one of several and does not know its place.
        Unavailable: No daemon answered.
        Final: The group did not form, or did not take this member.

    Example:
        with regroup.join(min_size=2, stall_timeout=60) as group:
            group.run(regroup.tcp.barrier)
    """
    fields: dict[str, object] = {"cancelled": cancelled_callback}
    if backend:
        fields["backend"] = table_of(backend)
    else:
        fields["backend"] = lib.regroup_backend_tcp()
    if sync:
        fields["sync"] = _sync_callback(sync)
    if view_ready:
        fields["view_ready"] = _view_callback(view_ready)
    if view_ending:
        fields["view_ending"] = _view_callback(view_ending)
    # The given ones are checked first, so that a mistake in them starts no daemon.
    fields.update(_c_field(option, value) for option, value in options.items())
    fields.update(_c_field(option, value) for option, value in missing_options(options).items())

    c_options = _c_options(fields)
    handle = ffi.new("regroup_group **")
    result = lib.regroup_join(c_options, handle)
    # The Group is made before the check, which raises what a signal's handler raised even if the join has
    # succeeded. The interpreter's exit then still leaves the group.
    group = None
    if result == lib.REGROUP_OK:
        group = Group(handle[0], list(fields.values()))
    check(result)
    assert group is not None
    return group


def _c_options(fields: dict[str, object]) -> Pointer:
    """Gives REGROUP_OPTIONS_INIT with these fields set. The struct does not keep their values alive."""
    c_options = ffi.new("regroup_options *", {"struct_size": ffi.sizeof("regroup_options"), "member": -1})
    for name, value in fields.items():
        try:
            setattr(c_options, name, value)
        except (OverflowError, TypeError) as error:
            raise Invalid(f"{name} cannot be {value!r}") from error
    return c_options


def _c_field(name: str, value: Any) -> tuple[str, object]:
    """Gives the name and the value that one of the Options has in regroup_options."""
    if name not in Options.__annotations__:
        raise TypeError(f"there is no option {name!r}; the options are {', '.join(Options.__annotations__)}")
    if name in ("name", "socket"):
        return name, ffi.new("char[]", to_c_string(os.fspath(value), name))
    if name.endswith("_timeout"):
        return f"{name}_ms", to_milliseconds(value, name)
    if name == "wait_for_abort":  # the library reads 0 as unset
        return name, 1 if value else -1
    if name == "rebuild":
        if value not in ("auto", "shrink", "init"):
            raise Invalid(f"rebuild is {value!r}, and must be auto, shrink or init")
        return name, getattr(lib, f"REGROUP_REBUILD_{value.upper()}")
    return name, value


def _call_with_view(function: Callable[[View], None], pointer: Pointer) -> None:
    """The view that the library gives to a callback lasts only for that call."""
    lifetime = Lifetime("its callback has returned", lib.regroup_operation_owner(pointer))
    try:
        function(read_view(pointer, lifetime))
    finally:
        lifetime.is_alive = False


def _view_callback(function: Callable[[View], None]) -> Pointer:
    """It runs on a library thread with no caller to raise to, so cffi hands an exception to Python's hook."""

    def run(view: Pointer, user: Pointer) -> None:
        _call_with_view(function, view)

    callback = ffi.callback("void(const regroup_view *, void *)", run)
    _view_callbacks.append(callback)
    return callback


def _sync_callback(function: Callable[[Sync], None]) -> Pointer:
    def run(c_view: Pointer, c_sync: Pointer, user: Pointer) -> int:
        def call(view: View) -> None:
            function(read_sync(c_sync, view))

        return result_of(lambda: _call_with_view(call, c_view))

    return caller_callback("regroup_result(const regroup_view *, const regroup_sync *, void *)", run)
