"""A process group as PyTorch sees it. It lasts from view to view, and passes each call to a channel."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch import pytorch_private
from regroup.torch.coalescing import CoalescedWork
from regroup.torch.communicator import Channel, CompletedWork, Request, tensors_in
from regroup.torch.gloo_barrier import Deadline
from regroup.torch.gloo_group import idle_gloo
from regroup.torch.group_ranks import Everyone, GroupRanks
from regroup.torch.overloads import COMMUNICATING_METHODS, make_request

if TYPE_CHECKING:
    from regroup.torch.group_registry import GroupRegistry

# No tensor of a job lies on this type of device, so no call can reach a backend that is registered for it.
_UNUSED_DEVICE_TYPE = "fpga"


class ProcessGroupRegroup(dist.ProcessGroup):
    """It outlives every communicator, so DDP and scripts can keep it.

    Attributes:
        group_ranks: Its ranks.
        backend: The name that was asked for, such as "gloo" or "cpu:gloo,cuda:nccl".
        channels: By type of device.
        timeout: The caller's own, which only barriers on Gloo have. Otherwise PyTorch's default.
        is_set_up: Whether PyTorch has finished making it.
        is_destroyed: Whether it has been shut down.
    """

    def __init__(
        self,
        registry: GroupRegistry,
        group_ranks: GroupRanks,
        backend: str,
        channels: Mapping[str, Channel],
        timeout: timedelta,
    ) -> None:
        super().__init__(group_ranks.position, len(group_ranks.ranks))  # type: ignore[call-arg]
        self.group_ranks = group_ranks
        self.backend = backend
        self.channels = channels
        self.timeout = timeout
        self.is_set_up = False
        self.is_destroyed = False
        self._registry = registry
        self._name = ""
        self._store = dist.HashStore()
        self._coalesced: CoalescedWork | None = None  # while calls are collected to start together
        if self.getBackendName() == "gloo":  # for which DDP's logger takes a ProcessGroupGloo for granted
            pytorch_private.register_gloo(self, idle_gloo(), [_UNUSED_DEVICE_TYPE])

    @property
    def is_default(self) -> bool:
        return isinstance(self.group_ranks, Everyone)

    def usable_ranks(self) -> Sequence[int]:
        """Gives its ranks in the job, or raises Invalid if a change of those has ended it."""
        group_ranks = self._present_group_ranks()
        group_ranks.require_unchanged()
        return group_ranks.ranks

    def launch(self, method: str, *arguments: Any, **keywords: Any) -> dist.Work:
        """Is the body of each of the COMMUNICATING_METHODS."""
        request = make_request(method, arguments, keywords)
        if self._coalesced is None:
            return self._start([request])
        self._coalesced.requests.append(request)
        return self._start_if_complete(self._coalesced)

    def expect_coalesced_calls(self, count: int) -> None:
        """Holds back the next calls until so many have come, and then starts them together."""
        coalesced = self._begin_coalescing()
        coalesced.expected_count = len(coalesced.requests) + count

    def drop_open_batch(self) -> bool:
        """Returns whether there was one. An exception left it open, and it has swallowed every call since."""
        coalesced, self._coalesced = self._coalesced, None
        return coalesced is not None

    # PyTorch calls the methods from here to `abort`, under these names.

    def getRank(self) -> int:
        return self._present_group_ranks().position

    def getSize(self) -> int:
        return len(self._present_group_ranks().ranks)

    def getBackendName(self) -> str:
        return self.channels.get("cuda", next(iter(self.channels.values()))).backend_name

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def get_group_store(self) -> dist.Store:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    @property
    def _device_types(self) -> list[torch.device]:
        # From 2.15 on, a group that names a device while PyTorch sets it up gets a flight recorder, which
        # needs a backend of PyTorch's.
        if not self.is_set_up:
            return []
        return [torch.device(device_type) for device_type in self.channels]

    def _get_backend(self, device: torch.device) -> Any:
        channel = self.channels.get(torch.device(device).type)
        return _Backend(self, self.getBackendName() if channel is None else channel.backend_name)

    get_backend = _get_backend

    def _start_coalescing(self, device: torch.device) -> None:
        self._begin_coalescing().open_blocks += 1

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        if self._coalesced is None:
            raise Invalid("_end_coalescing was called without a start in this step")
        self._coalesced.open_blocks -= 1
        return self._start_if_complete(self._coalesced)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        if "cpu" not in self.channels:
            raise Invalid("monitored_barrier needs a group on Gloo")
        timeout = self.timeout if timeout is None else timeout
        deadline = Deadline(timeout, is_monitored=True, names_all=wait_all_ranks)
        self._registry.launch(self, self.channels["cpu"], [Request("barrier", (deadline,))]).wait()

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> ProcessGroupRegroup | None:
        """`ranks` are this group's. A member that is not among them gets None."""
        if self.rank() not in ranks:
            return None
        own_ranks = self.usable_ranks()
        backend = self.backend
        if device_types is not None:
            backend = ",".join(
                f"{each.type}:{self.channels[each.type].backend_name}" for each in device_types
            )
        part = self._registry.make_subgroup(
            [own_ranks[rank] for rank in ranks], backend, timeout or self.timeout
        )
        part.setGroupName(group_name or f"{self._name}:split:{ranks}")
        pytorch_private.set_group_description(part, group_desc or f"{self.group_desc}:split")
        part.is_set_up = True
        return part

    def shutdown(self) -> None:
        # After an exception this member may be the only one that stops, so nothing is waited for.
        self._registry.shut_down(self, abort=sys.exc_info()[1] is not None)

    def abort(self) -> None:
        self._registry.abort(self)

    def _present_group_ranks(self) -> GroupRanks:
        self._registry.rounds.numbering()  # which updates it
        return self.group_ranks

    def _begin_coalescing(self) -> CoalescedWork:
        if self._coalesced is None:
            self._coalesced = CoalescedWork()
        return self._coalesced

    def _start_if_complete(self, coalesced: CoalescedWork) -> CoalescedWork:
        if coalesced.has_all_requests:
            self._coalesced = None
            coalesced.work = self._start(coalesced.requests)
        return coalesced

    def _start(self, requests: Sequence[Request]) -> CompletedWork:
        if not requests:
            return CompletedWork([])
        channel = self._channel_for(requests[0])
        if channel.backend_name == "gloo":
            requests = [self._with_deadline(request) for request in requests]
        return self._registry.launch(self, channel, requests)

    def _channel_for(self, request: Request) -> Channel:
        """A channel says itself what is wrong with a tensor on a device that the group does not serve."""
        if len(self.channels) == 1:
            return next(iter(self.channels.values()))
        tensors = tensors_in(request.arguments)
        device = tensors[0].device if tensors else getattr(request.arguments[-1], "device", None)
        if device is None:
            return self.channels["cpu"]
        if device.type not in self.channels:
            raise Invalid(f"a group on {self.backend} has no {request.method} on the device {device}")
        return self.channels[device.type]

    def _with_deadline(self, request: Request) -> Request:
        """PyTorch's default timeout does not count, since a long phase may outlast it."""
        if request.method != "barrier":
            return request
        timeout = request.arguments[0].timeout
        if timeout < timedelta(0):  # which stands for none
            timeout = self.timeout
        if timeout != dist.default_pg_timeout:
            return Request("barrier", (Deadline(timeout),))
        plain: Any = dist.BarrierOptions()  # without that timeout, and without a GPU
        plain.asyncOp = request.arguments[0].asyncOp
        return Request("barrier", (plain,))


