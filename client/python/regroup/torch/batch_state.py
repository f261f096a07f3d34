"""The state of a job under `Batches`, as the parts of a checkpoint. The names of their details are stored."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from regroup.errors import Invalid
from regroup.torch.checkpoint.folder import Summary
from regroup.torch.checkpoint.part import Identity, Part, read_part
from regroup.torch.checkpoint.settings import stock_names_of
from regroup.torch.hashing import stable_hash
from regroup.torch.host_buffer import HEADER_BYTES, HostBuffer, aligned
from regroup.torch.packing import Stateful, describe_non_data, pickle_outline, unpickle_outline
from regroup.torch.position import LoopPosition
from regroup.torch.records import (
    TensorIndex,
    TensorRecord,
    bytes_of,
    empty_for,
    memory_order_of,
    named_leaves,
    read_outline,
)
from regroup.torch.saved_state import SMALL_BYTES
from regroup.torch.state import State
from regroup.torch.training_objects import TrainingObjects

_SAMPLE_BYTES = 256


class Stored(NamedTuple):
    """A whole checkpoint, in host memory."""

    path: Path
    step: int
    outlines: list[bytes]
    records: list[TensorRecord]
    tensors: list[torch.Tensor]
    details: dict[str, Any]
    has_own_rngs: bool  # whether the random states in it are those that this rank had at its position


def read_checkpoint(path: Path, summary: Summary, rank: int, size: int) -> Stored:
    """Reads every part, one at a time."""
    part = read_part(path, summary, 0)
    tensors = [empty_for(record, torch.device("cpu")) for record in part.records]
    has_own_rngs = summary.parts == size and part.details["loop"]["rngs"] is not None
    stored = Stored(path, summary.step, part.outlines, part.records, tensors, part.details, has_own_rngs)
    for number in range(summary.parts):
        if number > 0:
            part = read_part(path, summary, number)
        for tensor, record in zip(tensors, part.records, strict=True):
            kept = part.buffer.bytes[record.position : record.position + record.stop - record.start]
            bytes_of(tensor, record.order)[record.start : record.stop].copy_(kept)
        if number == rank and has_own_rngs:
            stored.details["loop"]["rngs"].update(part.details["own_rngs"])
    return stored


class BatchState:
    def __init__(
        self,
        objects: TrainingObjects,
        loop: Stateful,
        *,
        structure: Stateful,
        bookkeeping: Sequence[Stateful],
    ) -> None:
        """`loop` is the Batches. The structure is loaded before the given objects, the bookkeeping after."""
        self._loop = loop
        self._optimizers = objects.optimizers
        self._items = [structure, *objects.given, *bookkeeping]
        self._titles = [type(item).__name__ for item in objects.given]
        names = stock_names_of(objects.given)
        self._listed: dict[str, tuple[int, str | None]] = {
            name: (index, None) for index, name in enumerate(names, start=1)
        }
        self._buffer: HostBuffer | None = None

    def capture(self, identity: Identity, position: LoopPosition, *, is_exact: bool) -> Part:
        """Copies this member's share into host memory, over that of the previous call."""
        outlines, tensors = self._read()
        records = _divide([_describe(tensor) for tensor in tensors], identity.number, identity.parts)
        size = max([HEADER_BYTES, *(each.position + each.stop - each.start for each in records)])
        if self._buffer is None or len(self._buffer) < size:
            self._buffer = None  # first, so that both never exist at once
            self._buffer = HostBuffer(size)
            if any(record.is_cuda for record in records):
                self._buffer.pin()
        assert not self._buffer.is_being_written
        for tensor, record in zip(tensors, records, strict=True):
            if record.stop > record.start:
                room = self._buffer.bytes[record.position : record.position + record.stop - record.start]
                room.copy_(bytes_of(tensor, record.order)[record.start : record.stop])

        loop = self._loop.state_dict() | {"place": list(position.to_numbers()), "is_exact": is_exact}
        own_rngs = {}
        if loop["rngs"] is not None:
            own_rngs = {name: loop["rngs"][name] for name in ("writer", "writers_states")}
            if not is_exact:  # no code runs between the commit that they are from and that position
                loop["rngs"]["after_commit"] = loop["place"]
        layout = stable_hash([(each.shape, each.dtype, each.order) for each in records], _names_in(outlines))
        details = {"titles": self._titles, "layout": layout, "own_rngs": own_rngs}
        if identity.number == 0:  # since it has a row for every member
            details["loop"] = loop
        return Part(identity, outlines, records, self._buffer, self._listed, details)

    def load(self, stored: Stored) -> None:
        if stored.details["titles"] != self._titles:
            given, saved = ", ".join(self._titles), ", ".join(stored.details["titles"])
            raise Invalid(f"Batches is given [{given}], and the checkpoint has [{saved}]")
        self._loop.load_state_dict(stored.details["loop"])

        def on_its_device(index: int) -> torch.Tensor:
            return stored.tensors[index].cuda() if stored.records[index].is_cuda else stored.tensors[index]

        for item, outline in zip(self._items, stored.outlines, strict=True):
            # A module copies from the host to wherever it lives, while a State may keep what it is given.
            tensor_for = on_its_device if isinstance(item, State) else stored.tensors.__getitem__
            item.load_state_dict(unpickle_outline(outline, tensor_for))

    def sample_parameters(self) -> torch.Tensor:
        """Gives the bytes of a few values of the last one that is trained. It does not wait for a GPU."""
        for optimizer in self._optimizers:
            for parameter in reversed(optimizer.param_groups[0]["params"]):
                if parameter.requires_grad and parameter.is_contiguous():
                    return bytes_of(parameter, None)[:_SAMPLE_BYTES].clone()
        return torch.empty(0)

    def _read(self) -> tuple[list[bytes], list[torch.Tensor]]:
        """Each tensor is listed once, although every state_dict makes a new object of a tied weight."""
        tensors: list[torch.Tensor] = []
        index_by_memory: dict[object, int] = {}

        def index_of(tensor: torch.Tensor) -> int:
            memory = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
            key = (memory, tensor.is_conj(), tensor.is_neg()) if tensor.numel() > 0 else object()
            if key not in index_by_memory:
                index_by_memory[key] = len(tensors)
                tensors.append(tensor)
            return index_by_memory[key]

        outlines = []
        for item in self._items:
            try:
                outlines.append(pickle_outline(item.state_dict(), index_of))
                read_outline(outlines[-1])  # a checkpoint that cannot be loaded must not replace one that can
            except (pickle.PickleError, AttributeError, TypeError) as error:
                raise Invalid(describe_non_data(f"the state of the {type(item).__name__}", error)) from error
        return outlines, tensors


