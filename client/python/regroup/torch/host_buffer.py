"""Host memory for a copy of the state."""

import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from regroup.errors import Failed

# A buffer starts with a byte that the GPU sets once all the rest is there. This much keeps the rest aligned.
HEADER_BYTES = 64
# A tensor, and a share of one, begins at a multiple of this many bytes, so that it splits no element.
_ALIGNMENT = 64
_HUGE_PAGE_BYTES = 2 << 20


def aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def is_plain_memory(tensor: torch.Tensor) -> bool:
    """Whether its values lie in order on the host, from its address on."""
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_quantized:
        return False
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def send_to(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """Gives a small tensor of the host on that device, and does not wait for it.

    From pageable memory, the copy would hold up the host until the GPU's queue is empty. The GPU would then
    stand idle while the next work is queued.
    """
    if device.type != "cuda":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def _ask_for_huge_pages(mapping: mmap.mmap, start: int, length: int) -> None:
    """Faulting in small pages takes several times as long as filling them."""
    with suppress(OSError):  # the kernel has none
        mapping.madvise(mmap.MADV_HUGEPAGE, start, length)


def empty_on_host(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """As torch.empty, but a large tensor gets huge pages. Its storage then cannot be resized."""
    count = math.prod(shape)
    nbytes = count * dtype.itemsize
    if nbytes < _HUGE_PAGE_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    mapping = mmap.mmap(-1, nbytes + _HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    start = -torch.frombuffer(mapping, dtype=torch.uint8).data_ptr() % _HUGE_PAGE_BYTES
    _ask_for_huge_pages(mapping, start, nbytes - nbytes % _HUGE_PAGE_BYTES)  # so that no memory is wasted
    return torch.frombuffer(mapping, dtype=dtype, count=count, offset=start).view(shape).detach()


class HostBuffer:
    """Memory of its own mapping, since PyTorch's pinned allocator rounds up to a power of two and keeps all.

    Attributes:
        bytes: All of the memory.
        cached_slices: For whoever fills it again and again: a key, and the slices that it made for that key.
        is_being_written: Whether a checkpoint's writer still reads it.
    """

    def __init__(self, size: int) -> None:
        self._mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        # A DataLoader's forked workers would otherwise keep the old pages each time that it is filled.
        self._mapping.madvise(mmap.MADV_DONTFORK)
        _ask_for_huge_pages(self._mapping, 0, size)
        self.bytes = torch.frombuffer(self._mapping, dtype=torch.uint8)
        self.cached_slices: tuple[object, list[torch.Tensor]] = (None, [])
        self.is_being_written = False
        self._is_pinned = False

    def __len__(self) -> int:
        return len(self._mapping)

    @property
    def is_filled(self) -> bool:
        """Reading it is no call of CUDA's, so any thread may do so at any time."""
        return self._mapping[0] != 0

    @is_filled.setter
    def is_filled(self, value: bool) -> None:
        self._mapping[0] = int(value)

    def memory(self, start: int, stop: int) -> memoryview:
        return memoryview(self._mapping)[start:stop]

    def pin(self) -> None:
        """Lets a GPU copy into it in the background."""
        if self._is_pinned:
            return
        runtime: Any = torch.cuda.cudart()  # type: ignore[no-untyped-call]
        error = runtime.cudaHostRegister(self.bytes.data_ptr(), len(self), 0)
        if int(error) != 0:
            raise Failed(
                f"CUDA cannot pin {len(self)} bytes for the state: {runtime.cudaGetErrorString(error)}"
            )
        self._is_pinned = True
        # The finalizer holds the tensor, so that the memory is unmapped only afterwards.
        unpin = weakref.finalize(self, lambda kept: runtime.cudaHostUnregister(kept.data_ptr()), self.bytes)
        unpin.atexit = False  # a kernel that is stuck by then would hold up the exit
