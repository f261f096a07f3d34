"""Gloo's collectives and messages, in a form that can be polled and that survives calls that do not match.

Gloo ends a process that receives more than it expects. So each operation starts only after a header of a
fixed size has shown that the members' calls match.
"""

import hashlib
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import Enum, auto

import torch
import torch.distributed as dist

from regroup.backend import Backend
from regroup.errors import Invalid
from regroup.torch import pytorch_private
from regroup.torch.calls import all_to_all_balance, describe_call
from regroup.torch.communicator import Request, StepHandle
from regroup.torch.gloo_group import GlooGroup, Operation, PolledOperation
from regroup.torch.state_machine import StateMachine

# The methods whose wait can time out with no effect. A timeout would close every link in a send, and be
# ignored in a reduce_scatter.
_POLLABLE_METHODS = ("allreduce", "broadcast", "allgather", "_allgather_base", "all_gather_single", "barrier")
_ANY_SOURCE_POLL_SECONDS = 0.001


class MismatchError(Exception):
    """The members' calls differ."""


def fail_step(step: StepHandle, error: Exception) -> None:
    """Fails the step for a broken link, which brings a rebuild, or the whole group for a mismatch."""
    if isinstance(error, MismatchError) and step.view is not None and not step.is_over():
        with suppress(Invalid):  # the next view has just begun
            Backend.report_mismatch(step.view, str(error))
    step.fail(error)


