"""Which ranks a process group has, as the job goes from view to view. There is no I/O here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regroup.errors import Invalid


@dataclass(frozen=True)
class Numbering:
    """The ranks of the job.

    Attributes:
        rank: This member's.
        size: The number of members.
        ids: The members' ids by rank. A newcomer does not know them before its first view.
    """

    rank: int
    size: int
    ids: tuple[int, ...] | None

    def without(self, excluded: Collection[int]) -> Numbering:
        """Gives the ranks once those have gone, and the rest have closed the gaps."""
        kept = [rank for rank in range(self.size) if rank not in excluded]
        ids = None if self.ids is None else tuple(self.ids[rank] for rank in kept)
        return Numbering(kept.index(self.rank), len(kept), ids)


class GroupRanks:
    """The ranks of a subgroup. A newcomer that fills a vacancy takes its predecessor's part.

    A script chose them by number. So the group ends once a number means another survivor, or nobody.

    Attributes:
        ranks: The job's ranks, in the group's order.
        position: This member's index in them, which is its rank in the group.
        change: What has ended the group, if anything has.
        follows_members: Whether it is a group of processes instead, which lasts while their ranks change.
    """

    def __init__(self, ranks: Sequence[int], own_rank: int) -> None:
        self.ranks = tuple(ranks)
        self.position = self.ranks.index(own_rank)
        self.change: str | None = None
        self.follows_members = False
        self._ids_before_change: tuple[int, ...] | None = None

    def renumber(self, old: Numbering, new: Numbering) -> None:
        if self.change is not None:
            return
        if old.ids is None or new.ids is None:
            if new.rank != old.rank or max(self.ranks) >= new.size:
                self.change = f"this member is now rank {new.rank} of {new.size}"
            return

        new_rank_of = {member: rank for rank, member in enumerate(new.ids)}
        old_members = set(old.ids)
        ranks = []
        for rank in self.ranks:
            new_rank = new_rank_of.get(old.ids[rank])
            if new_rank is None and rank < new.size and new.ids[rank] not in old_members:
                new_rank = rank
            if new_rank is None:
                self.change = f"rank {rank} has gone"
            elif new_rank != rank and not self.follows_members:
                self.change = f"rank {rank} has become rank {new_rank}"
            else:
                ranks.append(new_rank)
                continue
            self._ids_before_change = tuple(old.ids[each] for each in self.ranks)
            return
        self.ranks = tuple(ranks)

    def require_unchanged(self) -> None:
        if self.change is not None:
            raise Invalid(
                f"the group of ranks {list(self.ranks)} cannot be used any more, since {self.change}: "
                "make a new group, or leave min_size at the job's size, so that no rank changes"
            )

    def ranks_without(self, excluded: Collection[int], numbering: Numbering) -> list[int]:
        """Gives the present ranks of those that are not at these positions, also after a change."""
        kept = [position for position in range(len(self.ranks)) if position not in excluded]
        if self._ids_before_change is None or numbering.ids is None:
            self.require_unchanged()
            return [self.ranks[position] for position in kept]
        for position in kept:
            if self._ids_before_change[position] not in numbering.ids:
                raise Invalid(f"rank {position} of the group has gone too, and must be excluded")
        return [numbering.ids.index(self._ids_before_change[position]) for position in kept]


class Everyone(GroupRanks):
    """The ranks of the default group, which are those of each view."""

    def __init__(self, numbering: Numbering) -> None:
        super().__init__(range(numbering.size), numbering.rank)

    def renumber(self, old: Numbering, new: Numbering) -> None:
        self.ranks = tuple(range(new.size))
        self.position = new.rank


class LivePositions(Mapping[int, int]):
    """PyTorch's table from the job's ranks to those of a group, for a group whose ranks can change."""

    def __init__(self, present_ranks: Callable[[], Sequence[int]]) -> None:
        self._present_ranks = present_ranks

    def __getitem__(self, rank: int) -> int:
        ranks = self._present_ranks()
        if rank not in ranks:
            raise KeyError(rank)
        return ranks.index(rank)

    def __iter__(self) -> Iterator[int]:
        return iter(self._present_ranks())

    def __len__(self) -> int:
        return len(self._present_ranks())
