"""One Gloo group of one view, from its connecting to its freeing."""

import ctypes
import functools
import itertools
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist

from regroup.torch import pytorch_private
from regroup.torch.gloo_buffer_pool import BufferPool
from regroup.torch.gloo_rendezvous import RendezvousStore

# How long one wait for Gloo lasts, before the waiter looks whether its step is over.
POLL_INTERVAL = timedelta(milliseconds=2)

# The tags that regroup takes for itself, at the top of the range.
SYNC_TAG = 0x7FFFFF00
_NEVER_SENT_TAG = 0x7FFFFF01  # and one more for each further device
_PAYLOAD_TAGS = range(0x60000000, 0x70000000)
_BARRIER_TAGS = range(0x70000000, SYNC_TAG)

# In effect none: the daemons end each wait, since only they know of long phases. Its milliseconds fit an int.
_GLOO_TIMEOUT = timedelta(days=24)
_REAP_INTERVAL = timedelta(milliseconds=100)


class Operation(Protocol):
    def has_ended(self, timeout: timedelta | None = None) -> bool:
        """Waits for at most the timeout, and not at all without one."""

    def raise_if_failed(self) -> None:
        """Call it once it has ended. Raises RuntimeError for a broken link, or MismatchError."""


class QueuedCollective(Protocol):
    def try_to_start(self, timeout: timedelta | None) -> bool:
        """Returns whether it can leave the queue."""


class PendingWork(Protocol):
    method: str
    is_of_round: bool

    @property
    def operation(self) -> Operation: ...

    def finish(self) -> None:
        """Waits for it on behalf of a caller that has not."""

    def try_to_finish(self, timeout: timedelta | None) -> bool: ...

    def abandon(self) -> None:
        """Lets go of the caller's tensors, and leaves the operation to the group."""


class GlooGroup:
    """Connects to all the other members as it is made, which blocks until its store is cancelled if one dies.

    Attributes:
        pending: The work that nobody has finished waiting for, as a set that keeps its order.
        left_behind: The operations that nobody waits for any more, and that may still run.
        queued: The collectives that have not been handed to Gloo yet, oldest first.
        buffer_pool: For the outputs of its operations.
        has_closed_links: Whether `close_links` has been called.
    """

    def __init__(self, store: RendezvousStore) -> None:
        meeting = store.meeting
        self.view_epoch = meeting.view_epoch
        self.rank = meeting.rank
        self.size = meeting.size
        self._store = store

        with _batch_scheduling():
            devices = store.devices = _make_devices(meeting.host)
            gloo = pytorch_private.connect_gloo(self._store, self.rank, self.size, devices, _GLOO_TIMEOUT)
        self._device_count = len(devices)
        self._process_group = dist.ProcessGroup(self._store, self.rank, self.size)
        pytorch_private.register_gloo(self._process_group, gloo, ["cpu"])

        self.pending: dict[PendingWork, None] = {}
        self.left_behind: dict[Operation, None] = {}
        self.queued: deque[QueuedCollective] = deque()
        self.buffer_pool = BufferPool()
        self._queue_lock = threading.Lock()
        self._starter: threading.Thread | None = None
        self._starter_lock = threading.Lock()
        self.has_closed_links = False
        self._message_numbers = itertools.count()
        self._timed_barriers: Counter[Hashable] = Counter()  # by round

    def call(self, method: str, *arguments: Any) -> dist.Work:
        """Hands an operation to Gloo. The profiler sees the script's call, and not these parts of it."""
        with pytorch_private.hidden_from_profiler():
            work: dist.Work = getattr(self._process_group, method)(*arguments)
            return work

    def start_queued(self, timeout: timedelta | None = None) -> None:
        """Starts the collectives whose headers have come, waiting up to `timeout` for each.

        Gloo pairs operations by their order. So a collective's header goes out only after the collective
        before it has started.
        """
        if not self._queue_lock.acquire(timeout=timeout.total_seconds() if timeout else 0):
            return  # another thread is at it
        try:
            while self.queued and self.queued[0].try_to_start(timeout):
                self.queued.popleft()
        finally:
            self._queue_lock.release()

    def start_queued_in_background(self) -> None:
        """The others may wait for a collective while this member computes, or waits in another group."""
        with self._starter_lock:
            if self.queued and self._starter is None:
                self._starter = threading.Thread(target=self._start_all, name="regroup start", daemon=True)
                self._starter.start()

    def forget_ended_operations(self) -> None:
        for operation in list(self.left_behind):
            if operation.has_ended():
                self.left_behind.pop(operation, None)

    def next_payload_tag(self) -> int:
        return _PAYLOAD_TAGS[next(self._message_numbers) % len(_PAYLOAD_TAGS)]

    def next_barrier_tag(self, round_id: tuple[int, int] | None) -> int:
        """Each round counts afresh, so a member that missed a barrier is in line again in the next."""
        for earlier in list(self._timed_barriers):
            if round_id is not None and earlier not in (None, round_id):
                del self._timed_barriers[earlier]
        self._timed_barriers[round_id] += 1
        # Unlike that of None or a text, the hash of integers is the same in all processes.
        number = hash((*(round_id or ()), self._timed_barriers[round_id]))
        return _BARRIER_TAGS[number % len(_BARRIER_TAGS)]

    def close_links(self) -> None:
        """Ends most operations. Gloo has no call for it, but closes its links when a receive times out."""
        self.has_closed_links = True
        for tag in range(_NEVER_SENT_TAG, _NEVER_SENT_TAG + self._device_count):
            with suppress(RuntimeError):
                receive = self.call("recv_anysource", [torch.empty(1, device="cpu")], tag)
                receive.wait(timedelta(milliseconds=1))
        starter = self._starter
        if starter is not None:
            starter.join()

    def _start_all(self) -> None:
        with torch.inference_mode():  # in which alone Gloo may write to tensors that were made in it
            while True:
                self.start_queued(POLL_INTERVAL)
                with self._starter_lock:
                    if not self.queued or self.has_closed_links:
                        self._starter = None
                        return


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Threads that start in the block inherit SCHED_BATCH: they take an idle core, but preempt nobody.

    Gloo's thread for the sockets spins while another holds a link's lock. Where every core is busy, it would
    often preempt just that one, and then spin for a whole time slice.
    """
    is_changed = False
    with suppress(OSError):  # as in a sandbox
        if os.sched_getscheduler(0) == os.SCHED_OTHER:  # of this thread alone
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _make_devices(host: str | None) -> list[Any]:
    gloo: Any = dist.ProcessGroupGloo
    interfaces = os.environ.get("GLOO_SOCKET_IFNAME")
    if interfaces:
        return [gloo.create_device(interface=name, lazy_init=False) for name in interfaces.split(",")]
    if host is None:
        return [gloo.create_default_device(lazy_init=False)]
    return [gloo.create_device(hostname=host, lazy_init=False)]


@functools.cache
def idle_gloo() -> Any:
    """Gives a ProcessGroupGloo of one member, for C++ that reads the settings of a group named "gloo"."""
    gloo = pytorch_private.connect_gloo(dist.HashStore(), 0, 1, _make_devices("127.0.0.1")[:1], _GLOO_TIMEOUT)
    _keep_alive(gloo)
    return gloo


def _keep_alive(item: object) -> None:
    """Takes a reference that not even the interpreter's exit, or a forked child's, drops."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


