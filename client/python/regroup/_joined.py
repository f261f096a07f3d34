"""What this package keeps for each group that it has joined, for the calls that are given only a view."""

import threading
import weakref

from regroup._native import Pointer, ffi, lib
from regroup.errors import Invalid
from regroup.view import Lifetime, View, pointer_of


class JoinedGroup:
    """Lasts from a group's join to its leave.

    Attributes:
        handle: The `regroup_group *`.
        lifetime: Of the group's handle, and so of every pointer that leads into it.
    """

    def __init__(self, handle: Pointer, lifetime: Lifetime) -> None:
        self.lifetime = lifetime
        self.handle = handle
        self._address = _address_of(handle)
        self._lock = threading.Lock()
        self._transferred: list[Pointer] = []  # the pinned buffers that the library may still use
        self._subgroups: weakref.WeakSet[Lifetime] = weakref.WeakSet()
        _groups[self._address] = self

    def add_subgroup(self, lifetime: Lifetime) -> None:
        """Has the lifetime of a subgroup's view end with the group's."""
        self._subgroups.add(lifetime)

    def keep_buffer(self, data: Pointer) -> None:
        """Call it once the buffer's transfer has started, so that the library's count covers it."""
        with self._lock:
            self._transferred.append(data)

    def release_buffers(self) -> None:
        """Lets go of the buffers, if no transfer is unfinished."""
        if not self._transferred or not self.lifetime.is_alive:
            return
        with self._lock:
            if lib.regroup_transfers_pending(self.handle) > 0:
                return
            released, self._transferred = self._transferred, []
        released.clear()  # outside the lock, since it can run finalizers

    def end(self) -> None:
        """For after the leave."""
        if _groups.get(self._address) is self:
            del _groups[self._address]
        self._transferred = []
        for lifetime in list(self._subgroups):
            lifetime.is_alive = False


# By the address of the handle, which is also what regroup_operation_owner gives for each of its views.
_groups: dict[int, JoinedGroup] = {}


def _address_of(pointer: Pointer) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def group_of(view: View) -> JoinedGroup:
    """Finds the group to which a view, or a subgroup's view, belongs."""
    group = _groups.get(_address_of(lib.regroup_operation_owner(pointer_of(view))))
    if group is None:
        raise Invalid("the view belongs to a group that this member has left, or has yet to join")
    return group
