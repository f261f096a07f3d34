"""Clears what a script's process groups have left in PyTorch, so that new groups work as in a new process."""

import gc
from contextlib import suppress
from typing import Any

import torch

from regroup.errors import Error
from regroup.torch import pytorch_private
from regroup.torch.communicator import CompletedWork


def clear_leftovers(gpu: torch.device | None) -> None:
    """Call it once the groups are destroyed. `gpu` is the one whose thread has run backward passes."""
    _clear_among_all_objects()
    if pytorch_private.is_dtensor_imported():
        pytorch_private.reset_dtensor_globals()
        pytorch_private.clear_dtensor_cache_of_this_thread()
        if gpu is not None:
            _clear_dtensor_cache_of_backward_thread(gpu)
    if pytorch_private.is_compiler_imported():  # a graph holds the names and the sizes of its groups
        torch.compiler.reset()
    gc.collect()  # a model lies in cycles, and DDP's hooks on its parameters go only with it


def _clear_among_all_objects() -> None:
    """Nothing lists these objects, and one pass over the collector's finds them all."""
    has_unawaited_work = pytorch_private.has_unawaited_functional_collectives()
    is_relevant: dict[type, bool] = {}
    for item in gc.get_objects():
        kind = type(item)
        if kind not in is_relevant:
            is_relevant[kind] = issubclass(kind, (CompletedWork, *pytorch_private.LEFTOVER_TYPES))
        if not is_relevant[kind]:
            continue
        if not issubclass(kind, CompletedWork):
            pytorch_private.clear_leftover(item)
        elif has_unawaited_work:
            _release_from_pytorch(item)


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
        _ClearInBackward.apply(empty).backward(empty.detach())  # type: ignore[no-untyped-call]
