"""Reads the given objects, and plans where each of their tensors goes in a copy."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from regroup.errors import Invalid
from regroup.torch.hashing import checksum
from regroup.torch.host_buffer import HEADER_BYTES, HostBuffer, aligned
from regroup.torch.packing import Stateful, pickle_outline
from regroup.torch.records import TensorRecord, bytes_of, dump_records, memory_order_of
from regroup.torch.restart import internals
from regroup.torch.restart.given import Given, OptimizerState
from regroup.torch.restart.placements import Replicas, divide_among_replicas, own_share

# Each replica keeps all of a tensor that is smaller, such as a count of steps, which saves it a broadcast.
_SHARED_BYTES_MIN = 256
_TINY_BYTES_MAX = 8  # such as the count of steps that a fused optimizer has for each parameter
_TYPES_WITH_A_FUSED_NORM = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Reading(NamedTuple):
    """The state of the given objects. Its tensors are the objects' own."""

    outlines: list[bytes]  # for each part
    tensors: list[torch.Tensor]  # each once, even if it has several names
    parts: list[int]  # for each tensor, the first part that has it


def read_state(parts: Sequence[Stateful]) -> Reading:
    reading = Reading([], [], [])
    index_by_id: dict[int, int] = {}

    def index_of(tensor: torch.Tensor) -> int:
        if id(tensor) not in index_by_id:
            index_by_id[id(tensor)] = len(reading.tensors)
            reading.tensors.append(tensor)
            reading.parts.append(len(reading.outlines))
        return index_by_id[id(tensor)]

    for part in parts:
        reading.outlines.append(pickle_outline(part.state_dict(), index_of))
    return reading


def replicas_of(record: TensorRecord, given: Given) -> Replicas:
    """The groups among whose ranks the tensor is divided in the copies."""
    if not record.is_shared:
        return ()
    if record.distribution is not None:
        return given.anchors.find(record.distribution).replicas
    assert record.ddp is not None
    return (given.ddps[record.ddp].process_group,)


class Fingerprint:
    """An int64 on the device that depends on all the values of some tensors."""

    def __init__(self, tensors: Sequence[torch.Tensor], device: torch.device) -> None:
        self._device = device
        # A fused norm takes a few kernels for any number of tensors that are alike.
        self._alike: dict[tuple[int, torch.dtype], list[torch.Tensor]] = defaultdict(list)
        self._others = []
        for tensor in tensors:
            if tensor.numel() == 0:
                continue
            if tensor.is_cuda and tensor.dtype in _TYPES_WITH_A_FUSED_NORM:
                self._alike[tensor.get_device(), tensor.dtype].append(tensor)
            else:
                self._others.append(tensor)

    def take(self) -> torch.Tensor:
        """Of the values at this point of the current stream. It does not wait for a GPU."""
        sums = [torch.zeros((), dtype=torch.int64, device=self._device)]
        sums += [checksum(tensor).to(self._device) for tensor in self._others]
        with torch.no_grad():
            for alike in self._alike.values():
                norms = torch.stack(list(internals.sums_of_magnitudes(alike)))
                sums.append(norms.view(torch.int64).sum().to(self._device))
        return torch.stack(sums).sum()


