"""One member's part of a checkpoint, and its file.

The file is a row of `torch.save`d items, as `torch.distributed.checkpoint` reads them. After them comes a
description, of which that reader knows nothing, and then the description's length and checksum.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

from regroup.torch.checkpoint import internals
from regroup.torch.checkpoint.chunks import chunks_of, tensor_of
from regroup.torch.checkpoint.folder import INDEX_FILE, Damaged, Summary, part_file
from regroup.torch.hashing import stable_hash
from regroup.torch.host_buffer import HEADER_BYTES, HostBuffer
from regroup.torch.packing import dump_data, load_data, pack, unpickle_outline
from regroup.torch.records import Distribution, TensorRecord
from regroup.torch.values import canonical

_FOOTER = struct.Struct("<QI")

ValuePath = tuple[str | int, ...]  # the keys that lead to a value in a nested state


class Identity(NamedTuple):
    loop: str
    step: int
    token: str  # the same in all parts of a checkpoint
    number: int  # of this part
    parts: int  # how many there are


class Part(NamedTuple):
    """Attributes:
    outlines: The state of each object, in which a record's index stands for its tensor.
    listed: For each name that a stock reader gets: an outline's index, and the key within it, if any.
    details: Whatever else the loop needs, as plain data.
    """

    identity: Identity
    outlines: list[bytes]
    records: list[TensorRecord]
    buffer: HostBuffer
    listed: dict[str, tuple[int, str | None]]
    details: dict[str, Any]


class Item(NamedTuple):
    """Where one `torch.save` lies in the file."""

    offset: int
    length: int
    crc32: int


class Description(NamedTuple):
    """All of a part but its tensors' bytes. The names of the fields are stored."""

    identity: Identity
    outlines: list[bytes]
    records: list[TensorRecord]
    details: dict[str, Any]
    chunks: list[list[Item]]  # for each record, in the order of chunks_of
    tensors: dict[ValuePath, int]  # the record of each tensor that a stock reader gets
    values: dict[ValuePath, tuple[Item, int]]  # each of its other values, with a hash

    def dump(self) -> bytes:
        """As plain data, since a pickle may name no class of ours."""
        records = []
        for record in self.records:
            distribution = record.distribution and record.distribution._asdict()
            records.append(record._asdict() | {"distribution": distribution})
        plain = self._asdict() | {
            "identity": self.identity._asdict(),
            "records": records,
            "chunks": [[tuple(item) for item in items] for items in self.chunks],
            "values": {path: (tuple(item), digest) for path, (item, digest) in self.values.items()},
        }
        return dump_data(plain)

    @staticmethod
    def load(pickled: bytes) -> "Description":
        plain = load_data(pickled)
        for record in plain["records"]:
            record["distribution"] = record["distribution"] and Distribution(**record["distribution"])
        plain["identity"] = Identity(**plain["identity"])
        plain["records"] = [TensorRecord(**record) for record in plain["records"]]
        plain["chunks"] = [[Item(*item) for item in items] for items in plain["chunks"]]
        plain["values"] = {path: (Item(*item), digest) for path, (item, digest) in plain["values"].items()}
        return Description(**plain)


# Writing.


class _ItemWriter:
    """Is the file that `torch.save` sees. It keeps an error for later, which `torch.save` would obscure."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._crc32 = 0
        self._error: OSError | None = None

    def save(self, value: Any) -> Item:
        offset = self._file.tell()
        self._crc32 = 0
        torch.save(value, self)  # type: ignore[arg-type]
        if self._error is not None:
            raise self._error
        return Item(offset, self._file.tell() - offset, self._crc32)

    def write(self, data: bytes) -> int:
        if self._error is None:
            self._crc32 = zlib.crc32(data, self._crc32)
            try:
                self._file.write(data)
            except OSError as error:
                self._error = error
        return len(data)

    def flush(self) -> None:
        pass


def write_part(part: Part, file: BinaryIO) -> None:
    writer = _ItemWriter(file)
    chunks = []
    for record in part.records:
        items = []
        for chunk in chunks_of(record):
            memory = part.buffer.memory(chunk.position, chunk.position + chunk.nbytes)
            items.append(writer.save(tensor_of(chunk, record, memory)))
        chunks.append(items)

    tensors, plain_values = _list_for_stock_reader(part)
    values = {
        path: (writer.save(value), stable_hash(canonical(value))) for path, value in plain_values.items()
    }
    pickled = Description(
        part.identity, part.outlines, part.records, part.details, chunks, tensors, values
    ).dump()
    file.write(pickled + _FOOTER.pack(len(pickled), zlib.crc32(pickled)))


def _list_for_stock_reader(part: Part) -> tuple[dict[ValuePath, int], dict[ValuePath, Any]]:
    """A stock reader takes a tuple as one value, so a tensor inside one cannot be listed."""
    stand_ins = [torch.empty(0, device="meta") for _ in part.records]
    index_by_id = {id(stand_in): index for index, stand_in in enumerate(stand_ins)}
    state = {}
    for name, (index, key) in part.listed.items():
        whole = unpickle_outline(part.outlines[index], stand_ins.__getitem__, rebuilds_sparse=False)
        state[name] = whole if key is None else whole[key]

    tensors = {}
    values = {}
    for path, value in internals.flatten(state):
        if id(value) in index_by_id:
            tensors[path] = index_by_id[id(value)]
        elif not pack(value).tensors:
            values[path] = value
    return tensors, values


# Reading. Nothing is unpickled before its checksum has matched, and then only as data.


def read_description(path: Path) -> Description:
    with _open(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size < _FOOTER.size:
            raise Damaged(f"{path.name} is cut short")
        file.seek(size - _FOOTER.size)
        length, crc32 = _FOOTER.unpack(file.read())
        offset = size - _FOOTER.size - length
        if offset < 0 or length == 0:
            raise Damaged(f"{path.name} is cut short, or its end is overwritten")
        return Description.load(_read_item(file, Item(offset, length, crc32)))


def read_part(checkpoint: Path, summary: Summary, number: int) -> Part:
    """Checks every byte of the part, and with the first part those of the index."""
    if number == 0:
        with _open(checkpoint / INDEX_FILE) as file:
            _read_item(file, Item(0, -1, summary.index_crc32))

    path = checkpoint / part_file(number)
    description = read_description(path)
    if description.identity != Identity(summary.loop, summary.step, summary.token, number, summary.parts):
        raise Damaged(f"{path.name} belongs to another checkpoint, or has another's name")
    records = description.records
    buffer = HostBuffer(max([HEADER_BYTES, *(each.position + each.stop - each.start for each in records)]))
    with _open(path) as file:
        for record, items in zip(records, description.chunks, strict=True):
            for chunk, item in zip(chunks_of(record), items, strict=True):
                saved = torch.load(io.BytesIO(_read_item(file, item)), map_location="cpu", weights_only=True)
                memory = buffer.memory(chunk.position, chunk.position + chunk.nbytes)
                tensor_of(chunk, record, memory).copy_(saved)
        for item, _ in description.values.values():
            _read_item(file, item)
    return Part(description.identity, description.outlines, records, buffer, {}, description.details)


@contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    """Any other error, such as a missing permission, says nothing against the checkpoint, and passes on."""
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise Damaged(f"{path.name} is missing") from None


def _read_item(file: BinaryIO, item: Item) -> bytes:
    file.seek(item.offset)
    data = file.read(item.length)
    if zlib.crc32(data) != item.crc32:
        raise Damaged(f"{Path(file.name).name} has a wrong checksum for the bytes from {item.offset} on")
    return data
