"""Describes a process group's calls, so that members whose calls do not match can be found.

A description has only what is the same on every member of a right program.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

from regroup.torch.communicator import Request, tensors_in

POINT_TO_POINT_METHODS = ("send", "recv", "recv_anysource")
ALL_TO_ALL_METHODS = ("alltoall", "alltoall_base", "all_to_all_single")
# These have the same size on every member in their first argument. The others have it in their second.
_SIZED_BY_OUTPUT = ("allreduce", "allreduce_coalesced", "broadcast", "reduce", "scatter")
# By the first of these words that is part of the method's name, without its underscores.
_PROFILER_NAMES = {
    "allgather": "all_gather",
    "allreduce": "all_reduce",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "recvanysource": "recvAnySource",
} | {word: word for word in ("barrier", "broadcast", "gather", "recv", "reduce", "scatter", "send")}


def describe_call(request: Request) -> str | None:
    """Gives a text such as "allreduce(4 float32, sum)", or None for a send or a receive."""
    method, arguments = request
    if method in POINT_TO_POINT_METHODS:
        return None
    if method == "barrier":
        return "barrier()"
    if method in ALL_TO_ALL_METHODS:  # whose sizes may differ by rank: see all_to_all_balance
        return "alltoall()"

    options = arguments[-1]
    sized_argument = arguments[0] if method in _SIZED_BY_OUTPUT else arguments[1]
    tensors = tensors_in(sized_argument)
    if "reduce" in method:
        details = [_describe_elements(tensors), _describe_reduction(options)]
    else:
        total_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        details = [f"{total_bytes} bytes"]
    if hasattr(options, "rootRank"):
        details.append(f"root {options.rootRank}")
    return f"{method.strip('_')}({', '.join(details)})"


def _describe_elements(tensors: Sequence[torch.Tensor]) -> str:
    type_names = set()
    for tensor in tensors:
        name = str(tensor.dtype).removeprefix("torch.")
        if tensor.is_sparse:
            name = f"sparse {name}"
        type_names.add(name)
    count = sum(tensor.numel() for tensor in tensors)
    return f"{count} {' and '.join(sorted(type_names))}"


def _describe_reduction(options: Any) -> str:
    if not hasattr(options, "reduceOp"):
        return "sum"
    return str(options.reduceOp.op.name).lower()


def profiler_event_of(backend_name: str, request: Request) -> tuple[str, list[torch.Tensor]]:
    """Gives the name and the inputs that the call has in a profile of PyTorch's own backend."""
    method = request.method.replace("_", "")
    name = next(name for word, name in _PROFILER_NAMES.items() if word in method)
    is_in_place = name in ("all_reduce", "barrier", "broadcast", "reduce", "send", "recv", "recvAnySource")
    inputs = tensors_in(request.arguments[0 if is_in_place else 1])
    if name == "all_reduce" and inputs and inputs[0].is_sparse:
        name = "sparse_all_reduce"
    return f"{backend_name}:{name}", inputs


def all_to_all_balance(request: Request, rank: int, size: int) -> int:
    """Gives one number by which the members can check all the sizes of an all-to-all. Other calls give 0.

    Each part's sender adds a hash of its size, and its receiver subtracts that of the size that it expects.
    So the ranks' numbers add up to 0 if all the parts fit.
    """
    if request.method not in ALL_TO_ALL_METHODS:
        return 0
    outputs, inputs, *rest = request.arguments
    output_rows: Sequence[int] = ()
    input_rows: Sequence[int] = ()
    if isinstance(inputs, torch.Tensor):
        output_rows, input_rows = rest[:2]

    balance = 0
    for peer, nbytes in enumerate(_part_sizes(inputs, input_rows, size)):
        balance += _hash_of_part(rank, peer, nbytes)
    for peer, nbytes in enumerate(_part_sizes(outputs, output_rows, size)):
        balance -= _hash_of_part(peer, rank, nbytes)
    return balance


def _part_sizes(whole: torch.Tensor | Sequence[torch.Tensor], rows: Sequence[int], size: int) -> list[int]:
    """Gives the bytes for each peer. A tensor is divided by `rows`, or evenly if there are none."""
    if not isinstance(whole, torch.Tensor):
        return [part.nbytes for part in whole]
    if not rows:
        return [whole.nbytes // size] * size
    row_bytes = whole.nbytes // max(len(whole), 1)
    return [row_bytes * count for count in rows]


def _hash_of_part(sender: int, receiver: int, nbytes: int) -> int:
    """It has 40 bits, so that a member's sum fits an int64."""
    digest = hashlib.blake2s(f"{sender} {receiver} {nbytes}".encode(), digest_size=5).digest()
    return int.from_bytes(digest, "little")