def fingerprint(tensors: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
    return Fingerprint(tensors, device).take()


class CopyPlan:
    """Serves from step to step, for as long as the tensors keep their form.

    Attributes:
        shares_replicas: Whether a rank keeps only its share of a replicated tensor.
        records: For each tensor of the reading.
        size: Of the buffer that a copy needs.
        kept: The indices of the tensors of which this rank keeps any bytes.
        changed_by_optimizers: Those of them that as a rule stay as they are until an optimizer steps.
        by_replicas: The indices of the tensors that are divided, for each set of replicas.
    """

    def __init__(self, reading: Reading, given: Given, size: int, *, shares_replicas: bool) -> None:
        self.shares_replicas = shares_replicas
        self._form = _form_of(reading)
        records = _describe(reading, given, size, shares_replicas)
        replicas = [replicas_of(record, given) for record in records]
        shares = divide_among_replicas(records, replicas)

        self.records: list[TensorRecord] = []
        self.size = HEADER_BYTES
        self.by_replicas: dict[Replicas, list[int]] = defaultdict(list)
        for index, record in enumerate(records):
            _, start, stop = own_share(shares[index], replicas[index])
            self.records.append(record._replace(start=start, stop=stop, position=self.size))
            self.size += aligned(stop - start)
            if replicas[index]:
                self.by_replicas[replicas[index]].append(index)
        self.pickled_records = dump_records(self.records)

        self.kept = [index for index, record in enumerate(self.records) if record.stop > record.start]
        self.changed_by_optimizers = {
            index for index in self.kept if _is_changed_by_optimizers(reading, given, index)
        }
        self._views: dict[int, tuple[int, torch.Tensor]] = {}  # a tensor's address, and its kept bytes

    def fits(self, reading: Reading) -> bool:
        return self._form == _form_of(reading)

    def source(self, reading: Reading, index: int) -> torch.Tensor:
        """Gives the bytes of a tensor that this rank keeps."""
        local = internals.local_tensor(reading.tensors[index])
        address, view = self._views.get(index, (None, None))
        if view is not None and address == local.data_ptr():
            return view
        record = self.records[index]
        whole = bytes_of(local, record.order)
        view = whole[record.start : record.stop]
        # Keeping the view keeps the memory, so only what lasts anyway is kept, or is tiny.
        may_keep = index in self.changed_by_optimizers or local.untyped_storage().nbytes() <= _TINY_BYTES_MAX
        if may_keep and whole.data_ptr() == local.data_ptr():
            self._views[index] = (local.data_ptr(), view)
        return view

    def destinations(self, buffer: HostBuffer) -> list[torch.Tensor]:
        """Gives each tensor's slice of this buffer."""
        if buffer.cached_slices[0] is not self.pickled_records:
            slices = [
                buffer.bytes[record.position : record.position + record.stop - record.start]
                for record in self.records
            ]
            buffer.cached_slices = (self.pickled_records, slices)
        return buffer.cached_slices[1]


def _form_of(reading: Reading) -> object:
    forms = []
    for tensor in reading.tensors:
        local = internals.local_tensor(tensor)
        placements = tensor.placements if isinstance(tensor, DTensor) else None
        forms.append((local.shape, local.stride(), local.dtype, local.device, placements))
    return reading.parts, forms


def _is_changed_by_optimizers(reading: Reading, given: Given, index: int) -> bool:
    tensor = reading.tensors[index]
    is_optimizers = isinstance(given.parts[reading.parts[index]], OptimizerState)
    # A single number may be a learning rate, which a script sets at any time.
    return isinstance(tensor, nn.Parameter) or (is_optimizers and tensor.dim() > 0)


def _describe(reading: Reading, given: Given, size: int, shares_replicas: bool) -> list[TensorRecord]:
    ddp_by_tensor = given.ddp_by_tensor()
    statistics = given.statistics()
    records = []
    for tensor, part in zip(reading.tensors, reading.parts, strict=True):
        local = internals.local_tensor(tensor)
        _require_plain_memory(local, given.titles[part])
        distribution = None
        ddp = None
        is_global = False
        first_rank = None
        if isinstance(tensor, DTensor):
            distribution = given.anchors.describe(tensor, given.titles[part])
            is_global = tensor.device_mesh.size() == size
            if distribution.offset is not None:
                first_rank = given.anchors.first_rank_of(tensor.device_mesh)
        elif shares_replicas and id(tensor) in ddp_by_tensor:
            ddp = ddp_by_tensor[id(tensor)]
            is_global = given.ddps[ddp].process_group.size() == size
            first_rank = dist.get_global_rank(given.ddps[ddp].process_group, 0)
        may_have_replicas = distribution is not None or ddp is not None
        # Which gradients exist may differ between the replicas.
        is_gradient = given.parts[part] is given.gradients
        is_shared = (
            shares_replicas and may_have_replicas and not is_gradient and tensor.nbytes >= _SHARED_BYTES_MIN
        )
        records.append(
            TensorRecord(
                shape=tuple(local.shape),
                dtype=local.dtype,
                is_cuda=local.is_cuda,
                order=memory_order_of(local),
                distribution=distribution,
                ddp=ddp,
                is_statistic=id(tensor) in statistics,
                is_shared=is_shared,
                is_global=is_global,
                first_rank=first_rank,
            )
        )
    return records


def _require_plain_memory(tensor: torch.Tensor, title: str) -> None:
    if hasattr(tensor, "__tensor_flatten__") or tensor.is_quantized or tensor.is_nested:
        raise Invalid(
            f"{title} has a {type(tensor).__name__} that is no plain array, which Steps cannot copy"
        )
    if not tensor.is_cpu and not tensor.is_cuda:
        raise Invalid(f"{title} has a tensor on the device {tensor.device}, which Steps cannot copy")
