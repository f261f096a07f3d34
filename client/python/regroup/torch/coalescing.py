"""Calls that start together, as those of batch_isend_irecv must: one by one they can deadlock NCCL."""

from datetime import timedelta
from typing import Any

import torch

from regroup.torch.communicator import CompletedWork, Request


class CoalescedWork(CompletedWork):
    """Collects calls, and is the work of each of them. Until they have started, a wait does nothing.

    Attributes:
        requests: The calls so far.
        open_blocks: How many _start_coalescing have not had their _end_coalescing.
        expected_count: How many requests there will be once batch_isend_irecv has made all of its calls.
        work: The work of all the calls, once they have started.
    """

    def __init__(self) -> None:
        super().__init__([])
        self.requests: list[Request] = []
        self.open_blocks = 0
        self.expected_count = 0
        self.work = CompletedWork([])

    @property
    def has_all_requests(self) -> bool:
        return self.open_blocks == 0 and len(self.requests) >= self.expected_count

    def wait(self, timeout: timedelta | None = None) -> bool:
        return self.work.wait()

    def is_completed(self) -> bool:
        return self.work.is_completed()

    def result(self) -> list[torch.Tensor]:
        return self.work.result()

    def get_future(self) -> "torch.futures.Future[Any]":
        return self.work.get_future()
