"""One rank's state at the top of one step, in host memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch

from regroup.torch.host_buffer import HEADER_BYTES, HostBuffer
from regroup.torch.packing import dump_data, load_data
from regroup.torch.records import TensorRecord, load_records


class Manifest(NamedTuple):
    """All of a copy but its tensors' bytes."""

    step: int
    first_step: int  # that the job took since its start, or since it resumed from a checkpoint
    token: str  # the same for all the copies of one call of the function
    listed: dict[str, tuple[int, str | None]]  # as in a checkpoint's Part
    titles: list[str]  # of the given objects
    outlines: list[bytes]  # the state of each, in which a tensor's index stands for it
    records: bytes  # a pickled TensorRecord for each index
    size: int  # of the part of the buffer that is in use
    generators: dict[str, bytes]
    generators_at_entry: dict[str, bytes]  # as the function was called
    has_rng_tracker: bool
    shares_replicas: bool  # whether a rank keeps only its share of a replicated tensor

    def dump(self) -> bytes:
        return dump_data(tuple(self))

    @staticmethod
    def load(pickled: bytes) -> "Manifest":
        return Manifest(*load_data(pickled))


@dataclass
class HostCopy:
    """Attributes:
    next_step: What the step after the copy was seen to do, as resume_check has pickled it.
    at_end: In place of that, if the loop ended there: what loop_end has recorded.
    """

    manifest: Manifest
    buffer: HostBuffer
    next_step: bytes = b""
    at_end: dict[str, Any] | None = None

    @cached_property
    def records(self) -> list[TensorRecord]:
        return load_records(self.manifest.records)

    @property
    def payload(self) -> memoryview:
        return self.buffer.memory(HEADER_BYTES, self.manifest.size)

    def kept_bytes(self, record: TensorRecord) -> torch.Tensor:
        """Gives the part of a tensor that this copy has."""
        return self.buffer.bytes[record.position : record.position + record.stop - record.start]
