"""What a copy says of each of its tensors, and how a tensor is laid out as bytes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from regroup.torch.packing import dump_data, load_data, unpickle_outline


class Distribution(NamedTuple):
    """How a DTensor is spread over its mesh. No mesh outlives a call, so a parameter stands for it.

    The names of the fields are stored in checkpoints, as are those of a TensorRecord.
    """

    anchor: int  # the index of a DTensor on the same mesh, among those of the modules and optimizers
    placements: list[tuple[str, Any]] | None  # None if they are the anchor's
    shape: tuple[int, ...]  # of the whole
    stride: tuple[int, ...]  # of the whole
    offset: tuple[int, ...] | None  # of this rank's part within the whole; None if it is a partial value


class TensorRecord(NamedTuple):
    """One rank's tensor, or its part of a DTensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_cuda: bool
    order: tuple[int, ...] | None  # of the dimensions in memory, the outermost first; None for the usual one
    distribution: Distribution | None
    ddp: int | None  # the index of the DistributedDataParallel that keeps it equal on its ranks
    is_statistic: bool  # a buffer that differs by rank, and of which any rank's will do at another size
    is_shared: bool  # each of its replicas keeps only a part
    is_global: bool  # a mesh or a DDP over all ranks proves that the job has one such tensor
    first_rank: int | None  # of those that have the whole tensor between them; None if it is this rank's own
    start: int = 0  # the first of its bytes that this copy has
    stop: int = 0
    position: int = 0  # of those bytes in the copy's buffer

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return self.shape if self.distribution is None else self.distribution.shape

    @property
    def offset(self) -> tuple[int, ...]:
        """Of this rank's part within the whole."""
        if self.distribution is None or self.distribution.offset is None:
            return (0,) * len(self.shape)
        return self.distribution.offset


class TensorIndex(NamedTuple):
    """Stands for a tensor, in a state that is looked at and not loaded."""

    number: int


def dump_records(records: list[TensorRecord]) -> bytes:
    """As plain tuples, since a pickle may name no class of ours."""
    plain = []
    for record in records:
        distribution: Any = record.distribution and tuple(record.distribution)
        plain.append(tuple(record._replace(distribution=distribution)))
    return dump_data(plain)


def load_records(pickled: bytes) -> list[TensorRecord]:
    records = []
    for fields in load_data(pickled):
        record = TensorRecord(*fields)
        if record.distribution is not None:
            record = record._replace(distribution=Distribution(*record.distribution))
        records.append(record)
    return records


def read_outline(outline: bytes) -> Any:
    """Gives an object's state, with a TensorIndex for each tensor."""
    return unpickle_outline(outline, TensorIndex, rebuilds_sparse=False)


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Goes through nested dicts, lists and tuples, and names each value by its path, as `state.0.step`."""
    items: Any
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list | tuple) and not isinstance(value, TensorIndex):
        items = enumerate(value)
    else:
        yield name, value
        return
    for key, item in items:
        yield from named_leaves(item, f"{name}.{key}" if name else str(key))


def memory_order_of(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """It is kept since a fused optimizer needs its state in the order of its parameter, as channels-last."""
    if tensor.is_contiguous():
        return None
    return tuple(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def bytes_of(tensor: torch.Tensor, order: tuple[int, ...] | None) -> torch.Tensor:
    """Gives a tensor as one row of bytes. That is a view of it, unless it has gaps or is a lazy conjugate."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if order is not None:
        tensor = tensor.permute(order)
    # A tensor of one element or none counts as contiguous with any strides, which `view` would refuse.
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)


def empty_for(record: TensorRecord, device: torch.device) -> torch.Tensor:
    """Makes a tensor of the record's form, of which `bytes_of` gives a view."""
    order = record.order or range(len(record.shape))
    return torch.empty_permuted(record.shape, list(order), dtype=record.dtype, device=device)
