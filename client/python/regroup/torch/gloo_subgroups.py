"""Gloo groups of some members, which connect inside a round. A job on NCCL can have them too."""

import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from regroup.backend import count_operation
from regroup.errors import Final, Interrupted
from regroup.torch.communicator import CompletedWork, Request, StepHandle, SubgroupChannel
from regroup.torch.gloo_group import POLL_INTERVAL, GlooGroup, GroupReaper, PendingWork
from regroup.torch.gloo_rendezvous import Meeting, RendezvousStore
from regroup.torch.gloo_work import require_supported_layouts, start_on


class GlooSubgroups:
    """Owns the connected groups of the current view.

    Attributes:
        reaper: Frees them.
        host: The address to listen on, if the job's own group has been told one.
        library_name: The name under which libregroup knows the job's backend.
    """

    def __init__(self, library_name: str) -> None:
        self.reaper = GroupReaper()
        self.host: str | None = None
        self.library_name = library_name
        self._groups: list[GlooGroup] = []  # replaced and never changed, so reading needs no lock
        self._view_epoch: float = 0  # the views before this one have ended
        self._lock = threading.Lock()

    def connect(self, store: RendezvousStore) -> "weakref.ref[GlooGroup]":
        """It may end after its view has."""
        group = GlooGroup(store)
        self.reaper.adopt(group)
        with self._lock:
            self._groups = [*self._groups, group]
            self._reap_ended()
        return weakref.ref(group)

    def release(self, group: GlooGroup) -> None:
        with self._lock:
            if group in self._groups:
                self._groups = [each for each in self._groups if each is not group]
                self.reaper.reap(group, is_in_use=True)

    def enter_view(self, view_epoch: int) -> None:
        with self._lock:
            self._view_epoch = max(self._view_epoch, view_epoch)
            self.reaper.enter_view(view_epoch)
            self._reap_ended()

    def pending_of_round(self) -> list[PendingWork]:
        return [work for group in self._groups for work in list(group.pending) if work.is_of_round]

    def close(self) -> None:
        with self._lock:
            self._view_epoch = float("inf")
            self._reap_ended()
        self.reaper.close()

    def _reap_ended(self) -> None:
        ended = [group for group in self._groups if group.view_epoch < self._view_epoch]
        self._groups = [group for group in self._groups if group not in ended]
        for group in ended:
            self.reaper.reap(group)


class GlooSubgroupChannel(SubgroupChannel):
    backend_name = "gloo"

    def __init__(self, subgroups: GlooSubgroups) -> None:
        self._subgroups = subgroups
        self._group: weakref.ref[GlooGroup] | None = None

    def is_connected(self, view_epoch: int) -> bool:
        group = self._connected_group()
        return group is not None and group.view_epoch == view_epoch

    def connect(self, ranks: Sequence[int], name: str, step: StepHandle) -> None:
        assert step.view is not None
        store = RendezvousStore(Meeting.in_round(step.view, ranks, name, self._subgroups.host))
        subgroups = self._subgroups
        outcome: Future[weakref.ref[GlooGroup]] = Future()

        def connect() -> None:
            try:
                outcome.set_result(subgroups.connect(store))
            except Exception as error:
                outcome.set_exception(error.with_traceback(None))

        threading.Thread(target=connect, name="regroup connect", daemon=True).start()
        step.wait_until(lambda: bool(wait([outcome], POLL_INTERVAL.total_seconds()).done), step)
        if step.is_over():
            store.cancel()
            return
        try:
            self._group = outcome.result()
        except RuntimeError as error:  # a peer has died, or cannot be reached
            step.fail(error)

    def launch(self, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
        assert step.view is not None
        require_supported_layouts(requests)
        if step.is_of_round:
            # Only the calls of the job's own group are compared by the daemons.
            with suppress(Interrupted, Final):  # which the wait meets too
                count_operation(step.view, self._subgroups.library_name, [])
        return start_on(self._connected_group(), requests, step)

    def close(self, *, abort: bool) -> None:
        group = self._connected_group()
        self._group = None
        if group is None:
            return
        try:
            for work in list(group.pending):
                # A receive that nobody waits for may have no sender.
                if work.is_of_round and not abort and not work.method.startswith("recv"):
                    work.finish()
        finally:
            self._subgroups.release(group)

    def _connected_group(self) -> GlooGroup | None:
        return None if self._group is None else self._group()
