"""Makes the index by which `torch.distributed.checkpoint` reads the parts. regroup's own resume needs none.

A stock checkpoint keeps one value for each name, which would merge the stages of a pipeline. So where ranks
have different values under one name, each is listed under `rank_N`.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch.distributed.checkpoint import metadata as stock

from regroup.torch.checkpoint import internals
from regroup.torch.checkpoint.chunks import chunks_of
from regroup.torch.checkpoint.folder import part_file
from regroup.torch.checkpoint.part import Description, Item, ValuePath
from regroup.torch.records import TensorRecord

_STOCK_FORMAT_VERSION = "1.0.0"

_Box = tuple[tuple[int, ...], tuple[int, ...]]  # an offset and a shape


class _Place(NamedTuple):
    part: int
    item: Item


@dataclass
class _Variant:
    """One whole tensor, or one other value, as a rank or a group of ranks has it."""

    form: tuple[tuple[int, ...], torch.dtype] | None  # None for a value that is no tensor
    is_statistic: bool = False
    places: dict[_Box | None, _Place] = field(default_factory=dict)
    digests: dict[_Box | None, int] = field(default_factory=dict)

    def add(self, box: _Box | None, place: _Place, digest: int) -> None:
        """Of replicas that each have the same box, the first counts."""
        self.places.setdefault(box, place)
        self.digests.setdefault(box, digest)


def make_index(descriptions: Iterable[Description], *, ranks_are_replicas: bool) -> bytes:
    """The descriptions come in the order of their parts."""
    variants: dict[ValuePath, dict[int, _Variant]] = defaultdict(dict)  # by the first rank that has each
    for description in descriptions:
        part = description.identity.number
        own_rank = 0 if ranks_are_replicas else part  # for what no mesh or DDP ties to other ranks
        for path, (item, digest) in description.values.items():
            variants[path].setdefault(own_rank, _Variant(None)).add(None, _Place(part, item), digest)
        for path, index in description.tensors.items():
            record = description.records[index]
            first_rank = own_rank if record.first_rank is None else record.first_rank
            shape = record.shape if record.first_rank is None else record.whole_shape
            variant = _Variant((shape, record.dtype), record.is_statistic)
            _add_chunks(
                variants[path].setdefault(first_rank, variant), record, part, description.chunks[index]
            )

    index_of_all = stock.Metadata({}, planner_data={}, storage_data={}, version=_STOCK_FORMAT_VERSION)
    for path, by_rank in variants.items():
        first, *others = by_rank.values()
        are_equal = all((other.form, other.digests) == (first.form, first.digests) for other in others)
        # Pipeline stages with batch norms of the same name cannot be told from replicas here, so get both.
        if are_equal or first.is_statistic:
            _list(index_of_all, path, first)
        if not are_equal:
            for rank, variant in by_rank.items():
                _list(index_of_all, (f"rank_{rank}", *path), variant)
    return pickle.dumps(index_of_all, protocol=4)


def _add_chunks(variant: _Variant, record: TensorRecord, part: int, items: list[Item]) -> None:
    for chunk, item in zip(chunks_of(record), items, strict=True):
        offset = tuple(origin + start for origin, start in zip(record.offset, chunk.offset, strict=True))
        variant.add((offset, chunk.shape), _Place(part, item), item.crc32)


def _list(index: stock.Metadata, path: ValuePath, variant: _Variant) -> None:
    name = ".".join(map(str, path))
    if name in index.planner_data:  # as of the keys 1 and "1", which a stock writer refuses
        return
    index.planner_data[name] = path
    for box, (part, item) in variant.places.items():
        key = stock.MetadataIndex(name, None if box is None else box[0])
        index.storage_data[key] = internals.storage_info(part_file(part), item.offset, item.length)
    if variant.form is None:
        index.state_dict_metadata[name] = stock.BytesStorageMetadata()
        return
    shape, dtype = variant.form
    boxes = filter(None, variant.places)
    chunks = [stock.ChunkStorageMetadata(torch.Size(offset), torch.Size(sizes)) for offset, sizes in boxes]
    properties = stock.TensorProperties(dtype)
    index.state_dict_metadata[name] = stock.TensorStorageMetadata(properties, torch.Size(shape), chunks)
