"""The Work objects that a script gets from Gloo, whose waits end with their step.

Nothing reliably ends an operation that Gloo has begun, and it may write long after its step is over. So each
operation writes to buffers of its own, or to a `Scratch`, and an interrupted one is left behind with its
group.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch

from regroup.errors import Invalid
from regroup.torch import pytorch_private
from regroup.torch.calls import POINT_TO_POINT_METHODS, profiler_event_of
from regroup.torch.communicator import CompletedWork, Request, StepHandle, map_tensors, tensors_in
from regroup.torch.gloo_barrier import Deadline, TimedBarrier
from regroup.torch.gloo_buffer_pool import BufferPool
from regroup.torch.gloo_group import POLL_INTERVAL, GlooGroup, Operation
from regroup.torch.gloo_operations import Collective, Message, MismatchError, ThreadedOperation, fail_step
from regroup.torch.gloo_reductions import as_sum

# The methods whose names begin so read none of their outputs, and write all of them.
_OVERWRITING_METHODS = ("all_gather", "allgather", "reduce_scatter")


class Scratch(list[torch.Tensor]):
    """The tensors of an allreduce that Gloo may write to directly, which saves two copies.

    They are on the host and have no graph. If the step is over when the wait returns, drop them for good.
    """


def start_on(group: GlooGroup | None, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
    """Does what Channel.launch does. `group` is None, or of another view, if a rebuild has ended the step."""
    if group is None or group.view_epoch != step.view_epoch:
        return CompletedWork([request.output for request in requests])
    works = [_start_one(group, request, step) for request in requests]
    if len(works) == 1:
        return works[0]
    return CombinedWork(requests, works)


def require_supported_layouts(requests: Sequence[Request]) -> None:
    for request in requests:
        for tensor in tensors_in(request.arguments):
            is_dense = tensor.layout == torch.strided
            is_sparse_sum = tensor.is_sparse and request.method == "allreduce"
            if not is_dense and not is_sparse_sum:
                raise Invalid(f"Gloo has no {request.method} of a {tensor.layout} tensor")


def _start_one(group: GlooGroup, request: Request, step: StepHandle) -> CompletedWork:
    try:
        return StagedWork(group, request, step)
    except RuntimeError as error:
        # A send or a receive that finds its link closed raises at once, and only the text tells that from a
        # wrong argument.
        if "gloo/transport" not in str(error):
            raise
        step.fail(error)
        return CompletedWork(request.output)


class StagedWork(CompletedWork):
    """One operation. Except with a Scratch, the caller's tensors change only in a wait that succeeds."""

    def __init__(self, group: GlooGroup, request: Request, step: StepHandle) -> None:
        super().__init__(request.output)
        self.method = request.method
        self.is_of_round = step.is_of_round
        # The script may keep this work, and only the reaper may free the group.
        self._group: GlooGroup = weakref.proxy(group)
        self._pending = group.pending
        self._step = step
        self._is_finished = False
        self._is_abandoned = False
        self._finish_lock = threading.RLock()  # a backward pass waits on threads of its own
        self._timeout_error: RuntimeError | None = None
        # As in Gloo, a barrier ends after the collectives before it.
        self._earlier = []
        if request.method == "barrier":
            self._earlier = [
                work for work in list(group.pending) if work.method not in POINT_TO_POINT_METHODS
            ]
        self._end_event: Callable[[], None] = lambda: None
        if pytorch_private.is_profiling():
            self._end_event = pytorch_private.start_profiler_event(*profiler_event_of("gloo", request))

        staged, self._divisor = as_sum(_stage(request, group.buffer_pool), group.size)
        self._staged_output = staged.output
        self.operation = _start_operation(self._group, staged, step)
        self._pending[self] = None
        group.start_queued(POLL_INTERVAL)  # so that it usually runs while the script computes
        if getattr(request.arguments[-1], "asyncOp", True):  # otherwise the caller waits at once
            group.start_queued_in_background()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """regroup's time limits take the place of the timeout."""
        self.finish()
        if self._timeout_error is not None:
            raise RuntimeError(*self._timeout_error.args)  # a new one, since it keeps the caller's frames
        if self._is_abandoned and not self._step.is_over():
            raise RuntimeError(f"the process group was destroyed before its {self.method} had ended")
        return True

    def finish(self) -> None:
        self._step.wait_until(lambda: self.try_to_finish(POLL_INTERVAL), self._step)

    def is_completed(self) -> bool:
        return self.try_to_finish(None) or self._step.is_over()

    def _source_rank(self) -> int:
        if self._is_finished and isinstance(self.operation, Message):
            return self.operation.source
        return 0

    def try_to_finish(self, timeout: timedelta | None) -> bool:
        """Delivers the results once, if the operation has ended."""
        if self._is_finished:
            return True
        with suppress(ReferenceError):  # the group has been freed, after abandoning this work
            has_ended = all(work.try_to_finish(timeout) for work in self._earlier)
            has_ended = has_ended and self.operation.has_ended(timeout)
            if self._has_timed_out():
                self._group.forget_ended_operations()
                self.abandon()
            elif has_ended:
                self._deliver_once()
        return self._is_finished

    def abandon(self) -> None:
        with self._finish_lock:
            if not self._is_finished:
                with suppress(ReferenceError):
                    self._group.left_behind[self.operation] = None
                self._is_abandoned = True
                self._let_go()

    def _has_timed_out(self) -> bool:
        if not isinstance(self.operation, TimedBarrier):
            return False
        try:
            self._timeout_error = self.operation.timeout_error()
        except RuntimeError as error:  # an answer has found its link closed
            self._step.fail(error)
        return self._timeout_error is not None

    def _deliver_once(self) -> None:
        with self._finish_lock:
            if self._is_finished:
                return
            try:
                if not self._step.is_over():
                    self._deliver()
            finally:
                self._let_go()

    def _let_go(self) -> None:
        self._is_finished = True
        self._pending.pop(self, None)
        self._earlier = []
        self._staged_output = ()
        self._end_event()

    def _deliver(self) -> None:
        if isinstance(self.operation, Collective):
            self.operation.raise_if_refused()
        try:
            self.operation.raise_if_failed()
        except (RuntimeError, MismatchError) as error:
            fail_step(self._step, error.with_traceback(None))  # the operation keeps it, and so its frames
            return
        if self.method == "send" or isinstance(self._staged_output[0], Scratch):
            return
        staged_tensors = tensors_in(self._staged_output)
        for tensor, staged in zip(self.result(), staged_tensors, strict=True):
            with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
                result = staged if self._divisor == 1 else staged.div(self._divisor, rounding_mode="trunc")
                if tensor.is_sparse:  # which shares nothing with its `data`
                    tensor.copy_(result)
                else:  # through `data`, so that autograd sees no change, as with Gloo's own writes
                    tensor.data.copy_(result)
        self._group.buffer_pool.release(staged_tensors)


