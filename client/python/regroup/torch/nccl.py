"""PyTorch's collectives on libregroup's NCCL backend, which does all of the recovering.

As in PyTorch's own backend, each group's collectives run on a stream of their own. What is left to do here is
to order that stream with the script's, and to keep each tensor alive for as long as a kernel may touch it.
"""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from time import sleep
from typing import Any

import torch

from regroup import subgroups
from regroup._native import check, ffi, lib
from regroup.backend import Builtin, count_operation
from regroup.errors import Final, Interrupted, Invalid
from regroup.torch.calls import ALL_TO_ALL_METHODS, describe_call
from regroup.torch.communicator import (
    Channel,
    Communicator,
    CompletedWork,
    Request,
    StepHandle,
    SubgroupChannel,
    future_for,
    poll_until,
)
from regroup.torch.gloo_subgroups import GlooSubgroupChannel, GlooSubgroups
from regroup.torch.nccl_plans import Plan
from regroup.view import View, pointer_of

_LIBRARY_NAME = "nccl"
_POLL_SECONDS = 0.0001
# The library sees only the sends and receives that these are made of, and so cannot describe them itself.
_MADE_OF_MESSAGES = (*ALL_TO_ALL_METHODS, "gather", "gather_single", "gather_into_tensor", "scatter")

# The tensors of a call that was in progress when its member went out. Its kernel may still be launched.
_leaked_tensors: list[torch.Tensor] = []


class _Launch:
    """Keeps PyTorch's allocator from reusing memory that queued kernels have yet to touch."""

    def __init__(self, origin: torch.cuda.Stream, end: torch.cuda.Event, tensors: list[torch.Tensor]) -> None:
        self._origin = origin  # the script's stream at the call
        self._end = end  # recorded after the kernels
        self._tensors = tensors

    @property
    def holds_tensors(self) -> bool:
        return bool(self._tensors)

    def make_stream_wait(self, stream: torch.cuda.Stream) -> None:
        stream.wait_event(self._end)
        # The allocator gives freed memory only to the stream that it came from. Once that stream waits for
        # the kernels, nothing need be held.
        if stream == self._origin:
            self._tensors = []

    def has_ended(self) -> bool:
        """Also lets go of the tensors if it has."""
        if not self._end.query():  # type: ignore[no-untyped-call]
            return False
        self._tensors = []
        return True


class _StreamWork(CompletedWork):
    """As in PyTorch, a wait holds up the current stream, and only a barrier's wait holds up the caller."""

    def __init__(
        self, output: Any, stream: torch.cuda.Stream, launch: _Launch, step: StepHandle, is_barrier: bool
    ) -> None:
        super().__init__(output)
        self._stream = stream
        self._launch = launch
        self._step = step
        self._is_barrier = is_barrier

    def wait(self, timeout: timedelta | None = None) -> bool:
        """regroup's time limits take the place of the timeout."""
        if self._is_barrier:
            self.wait_on_host()
        self._launch.make_stream_wait(torch.cuda.current_stream(self._stream.device.index))
        return True

    def wait_on_host(self) -> None:
        while not self.is_completed():
            sleep(_POLL_SECONDS)

    def is_completed(self) -> bool:
        return self._launch.has_ended() or self._step.is_over()

    def get_future(self) -> "torch.futures.Future[Any]":
        tensors = self.result()
        future = future_for(tensors)
        with torch.cuda.stream(self._stream):  # which the future's users then wait for
            future.set_result(tensors)
        return future