class _Backend:
    """What PyTorch gets where it asks a group for its backend, which is mostly to read what that supports."""

    supports_coalescing = True
    supports_shrinking = True
    supports_splitting = True
    supports_time_estimate = False
    options = None

    def __init__(self, group: ProcessGroupRegroup, name: str) -> None:
        self._group = group
        self._name = name

    def name(self) -> str:
        return self._name

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def shrink(self, excluded: list[int], flags: int, options: object) -> ProcessGroupRegroup:
        abort = flags == dist.distributed_c10d.SHRINK_ABORT
        return self._group._registry.shrink(self._group, excluded, abort=abort)

    def eager_connect_single_device(self, device: torch.device) -> None:
        """There is nothing to do, since a group connects as soon as it can."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """There is nothing to do, since only its own ranks take part in making a group."""

    def _set_sequence_number_for_group(self) -> None:
        """There is nothing to do, since only PyTorch's own backends use that number."""


def _forward_to_launch(method: str) -> Callable[..., dist.Work]:
    def forward(self: ProcessGroupRegroup, *arguments: Any, **keywords: Any) -> dist.Work:
        return self.launch(method, *arguments, **keywords)

    return forward


def _on_batch_isend_irecv(group: dist.ProcessGroup | None, count: int) -> None:
    if group is None:
        group = dist.group.WORLD
    if isinstance(group, ProcessGroupRegroup):
        group.expect_coalesced_calls(count)


for _method in COMMUNICATING_METHODS:
    if hasattr(dist.ProcessGroup, _method):
        setattr(ProcessGroupRegroup, _method, _forward_to_launch(_method))

pytorch_private.hook_batch_isend_irecv(_on_batch_isend_irecv)
