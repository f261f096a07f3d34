"""Hashes of values and checksums of tensors, which come out the same in every process."""

import ctypes
import hashlib
from collections.abc import Iterable

import torch

INT64_BYTES = 8


def tensor_bytes(tensor: torch.Tensor) -> bytes:
    """Copies a contiguous tensor on the host. It does without NumPy, as PyTorch can."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def stable_hash(*values: object) -> int:
    """Hashes the values' repr to 56 bits, so that the result fits an int64 and can serve as a seed."""
    return int.from_bytes(hashlib.blake2s(repr(values).encode(), digest_size=7).digest(), "little")


def checksum(tensor: torch.Tensor) -> torch.Tensor:
    """Adds up the tensor's bytes as int64s, wrapping around, on the tensor's device.

    An ordinary tensor is read once and is not copied.
    """
    data = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
    if data.storage_offset() % INT64_BYTES != 0:  # a slice of a larger tensor, which is not aligned
        data = data.clone()
    tail_start = len(data) - len(data) % INT64_BYTES
    total = data[:tail_start].view(torch.int64).sum()
    if tail_start < len(data):
        total = total + data[tail_start:].sum()
    return total


def checksums(tensors: Iterable[torch.Tensor], device: torch.device) -> torch.Tensor:
    """Gives the checksum of each tensor, as one vector on this device."""
    sums = [checksum(tensor).to(device) for tensor in tensors]
    if not sums:
        return torch.zeros(0, dtype=torch.int64, device=device)
    return torch.stack(sums)