class GroupReaper:
    """Frees groups, each on a thread of its own.

    Freeing a group waits for its operations, and some never end. So only a reaper's thread may drop the last
    reference, once it has seen them end.
    """

    def __init__(self) -> None:
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # each goes as it ends
        self._threads_lock = threading.Lock()
        self._is_closing = threading.Event()
        self._view_epoch = 0  # the views before this one have ended

    @staticmethod
    def adopt(group: GlooGroup) -> None:
        _keep_alive(group)

    def enter_view(self, view_epoch: int) -> None:
        self._view_epoch = max(self._view_epoch, view_epoch)

    def reap(self, group: GlooGroup, *, is_in_use: bool = False) -> None:
        """Starts to free a group that was adopted.

        A link that closes takes with it what the peer has not read yet. So with `is_in_use` the links stay
        until all members have come here, or the view has ended.
        """
        for work in list(group.pending):
            work.abandon()
        group.buffer_pool.clear()  # since an operation that never ends would keep it with the group
        thread = threading.Thread(target=self._free, args=[group, is_in_use], daemon=True)
        with self._threads_lock:
            self._threads.add(thread)
            thread.start()

    def close(self) -> None:
        """Ends the threads. A group whose operations still run is leaked."""
        self._is_closing.set()
        with self._threads_lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()

    def _free(self, group: GlooGroup, is_in_use: bool) -> None:
        if is_in_use:
            self._wait_for_all_members(group)
        group.close_links()
        while not self._is_idle(group):
            if self._is_closing.is_set():
                return
        group.left_behind.clear()
        group.queued.clear()
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(group))

    def _wait_for_all_members(self, group: GlooGroup) -> None:
        """A member that has passed this barrier closes its links, so an error ends the wait as well."""
        barrier = None
        while group.view_epoch >= self._view_epoch and not self._is_closing.is_set():
            group.start_queued(_REAP_INTERVAL)
            if barrier is None and not group.queued:
                barrier = PolledOperation(group.call("barrier"))
                group.left_behind[barrier] = None
            if barrier is not None and barrier.has_ended(_REAP_INTERVAL):
                return

    @staticmethod
    def _is_idle(group: GlooGroup) -> bool:
        for work in list(group.pending):  # which another thread may have started meanwhile
            work.abandon()
        return all(operation.has_ended(_REAP_INTERVAL) for operation in list(group.left_behind))


class PolledOperation:
    """Work whose wait can time out with no effect."""

    def __init__(self, work: dist.Work) -> None:
        self._work = work

    def has_ended(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            with suppress(RuntimeError):  # a timeout, which leaves the operation alone
                self._work.wait(timeout)
        return self._work.is_completed()

    def raise_if_failed(self) -> None:
        self._work.wait()
