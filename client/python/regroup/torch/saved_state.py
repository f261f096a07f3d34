"""Copies of an object's state_dict in memory, to be loaded again later."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from regroup.torch.host_buffer import empty_on_host
from regroup.torch.packing import Stateful, TensorSpec, pack
from regroup.torch.state import load_packed

# The size up to which a tensor is cheap enough to copy in every step.
SMALL_BYTES = 64 << 10


class SavedState(NamedTuple):
    pickled: bytes
    tensors: list[torch.Tensor]

    @property
    def is_small(self) -> bool:
        return all(tensor.nbytes <= SMALL_BYTES for tensor in self.tensors)

    def restore(self, item: Stateful, *, keep_for_reuse: bool = False) -> None:
        """Loads the state into the object.

        An object may keep a tensor that it is given, and change it. So if this state is to be restored once
        more, the object gets copies.
        """
        tensors = iter(self.tensors)

        def next_tensor(spec: TensorSpec) -> torch.Tensor:
            if keep_for_reuse:
                return _copy_if_small(next(tensors))
            return next(tensors)

        load_packed(item, self.pickled, next_tensor)


def save_fully(item: Stateful) -> SavedState:
    """Copies every tensor, to host memory since a GPU may have no room."""
    pickled, tensors = pack(item.state_dict())
    return SavedState(pickled, [_copy_to_host(tensor, item) for tensor in tensors])


def save_cheaply(item: Stateful) -> SavedState:
    """Copies only the small tensors. So a restore does not undo a change to a large one."""
    pickled, tensors = pack(item.state_dict())
    return SavedState(pickled, [_copy_if_small(tensor) for tensor in tensors])


def allocate_for(item: Stateful, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Gives host memory for a tensor that the object is to load. A script may resize one that it keeps."""
    if isinstance(item, torch.nn.Module | torch.optim.Optimizer):
        return empty_on_host(shape, dtype)
    return torch.empty(shape, dtype=dtype, device="cpu")


def _copy_to_host(tensor: torch.Tensor, item: Stateful) -> torch.Tensor:
    if type(tensor) is not torch.Tensor or tensor.is_quantized or not tensor.is_contiguous():
        return tensor.to("cpu", copy=True)  # which keeps its form
    return allocate_for(item, tensor.shape, tensor.dtype).copy_(tensor)


def _copy_if_small(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.nbytes <= SMALL_BYTES:
        return tensor.clone()
    return tensor
