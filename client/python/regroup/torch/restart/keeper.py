"""The safe copies that this member holds, and the sync that hands them on when the members change.

The copies are numbered by the ranks that made them. Copy i belongs to rank i modulo the group's size, and
that rank's buddy keeps it too. So after a shrink some ranks have two, until the first copy at the new size is
safe. To the daemons, a rank's state is all the copies that belong to it.
"""

from dataclasses import dataclass, field

from regroup import transfer
from regroup.torch.host_buffer import HostBuffer
from regroup.torch.packing import dump_data, load_data
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.state_transfer import exchange_bytes
from regroup.view import Sync, View

# A buffer that is this much too large is not used again, as after the group has grown.
_SPARE_ROOM_MAX = 1.05


@dataclass
class _Holdings:
    """What this member has in one arrangement of the members."""

    arrangement: object
    copy_count: int = 0  # in the whole group; 0 until the first copy is safe
    copies: dict[int, HostCopy] = field(default_factory=dict)


def _arrangement_of(view: View) -> object:
    return [member.id for member in view.members], view.buddies


class Keeper:
    def __init__(self) -> None:
        self._holdings = _Holdings(arrangement=None)
        self._epoch = 1  # of the view whose ranks the holdings go by
        # A sync's result, with its epoch. The callback is not told whether that sync commits.
        self._synced: tuple[int, _Holdings] | None = None
        self._spare_own: HostBuffer | None = None
        self._spare_wards: HostBuffer | None = None
        self._extra_own: HostBuffer | None = None  # only where a checkpoint has taken longer than a step

    @property
    def copy_count(self) -> int:
        """The size of the group that made the safe copies, or 0 if there are none."""
        return self._holdings.copy_count

    @property
    def copies(self) -> dict[int, HostCopy]:
        return self._holdings.copies

    def enter_view(self, view: View) -> None:
        """Call it after a begin has given a new view. Any sync that this view needed has then committed."""
        if self._synced is not None and self._synced[1].arrangement == _arrangement_of(view):
            self._epoch, self._holdings = self._synced
        self._synced = None

    def own_buffer(self, size: int) -> HostBuffer:
        """Gives room for this member's next copy."""
        if self._spare_own is not None and self._spare_own.is_being_written:
            self._spare_own, self._extra_own = self._extra_own, self._spare_own
        if not _fits(self._spare_own, size):
            self._spare_own = None  # first, so that both never exist at once
            self._spare_own = HostBuffer(size)
        assert self._spare_own is not None and not self._spare_own.is_being_written
        return self._spare_own

    def wards_buffer(self, size: int) -> HostBuffer:
        """Gives room for the ward's next copy."""
        if not _fits(self._spare_wards, size):
            self._spare_wards = None
            self._spare_wards = HostBuffer(size)
        assert self._spare_wards is not None
        return self._spare_wards

    def make_safe(self, view: View, own: HostCopy, wards: HostCopy | None) -> None:
        """Call it once the round in which these travelled has committed. A group of one has no ward."""
        ward = view.buddies.index(view.rank)
        replaced = self._holdings.copies
        self._holdings.copy_count = view.size
        self._holdings.copies = {view.rank: own}
        self._spare_own = replaced[view.rank].buffer if view.rank in replaced else None
        self._spare_wards = None
        if wards is not None:
            self._holdings.copies[ward] = wards
            self._spare_wards = replaced[ward].buffer if ward in replaced else None

    def sync(self, sync: Sync) -> None:
        """Gives each copy to its two holders in the new view. What is held stays, in case this fails."""
        if self._synced is not None and self._synced[0] == sync.previous_epoch:
            self._epoch, self._holdings = self._synced
        self._synced = None
        self._spare_own = None
        self._spare_wards = None
        self._extra_own = None

        view = sync.view
        holdings = _Holdings(_arrangement_of(view), self._agree_on_copy_count(sync))
        outgoing: list[tuple[int, HostCopy]] = []
        incoming: list[tuple[int, int]] = []
        for index in range(holdings.copy_count):
            holders = [rank for rank in sync.holders[index % len(sync.holders)] if rank is not None]
            owner = index % view.size
            for destination in sorted({owner, view.buddies[owner]}):
                if destination in holders:
                    if destination == view.rank:
                        holdings.copies[index] = self.copies[index]
                elif destination == view.rank:
                    incoming.append((holders[0], index))
                elif holders[0] == view.rank:
                    outgoing.append((destination, self.copies[index]))

        received = _exchange_copies(view, outgoing, [source for source, _ in incoming])
        for (_, index), copy in zip(incoming, received, strict=True):
            holdings.copies[index] = copy
        self._synced = (view.epoch, holdings)

    def _agree_on_copy_count(self, sync: Sync) -> int:
        """The first of the members that were there before tells the newcomers."""
        view = sync.view
        survivors = {rank for holders in sync.holders for rank in holders if rank is not None}
        first = min(survivors)
        if view.rank not in survivors:
            (message,) = exchange_bytes(view, [], [first])
            return int(load_data(message))
        assert self._epoch == sync.previous_epoch
        if view.rank == first:
            newcomers = [rank for rank in range(view.size) if rank not in survivors]
            exchange_bytes(view, [(rank, dump_data(self.copy_count)) for rank in newcomers], [])
        return self.copy_count


def _fits(buffer: HostBuffer | None, size: int) -> bool:
    return buffer is not None and size <= len(buffer) <= size * _SPARE_ROOM_MAX


def _exchange_copies(view: View, outgoing: list[tuple[int, HostCopy]], sources: list[int]) -> list[HostCopy]:
    descriptions = [(peer, dump_data((copy.manifest.dump(), copy.next_step))) for peer, copy in outgoing]
    received = []
    for peer, description in zip(sources, exchange_bytes(view, descriptions, sources), strict=True):
        pickled_manifest, next_step = load_data(description)
        manifest = Manifest.load(pickled_manifest)
        received.append(HostCopy(manifest, HostBuffer(manifest.size), next_step))
        transfer.receive(view, received[-1].payload, peer)
    for peer, copy in outgoing:
        transfer.send(view, copy.payload, peer)
    transfer.wait(view)
    return received
