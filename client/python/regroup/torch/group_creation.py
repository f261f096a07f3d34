"""Has PyTorch take every process group from the job, while there is one.

A group of PyTorch's own would go around regroup, and so wait for a dead member for ever.
"""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch import pytorch_private
from regroup.torch.backend_names import backends_by_device
from regroup.torch.group_registry import GroupRegistry
from regroup.torch.process_group import ProcessGroupRegroup

_REGISTERED_NAME = "regroup"
_NAMES_FOR_THE_JOBS_BACKEND = (_REGISTERED_NAME, "undefined")
_NAME_THAT_NEVER_COMMUNICATES = "fake"


class _Served:
    """The job whose groups PyTorch makes."""

    registry: GroupRegistry | None = None
    backend = ""


class _Awaited(threading.local):
    """PyTorch makes a group only through a registered function, which finds here what to do."""

    make: Callable[[], ProcessGroupRegroup] | None = None


_served = _Served()
_awaited = _Awaited()


def prepare_pytorch() -> None:
    """It can take seconds, so call it before the join, when nobody waits for this member yet."""
    dist.Backend.register_backend(_REGISTERED_NAME, _hand_to_pytorch, devices=["cpu", "cuda"])
    pytorch_private.mend_compiled_all_gather()
    pytorch_private.mend_ddp_join()
    pytorch_private.mend_tracing_of(ProcessGroupRegroup)


def serve(registry: GroupRegistry, backend: str) -> None:
    """`backend` is the job's own, for groups that name none."""
    _served.registry = registry
    _served.backend = backend


def stop_serving() -> None:
    _served.registry = None


def create_default_group(rank: int, size: int, bound_device: torch.device | None) -> ProcessGroupRegroup:
    """The members have met through the daemons, so PyTorch is given a store that only this process sees."""
    dist.init_process_group(_served.backend, store=dist.HashStore(), rank=rank, world_size=size)
    group = dist.group.WORLD
    assert isinstance(group, ProcessGroupRegroup)
    if bound_device is not None:
        group.bound_device_id = bound_device
    return group


def _create_group(
    stock: Callable[..., tuple[Any, Any]],
    size: int,
    rank: int | None,
    ranks: list[int],
    backend: str,
    *arguments: Any,
    **keywords: Any,
) -> tuple[Any, Any]:
    """The default group comes with no `ranks`."""
    registry = _served.registry
    if registry is None or backend == _NAME_THAT_NEVER_COMMUNICATES:
        return stock(size, rank, ranks, backend, *arguments, **keywords)
    if backend in _NAMES_FOR_THE_JOBS_BACKEND:
        backend = _served.backend
    backends_by_device(backend)  # so that a wrong name raises also where this member is not in the group
    timeout: timedelta = keywords["timeout"]

    def make() -> ProcessGroupRegroup:
        if ranks:
            return registry.make_subgroup(ranks, backend, timeout)
        own = registry.rounds.numbering()
        if (rank, size) != (own.rank, own.size):
            raise Invalid(f"this member is rank {own.rank} of {own.size}, and not rank {rank} of {size}")
        return registry.make_default_group(backend, timeout)

    _awaited.make = make
    try:
        group, store = stock(size, rank, ranks, _REGISTERED_NAME, *arguments, **keywords)
    finally:
        _awaited.make = None
    if isinstance(group, ProcessGroupRegroup) and not group.is_set_up:
        group.is_set_up = True
        pytorch_private.set_backend_name(group, backend)  # on which frameworks switch
        if keywords.get("device_id") is not None:
            group.bound_device_id = keywords["device_id"]
    return group, store


def _hand_to_pytorch(*_: object) -> ProcessGroupRegroup:
    if _awaited.make is None:
        raise Invalid("call regroup.torch.init_process_group first")
    return _awaited.make()


def _skip_barrier_if_serving(stock: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
    """No other member sees PyTorch's store, and connecting is a barrier already."""
    if _served.registry is None:
        stock(*arguments, **keywords)


pytorch_private.wrap_group_creation(_create_group)
pytorch_private.wrap_barrier_after_creation(_skip_barrier_if_serving)
pytorch_private.wrap_end_of_shrink(lambda shrunk: shrunk if isinstance(shrunk, ProcessGroupRegroup) else None)