def _names_in(outlines: Sequence[bytes]) -> list[tuple[str, int]]:
    """Which tensor stands where. Two members may have filled a dict in different orders."""
    leaves = named_leaves([read_outline(outline) for outline in outlines])
    return [(name, value.number) for name, value in leaves if isinstance(value, TensorIndex)]


def _describe(tensor: torch.Tensor) -> TensorRecord:
    return TensorRecord(
        shape=tuple(tensor.shape),
        dtype=tensor.dtype,
        is_cuda=tensor.is_cuda,
        order=memory_order_of(tensor),
        distribution=None,
        ddp=None,
        is_statistic=False,
        is_shared=True,
        is_global=True,
        first_rank=0,
    )


def _divide(records: list[TensorRecord], number: int, parts: int) -> list[TensorRecord]:
    """Lays the large tensors end to end, and cuts that row into equal lengths.

    The small ones all go into the first part, since a buffer that is not broadcast may differ between ranks.
    """
    row_bytes = sum(aligned(record.nbytes) for record in records if record.nbytes > SMALL_BYTES)
    length = aligned(-(-row_bytes // parts))
    divided = []
    tensor_start = 0
    position = HEADER_BYTES
    for record in records:
        if record.nbytes > SMALL_BYTES:
            start = min(max(number * length - tensor_start, 0), record.nbytes)
            stop = min(max((number + 1) * length - tensor_start, 0), record.nbytes)
            tensor_start += aligned(record.nbytes)
        else:
            start = 0
            stop = record.nbytes if number == 0 else 0
        divided.append(record._replace(start=start, stop=stop, position=position))
        position += aligned(stop - start)
    return divided
