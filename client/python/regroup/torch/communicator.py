"""The interface between the process groups and the two libraries that serve them, Gloo and NCCL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from regroup.backend import Backend, Builtin
from regroup.view import View


class Request(NamedTuple):
    """A call of a ProcessGroup method, such as allreduce. A collective has its options last."""

    method: str
    arguments: tuple[Any, ...]

    @property
    def output(self) -> tuple[Any, ...]:
        """The first argument. Each method that writes tensors takes them there."""
        return self.arguments[:1]


def poll_until(has_ended: Callable[[], bool], step: "StepHandle") -> None:
    """Waits until something has ended, or the step is over. `has_ended` itself waits for a short time."""
    while not has_ended() and not step.is_over():
        pass


@dataclass(frozen=True)
class StepHandle:
    """Ties a collective to the view in which it started, since its work may be waited for much later."""

    view_epoch: int  # a communicator of another view must not be used
    is_over: Callable[[], bool]  # whether a round of that view has failed, or the view has ended
    fail: Callable[[BaseException], None]  # fails the step, for a broken link
    view: View | None = None  # None for a backend's own copying in a sync
    # False for a thread such as a checkpoint's writer, whose calls fall into different rounds on each member.
    is_of_round: bool = True
    wait_until: Callable[[Callable[[], bool], "StepHandle"], None] = poll_until


class Channel(ABC):
    """One process group's way to its members, by one library.

    Attributes:
        backend_name: "gloo" or "nccl".
    """

    backend_name: str

    @abstractmethod
    def launch(self, requests: Sequence[Request], step: StepHandle) -> "CompletedWork":
        """Starts the requests together.

        It runs outside the library's lock, so the next build may start at any moment. It raises only for a
        wrong argument. A broken link goes to step.fail, here or in the work, which then counts as done.
        """

    @abstractmethod
    def close(self, *, abort: bool) -> None:
        """Frees what only this channel uses. With `abort`, work that is under way need not finish."""


class SubgroupChannel(Channel):
    """A channel that does not come with each view, and so must connect in each."""

    @abstractmethod
    def is_connected(self, view_epoch: int) -> bool: ...

    @abstractmethod
    def connect(self, ranks: Sequence[int], name: str, step: StepHandle) -> None:
        """Waits until it has met those ranks, or the step is over.

        They all give the same `name`, which no other connection of the round has.
        """


class Communicator(ABC):
    """The library on which the job's own group runs.

    Attributes:
        backend_name: "gloo" or "nccl".
        device: Where the tensors of regroup's own collectives must be.
    """

    backend_name: str
    device: torch.device

    @property
    @abstractmethod
    def backend(self) -> Backend | Builtin:
        """What the group joins with."""

    @abstractmethod
    def make_default_channel(self) -> Channel:
        """Gives a channel to all members, on the communicator that each view comes with."""

    @abstractmethod
    def make_subgroup_channel(self, backend_name: str) -> SubgroupChannel:
        """Raises Invalid if this job cannot have groups on that library."""

    @abstractmethod
    def enter_view(self, view_epoch: int) -> None:
        """Frees what earlier views have left. It runs before the first use of each view."""

    @abstractmethod
    def before_commit(self) -> None:
        """Waits for the round's work that the backend's own wait does not know."""

    @abstractmethod
    def finish_step(self) -> None:
        """Runs after each commit, also after an interrupted one.

        What the caller does next must come after the step's collectives, even if it never waited for them.
        """

    @abstractmethod
    def close(self) -> None:
        """Ends its threads, once the member has left."""

    def wait_until(self, has_ended: Callable[[], bool], step: StepHandle) -> None:
        """As poll_until, but so that the daemons see this member wait, and can tell who hangs."""
        poll_until(has_ended, step)


class CompletedWork(dist.Work):
    """A collective that has nothing left to wait for. It is also the base of those that have."""

    def __init__(self, output: Any) -> None:
        super().__init__()
        self._output = output

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def wait_on_host(self) -> None:
        """Unlike a wait on NCCL, this holds up the caller, until the work has ended or its step is over."""
        self.wait()

    def is_completed(self) -> bool:
        return True

    def result(self) -> list[torch.Tensor]:
        return tensors_in(self._output)

    def _source_rank(self) -> int:
        """PyTorch asks for it after a receive from any source."""
        return 0

    def get_future(self) -> "torch.futures.Future[Any]":
        """It waits at once, since nothing could interrupt a wait for the future."""
        self.wait()
        tensors = self.result()
        future = future_for(tensors)
        future.set_result(tensors)
        return future


def future_for(tensors: list[torch.Tensor]) -> "torch.futures.Future[Any]":
    """Makes a future that can hold these tensors, for which it must know their GPUs."""
    gpus = {tensor.device for tensor in tensors if not tensor.is_cpu}
    return torch.futures.Future(devices=list(gpus))


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Finds the tensors in nested lists and tuples."""
    if not isinstance(value, (list, tuple)):
        return [value] if isinstance(value, torch.Tensor) else []
    tensors = []
    for item in value:
        tensors += tensors_in(item)
    return tensors


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Applies a function to the tensors in nested lists and tuples, and gives nested lists."""
    if isinstance(value, list | tuple):
        return [map_tensors(function, item) for item in value]
    if isinstance(value, torch.Tensor):
        return function(value)
    return value
