"""Work whose wait raises once its round is over, so that the caller never goes on with garbage."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch

from regroup.torch import pytorch_private
from regroup.torch.communicator import CompletedWork

# More integers than this are data, such as tokens, and not sizes or counts.
_STEERING_ELEMENTS_MAX = 1 << 16


def is_for_an_object(outputs: list[torch.Tensor]) -> bool:
    """Whether PyTorch is about to unpickle these results, or to take them as a pickle's size."""
    has_their_types = bool(outputs) and outputs[0].dtype in (torch.int64, torch.uint8)
    return has_their_types and pytorch_private.is_in_object_collective()


def may_steer_the_program(outputs: list[torch.Tensor]) -> bool:
    """A few integers are most often sizes or counts, as when DDP orders its buckets or experts get tokens."""
    return any(
        tensor.dtype in (torch.int32, torch.int64) and tensor.numel() <= _STEERING_ELEMENTS_MAX
        for tensor in outputs
    )


class CheckedWork(CompletedWork):
    """Wraps the work of a channel.

    Results are sound if the round can still commit after the work has ended, since no member aborts a kernel
    before all are fenced. On NCCL only `waits_on_host` gives that order, at the price of holding up the
    caller.
    """

    def __init__(self, work: CompletedWork, check: Callable[[], None], *, waits_on_host: bool) -> None:
        super().__init__([])
        self._work = work
        self._check = check
        self._waits_on_host = waits_on_host

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._waits_on_host:
            self._work.wait_on_host()
        self._work.wait()
        self._check()
        return True

    def is_completed(self) -> bool:
        """A caller that polls may never wait, so this raises too."""
        is_completed = self._work.is_completed()
        self._check()
        return is_completed

    def result(self) -> list[torch.Tensor]:
        return self._work.result()

    def _source_rank(self) -> int:
        return pytorch_private.source_rank_of(self._work)

    def get_future(self) -> "torch.futures.Future[Any]":
        """It does not wait on the host, since DDP's backward pass would stand still for that."""
        future = self._work.get_future()
        self._check()
        return future
