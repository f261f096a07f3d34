"""The buffers that Gloo writes to in place of a caller's output."""

import threading
from collections import deque
from collections.abc import Iterable

import torch

from regroup.torch.host_buffer import empty_on_host

# malloc has smaller blocks at hand. Larger ones are too much to keep.
_KEPT_BYTES = range(128 << 10, (32 << 20) + 1)
_KEPT_MAX = 8


class BufferPool:
    """Keeps the latest few, since training repeats its sizes, and new pages cost more than filling them."""

    def __init__(self) -> None:
        self._free: deque[torch.Tensor] = deque(maxlen=_KEPT_MAX)  # as bytes
        self._lock = threading.Lock()  # a backward pass has threads of its own

    def acquire(self, output: torch.Tensor) -> torch.Tensor:
        """Gives a tensor on the host that has the output's form, and any values."""
        output = output.detach()
        if not _is_reusable(output) or output.nbytes < _KEPT_BYTES.start:
            return torch.empty_like(output, device="cpu")
        if output.nbytes not in _KEPT_BYTES:
            return empty_on_host(output.shape, output.dtype)
        with self._lock:
            for index, buffer in enumerate(self._free):
                if len(buffer) == output.nbytes:
                    del self._free[index]
                    return buffer.view(output.dtype).view(output.shape)
        return torch.empty(output.shape, dtype=output.dtype, device="cpu")

    def acquire_copy(self, output: torch.Tensor) -> torch.Tensor:
        if not _is_reusable(output.detach()):
            return output.detach().to("cpu", copy=True)
        return self.acquire(output).copy_(output.detach())

    def release(self, buffers: Iterable[torch.Tensor]) -> None:
        """Only for the buffers of an operation that has succeeded, since any other may still write."""
        for buffer in buffers:
            if _is_reusable(buffer) and buffer.nbytes in _KEPT_BYTES and not buffer.is_inference():
                with self._lock:
                    self._free.append(buffer.view(-1).view(torch.uint8))

    def clear(self) -> None:
        with self._lock:
            self._free.clear()


def _is_reusable(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_quantized
    return is_plain and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
