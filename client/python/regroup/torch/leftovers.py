"""Clears what a script's process groups have left in PyTorch, so that new groups work as in a new process."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from regroup.errors import Error
from regroup.torch import pytorch_private
from regroup.torch.communicator import CompletedWork


class Leftovers:
    """Nothing lists the objects that must be cleared, so they are looked for among all of the collector's."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._caches: weakref.WeakSet[Any] = weakref.WeakSet()  # which may since have been frozen
        self._frozen_count = 0

    def clear(self) -> None:
        """Call it once the groups are destroyed."""
        with self._seeing_frozen_objects():
            self._clear_objects()
            for cache in self._caches:
                cache.cache_clear()
            if pytorch_private.is_dtensor_imported():
                pytorch_private.reset_dtensor_globals()
                pytorch_private.clear_dtensor_cache_of_this_thread()
                if self._device.type == "cuda":
                    _clear_dtensor_cache_of_backward_thread(self._device)
            if pytorch_private.has_compiled():  # a graph holds the names and the sizes of its groups
                torch.compiler.reset()
            gc.collect()  # a model lies in cycles, and DDP's hooks on its parameters go only with it

    @contextmanager
    def _seeing_frozen_objects(self) -> Iterator[None]:
        """gc.freeze hides objects from the search and from the collector. Each is looked at once."""
        earlier_count, self._frozen_count = self._frozen_count, gc.get_freeze_count()
        if self._frozen_count <= earlier_count:
            yield
            return
        gc.unfreeze()
        try:
            yield
        finally:
            gc.freeze()
            self._frozen_count = gc.get_freeze_count()

    def _clear_objects(self) -> None:
        has_unawaited_work = pytorch_private.has_unawaited_functional_collectives()
        objects = gc.get_objects()
        wanted = (CompletedWork, *pytorch_private.LEFTOVER_TYPES)
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, wanted)}
        for item in [item for item in objects if type(item) in kinds]:
            if isinstance(item, CompletedWork):
                if has_unawaited_work:
                    _release_from_pytorch(item)
            elif pytorch_private.is_dtensor_cache(item):
                self._caches.add(item)
            else:
                pytorch_private.retire_if_loader_or_mesh(item)


def _release_from_pytorch(work: CompletedWork) -> None:
    for tensor in work.result():
        with suppress(Error, RuntimeError):  # its round is over, or its group destroyed
            pytorch_private.wait_for_functional_collectives(tensor)


class _ClearInBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        pytorch_private.clear_dtensor_cache_of_this_thread()


def _clear_dtensor_cache_of_backward_thread(gpu: torch.device) -> None:
    """Only a backward pass reaches that thread. This one launches no kernel, so it waits for none."""
    with torch.inference_mode(False), torch.enable_grad():
        empty = torch.empty(0, device=gpu, requires_grad=True)
        _ClearInBackward.apply(empty).backward(empty.detach())
