"""The names that `Steps` needs of PyTorch, and that PyTorch does not promise to keep.

Those of modules and classes are checked at import. Those of instances are all read in a job's first steps.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, _random, _utils
from torch.utils.data import DataLoader, dataloader

from regroup.torch.pytorch_private import require_names

require_names(torch, ["_foreach_copy_", "_foreach_norm", "Tensor._version"])
require_names(_random, ["_rng_tracker", "OffsetBasedRNGTracker"])
require_names(_utils, ["compute_local_shape_and_global_offset"])
require_names(dataloader, ["DataLoader._index_sampler", "_BaseDataLoaderIter._next_index"])


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """As `to_local`, which takes a hundred times as long."""
    local: torch.Tensor = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return local


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each change in place, except one through `data`."""
    if tensor.is_inference():
        return 0
    return tensor._version + local_tensor(tensor)._version


def local_shape_and_offset(
    shape: Sequence[int], mesh: DeviceMesh, placements: Sequence[Placement]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    local_shape, offset = _utils.compute_local_shape_and_global_offset(torch.Size(shape), mesh, placements)
    return tuple(local_shape), tuple(offset)


def copy_each(destinations: list[torch.Tensor], sources: list[torch.Tensor], *, non_blocking: bool) -> None:
    if destinations:
        torch._foreach_copy_(destinations, sources, non_blocking=non_blocking)


def sums_of_magnitudes(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
    return torch._foreach_norm(tensors, 1, dtype=torch.float64)


def has_rng_tracker() -> bool:
    """Whether DTensor has run a random operator on a GPU."""
    return _random._rng_tracker is not None


def make_rng_tracker(mesh: DeviceMesh) -> None:
    """If DTensor made it, it would give every rank the generator of rank 0, as it has done once already."""
    _random._rng_tracker = _random.OffsetBasedRNGTracker(mesh, run_state_sync=False)


def is_fsdp_module(module: nn.Module) -> bool:
    return hasattr(module, "_get_fsdp_state")


def fsdp_holds_gradients(module: Any) -> bool:
    """Whether this module's FSDP2 has gradients that it has not reduced yet, which no parameter shows."""
    state = module._get_fsdp_state()
    groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    for group in filter(None, groups):
        if group._partial_reduce_output is not None:
            return True
        for parameter in group.fsdp_params:
            unsharded = getattr(parameter, "_unsharded_param", None)
            if (
                parameter.unsharded_accumulated_grad is not None
                or getattr(unsharded, "grad", None) is not None
            ):
                return True
    return False


def parameters_that_ddp_reduces(ddp: Any) -> list[nn.Parameter]:
    return list(ddp._module_parameters)


def has_sorted_buckets(ddp: Any) -> bool:
    return bool(ddp._has_rebuilt_buckets)


def sort_buckets_if_due(ddp: Any) -> None:
    """It is due once, after the first backward pass that reduces, and is then a collective."""
    if not ddp._has_rebuilt_buckets and ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True


def parameters_by_bucket(ddp: Any) -> list[torch.Tensor]:
    return [each for bucket in ddp.reducer._get_zeros_like_grad_buckets() for each in bucket.parameters()]


def buffers_that_ddp_broadcasts(ddp: Any) -> list[torch.Tensor]:
    broadcasts = ddp.forward_sync_buffers if hasattr(ddp, "forward_sync_buffers") else ddp.broadcast_buffers
    if not broadcasts:
        return []
    return [buffer for name, buffer in ddp.module.named_buffers() if name not in ddp.parameters_to_ignore]


def index_sampler_of(loader: DataLoader[Any]) -> Iterable[Any]:
    return loader._index_sampler  # type: ignore[no-any-return]


def with_index_sampler(loader: DataLoader[Any], sampler: Iterable[Any]) -> DataLoader[Any]:
    """Gives a loader for one pass, which differs only in where the indices of its batches come from."""
    clone = copy.copy(loader)
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    vars(clone).update({name: sampler, "persistent_workers": False})
    return clone


def replace_index_sampler(loader: DataLoader[Any], sampler: Iterable[Any]) -> None:
    """For all later passes. The loader's public attributes stay, since frameworks read and set them."""
    stock = type(loader)
    loader.__class__ = type(stock.__name__, (stock,), {"_index_sampler": property(lambda _: sampler)})


def has_waiting_workers(loader: DataLoader[Any]) -> bool:
    return loader.persistent_workers and loader._iterator is not None


def has_unread_pass(loader: DataLoader[Any]) -> bool:
    """The state_dict of torchdata's StatefulDataLoader starts one, which its next `iter` then gives."""
    return bool(getattr(loader, "_initial_iter_for_state_dict", False))


def drop_iterator(loader: Any) -> None:
    loader._iterator = None
    if has_unread_pass(loader):
        loader._initial_iter_for_state_dict = False


def is_iterator_of(iterator: Any, loader: DataLoader[Any]) -> bool:
    return iterator._index_sampler is loader._index_sampler and iterator._dataset is loader.dataset


def dataset_of(iterator: Any) -> Any:
    return iterator._dataset


def pass_of(iterator: Any) -> object:
    """Gives what changes from pass to pass, even where persistent workers keep the iterator."""
    return iterator._sampler_iter


def batches_yielded_by(iterator: Any) -> int:
    return int(iterator._num_yielded)


@contextmanager
def watching_loaders(
    on_indices: Callable[[Any, Any], None], on_batch: Callable[[Any, Any], None]
) -> Iterator[None]:
    """Has every DataLoader's iterator tell which indices it draws, and which batches it yields."""
    base: Any = dataloader._BaseDataLoaderIter
    next_indices = base._next_index
    next_batch = base.__next__

    def next_indices_and_tell(iterator: Any) -> Any:
        indices = next_indices(iterator)
        on_indices(iterator, indices)
        return indices

    def next_batch_and_tell(iterator: Any) -> Any:
        batch = next_batch(iterator)
        on_batch(iterator, batch)
        return batch

    base._next_index = next_indices_and_tell
    base.__next__ = next_batch_and_tell
    try:
        yield
    finally:
        base._next_index = next_indices
        base.__next__ = next_batch