class _Lane:
    """One group's stream, with the launches on it whose tensors are still held."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self.c_stream = ffi.cast("void *", self.stream.cuda_stream)
        self.launches: deque[_Launch] = deque()  # oldest first, which is the order in which they end
        self.is_used = False  # since the last commit
        self._inputs_ready = torch.cuda.Event()  # type: ignore[no-untyped-call]

    def wait_for(self, origin: torch.cuda.Stream) -> None:
        """One event serves every launch, since a wait is for what the event had recorded at that time."""
        self._inputs_ready.record(origin)
        self._inputs_ready.wait(self.stream)

    def drop_finished_launches(self) -> None:
        while self.launches:
            oldest = self.launches[0]
            if oldest.holds_tensors and not oldest.has_ended():
                return
            self.launches.popleft()


class Nccl(Communicator):
    backend_name = "nccl"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._device_index = device.index  # which torch.cuda takes in half the time
        torch.cuda.set_device(device)  # whose context the library takes as it joins
        self._barrier_operand = torch.zeros(1, device="cpu").to(device)
        self._busy_lanes: dict[_Lane, None] = {}  # which outlast their groups while they hold tensors
        self._launch_lock = threading.Lock()  # a backward pass has threads of its own
        self._side_groups = GlooSubgroups(_LIBRARY_NAME)
        atexit.register(self.close)  # a thread that wakes in Gloo while the interpreter ends would abort it

    @property
    def backend(self) -> Builtin:
        return Builtin(lib.regroup_backend_nccl(ffi.NULL))

    def make_default_channel(self) -> Channel:
        return _DefaultChannel(self)

    def make_subgroup_channel(self, backend_name: str) -> SubgroupChannel:
        if backend_name == self.backend_name:
            return _SubgroupChannel(self)
        return GlooSubgroupChannel(self._side_groups)

    def enter_view(self, view_epoch: int) -> None:
        """Leaves new communicators room for the buffers that they allocate in their first collectives.

        By then PyTorch's cache may have taken what the old ones gave back.
        """
        self._side_groups.enter_view(view_epoch)
        if view_epoch > 1 and not torch.cuda.is_current_stream_capturing():
            with self._launch_lock:
                self._drop_finished_launches()
            torch.cuda.empty_cache()

    def before_commit(self) -> None:
        for work in self._side_groups.pending_of_round():
            work.finish()

    def finish_step(self) -> None:
        """An interrupted kernel still writes garbage, so what puts the state back must come after it."""
        with self._launch_lock:
            stream = torch.cuda.current_stream(self.device)
            for lane in self._busy_lanes:
                stream.wait_stream(lane.stream)
                lane.is_used = False
                for launch in lane.launches:
                    if launch.holds_tensors:
                        launch.make_stream_wait(stream)
            self._drop_finished_launches()

    def close(self) -> None:
        self._side_groups.close()
        atexit.unregister(self.close)

    def wait_until(self, has_ended: Callable[[], bool], step: StepHandle) -> None:
        """The library sees only NCCL's work, so a wait for Gloo is shown to it as an operation.

        That is a turn with the communicator, which is given up whenever another thread wants to launch.
        """
        assert step.view is not None
        while not has_ended() and not step.is_over():
            if step.is_of_round and not self._launch_lock.locked():
                with _shown_as_operation(step.view):
                    poll_until(lambda: self._launch_lock.locked() or has_ended(), step)

    def launch(self, lane: _Lane, view: View, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
        """`view` is the step's, or that of a subgroup."""
        # A thread other than the script's starts on the first GPU.
        with self._launch_lock, torch.cuda.device(self._device_index):
            if torch.cuda.is_current_stream_capturing():
                raise Invalid("a collective cannot be captured: the graph would outlast its communicator")
            self._drop_finished_launches()
            plan = Plan(view.rank, view.size, self._barrier_operand, requests)
            if view is step.view:
                _describe_to_library(view, requests)
            launch = self._enqueue(lane, view, plan)
        outputs = [request.output for request in requests]
        is_barrier = any(request.method == "barrier" for request in requests)
        return _StreamWork(outputs, lane.stream, launch, step, is_barrier)

    def _enqueue(self, lane: _Lane, view: View, plan: Plan) -> _Launch:
        """An interruption or the member's end raises nothing here, since the commit will report it."""
        origin = torch.cuda.current_stream(self._device_index)
        lane.wait_for(origin)
        lane.is_used = True
        self._busy_lanes[lane] = None
        try:
            check(lib.regroup_nccl_enqueue(pointer_of(view), lane.c_stream, plan.calls, len(plan.calls)))
            if plan.has_copies:
                with torch.cuda.stream(lane.stream):
                    plan.copy_results()
        except Interrupted:
            pass
        except Final:
            _leaked_tensors.extend(plan.tensors)
        finally:
            launch = _Launch(origin, lane.stream.record_event(), plan.tensors)
            lane.launches.append(launch)
        return launch

    def _drop_finished_launches(self) -> None:
        for lane in list(self._busy_lanes):
            lane.drop_finished_launches()
            if not lane.launches and not lane.is_used:
                del self._busy_lanes[lane]


class _DefaultChannel(Channel):
    backend_name = "nccl"

    def __init__(self, nccl: Nccl) -> None:
        self._nccl = nccl
        self._lane = _Lane(nccl.device)

    def launch(self, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
        assert step.view is not None
        return self._nccl.launch(self._lane, step.view, requests, step)

    def close(self, *, abort: bool) -> None:
        """The communicator is the view's, and the commit waits for its work."""


class _SubgroupChannel(SubgroupChannel):
    backend_name = "nccl"

    def __init__(self, nccl: Nccl) -> None:
        self._nccl = nccl
        self._lane = _Lane(nccl.device)
        self._view: View | None = None
        self._latest_step: StepHandle | None = None

    def is_connected(self, view_epoch: int) -> bool:
        return self._view is not None and self._view.epoch == view_epoch

    def connect(self, ranks: Sequence[int], name: str, step: StepHandle) -> None:
        assert step.view is not None
        with suppress(Interrupted, Final):  # which the commit will report
            self._view = subgroups.open(step.view, ranks)

    def launch(self, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
        view = self._view
        if view is None or view.epoch != step.view_epoch:  # the step ended while it connected
            return CompletedWork([request.output for request in requests])
        self._latest_step = step
        return self._nccl.launch(self._lane, view, requests, step)

    def close(self, *, abort: bool) -> None:
        view, step = self._view, self._latest_step
        self._view = None
        if view is None:
            return
        if abort and step is not None and not self._lane.stream.query():
            # Only a rebuild may end a kernel, since a peer could take its garbage for a result.
            step.fail(RuntimeError("a process group was aborted while its kernels ran"))
        with suppress(Interrupted, Final):
            subgroups.close(view)


@contextmanager
def _shown_as_operation(view: View) -> Iterator[None]:
    pointer = pointer_of(view)
    result = lib.regroup_operation_begin(pointer, _LIBRARY_NAME.encode(), ffi.new("void **"))
    if result != lib.REGROUP_OK:  # the step is over, as the caller is about to see
        yield
        return
    try:
        lib.regroup_operation_describe(pointer, ffi.NULL)
        yield
    finally:
        lib.regroup_operation_end(pointer, lib.REGROUP_OK)


def _describe_to_library(view: View, requests: Sequence[Request]) -> None:
    descriptions = [str(describe_call(call)) for call in requests if call.method in _MADE_OF_MESSAGES]
    if descriptions:
        with suppress(Interrupted, Final):  # which the enqueueing meets too
            count_operation(view, _LIBRARY_NAME, descriptions)
