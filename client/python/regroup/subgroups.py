"""Subgroups from lists of ranks, which are opened inside a round and last at most as long as their epoch.

For subgroups that every view rebuilds by a rule, see `Group.split`. A backend that is written in Python has
neither kind.

A member can have `SUBGROUPS_MAX` of them. One that is closed counts until the next commit that is voted.
"""

from collections.abc import Sequence
from dataclasses import replace

from regroup._joined import group_of
from regroup._native import check, ffi, lib
from regroup.errors import Invalid
from regroup.view import Lifetime, View, pointer_of

SUBGROUPS_MAX: int = lib.REGROUP_SUBGROUPS_MAX


def open(view: View, ranks: Sequence[int]) -> View:
    """Makes a communicator for some of the group's members, and waits for them.

    The listed members, and only they, call it in the same round with the same list. A list may be opened
    more than once. There must be one order of all the round's subgroups, in which each member opens its own:
    if each rank of a ring first opens the pair with its next, all wait for each other.

    Args:
        view: The view of the open round or sync, and not a subgroup's.
        ranks: The members' ranks in `view`, in any order. The subgroup's rank i is `ranks[i]`.

    Returns:
        The subgroup's view. It serves the backend's collectives in this round and in later ones, until it is
        closed or the epoch ends. Its `step` and `phase` stay those of `view`.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: No round is open, or there are too many subgroups. Or the list is empty, has a rank twice or
            out of range, lacks this member's, or differs from another member's.
        Final: This member is out.
    """
    listed = list(ranks)
    group = group_of(view)
    lifetime = Lifetime("its subgroup is closed, or this member has left", group.handle)
    pointer = ffi.new("const regroup_view **")
    check(lib.regroup_subgroup_open(pointer_of(view), listed, len(listed), pointer))
    group.add_subgroup(lifetime)
    # The library's lists are not read, since a begin on another thread may have freed them by now.
    return replace(
        view,
        rank=listed.index(view.rank),
        size=len(listed),
        members=tuple(view.members[rank] for rank in listed),
        shrunk=False,
        buddies=(),
        _pointer=pointer[0],
        _lifetime=lifetime,
    )


def close(subview: View) -> None:
    """Ends this member's use of a subgroup, from any thread and without waiting. Its queued work goes on.

    The next commit that is voted frees the communicator, which takes NCCL up to a second. All of the
    subgroup's members should close it in the same round. Nothing happens if the subgroup is closed already,
    if its epoch has ended, or if this member has left.

    Args:
        subview: A view that `open` returned.

    Raises:
        Invalid: The view is another.
    """
    try:
        pointer = pointer_of(subview)
    except Invalid:
        return
    check(lib.regroup_subgroup_close(pointer))
    subview._lifetime.is_alive = False  # since the library will use the address again
