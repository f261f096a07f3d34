"""What the process groups need to know of the member's rounds: which is open, and whether it has failed."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from regroup._native import describe_error
from regroup.errors import Error, Final, Interrupted, Invalid
from regroup.group import Group
from regroup.torch import pytorch_private
from regroup.torch.communicator import Communicator, StepHandle
from regroup.torch.group_ranks import GroupRanks, Numbering
from regroup.view import View, pointer_of


class RoundTracker:
    """Any thread may ask it, also while the thread that drives the group commits or begins.

    Attributes:
        sync_view: The view of the sync that is under way, which comes before a begin returns.
        on_renumbered: Runs when the group_ranks have taken new ranks.
    """

    def __init__(self, group: Group, communicator: Communicator, rank: int, size: int) -> None:
        self.sync_view: View | None = None
        self.on_renumbered: Callable[[], None] = lambda: None
        self._group = group
        self._communicator = communicator
        self._numbering = Numbering(rank, size, None)
        self._numbering_lock = threading.Lock()
        self._numbered_epoch = 0
        self._groups_ranks: weakref.WeakSet[GroupRanks] = weakref.WeakSet()
        self._failed_epoch = 0  # a round that fails always ends its view
        self._latest_handle: StepHandle | None = None
        self._is_committing = False
        self._driving_thread = threading.get_ident()

    @property
    def latest_view(self) -> View | None:
        return self.sync_view or self._group.view

    @property
    def open_view(self) -> View | None:
        return self.sync_view or self._group.open_view

    # The ranks.

    def numbering(self) -> Numbering:
        """Gives the ranks of the latest begin, which hold still during a step, and updates the groups."""
        view = self.latest_view
        if view is not None and view.epoch > self._numbered_epoch:
            self._number_by(view)
        return self._numbering

    def follow(self, group_ranks: GroupRanks) -> None:
        with self._numbering_lock:
            self._groups_ranks.add(group_ranks)

    def expect(self, numbering: Numbering) -> None:
        """Takes ranks that the next view is known to bring."""
        with self._numbering_lock:
            self._renumber(self._numbering, numbering)

    def _number_by(self, view: View) -> None:
        with self._numbering_lock:
            if view.epoch <= self._numbered_epoch:
                return
            ids = tuple(member.id for member in view.members)
            old = self._numbering
            if old.ids is None and ids[view.rank] == old.rank:  # a founder's id is its first rank
                old = replace(old, ids=tuple(range(old.size)))
            self._renumber(old, Numbering(view.rank, view.size, ids))
            self._numbered_epoch = view.epoch

    def _renumber(self, old: Numbering, new: Numbering) -> None:
        for group_ranks in self._groups_ranks:
            group_ranks.renumber(old, new)
        self._numbering = new
        self.on_renumbered()

    # The rounds.

    def is_callers_round(self) -> bool:
        """Whether the calling thread keeps in step with the rounds, unlike one in the background."""
        return threading.get_ident() == self._driving_thread or pytorch_private.is_in_backward_pass()

    def check(self, view_epoch: int) -> None:
        """Raises if a round of that view has failed, or the view has ended. It never waits."""
        latest = self.latest_view
        if latest is None or latest.epoch != view_epoch:
            raise Interrupted(f"view {view_epoch} has ended")
        view = self.open_view
        try:
            if view is not None:
                view.check()
        except Invalid:
            has_closed_meanwhile = self._is_committing or view is not self.open_view
            if not has_closed_meanwhile:
                raise
        if view_epoch <= self._failed_epoch:
            raise Interrupted(f"a round of view {view_epoch} has failed")
        if view is None and not self._is_committing:
            pointer_of(latest)  # which raises after the leave, or once a begin has come to another view

    def handle(self, view: View, *, is_of_round: bool = True) -> StepHandle:
        """Each collective asks for one, so the latest is kept."""
        handle = self._latest_handle
        if handle is None or handle.view is not view or handle.is_of_round != is_of_round:
            handle = self._latest_handle = self._make_handle(view, is_of_round=is_of_round)
        return handle

    def _make_handle(self, view: View, *, is_of_round: bool) -> StepHandle:
        def is_over() -> bool:
            try:
                self.check(view.epoch)
            except Error:
                return True
            return False

        def fail(error: BaseException) -> None:
            with suppress(Final):
                if not is_over():
                    self._group.report_broken(describe_error(error))
            self._failed_epoch = max(self._failed_epoch, view.epoch)

        return StepHandle(view.epoch, is_over, fail, view, is_of_round, self._communicator.wait_until)

    @contextmanager
    def committing(self) -> Iterator[None]:
        view = self.open_view
        self._driving_thread = threading.get_ident()
        self._is_committing = True
        try:
            yield
        except (Interrupted, Final):
            if view is not None:
                self._failed_epoch = view.epoch
            raise
        finally:
            self._is_committing = False
