"""Cuts the bytes that a member has of a tensor into boxes, which is all that a stock checkpoint can hold."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from regroup.torch.records import TensorRecord


class Chunk(NamedTuple):
    """A box within one rank's tensor, whose elements lie together in memory."""

    offset: tuple[int, ...]
    shape: tuple[int, ...]
    position: int  # of its bytes in the buffer
    nbytes: int


def chunks_of(record: TensorRecord) -> list[Chunk]:
    """A tensor of n dimensions needs at most 2n - 1."""
    order = record.order or tuple(range(len(record.shape)))
    shape_in_memory = tuple(record.shape[dimension] for dimension in order)
    itemsize = record.dtype.itemsize
    assert record.start % itemsize == 0 and record.stop % itemsize == 0

    chunks = []
    position = record.position
    for offset, shape in _boxes(shape_in_memory, record.start // itemsize, record.stop // itemsize):
        nbytes = math.prod(shape) * itemsize
        chunks.append(Chunk(_in_usual_order(offset, order), _in_usual_order(shape, order), position, nbytes))
        position += nbytes
    assert position - record.position == record.stop - record.start
    return chunks


def tensor_of(chunk: Chunk, record: TensorRecord, memory: memoryview) -> torch.Tensor:
    """Views the chunk's memory. It has a storage of its own, since `torch.save` writes all of a storage."""
    order = record.order or tuple(range(len(chunk.shape)))
    strides = torch.empty_permuted(chunk.shape, order, device="meta").stride()
    return torch.frombuffer(memory, dtype=torch.uint8).view(record.dtype).as_strided(chunk.shape, strides)


def _boxes(
    shape: tuple[int, ...], start: int, stop: int
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Gives the offset and shape of boxes that cover these elements of a row-major array, in their order."""
    if not shape and start < stop:
        yield (), ()
        return
    row_length = math.prod(shape[1:])
    while start < stop:
        row, start_in_row = divmod(start, row_length)
        whole_rows = (stop - start) // row_length
        if start_in_row == 0 and whole_rows > 0:
            yield (row, *[0] * len(shape[1:])), (whole_rows, *shape[1:])
            start += whole_rows * row_length
            continue
        stop_in_row = min(row_length, stop - row * row_length)
        for offset, inner_shape in _boxes(shape[1:], start_in_row, stop_in_row):
            yield (row, *offset), (1, *inner_shape)
        start = row * row_length + stop_in_row


def _in_usual_order(values: tuple[int, ...], order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(value for _, value in sorted(zip(order, values, strict=True)))
