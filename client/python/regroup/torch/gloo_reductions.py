"""The reductions that frameworks ask for, as they would of NCCL, and that Gloo lacks: each is made a sum."""

from typing import Any

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch.communicator import Request, map_tensors, tensors_in
from regroup.torch.nccl_reductions import premul_factor

_IN_PLACE_METHODS = ("allreduce", "allreduce_coalesced", "reduce")


def as_sum(request: Request, size: int) -> tuple[Request, int]:
    """Gives a request that Gloo can serve, and what to divide its results by. Its outputs must be copies."""
    *data, options = request.arguments
    if not hasattr(options, "reduceOp"):
        return request, 1
    name = options.reduceOp.op.name
    outputs = tensors_in(request.output)
    are_integers = not any(tensor.is_floating_point() or tensor.is_complex() for tensor in outputs)

    divisor = 1
    if name == "PREMUL_SUM" and not are_integers:
        inputs = 0 if request.method in _IN_PLACE_METHODS else 1
        data[inputs] = map_tensors(
            lambda tensor: tensor * premul_factor(options.reduceOp, tensor.dtype, tensor.device).view(()),
            data[inputs],
        )
    elif name == "AVG" and are_integers and all(tensor.dtype != torch.bool for tensor in outputs):
        divisor = size
    elif name in ("PREMUL_SUM", "AVG") and are_integers and outputs:
        raise Invalid(f"Gloo cannot reduce {outputs[0].dtype} by {name}")
    else:
        return request, 1
    return Request(request.method, (*data, _options_for_sum(options))), divisor


def _options_for_sum(options: Any) -> Any:
    """The caller's own options are left alone, since it may use them again."""
    summing = type(options)()
    summing.reduceOp = dist.ReduceOp.SUM
    if hasattr(options, "rootRank"):
        summing.rootRank = options.rootRank
    return summing
