"""Loads the safe copies into the given objects. All members do so together."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch.distributed.tensor import DTensor

from regroup.errors import Invalid
from regroup.torch.host_buffer import empty_on_host, is_plain_memory
from regroup.torch.packing import unpickle_outline
from regroup.torch.records import TensorIndex, TensorRecord, bytes_of, empty_for, read_outline
from regroup.torch.restart import internals
from regroup.torch.restart.capture import replicas_of
from regroup.torch.restart.given import Given, ModuleState, OptimizerState
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.restart.placements import Share, divide_among_replicas, gather_shares, own_share


class Source(Protocol):
    """Where this rank's shares come from.

    Attributes:
        manifest: That of the copy whose plain values this rank takes.
        next_step: Of the same copy.
        records: The form that each tensor is to have on this rank.
    """

    manifest: Manifest
    next_step: bytes
    records: list[TensorRecord]

    def prepare(self, own_shares: Sequence[Share]) -> None:
        """Is told which bytes of each tensor this rank must get."""

    def fill(self, index: int, tensor: torch.Tensor) -> None:
        """Writes at least those bytes."""


class OwnCopy:
    """The source while the group has the size at which the copies were made."""

    def __init__(self, copy: HostCopy) -> None:
        self._copy = copy
        self.manifest = copy.manifest
        self.next_step = copy.next_step
        self.records = copy.records

    def prepare(self, own_shares: Sequence[Share]) -> None:
        for record, share in zip(self.records, own_shares, strict=True):
            if (share.start, share.stop) != (record.start, record.stop):
                raise Invalid("the function has made other meshes or groups than when the copy was made")

    def fill(self, index: int, tensor: torch.Tensor) -> None:
        record = self.records[index]
        bytes_of(tensor, record.order)[record.start : record.stop].copy_(self._copy.kept_bytes(record))


def require_same_objects(manifest: Manifest, given: Given) -> None:
    if manifest.titles != given.titles:
        raise Invalid(
            f"Steps is given [{', '.join(given.titles[:-2])}], and the copy of the state is of "
            f"[{', '.join(manifest.titles[:-2])}]"
        )


class Restore:
    """Makes the tensors one by one. A module's go straight into its own, so that it needs no second copy."""

    def __init__(self, source: Source, given: Given, device: torch.device) -> None:
        """`device` is where the collectives run."""
        self._source = source
        self._given = given
        self._device = device
        self._replicas = [replicas_of(record, given) for record in source.records]
        self._shares = divide_among_replicas(source.records, self._replicas)
        source.prepare([own_share(*each) for each in zip(self._shares, self._replicas, strict=True)])
        self._targets: dict[int, torch.Tensor] = {}
        self._made: dict[int, torch.Tensor] = {}
        self._is_loading_optimizer = False

    def load(self, part_index: int) -> None:
        part = self._given.parts[part_index]
        outline = self._source.manifest.outlines[part_index]
        if isinstance(part, ModuleState):
            self._find_targets(part, outline)
        self._is_loading_optimizer = isinstance(part, OptimizerState)
        if isinstance(part, OptimizerState):
            part.local.state.clear()  # to make room
        part.load_state_dict(unpickle_outline(outline, self._tensor_for))

    def _find_targets(self, part: ModuleState, outline: bytes) -> None:
        own = part.tensors()
        for name, saved in read_outline(outline)["tensors"].items():
            target = own.get(name)
            if isinstance(saved, TensorIndex) and isinstance(target, torch.Tensor):
                record = self._source.records[saved.number]
                local = internals.local_tensor(target)
                if isinstance(target, DTensor) and target.shape != record.whole_shape:
                    raise Invalid(f"{name} has the shape {tuple(target.shape)}, and had {record.whole_shape}")
                if (local.shape, local.dtype) == (record.shape, record.dtype):
                    self._targets[saved.number] = target

    def _tensor_for(self, index: int) -> torch.Tensor:
        if index not in self._made:
            self._made[index] = self._make(index)
        return self._made[index]

    def _buffer_for(self, index: int, device: torch.device) -> torch.Tensor:
        record = self._source.records[index]
        if device.type == "cpu" and record.order is None:
            if self._is_loading_optimizer:
                return empty_on_host(record.shape, record.dtype)
            # A collective may leave garbage, which must not stay in a module that outlives the call.
            if index in self._targets and not self._replicas[index]:
                target = internals.local_tensor(self._targets[index]).detach()
                if is_plain_memory(target):
                    return target
        return empty_for(record, device)

    def _make(self, index: int) -> torch.Tensor:
        record = self._source.records[index]
        replicas = self._replicas[index]
        home = torch.device("cuda" if record.is_cuda else "cpu")
        local = self._buffer_for(index, self._device if replicas else home)
        self._source.fill(index, local)
        gather_shares(bytes_of(local, record.order), self._shares[index], replicas)

        if index in self._targets:
            internals.local_tensor(self._targets[index]).detach().copy_(local)
            return self._targets[index]
        local = local.to(home)
        if record.distribution is None:
            return local
        mesh, placements = self._given.anchors.find(record.distribution)
        shape = torch.Size(record.distribution.shape)
        dtensor: torch.Tensor = DTensor.from_local(
            local, mesh, placements, shape=shape, stride=record.distribution.stride
        )
        return dtensor.to(home)  # from_local has moved it to the mesh's device
