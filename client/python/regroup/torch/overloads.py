"""Brings the several forms in which ProcessGroup takes each call into one."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from regroup.torch.calls import POINT_TO_POINT_METHODS
from regroup.torch.communicator import Request

# Some of these methods are other names for one, and no version of PyTorch has all.
_METHODS_BY_OPTIONS = {
    "AllgatherOptions": """
        _allgather_base all_gather_single all_gather_single_coalesced allgather allgather_coalesced
        allgather_into_tensor_coalesced
    """,
    "AllreduceCoalescedOptions": "allreduce_coalesced",
    "AllreduceOptions": "allreduce",
    "AllToAllOptions": "all_to_all_single alltoall alltoall_base",
    "BarrierOptions": "barrier",
    "BroadcastOptions": "broadcast",
    "GatherOptions": "gather gather_into_tensor gather_single",
    "ReduceOptions": "reduce",
    "ReduceScatterOptions": """
        _reduce_scatter_base reduce_scatter reduce_scatter_single reduce_scatter_single_coalesced
        reduce_scatter_tensor_coalesced
    """,
    "ScatterOptions": "scatter",
}
_OPTIONS_OF_METHOD = {
    method: getattr(distributed_c10d, options)
    for options, methods in _METHODS_BY_OPTIONS.items()
    for method in methods.split()
}
COMMUNICATING_METHODS = (*_OPTIONS_OF_METHOD, *POINT_TO_POINT_METHODS)

# These take a list for each argument, and also have a short form that takes each list's only element.
_HAVE_SHORT_FORM = ("allgather", "allreduce", "broadcast", "gather", "reduce", "reduce_scatter", "scatter")
_DATA_TYPES = (list, tuple, torch.Tensor)


def make_request(method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Request:
    """Gives the long form of a call, with no keywords."""
    values = list(arguments)
    if keywords:
        values += (keywords[name] for name in sorted(keywords, key=_position_of_keyword))
    if method in POINT_TO_POINT_METHODS:
        return Request(method, tuple(values))

    data = [value for value in values if isinstance(value, _DATA_TYPES)]
    if method in _HAVE_SHORT_FORM and any(isinstance(value, torch.Tensor) for value in data):
        data = [_in_list(value) for value in data]
    return Request(method, (*data, _options_from(method, values)))


def _position_of_keyword(name: str) -> tuple[bool, bool, bool, bool]:
    """Tensors come before sizes and ranks, outputs before inputs, and a tag last."""
    return name == "tag", name.endswith("Rank"), "split" in name, name.startswith("input")


def _in_list(value: Any) -> list[Any]:
    """Only the root of a gather or a scatter has parts, and the others give an empty list."""
    is_empty_list = not isinstance(value, torch.Tensor) and not value
    return [] if is_empty_list else [value]


def _options_from(method: str, values: list[Any]) -> Any:
    """A call has its options as one object, or as some of a reduction, a root and a timeout."""
    options_type = _OPTIONS_OF_METHOD[method]
    if values and isinstance(values[-1], options_type):
        return values[-1]
    options = options_type()
    for value in values:
        if isinstance(value, dist.ReduceOp | dist.ReduceOp.RedOpType):
            options.reduceOp = value
        elif isinstance(value, int):
            options.rootRank = value
        elif isinstance(value, timedelta) and method == "barrier":  # regroup's own limits serve the rest
            options.timeout = value
    return options
