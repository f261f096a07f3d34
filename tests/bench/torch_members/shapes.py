"""The sizes of the language model that the benchmarks train. This needs no PyTorch."""

from typing import NamedTuple

HEAD_WIDTH = 64
BYTES_PER_PARAMETER = 12  # with AdamW: its value and two moments


class Shape(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    length: int  # of a sequence
    sequences: int  # of one member in one step

    @property
    def parameters(self):
        block = 12 * self.width**2 + 13 * self.width
        return self.layers * block + (self.vocabulary + 2) * self.width

    def __str__(self):
        return f"{self.parameters / 1e6:.1f}M parameters"


SHAPES = {
    "rehearsal": Shape(layers=1, width=64, vocabulary=64, length=8, sequences=1),
    "small": Shape(layers=2, width=128, vocabulary=1024, length=128, sequences=4),
    "medium": Shape(layers=4, width=256, vocabulary=4096, length=128, sequences=4),
    "gpt2": Shape(layers=12, width=768, vocabulary=50304, length=1024, sequences=8),
    "gpt2, long steps": Shape(layers=12, width=768, vocabulary=50304, length=1024, sequences=32),
    "1 GiB": Shape(layers=6, width=1024, vocabulary=13574, length=8, sequences=1),
    "2 GiB": Shape(layers=12, width=1024, vocabulary=27150, length=8, sequences=1),
}
