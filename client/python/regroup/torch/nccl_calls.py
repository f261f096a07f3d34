"""Puts the collectives on a stream of regroup's own, so that one event tells when they have all ended.

PyTorch's own work objects never reach the program, since their wait aborts the communicator after an error.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch.communicator import Done, StepWatch, future_for, tensors_in
from regroup.torch.nccl_comm import Comm, Queued, has_happened, wait_until
from regroup.torch.nccl_library import SUCCESS
from regroup.torch.nccl_plans import other_member


class OnStream(Done):
    """As in PyTorch, a wait holds up the current stream, and only a barrier's holds up the caller."""

    def __init__(
        self, output: Any, stream: torch.cuda.Stream, end: torch.cuda.Event, step: StepWatch, is_barrier: bool
    ) -> None:
        super().__init__(output)
        self._stream = stream
        self._end = end
        self._step = step
        self._is_barrier = is_barrier

    def wait(self, timeout: timedelta | None = None) -> bool:
        """regroup's time limits take the place of the timeout."""
        if self._is_barrier:
            wait_until(self.is_completed)
        torch.cuda.current_stream(self._stream.device).wait_event(self._end)
        return True

    def is_completed(self) -> bool:
        return has_happened(self._end) or self._step.is_over()

    def get_future(self) -> "torch.futures.Future[Any]":
        tensors = self.result()
        future = future_for(tensors)
        with self._stream:  # which the future's users then wait for, in place of the current one
            future.set_result(tensors)
        return future


def refuse_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        raise Invalid("a collective cannot be captured: the graph would outlast its communicator")


class Calls:
    """Hold the communicator's lock for each."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._barrier_operand = torch.zeros(1, device="cpu").to(device)

    def collective(
        self, comm: Comm, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """While it connects to a rank that is gone, only the communicator's abort makes it return."""
        if method == "barrier":  # PyTorch's would wait for the stream here
            method, arguments, keywords = "allreduce", ([self._barrier_operand], dist.AllreduceOptions()), {}
        given = [*arguments, *keywords.values()]
        with self._queueing(comm, tensors_in(given)), self.stream, _on_current_stream(given):
            try:
                work = getattr(comm.group, method)(*arguments, **keywords)
            except RuntimeError:
                comm.may_still_launch = comm.is_closed or comm.library.state(comm.handle) != SUCCESS
                raise
            if work is not None:  # PyTorch used a stream of its own after all
                work.synchronize()

    def transfer(
        self, comm: Comm, tensor: torch.Tensor, peer: int, sending: bool, check_step: Callable[[], None]
    ) -> None:
        """After a shrink, PyTorch's own would make a communicator for each pair, outside any build."""
        with self._queueing(comm, [tensor]), torch.cuda.device(comm.device):
            comm.may_still_launch = True
            stream = self.stream.cuda_stream
            comm.library.transfer(comm.handle, tensor.data_ptr(), tensor.nbytes, peer, sending, stream)
            wait_until(lambda: comm.has_settled("a send or a receive"), check_step)
            comm.may_still_launch = False

    @contextmanager
    def _queueing(self, comm: Comm, tensors: list[torch.Tensor]) -> Iterator[None]:
        refuse_capture()
        comm.forget_ended()
        self.stream.wait_stream(torch.cuda.current_stream(comm.device))
        try:
            yield
        finally:
            comm.last_end = end = self.stream.record_event()
            comm.queued.append(Queued(end, time.monotonic(), tensors))


@contextmanager
def _on_current_stream(given: list[Any]) -> Iterator[None]:
    options = [item for item in given if getattr(item, "asyncOp", False)]
    for item in options:
        item.asyncOp = False
    try:
        yield
    finally:
        for item in options:
            item.asyncOp = True


def message_of(
    comm: Comm, method: str, tensors: list[torch.Tensor], peer: int, tag: int = 0
) -> tuple[torch.Tensor, int]:
    """Checks the arguments of a send or a receive. NCCL has no tags."""
    if len(tensors) != 1 or tensors[0].device != comm.device or not tensors[0].is_contiguous():
        raise Invalid(f"{method} needs one contiguous tensor on {comm.device}")
    return tensors[0], other_member(peer, comm.group.rank(), comm.group.size())
