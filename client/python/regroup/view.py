"""A view, which is one membership of a group, as Python objects that are copied from the library's."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from regroup._native import Buffer, Pointer, check, ffi, from_c_string, lib, pin_buffer
from regroup.errors import Invalid


@dataclass(frozen=True)
class Member:
    """One process of a group.

    Attributes:
        id: A founder's first rank, or a fresh number for a newcomer. It never changes.
        node: The name of the member's node.
    """

    id: int
    node: str


@dataclass(frozen=True)
class Departure:
    """A member that has gone, and why.

    Attributes:
        id: The member's id.
        node: The name of its node.
        rule: The rule by which it went, such as "left", "died" or "hung".
        evidence: What the daemons saw, in a phrase for people.
    """

    id: int
    node: str
    rule: str
    evidence: str


class Lifetime:
    """Tells whether the library's memory behind a pointer is still there.

    A Python object can outlive that memory, so every use of the pointer asks first. Another thread may leave
    the group between that question and the call. So a lifetime also holds a reference to the group's handle,
    for as long as the object itself exists, and such a call finds that the member is out.
    """

    def __init__(self, end_reason: str, handle: Pointer) -> None:
        self.is_alive = True
        self.end_reason = end_reason  # for the error after the end
        handle = ffi.cast("regroup_group *", handle)
        lib.regroup_ref(handle)
        weakref.finalize(self, lib.regroup_unref, handle).atexit = False


@dataclass(frozen=True)
class View:
    """One membership of a group or a subgroup.

    It is a copy of the C API's `regroup_view`, so it stays readable after its step and after the leave. Only
    the view of the open step serves for collectives.

    Attributes:
        epoch: The view's number, which rises with each rebuild.
        step: The step to run, which is also the count of committed steps.
        phase: The count of rounds that were committed with `advance=False` since the last step.
        rank: This member's rank.
        size: The number of members.
        members: The members, by rank.
        left: Who has gone since the previous view that the program was given.
        joined: Who has come since then. A newcomer's first view lists the newcomer itself.
        shrunk: Whether the communicator came from shrinking the previous one.
        buddies: By rank, the rank that keeps that rank's copy. It is empty without the option `buddies`, and
            in a subgroup.
    """

    epoch: int
    step: int
    phase: int
    rank: int
    size: int
    members: tuple[Member, ...] = field(repr=False)
    left: tuple[Departure, ...]
    joined: tuple[Member, ...]
    shrunk: bool
    buddies: tuple[int, ...] = field(repr=False)
    _pointer: Pointer = field(repr=False, compare=False)
    _lifetime: Lifetime = field(repr=False, compare=False)

    def share(self, total: int) -> range:
        """Divides a batch among the ranks, so that all of it is used at any size of the group.

        Args:
            total: The number of samples in the whole batch.

        Returns:
            This rank's part of `range(total)`. The parts cover it once, and differ in length by at most one.

        Raises:
            Invalid: `total` is negative.
        """
        if total < 0:
            raise Invalid(f"a total of {total} cannot be shared")
        first = ffi.new("size_t *")
        count = ffi.new("size_t *")
        # The library's own view may be gone, and the call reads only these fields.
        view = ffi.new("regroup_view *", {"rank": self.rank, "size": self.size})
        lib.regroup_share(view, total, first, count)
        return range(first[0], first[0] + count[0])

    def check(self) -> None:
        """Checks that this view's step is open and can still commit. It never waits.

        Raises:
            Interrupted: The step can no longer commit.
            Invalid: No step is open, or this is not the view of the latest begin.
            Final: This member is out.
        """
        check(lib.regroup_operation_check(pointer_of(self)))


class Holders(NamedTuple):
    """Who holds the state of one previous rank, as ranks of the sync's view. At most one of them is None.

    Attributes:
        own: The member that had that rank, or None if it has gone.
        buddy: The member that kept its copy, or None if it has gone.
    """

    own: int | None
    buddy: int | None


@dataclass(frozen=True)
class Sync:
    """This member's part in bringing newcomers up to date. The `sync` callback of `join` is given one.

    Attributes:
        view: The view for the callback's collectives. It is usable until the callback returns.
        receives: Whether this member is new or behind. Otherwise it is a holder, whose state must not change.
        source: The rank that this member receives from, or else its own. With `buddies` and nothing
            protected, it is -1 if this member's position in a unit has no holder, and `copy` then fails.
        receivers: The ranks that this member sends to.
        previous_epoch: With `buddies`, the latest view whose sync committed, or 1. Its ranks name the state
            that each rank has of its own. Otherwise 0.
        holders: With `buddies`, who holds the state of each of those previous ranks. Otherwise empty.
    """

    view: View
    receives: bool
    source: int
    receivers: tuple[int, ...]
    previous_epoch: int = 0
    holders: tuple[Holders, ...] = field(default=(), repr=False)

    def copy(self, buffer: Buffer) -> None:
        """Copies a piece of state from the holders to the receivers. Every member must make the same calls.

        Args:
            buffer: Contiguous memory, which a holder sends. A receiver's must be writable and of the same
                size, and gets the bytes of its source.

        Raises:
            Interrupted: A member failed. Let it pass out of the callback, which then runs again.
            Invalid: The buffer is not contiguous, or is read-only on a receiver, or the callback has ended.
            Final: This member is out.
        """
        data = pin_buffer(buffer, writable=self.receives)
        check(lib.regroup_sync_copy(pointer_of(self.view), data, len(data)))


def _read_members(members: Pointer, count: int) -> tuple[Member, ...]:
    return tuple(Member(members[i].id, from_c_string(members[i].node)) for i in range(count))


def _read_departure(departure: Pointer) -> Departure:
    return Departure(
        id=departure.id,
        node=from_c_string(departure.node),
        rule=from_c_string(departure.rule),
        evidence=from_c_string(departure.evidence),
    )


def read_view(pointer: Pointer, lifetime: Lifetime, previous: View | None = None) -> View:
    """Copies a regroup_view.

    Within an epoch the lists of `previous` are reused, so that a step costs the same in a group of any size.
    """
    if previous is not None and previous.epoch == pointer.epoch:
        return replace(previous, step=pointer.step, phase=pointer.phase)
    return View(
        epoch=pointer.epoch,
        step=pointer.step,
        phase=pointer.phase,
        rank=pointer.rank,
        size=pointer.size,
        members=_read_members(pointer.members, pointer.size),
        left=tuple(_read_departure(pointer.left[i]) for i in range(pointer.left_count)),
        joined=_read_members(pointer.joined, pointer.joined_count),
        shrunk=bool(pointer.shrunk),
        buddies=tuple(pointer.buddies[0 : pointer.size]) if pointer.buddies else (),
        _pointer=pointer,
        _lifetime=lifetime,
    )


def _read_holders(holders: Pointer) -> Holders:
    return Holders(
        own=holders.own if holders.own >= 0 else None,
        buddy=holders.buddy if holders.buddy >= 0 else None,
    )


def read_sync(pointer: Pointer, view: View) -> Sync:
    """Copies a regroup_sync."""
    return Sync(
        view=view,
        receives=bool(pointer.receives),
        source=pointer.source,
        receivers=tuple(pointer.receivers[0 : pointer.receiver_count]),
        previous_epoch=pointer.previous_epoch,
        holders=tuple(_read_holders(pointer.holders[i]) for i in range(pointer.previous_size)),
    )


def pointer_of(view: View) -> Pointer:
    """Gives the regroup_view behind a View, or raises Invalid if the library no longer holds it."""
    if not view._lifetime.is_alive:
        raise Invalid(f"the view of epoch {view.epoch} is no longer usable: {view._lifetime.end_reason}")
    if view._pointer.epoch != view.epoch:  # the library reuses its addresses
        raise Invalid(f"the view of epoch {view.epoch} is not the one of the latest begin")
    return view._pointer
