"""Which NCCL calls, made as one group, each of a process group's methods stands for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch.nccl_library import UINT8

Tensors: TypeAlias = Sequence[torch.Tensor]

_TYPES = {
    torch.int8: 0,
    torch.uint8: UINT8,
    torch.bool: UINT8,
    torch.int32: 2,
    torch.int64: 4,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
}
_OPERATIONS = ("SUM", "PRODUCT", "MAX", "MIN", "AVG")  # in NCCL's order


class Call(NamedTuple):
    """Its arguments are the tensors' addresses, the numbers, the communicator and the stream."""

    function: str
    tensors: tuple[torch.Tensor, ...]
    numbers: tuple[int, ...]


Calls: TypeAlias = Iterator[Call]


def _reduction(tensor: torch.Tensor, opts: Any) -> tuple[int, int, int]:
    """The count, the type and the operation."""
    asked = dist.ReduceOp.SUM if opts is None else opts.reduceOp
    name = next((name for name in _OPERATIONS if asked == getattr(dist.ReduceOp, name)), None)
    if name is None or tensor.dtype not in _TYPES or (tensor.dtype, name) == (torch.bool, "AVG"):
        raise Invalid(f"NCCL cannot reduce {tensor.dtype} by {name or 'that operation'}")
    if (tensor.dtype, name) == (torch.bool, "SUM"):
        name = "MAX"
    return tensor.numel(), _TYPES[tensor.dtype], _OPERATIONS.index(name)


def _require_fit(whole: torch.Tensor, part: torch.Tensor, parts: int) -> None:
    """NCCL sees only addresses, and would write past the end."""
    if whole.dtype != part.dtype or whole.numel() != parts * part.numel():
        raise Invalid(
            f"{whole.numel()} elements of {whole.dtype} are not {parts} times {part.numel()} of {part.dtype}"
        )


def other_member(peer: int, rank: int, size: int) -> int:
    if not 0 <= peer < size or peer == rank:
        raise Invalid(f"rank {peer} is no other member of {size}")
    return peer


class Planner:
    """Its public methods have the names and the arguments of PyTorch's."""

    def __init__(self, rank: int, size: int, barrier_operand: torch.Tensor) -> None:
        self._rank = rank
        self._size = size
        self._barrier_operand = barrier_operand

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Calls:
        for tensor in tensors:
            yield Call("ncclAllReduce", (tensor, tensor), _reduction(tensor, opts))

    def barrier(self, opts: Any = None) -> Calls:
        return self.allreduce([self._barrier_operand])

    def broadcast(self, tensors: Tensors, opts: Any) -> Calls:
        for tensor in tensors:
            yield Call("ncclBroadcast", (tensor, tensor), (tensor.nbytes, UINT8, self._member(opts.rootRank)))

    def reduce(self, tensors: Tensors, opts: Any) -> Calls:
        for tensor in tensors:
            yield Call(
                "ncclReduce", (tensor, tensor), (*_reduction(tensor, opts), self._member(opts.rootRank))
            )

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Calls:
        for parts, own in zip(outputs, inputs, strict=True):
            _require_fit(self._by_rank(parts)[self._rank], own, 1)
            for root, part in enumerate(parts):
                yield Call(
                    "ncclBroadcast", (own if root == self._rank else part, part), (part.nbytes, UINT8, root)
                )

    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Calls:
        _require_fit(output, own, self._size)
        yield Call("ncclAllGather", (own, output), (own.nbytes, UINT8))

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Calls:
        for own, parts in zip(outputs, inputs, strict=True):
            _require_fit(self._by_rank(parts)[self._rank], own, 1)
            for root, part in enumerate(parts):
                yield Call(
                    "ncclReduce", (part, own if root == self._rank else part), (*_reduction(part, opts), root)
                )

    def reduce_scatter_single(self, own: torch.Tensor, whole: torch.Tensor, opts: Any = None) -> Calls:
        _require_fit(whole, own, self._size)
        yield Call("ncclReduceScatter", (whole, own), _reduction(own, opts))

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Calls:
        for tensor in tensors:
            yield Call("ncclSend", (tensor,), (tensor.nbytes, UINT8, self._other(peer)))

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Calls:
        for tensor in tensors:
            yield Call("ncclRecv", (tensor,), (tensor.nbytes, UINT8, self._other(peer)))

    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single

    def _by_rank(self, parts: Tensors) -> Tensors:
        if len(parts) != self._size:
            raise Invalid(f"{len(parts)} tensors were given for {self._size} members")
        return parts

    def _member(self, rank: int) -> int:
        if not 0 <= rank < self._size:
            raise Invalid(f"rank {rank} is no member of {self._size}")
        return rank

    def _other(self, peer: int) -> int:
        return other_member(peer, self._rank, self._size)
