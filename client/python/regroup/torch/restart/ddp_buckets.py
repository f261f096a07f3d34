"""Lets a new DDP wrapper sum its gradients as the one before it did.

DDP sorts its buckets after its first backward pass, by the order in which the gradients came. A gradient's
place in its bucket decides the order of its sum over the ranks, and so its last bits.
"""

import weakref
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from regroup.torch.restart import internals

# Reading an order costs as much memory as the gradients, and a wrapper sorts only once.
_orders: weakref.WeakKeyDictionary[DistributedDataParallel, list[int]] = weakref.WeakKeyDictionary()


def sort_if_due(ddp: DistributedDataParallel) -> None:
    """As the next forward pass would, so that the next copy has the result. All members call it together."""
    if _can_be_sorted_ahead(ddp):
        internals.sort_buckets_if_due(ddp)


def read(ddp: DistributedDataParallel) -> dict[str, Any]:
    state: dict[str, Any] = {}
    if _can_be_sorted_ahead(ddp) and internals.has_sorted_buckets(ddp):
        if ddp not in _orders:
            indices = {id(each): index for index, each in enumerate(ddp.parameters())}
            _orders[ddp] = [indices[id(each)] for each in internals.parameters_by_bucket(ddp)]
        state["order"] = _orders[ddp]
    # After an evaluation, DDP leaves out one broadcast of the buffers.
    if internals.buffers_that_ddp_broadcasts(ddp):
        state["broadcasts buffers"] = ddp.require_forward_param_sync
    return state


def load(ddp: DistributedDataParallel, state: dict[str, Any]) -> None:
    """All members call it together."""
    if "broadcasts buffers" in state:
        ddp.require_forward_param_sync = state["broadcasts buffers"]
    if "order" not in state or not _can_be_sorted_ahead(ddp) or internals.has_sorted_buckets(ddp):
        return
    parameters = list(ddp.parameters())
    ordered = [parameters[index] for index in state["order"]]
    if set(map(id, ordered)) == set(map(id, internals.parameters_by_bucket(ddp))):
        _make_up_backward_pass(ddp, ordered)
        internals.sort_buckets_if_due(ddp)


def _can_be_sorted_ahead(ddp: DistributedDataParallel) -> bool:
    """With the first option DDP never sorts. With the second it learns more than an order from that pass."""
    return not ddp.find_unused_parameters and not ddp.static_graph and hasattr(ddp, "reducer")


def _make_up_backward_pass(ddp: DistributedDataParallel, parameters: list[torch.Tensor]) -> None:
    ddp.reducer.prepare_for_forward()
    ddp.reducer.prepare_for_backward([])
    gradients = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    with torch.enable_grad():
        for parameter in parameters:
            torch.autograd.backward(parameter.view_as(parameter), torch.zeros_like(parameter))
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
