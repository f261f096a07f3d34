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
        self._has_caches_of_imports = False
        self._made_after_freeze: list[None] = []  # and so missing from the collector's list after another

    def clear(self) -> None:
        """Call it once the groups are destroyed."""
        with self._listing_objects() as objects:
            self._clear_objects(objects)
            objects.clear()
            if not self._has_caches_of_imports and pytorch_private.is_dtensor_imported():
                self._caches.update(pytorch_private.find_dtensor_caches_of_imports())
                self._has_caches_of_imports = True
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
    def _listing_objects(self) -> Iterator[list[Any]]:
        """gc.freeze hides objects from the list and from the collector, so it is undone for the block.

        That is slow, and needless for a freeze from before the join, as that of the fork server."""
        objects = gc.get_objects()
        if any(item is self._made_after_freeze for item in objects):
            yield objects
            return
        gc.unfreeze()
        try:
            objects = gc.get_objects()
            yield objects
        finally:
            gc.freeze()
            self._made_after_freeze = []

    def _clear_objects(self, objects: list[Any]) -> None:
        has_unawaited_work = pytorch_private.has_unawaited_functional_collectives()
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
