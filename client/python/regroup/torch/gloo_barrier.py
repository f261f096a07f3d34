"""Barriers that have a timeout of the caller's own, which Gloo's monitored barrier always has.

Gloo's timeout would close the group's links, and so fail the step. These barriers are made of messages
instead: each member tells rank 0 that it has come, and rank 0 answers whether all came in time. One that
times out is left behind, and the group's collectives go on as if it had never been called.
"""

import threading
import time
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from regroup.torch.gloo_group import GlooGroup
from regroup.torch.gloo_operations import ThreadedOperation

_ROOT = 0


@dataclass(frozen=True)
class Deadline:
    """The argument of a request for such a barrier.

    Attributes:
        timeout: How long the caller waits.
        is_monitored: Whether only rank 0 watches the time, and names who is missing.
        names_all: Whether it names all of those, and not only the first.
    """

    timeout: timedelta
    is_monitored: bool = False
    names_all: bool = False


class TimedBarrier(ThreadedOperation):
    def __init__(self, group: GlooGroup, deadline: Deadline, tag: int) -> None:
        self._group = group
        self._rank = group.rank
        self._size = group.size
        self._deadline = deadline
        self._ends_at = time.monotonic() + deadline.timeout.total_seconds()
        self._tag = tag
        self._lock = threading.Lock()
        self._has_passed: bool | None = None  # None until rank 0 has decided
        self._missing: list[int] = []
        self._answers: list[dist.Work] = []
        if self._rank != _ROOT:
            super().__init__(self._attend)
            return
        # Gloo tells of a receive's end only in a wait, but these flags show who has come at any time.
        self._has_come = {rank: _make_flag(False) for rank in range(1, self._size)}
        arrivals = [group.call("recv", [flag], rank, tag) for rank, flag in self._has_come.items()]
        if deadline.timeout <= timedelta(0):
            self._decide(has_passed=False)
        super().__init__(lambda: self._collect(arrivals))

    def timeout_error(self) -> RuntimeError | None:
        """Gives up if the time is over. Gives the error for the caller once the barrier has failed."""
        is_late = time.monotonic() >= self._ends_at
        if self._rank == _ROOT and is_late:
            self._decide(has_passed=False)
        watches_own_time = self._rank != _ROOT and not self._deadline.is_monitored
        if self._has_passed is False or (self._has_passed is None and is_late and watches_own_time):
            return RuntimeError(self._describe_failure())
        return None

    def _attend(self) -> None:
        verdict = _make_flag(False)
        answer = self._group.call("recv", [verdict], _ROOT, self._tag)
        self._group.call("send", [_make_flag(True)], _ROOT, self._tag).wait()
        answer.wait()
        self._has_passed = bool(verdict)

    def _collect(self, arrivals: list[dist.Work]) -> None:
        for arrival in arrivals:
            arrival.wait()
        self._decide(has_passed=True)
        for answer in self._answers:
            answer.wait()

    def _decide(self, *, has_passed: bool) -> None:
        """A member that comes later still gets the answer."""
        with self._lock:
            if self._has_passed is not None:
                return
            self._missing = [rank for rank, flag in self._has_come.items() if not flag]
            self._has_passed = has_passed
            for rank in self._has_come:
                self._answers.append(self._group.call("send", [_make_flag(has_passed)], rank, self._tag))

    def _describe_failure(self) -> str:
        """Programs and PyTorch's tests know Gloo's errors by some of their words, which are kept."""
        milliseconds = self._deadline.timeout // timedelta(milliseconds=1)
        if not self._deadline.is_monitored:
            return (
                f"The barrier's timeout of {milliseconds} ms is over. Timed out waiting for the other ranks"
            )
        if self._rank != _ROOT:
            return (
                f"Rank {self._rank} successfully reached monitoredBarrier, but received errors while waiting "
                f"for send/recv from rank {_ROOT}, whose error names the ranks that were missing"
            )
        missing = [str(rank) for rank in self._missing]
        if milliseconds <= 0 or not missing:
            return f"Rank {_ROOT} timed out in monitoredBarrier after {milliseconds} ms"
        who = f"Ranks {', '.join(missing)}" if self._deadline.names_all else f"Rank {missing[0]}"
        return f"{who} failed to pass monitoredBarrier in {milliseconds} ms"


def _make_flag(value: bool) -> torch.Tensor:
    return torch.tensor([value], device="cpu")
