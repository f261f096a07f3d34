"""A member's handles on its group and its subgroups."""

from __future__ import annotations

import atexit
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import TracebackType
from typing import TypeVar

from regroup._joined import JoinedGroup
from regroup._native import (
    Buffer,
    Pointer,
    check,
    describe_error,
    ffi,
    lib,
    pin_buffer,
    to_c_string,
    to_milliseconds,
)
from regroup.errors import Error, Final, Interrupted, Invalid
from regroup.view import Lifetime, View, pointer_of, read_view

Result = TypeVar("Result")

_logger = logging.getLogger(__name__)


class Group:
    """A member's handle on its group. `regroup.join` makes it.

    One thread at a time drives a group, and collectives may come from any. The simplest way to take a step is
    `run`. `step` leaves the repeating to you, and `begin` and `commit` are the C API's own calls.

    As a context manager it leaves the group at the block's end. An exception that leaves that block, or ends
    the program, has the member excluded instead, and `regroup why` shows the exception's text. Otherwise the
    interpreter's exit leaves the group, also after a `sys.exit(1)` outside the block.

    After `leave`, every other call raises `Invalid`.

    Args:
        handle: The `regroup_group *` from `regroup_join`.
        needed_by_library: The strings and callbacks that must stay alive while the library uses them.

    Attributes:
        view: The view of the latest begin, or None before the first.
        open_view: The same view while its step is open, and otherwise None.
    """

    def __init__(self, handle: Pointer, needed_by_library: list[object]) -> None:
        self.view: View | None = None
        self.open_view: View | None = None
        self._handle = handle
        self._lifetime = Lifetime("this member has left", handle)  # of the handle, and of its views
        self._joined = JoinedGroup(handle, self._lifetime)
        self._splits: list[Subgroup] = []
        self._needed_by_library = needed_by_library
        self._protected: dict[Pointer, Pointer] = {}  # the pinned buffers, by address
        self._around_commit: Callable[[], AbstractContextManager[None]] = nullcontext  # for regroup.torch
        self._before_clean_end: Callable[[], None] = lambda: None  # likewise
        atexit.register(self._leave_at_exit)

    def __enter__(self) -> Group:
        """Starts a block at whose end the member leaves.

        Returns:
            This group.
        """
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Leaves the group. After an exception other than `SystemExit(0)`, has the member excluded first.

        Args:
            kind: The type of the exception that ended the block, if one did.
            error: That exception. Its text becomes the evidence, and it is not swallowed.
            traceback: Its traceback.
        """
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if error is None:
            with suppress(Error, SystemExit):  # the program is over, whatever has become of the group
                self._before_clean_end()
        if error is None or is_clean_exit:
            self.leave()
            return
        with suppress(Error):
            self.give_up(describe_error(error))
        with suppress(Error):
            self.leave()

    @property
    def steps(self) -> int:
        """The count of committed steps, `start_step` included. A newcomer learns it in its first begin."""
        return int(lib.regroup_step(self._live_handle()))

    def reserve(self) -> tuple[int, int]:
        """Tells this member's rank and the group's size, also before the first begin.

        A newcomer waits until a vacancy is reserved for it. From then on it has `newcomer_timeout` to come to
        its first begin. Only in a group that can change its size may that begin give other numbers.

        Returns:
            The rank and the size.

        Raises:
            Ended: The group was over before a vacancy was reserved.
            Final: This member is out.
        """
        rank = ffi.new("int *")
        size = ffi.new("int *")
        check(lib.regroup_reserve(self._live_handle(), rank, size))
        return rank[0], size[0]

    def begin(self) -> View:
        """Opens a step. First it waits for any recovery or planned change, and takes part in any sync.

        Returns:
            The step's view.

        Raises:
            Invalid: A step is open already.
            Final: This member is out.
        """
        return self._begin(lib.regroup_begin)

    def try_begin(self) -> View | None:
        """Opens a step as `begin` does, but does not wait for a view. It does wait for a sync.

        Returns:
            The step's view, or None if there is none yet. Try again when `fileno()` is readable.

        Raises:
            Invalid: A step is open already.
            Final: This member is out.
        """
        try:
            return self._begin(lib.regroup_try_begin)
        except Interrupted:
            return None

    def fileno(self) -> int:
        """Lets an event loop, or `select`, wait for this group.

        Returns:
            A descriptor that is readable while a new view is ready, after a `try_begin` that would now
            succeed, and once this member is out. Poll it, and never read or close it.
        """
        return int(lib.regroup_fd(self._live_handle()))

    def commit(self, *, advance: bool = True, local: bool = False) -> None:
        """Waits for the open step's work, and votes. Use what the step computed only after this returns.

        Args:
            advance: False makes the round no step, as for a validation or a save, so `steps` stays where it
                is. Every member must say the same. Such a round commits only if every member finished it.
            local: Skip the vote. After a failure the survivors may stand at different steps, and those behind
                catch up by a sync. So this needs `protect`, a sync callback or a stateless group. Always vote
                the last step.

        Raises:
            Interrupted: The step did not commit. Begin it again.
            Invalid: No step is open, or a call in the step was wrong.
            Final: This member is out.
        """
        flags = 0
        if not advance:
            flags |= lib.REGROUP_COMMIT_NO_ADVANCE
        if local:
            flags |= lib.REGROUP_COMMIT_LOCAL
        with self._around_commit():
            result = lib.regroup_commit(self._live_handle(), flags)
            if result != lib.REGROUP_INVALID:  # which may have left the step open
                self.open_view = None
            self._check_and_release_buffers(result)

    def set_step(self, step: int) -> None:
        """Names the step that follows the open round, as for a job that has just found its checkpoint.

        Every member gives the same step, and commits with `advance=False`. A round that is interrupted sets
        nothing.

        Args:
            step: The group's next step, which may be lower or higher than the present one.

        Raises:
            Invalid: No round is open, `step` is negative or not below 2**48 - 1, or the daemon is too old.
            Final: This member is out.
        """
        if not 0 <= step < 2**64:
            raise Invalid(f"the step is {step}, and must be from 0 and below 2^48 - 1")
        check(lib.regroup_set_step(self._live_handle(), step))

    @contextmanager
    def step(self, *, advance: bool = True, local: bool = False) -> Iterator[View]:
        """Begins a step, and commits it at the end of the `with` block.

        An exception inside the block fails the step for every member, and passes on. If the step had already
        been interrupted, `Interrupted` is raised from that exception instead, since garbage can cause any
        error.

        Args:
            advance: As for `commit`.
            local: As for `commit`.

        Yields:
            The step's view.

        Raises:
            Interrupted: The step did not commit, and must run again.
            Invalid: A step is open already, or a call in the step was wrong.
            Final: This member is out.

        Example:
            try:
                with group.step() as view:
                    update = compute(view)
            except regroup.Interrupted:
                pass  # the next step is this one again
            else:
                weights += update
        """
        self.begin()
        with self.closing(advance=advance, local=local) as view:
            yield view

    @contextmanager
    def closing(self, *, advance: bool = True, local: bool = False) -> Iterator[View]:
        """Works as `step` does, for a step that `begin` or `try_begin` has already opened.

        Args:
            advance: As for `commit`.
            local: As for `commit`.

        Yields:
            The step's view.

        Raises:
            Interrupted: The step did not commit, and must run again.
            Invalid: No step is open, or a call in the step was wrong.
            Final: This member is out.
        """
        view = self.open_view
        if view is None:
            raise Invalid("no step is open: call begin first")
        try:
            yield view
        except BaseException as error:
            self._fail_step(view, error)
            raise
        self.commit(advance=advance, local=local)

    def run(self, work: Callable[[View], Result], *, advance: bool = True) -> Result:
        """Runs a function as one step, and again after each interruption.

        Args:
            work: Is given the step's view. It must leave the program's state alone, since it may run again.
                What it raises is treated as in `step`.
            advance: As for `commit`.

        Returns:
            What `work` returned in the attempt that committed.

        Raises:
            Invalid: A step is open already, or a call in the step was wrong.
            Final: This member is out.

        Example:
            weights += group.run(gradient)
        """
        while True:  # the group fails after a bounded number of rebuilds that gain nothing
            with suppress(Interrupted):
                with self.step(advance=advance) as view:
                    result = work(view)
                return result

    def protect(self, buffer: Buffer) -> None:
        """Names a piece of the replicated state, which a begin copies to whoever is new or behind.

        Every member names the same pieces in the same order.

        Args:
            buffer: Contiguous, writable memory, such as a NumPy array. Change it in place. It is kept alive,
                and cannot be resized, until the leave.

        Raises:
            Invalid: The buffer is not contiguous, or is read-only.
        """
        data = pin_buffer(buffer, writable=True)
        check(lib.regroup_protect(self._live_handle(), data, len(data)))
        self._protected[ffi.cast("void *", data)] = data

    def shrink(self, ranks: Sequence[int], *, abort: bool = False) -> None:
        """Removes members by plan. They get `Drained`.

        Any one survivor may call it, or all with the same list. It returns once the request is stored, and a
        later begin gives the new view. Unlike `regroup_shrink`, it takes no options for the new communicator.

        Args:
            ranks: The ranks to remove, in the view of the latest begin.
            abort: Remove them at once, which interrupts the step. Otherwise they go at a boundary between
                steps, and no step is repeated.

        Raises:
            Invalid: A rank is not in the view, or the rest would break `min_size` or `unit`.
            Final: This member is out.
        """
        flags = _shrink_flags(abort)
        check(lib.regroup_shrink(self._live_handle(), list(ranks), len(ranks), flags, ffi.NULL))

    def split(self, name: str, *, stride: int, size: int = 0) -> Subgroup:
        """Declares subgroups, which every later view has. All members declare them before the same begin.

        Args:
            name: The split's name, which is the same on all members.
            stride: How far apart the ranks of one subgroup stand.
            size: The number of ranks in each subgroup. 0 takes as many as there are.

        Returns:
            The handle on this member's subgroup, which lasts as long as the group's.

        Raises:
            Invalid: An argument is wrong, or the name is taken, or the group has too many splits.

        Example:
            pairs = group.split("pairs", stride=1, size=2)  # ranks 0 and 1, 2 and 3, and so on
            group.run(lambda view: regroup.tcp.barrier(pairs.view))
        """
        handle = ffi.new("regroup_subgroup **")
        check(lib.regroup_split(self._live_handle(), to_c_string(name, "the name"), stride, size, handle))
        self._splits.append(Subgroup(self, handle[0]))
        return self._splits[-1]

    @contextmanager
    def busy(self, reason: str, seconds: float) -> Iterator[None]:
        """Declares the `with` block a long phase, in which no wait in the group counts as a stall.

        The phase also ends with this member's next commit, or after its time. Deaths are caught all the same.

        Args:
            reason: What the member does, as the daemons will show it.
            seconds: The longest that the phase may last.

        Yields:
            Nothing.

        Raises:
            Invalid: `reason` is empty, or `seconds` is not above 0 or is more than 49 days.
            Final: This member is out.

        Example:
            with group.busy("checkpoint", 1800):
                save()
        """
        handle = self._live_handle()
        c_reason = to_c_string(reason, "the reason")
        check(lib.regroup_busy(handle, c_reason, to_milliseconds(seconds, "the time")))
        try:
            yield
        finally:
            if self._lifetime.is_alive:
                lib.regroup_busy(handle, ffi.NULL, 0)

    def report_broken(self, reason: str) -> None:
        """Fails the open step, and has the communicator rebuilt with every member. Any thread may call it.

        Args:
            reason: What is wrong. It is cut off after 255 bytes.

        Raises:
            Invalid: `reason` is empty.
            Final: This member is out.
        """
        check(lib.regroup_report_broken(self._live_handle(), to_c_string(reason, "the reason")))

    def give_up(self, reason: str) -> None:
        """Has this member excluded, after which its steps raise `Excluded`. Any thread may call it.

        Args:
            reason: The evidence, which `regroup why` shows. It is cut off after 255 bytes.

        Raises:
            Invalid: `reason` is empty.
            Final: This member is out already.
        """
        check(lib.regroup_give_up(self._live_handle(), to_c_string(reason, "the reason")))

    def fail(self, reason: str) -> None:
        """Fails the whole group, for a cause that would only come back. Any thread may call it.

        Nobody is replaced, and `regroup run` does not start the job again. It returns once the group has
        failed, also if that was another member's doing. Every member's next call then raises `Failed`.

        Args:
            reason: What the events and `regroup run` will say. It is cut off after 255 bytes.

        Raises:
            Invalid: `reason` is empty, this newcomer has no place yet, or the daemon is too old.
            Final: This member is out of a group that may go on.
        """
        check(lib.regroup_fail_group(self._live_handle(), to_c_string(reason, "the reason")))

    def allow_restart(self) -> None:
        """Says that this job resumes from checkpoints by itself, so `regroup run` may start it again.

        One member's call is enough. Any thread may call it, at any time and any number of times.

        Raises:
            Final: This member is out.
        """
        check(lib.regroup_allow_restart(self._live_handle()))

    def leave(self) -> None:
        """Leaves the group, also after a `Final` exception. A second call does nothing.

        The end of the group's `with` block calls it, and so does the interpreter's exit.

        Raises:
            Invalid: It was called from a callback, or from a signal's handler during a wait. The member
                stays.
            Final: The member went out in another way, as when no daemon confirmed the leave in 30 s.
        """
        if not self._lifetime.is_alive:
            return
        self._lifetime.is_alive = False  # first, since a signal's handler can raise as the call returns
        result = lib.regroup_leave(self._handle)
        if result == lib.REGROUP_INVALID:  # which is a leave from a callback, with no effect
            self._lifetime.is_alive = True
        else:
            self.open_view = None
            self._protected.clear()
            self._splits.clear()
            self._joined.end()
            atexit.unregister(self._leave_at_exit)
        check(result)

    def _require_not_left(self) -> None:
        if not self._lifetime.is_alive:
            raise Invalid("this member has left its group")

    def _live_handle(self) -> Pointer:
        self._require_not_left()
        return self._handle

    def _check_and_release_buffers(self, result: int) -> None:
        """For a call that ends the transfers of a round or a sync."""
        try:
            check(result)
        finally:
            self._joined.release_buffers()

    def _begin(self, c_begin: Callable[[Pointer, Pointer], int]) -> View:
        pointer = ffi.new("const regroup_view **")
        self._check_and_release_buffers(c_begin(self._live_handle(), pointer))
        previous = self.view
        view = read_view(pointer[0], self._lifetime, previous)
        self.view = view
        self.open_view = view
        if previous is None or view.epoch != previous.epoch:
            for split in self._splits:
                split._copy_new_view()
            if previous is not None:
                _log_rebuild(view)
        return view

    def _fail_step(self, view: View, error: BaseException) -> None:
        """Closes a step whose block has raised, so that no member commits the step."""
        if not self._lifetime.is_alive:
            return
        was_interrupted = lib.regroup_operation_check(pointer_of(view)) == lib.REGROUP_INTERRUPTED
        # A report makes the next communicator start afresh, so it is left out if a rebuild comes anyway.
        if not was_interrupted:
            with suppress(Final):
                self.report_broken(f"its step raised {describe_error(error)}")
        with suppress(Error):
            self.commit()  # which can only fail, and closes the step
        is_programs_error = isinstance(error, Exception) and not isinstance(error, Error)
        if was_interrupted and is_programs_error:
            # Garbage can cause any error. One with another cause comes back when the step runs again.
            raise Interrupted(f"the step was interrupted, and then raised {describe_error(error)}") from error

    def _leave_at_exit(self) -> None:
        # In an interactive session, sys.last_value is an exception that did not end the program.
        is_interactive = hasattr(sys, "ps1")
        uncaught = None if is_interactive else getattr(sys, "last_value", None)
        self.__exit__(None, uncaught, None)


class Subgroup:
    """A member's handle on its part of a split. `Group.split` makes it, and every view rebuilds the subgroup.

    Args:
        group: The group that was split.
        handle: The `regroup_subgroup *` from `regroup_split`.
    """

    def __init__(self, group: Group, handle: Pointer) -> None:
        self._group = group
        self._handle = handle
        self._view: View | None = None

    @property
    def view(self) -> View:
        """This member's subgroup in the view of the latest begin. Give it to the subgroup's collectives.

        Raises:
            Error: This member has no subgroup in that view. The message says why.
        """
        pointer = self._find_pointer()
        copied = self._view
        if copied is not None and copied.epoch > pointer.epoch:  # the driver has begun again meanwhile
            return copied
        view = read_view(pointer, self._group._lifetime, copied)
        if copied is None or view.epoch > copied.epoch:
            self._view = view
        return view

    def shrink(self, ranks: Sequence[int], *, abort: bool = False) -> None:
        """Removes members from this subgroup. They stay in the group, and in its other subgroups.

        Args:
            ranks: The ranks to remove, as the subgroup counts them.
            abort: As for `Group.shrink`.

        Raises:
            Invalid: A rank is not in the subgroup, or none would be left.
            Final: This member is out.
        """
        flags = _shrink_flags(abort)
        check(lib.regroup_subgroup_shrink(self._live_handle(), list(ranks), len(ranks), flags, ffi.NULL))

    def _copy_new_view(self) -> None:
        """The driver does it, since its next begin could free the lists while another thread copies them."""
        pointer = lib.regroup_subgroup_view(self._handle)
        if pointer != ffi.NULL:
            self._view = read_view(pointer, self._group._lifetime, self._view)

    def _find_pointer(self) -> Pointer:
        pointer = lib.regroup_subgroup_view(self._live_handle())
        if pointer == ffi.NULL:
            check(lib.regroup_last_result())
        return pointer

    def _live_handle(self) -> Pointer:
        self._group._require_not_left()
        return self._handle


def _shrink_flags(abort: bool) -> int:
    if abort:
        return int(lib.REGROUP_SHRINK_ABORT)
    return int(lib.REGROUP_SHRINK_DEFAULT)


def _log_rebuild(view: View) -> None:
    """A view does not tell a recovery from a planned change, so the record says who went and by what rule."""
    changes = ""
    for departure in view.left:
        changes += f"; member {departure.id} has gone ({departure.rule}: {departure.evidence})"
    for member in view.joined:
        changes += f"; member {member.id} has joined"
    _logger.info(
        "the group was rebuilt, and goes on at step %d in view %d, with this member as rank %d of %d%s",
        view.step,
        view.epoch,
        view.rank,
        view.size,
        changes,
    )
