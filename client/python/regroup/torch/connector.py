"""Decides when each subgroup connects.

Connecting takes all of a group's ranks, though only two may then use it. So it cannot wait for the first use.
A group that is made in an open round connects at once. Any other connects as a member first uses a round, by
a collective, a new group or the commit.

A newcomer may lack a group that the others made in some earlier step, and they must not wait for it there. So
in each new view the members first tell each other which groups they have. One that some of its ranks lack
connects on its first use, which is when those make it.
"""

import hashlib
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from regroup import store
from regroup.errors import Final, Interrupted, Invalid
from regroup.torch.communicator import StepHandle, SubgroupChannel
from regroup.torch.group_ranks import GroupRanks
from regroup.view import View

_DIGEST_BYTES = 8


@dataclass(eq=False)
class _Subgroup:
    channel: SubgroupChannel
    group_ranks: GroupRanks
    is_new: bool = True  # it has not tried to connect yet
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def kind(self) -> tuple[str, tuple[int, ...]]:
        """All that its ranks know alike. PyTorch's name for it counts groups, and differs on a newcomer."""
        return self.channel.backend_name, self.group_ranks.ranks


class Connector:
    def __init__(self, *, groups_outlast_views: bool) -> None:
        self._groups_outlast_views = groups_outlast_views
        self._subgroups: dict[SubgroupChannel, _Subgroup] = {}  # in the order in which they were made
        self._round_lock = threading.Lock()
        self._round: View | None = None  # each begin makes another View
        self._connections: Counter[object] = Counter()  # in that round, by kind
        self._view_epoch = 0  # of the latest round that was no sync

    def add(self, channel: SubgroupChannel, group_ranks: GroupRanks) -> None:
        self._subgroups[channel] = _Subgroup(channel, group_ranks)

    def remove(self, channel: SubgroupChannel) -> None:
        self._subgroups.pop(channel, None)

    def enter_round(self, step: StepHandle, *, is_sync: bool) -> None:
        """Connects the groups that wait for a round. Call it before each use of one."""
        with self._round_lock:
            if step.view is self._round:
                return
            self._round = step.view
            self._connections.clear()
            if is_sync:  # which a newcomer may come to before it has made its groups
                return
            is_new_view = step.view_epoch != self._view_epoch
            self._view_epoch = step.view_epoch

            waiting = [
                subgroup
                for subgroup in list(self._subgroups.values())
                if subgroup.group_ranks.change is None and not subgroup.channel.is_connected(step.view_epoch)
            ]
            with suppress(Interrupted, Final):  # which the commit will report
                if is_new_view and self._groups_outlast_views:
                    waiting = _those_that_all_have(waiting, step)
                else:
                    waiting = [subgroup for subgroup in waiting if subgroup.is_new]
                # One order on all members, so that no ring of them waits for each other.
                for subgroup in sorted(waiting, key=lambda each: each.kind):
                    self.connect(subgroup.channel, step)

    def connect(self, channel: SubgroupChannel, step: StepHandle) -> None:
        """Waits until the channel is connected in the step's view, or the step is over."""
        subgroup = self._subgroups[channel]
        with subgroup.lock:
            subgroup.is_new = False
            if channel.is_connected(step.view_epoch) or step.is_over():
                return
            if step.view is not self._round:
                raise Invalid(
                    f"the group of ranks {list(subgroup.group_ranks.ranks)} needs a step to connect in"
                )
            self._connections[subgroup.kind] += 1
            name = _digest(subgroup.kind, self._connections[subgroup.kind]).hex()
            channel.connect(subgroup.group_ranks.ranks, name, step)


def _those_that_all_have(subgroups: Sequence[_Subgroup], step: StepHandle) -> list[_Subgroup]:
    """Groups of one kind cannot be told apart, so each of their ranks must have equally many."""
    view = step.view
    assert view is not None
    digests = {kind: _digest(kind, count) for kind, count in Counter(each.kind for each in subgroups).items()}
    _publish(view, b"".join(digests.values()))

    peers = {rank for subgroup in subgroups for rank in subgroup.group_ranks.ranks}
    digests_of = {rank: _read_digests(view, rank) for rank in sorted(peers)}
    agreed = []
    for subgroup in subgroups:
        subgroup.is_new = False
        digest = digests[subgroup.kind]
        if all(digest in digests_of[rank] for rank in subgroup.group_ranks.ranks):
            agreed.append(subgroup)
    return agreed


def _publish(view: View, data: bytes) -> None:
    """The data goes in pieces, of which the last is shorter than a full value."""
    for piece, start in enumerate(range(0, len(data) + 1, store.VALUE_MAX)):
        store.put(view, _key(view.rank, piece), data[start : start + store.VALUE_MAX])


def _read_digests(view: View, rank: int) -> set[bytes]:
    pieces = [store.get(view, _key(rank, 0))]
    while len(pieces[-1]) == store.VALUE_MAX:
        pieces.append(store.get(view, _key(rank, len(pieces))))
    data = b"".join(pieces)
    return {data[start : start + _DIGEST_BYTES] for start in range(0, len(data), _DIGEST_BYTES)}


def _key(rank: int, piece: int) -> str:
    return f"torch/groups/{rank}/{piece}"


def _digest(kind: object, number: int) -> bytes:
    return hashlib.blake2s(f"{kind} {number}".encode(), digest_size=_DIGEST_BYTES).digest()