class ThreadedOperation:
    """Work that cannot be polled, for which a thread waits with no timeout."""

    def __init__(self, wait: Callable[[], object]) -> None:
        self._error: Exception | None = None
        self._ended = threading.Event()
        threading.Thread(target=self._run, args=[wait], name="regroup wait", daemon=True).start()

    def has_ended(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            return self._ended.wait(timeout.total_seconds())
        return self._ended.is_set()

    def raise_if_failed(self) -> None:
        if self._error is not None:
            raise self._error

    def _run(self, wait: Callable[[], object]) -> None:
        try:
            with torch.inference_mode():  # in which alone a wait may write to tensors that were made in it
                wait()
        except (RuntimeError, MismatchError) as error:
            self._error = error.with_traceback(None)
        self._ended.set()


class _CollectiveState(Enum):
    QUEUED = auto()
    GATHERING_HEADERS = auto()
    STARTED = auto()  # Gloo has the collective itself
    ABANDONED = auto()  # Gloo will never have it


_COLLECTIVE_TRANSITIONS: dict[_CollectiveState, set[_CollectiveState]] = {
    # It comes to the front of the queue, in a step that is open or in one that is over.
    _CollectiveState.QUEUED: {_CollectiveState.GATHERING_HEADERS, _CollectiveState.ABANDONED},
    # The headers match. Or they differ, a link breaks, the step ends, or Gloo refuses an argument.
    _CollectiveState.GATHERING_HEADERS: {_CollectiveState.STARTED, _CollectiveState.ABANDONED},
    _CollectiveState.STARTED: set(),
    _CollectiveState.ABANDONED: set(),
}


class Collective:
    """A collective, before which all members gather each other's headers. It queues itself in its group.

    Attributes:
        started: The collective itself, once Gloo has it.
    """

    def __init__(self, group: GlooGroup, request: Request, step: StepHandle) -> None:
        self.started: Operation | None = None
        self._argument_error: Exception | None = None
        self._group = group
        self._request = request
        self._step = step
        self._description = str(describe_call(request))
        digest = hashlib.blake2s(self._description.encode(), digest_size=7).digest()
        balance = all_to_all_balance(request, group.rank, group.size)
        self._own_header = _make_header(int.from_bytes(digest, "little"), balance)
        self._headers = self._own_header.new_empty(group.size, len(self._own_header))
        self._gathering: Operation | None = None
        self._header_error: Exception | None = None
        self._machine = StateMachine(_COLLECTIVE_TRANSITIONS, _CollectiveState.QUEUED)
        group.queued.append(self)

    def try_to_start(self, timeout: timedelta | None) -> bool:
        """Runs at the front of the queue, under its lock. Returns False while the headers are under way."""
        if self._machine.state is _CollectiveState.QUEUED:
            self._machine.move_to(self._send_header())
        if self._machine.state is _CollectiveState.GATHERING_HEADERS:
            assert self._gathering is not None
            if not self._gathering.has_ended(timeout):
                return False
            self._machine.move_to(self._start(self._gathering))
        return True

    def has_ended(self, timeout: timedelta | None = None) -> bool:
        if self._is_queued():
            self._group.start_queued(timeout)
        if self._is_queued():
            return False
        return self.started is None or self.started.has_ended(timeout)

    def raise_if_refused(self) -> None:
        """Raises what Gloo raised for a wrong argument. That is for the caller, and breaks no link."""
        error = self._argument_error
        self._argument_error = None  # since it is about to hold the caller's frames
        if error is not None:
            raise error

    def raise_if_failed(self) -> None:
        if self._header_error is not None:
            raise self._header_error
        if self.started is not None:
            self.started.raise_if_failed()

    def _is_queued(self) -> bool:
        return self._machine.state in (_CollectiveState.QUEUED, _CollectiveState.GATHERING_HEADERS)

    def _send_header(self) -> _CollectiveState:
        if self._step.is_over():
            return _CollectiveState.ABANDONED
        work = self._group.call("allgather", [list(self._headers)], [self._own_header])
        self._gathering = PolledOperation(work)
        return _CollectiveState.GATHERING_HEADERS

    def _start(self, gathering: Operation) -> _CollectiveState:
        if self._step.is_over():
            return _CollectiveState.ABANDONED
        try:
            gathering.raise_if_failed()
            self._require_matching_headers()
        except (RuntimeError, MismatchError) as error:
            self._header_error = error.with_traceback(None)
            fail_step(self._step, error)  # at once, so that no later collective starts
            return _CollectiveState.ABANDONED

        method, arguments = self._request
        try:
            work = self._group.call(method, *arguments)
        except (RuntimeError, TypeError, ValueError) as error:
            self._argument_error = error.with_traceback(None)
            return _CollectiveState.ABANDONED
        if method in _POLLABLE_METHODS:
            self.started = PolledOperation(work)
        else:
            self.started = ThreadedOperation(work.wait)
        return _CollectiveState.STARTED

    def _require_matching_headers(self) -> None:
        digests = self._headers[:, 0].tolist()
        balances = self._headers[:, 1].tolist()
        for rank, digest in enumerate(digests):
            if digest != digests[self._group.rank]:
                raise MismatchError(f"it called {self._description}, and rank {rank} something else")
        if sum(balances) != 0:
            raise MismatchError("the parts of an all-to-all differ in size from what their receivers expect")


class Message(ThreadedOperation):
    """A send or a receive. Its header goes under the program's tag, and gives the payload's size and tag.

    Attributes:
        source: The sender's rank, once a receive has ended.
    """

    def __init__(self, group: GlooGroup, request: Request) -> None:
        method, (tensors, *peer_and_tag) = request
        if len(tensors) != 1 or not tensors[0].is_contiguous():
            raise Invalid(f"Gloo needs one contiguous tensor for a {method}")
        self.source = 0
        self._group = group
        self._tensors = tensors
        payload_tag = group.next_payload_tag()
        self._header = _make_header(0, 0)
        if method == "send":
            self._header = _make_header(tensors[0].nbytes, payload_tag)
        self._header_work = group.call(method, [self._header], *peer_and_tag)
        if method == "send":
            payload_work = group.call("send", tensors, peer_and_tag[0], payload_tag)
            super().__init__(lambda: self._finish_send(payload_work))
        elif method == "recv":
            super().__init__(self._finish_receive)
        else:
            super().__init__(self._finish_receive_from_any)

    def _finish_send(self, payload_work: dist.Work) -> None:
        self._header_work.wait()
        payload_work.wait()

    def _finish_receive_from_any(self) -> None:
        """No closed link ends Gloo's wait for any source, so it starts only once the header is there."""
        while not self._header.any():
            if self._group.has_closed_links:
                raise RuntimeError("the links were closed before any rank had sent")
            time.sleep(_ANY_SOURCE_POLL_SECONDS)
        self._finish_receive()

    def _finish_receive(self) -> None:
        self._header_work.wait()
        self.source = pytorch_private.source_rank_of(self._header_work)
        sent_bytes, payload_tag = self._header.tolist()
        expected_bytes = self._tensors[0].nbytes
        if sent_bytes != expected_bytes:
            raise MismatchError(
                f"it expected {expected_bytes} bytes, but rank {self.source} sent {sent_bytes}"
            )
        self._group.call("recv", self._tensors, self.source, payload_tag).wait()


def _make_header(*numbers: int) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")
