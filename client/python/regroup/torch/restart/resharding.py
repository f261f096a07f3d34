"""Loads copies that a group of another size has made.

A DTensor is cut anew. Anything else carries over only if it was equal on all ranks.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from regroup import transfer
from regroup.errors import Invalid
from regroup.torch.hashing import stable_hash
from regroup.torch.records import (
    TensorIndex,
    TensorRecord,
    bytes_of,
    empty_for,
    load_records,
    named_leaves,
    read_outline,
)
from regroup.torch.restart import internals
from regroup.torch.restart.calls import Call
from regroup.torch.restart.data_loaders import GENERATORS_ENTRY
from regroup.torch.restart.given import Given
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.restart.placements import Share
from regroup.torch.restart.restore import require_same_objects
from regroup.torch.state_transfer import memory_of
from regroup.torch.values import canonical

_MAY_RESIZE = "this job may change its size"


class Summary(NamedTuple):
    """What of one copy must agree with the other copies, by the name of each value."""

    forms: dict[str, int]  # a hash of a plain value, or of a tensor's form
    contents: dict[str, tuple[object, bytes]]  # which part of a tensor the copy has, and a hash of it


def summarize(copy: HostCopy) -> Summary:
    summary = Summary({}, {})
    for title, outline in zip(copy.manifest.titles, copy.manifest.outlines, strict=True):
        for path, value in named_leaves(read_outline(outline)):
            if path.startswith(GENERATORS_ENTRY):
                continue
            name = f"{path} of {title}"
            if not isinstance(value, TensorIndex):
                summary.forms[name] = stable_hash(canonical(value))
                continue
            record = copy.records[value.number]
            summary.forms[name] = stable_hash(value.number, record.whole_shape, record.dtype)
            is_partial = record.distribution is not None and record.distribution.offset is None
            if (is_partial or not record.is_global) and not record.is_statistic:
                data = copy.buffer.memory(record.position, record.position + record.stop - record.start)
                part = (_box_of(record), record.start, record.stop)
                summary.contents[name] = (part, hashlib.blake2b(data, digest_size=16).digest())
    return summary


def find_obstacle(summaries: Sequence[Summary], premise: str = _MAY_RESIZE) -> str | None:
    """Names a value that one rank has for itself, and that so could not go to a group of another size."""
    contents: dict[tuple[str, object], tuple[int, bytes]] = {}
    for rank, summary in enumerate(summaries):
        for name in summaries[0].forms | summary.forms:
            if summary.forms.get(name) != summaries[0].forms.get(name):
                return _describe_obstacle(premise, name, 0, rank)
        for name, (part, digest) in summary.contents.items():
            first_rank, first_digest = contents.setdefault((name, part), (rank, digest))
            if digest != first_digest:
                return _describe_obstacle(premise, name, first_rank, rank)
    return None


def _describe_obstacle(premise: str, name: str, rank: int, other_rank: int) -> str:
    return (
        f"{premise}, but ranks {rank} and {other_rank} differ in {name}, which has no rule for resharding: "
        "make it a DTensor or equal on all ranks, or keep the job at one size"
    )


def gather_from_all(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class _Box(NamedTuple):
    """A part of a whole tensor."""

    offset: tuple[int, ...]
    shape: tuple[int, ...]

    def overlap(self, other: "_Box") -> "_Box":
        starts = tuple(map(max, self.offset, other.offset))
        stops = map(min, self._stops(), other._stops())
        return _Box(starts, tuple(max(stop - start, 0) for start, stop in zip(starts, stops, strict=True)))

    def within(self, outer: "_Box") -> tuple[slice, ...]:
        corners = zip(self.offset, self._stops(), outer.offset, strict=True)
        return tuple(slice(start - origin, stop - origin) for start, stop, origin in corners)

    def _stops(self) -> list[int]:
        return [start + length for start, length in zip(self.offset, self.shape, strict=True)]


def _box_of(record: TensorRecord) -> _Box:
    return _Box(record.offset, record.shape)


class OtherSize:
    """A source for Restore. All members fill the same tensors in the same order, and serve each other."""

    def __init__(
        self, call: Call, given: Given, copies: dict[int, HostCopy], checkpoint: Path | None
    ) -> None:
        view = call.view
        self._view = view
        self._held = copies
        own = {
            index: (copy.manifest, copy.next_step, summarize(copy))
            for index, copy in copies.items()
            if index % view.size == view.rank
        }
        by_index = {index: each for theirs in gather_from_all(own) for index, each in theirs.items()}
        manifests, next_steps, summaries = zip(
            *(by_index[index] for index in range(len(by_index))), strict=True
        )
        premise = _MAY_RESIZE
        if checkpoint is not None:
            premise = (
                f"the checkpoint {checkpoint} is of {len(manifests)} ranks, and this job has {view.size}"
            )
        obstacle = find_obstacle(summaries, premise)
        if obstacle is not None:
            call.stop_job(obstacle)

        self._base = view.rank % len(manifests)  # so rank 0 has rank 0's buffers, as DDP needs
        self.manifest: Manifest = manifests[self._base]
        self.next_step: bytes = next_steps[self._base]
        require_same_objects(self.manifest, given)
        self._old = [load_records(manifest.records) for manifest in manifests]
        self.records = [_resharded(record, given) for record in self._old[self._base]]
        self._wanted: list[
            dict[_Box, list[int]]
        ] = []  # for each tensor, the copies that make up each old part
        self._asked: dict[int, list[tuple[int, int]]] = {}  # for each tensor, who wants it from which copy

    def prepare(self, own_shares: Sequence[Share]) -> None:
        self._wanted = [
            self._choose_copies(index) if share.stop > share.start else {}
            for index, share in enumerate(own_shares)
        ]
        requests = [
            (index, copy)
            for index, wanted in enumerate(self._wanted)
            for copies in wanted.values()
            for copy in copies
            if copy not in self._held
        ]
        self._asked = defaultdict(list)
        for rank, theirs in enumerate(gather_from_all(requests)):
            for index, copy in theirs:
                if self._owner_of(copy) == self._view.rank:
                    self._asked[index].append((rank, copy))

    def fill(self, index: int, tensor: torch.Tensor) -> None:
        for rank, copy in self._asked[index]:
            transfer.send(self._view, memory_of(self._held[copy].kept_bytes(self._old[copy][index])), rank)
        parts = {box: self._start_fetching(index, copies) for box, copies in self._wanted[index].items()}
        transfer.wait(self._view)
        own = _box_of(self.records[index])
        for box, part in parts.items():
            overlap = own.overlap(box)
            tensor[overlap.within(own)] = part[overlap.within(box)].to(tensor.device)

    def _owner_of(self, copy: int) -> int:
        return copy % self._view.size

    def _choose_copies(self, index: int) -> dict[_Box, list[int]]:
        """Where several copies have the same bytes, one that this member holds is taken."""
        own = _box_of(self.records[index])
        count = len(self._old)
        from_base_on = [(self._base + distance) % count for distance in range(count)]
        chosen: dict[_Box, dict[int, int]] = defaultdict(dict)  # by the first byte that the copy has
        for copy in sorted(from_base_on, key=lambda copy: copy not in self._held):
            record = self._old[copy][index]
            box = _box_of(record)
            if record.stop > record.start and math.prod(own.overlap(box).shape) > 0:
                chosen[box].setdefault(record.start, copy)

        covered = sum(math.prod(own.overlap(box).shape) for box in chosen)
        if covered != math.prod(own.shape) or not all(
            self._are_whole(index, each) for each in chosen.values()
        ):
            shape = self.records[index].whole_shape
            raise Invalid(
                f"the shards of a DTensor of shape {shape} do not add up, so it cannot be resharded"
            )
        return {box: list(copies.values()) for box, copies in chosen.items()}

    def _are_whole(self, index: int, copies: dict[int, int]) -> bool:
        records = [self._old[copy][index] for copy in copies.values()]
        return sum(record.stop - record.start for record in records) == records[0].nbytes

    def _start_fetching(self, index: int, copies: list[int]) -> torch.Tensor:
        first = self._old[copies[0]][index]
        part = empty_for(first, torch.device("cpu"))
        for copy in copies:
            record = self._old[copy][index]
            room = bytes_of(part, first.order)[record.start : record.stop]
            if copy in self._held:
                room.copy_(self._held[copy].kept_bytes(record))
            else:
                transfer.receive(self._view, memory_of(room), self._owner_of(copy))
        return part


def _resharded(record: TensorRecord, given: Given) -> TensorRecord:
    distribution = record.distribution
    if distribution is None or distribution.offset is None:
        return record
    shape, offset = internals.local_shape_and_offset(distribution.shape, *given.anchors.find(distribution))
    # Every rank must lay out a tensor alike, and an old shard that was empty or a single row shows no order.
    return record._replace(shape=tuple(shape), order=None, distribution=distribution._replace(offset=offset))