class CombinedWork(CompletedWork):
    """The work of several requests that were coalesced."""

    def __init__(self, requests: Sequence[Request], works: list[CompletedWork]) -> None:
        super().__init__([request.output for request in requests])
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait() for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)


def _stage(request: Request, pool: BufferPool) -> Request:
    """Replaces the outputs by buffers on the host, and brings a GPU's inputs to the host.

    The operation may start on another thread, which knows nothing of the caller's stream. It may also outlast
    the caller, so it gets no tensor that holds a graph, and through that a model.
    """
    output, *rest = request.arguments
    staged_output: Any = output
    if not isinstance(output, Scratch):
        is_overwritten = request.method.strip("_").startswith(_OVERWRITING_METHODS)
        staged_output = map_tensors(pool.acquire if is_overwritten else pool.acquire_copy, output)
    return Request(request.method, (staged_output, *map_tensors(lambda tensor: tensor.detach().cpu(), rest)))


def _start_operation(group: GlooGroup, request: Request, step: StepHandle) -> Operation:
    if isinstance(request.arguments[0], Deadline):
        assert step.view is not None
        round_id = (step.view.step, step.view.phase) if step.is_of_round else None
        return TimedBarrier(group, request.arguments[0], group.next_barrier_tag(round_id))
    if request.method not in POINT_TO_POINT_METHODS:
        return Collective(group, request, step)
    if step.view is not None:
        return Message(group, request)
    # The backend's own copying needs no header, since the library has compared the sizes.
    return ThreadedOperation(group.call(request.method, *request.arguments).wait)
