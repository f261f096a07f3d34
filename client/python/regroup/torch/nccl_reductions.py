"""PyTorch's types and reductions, in NCCL's terms."""

import functools
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from regroup.errors import Invalid

# The values of ncclDataType_t.
NCCL_UINT8 = 1
_TYPES = {
    torch.int8: 0,
    torch.uint8: NCCL_UINT8,
    torch.bool: NCCL_UINT8,
    torch.int32: 2,
    torch.uint32: 3,
    torch.int64: 4,
    torch.uint64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bfloat16: 9,
    torch.float8_e4m3fn: 10,
    torch.float8_e5m2: 11,
}
# The values of ncclRedOp_t. PREMUL_SUM is a sum with a factor, from which the library makes an operation.
_OPERATIONS = {"SUM": 0, "PRODUCT": 1, "MAX": 2, "MIN": 3, "AVG": 4, "PREMUL_SUM": 0}

# These treat the real and the imaginary parts alike.
_OPERATIONS_FOR_COMPLEX = ("SUM", "AVG", "PREMUL_SUM")


class Reduction(NamedTuple):
    """The arguments of an NCCL call that depend on the tensor's type."""

    element_count: int
    type: int  # an ncclDataType_t
    operation: int  # an ncclRedOp_t
    factor: torch.Tensor | None  # of PREMUL_SUM


def reduction_of(tensor: torch.Tensor, opts: Any) -> Reduction:
    """`opts` are the options of PyTorch's call, or None for a sum. Raises Invalid if NCCL cannot do it."""
    reduce_op: Any = dist.ReduceOp(dist.ReduceOp.SUM) if opts is None else opts.reduceOp
    name, dtype = _as_nccl_reduces(reduce_op.op, tensor.dtype)
    factor = None
    if name == "PREMUL_SUM":
        factor = premul_factor(reduce_op, dtype, tensor.device)
    return Reduction(tensor.nbytes // dtype.itemsize, _TYPES[dtype], _OPERATIONS[name], factor)


@functools.cache  # since even the name of an operation takes PyTorch microseconds
def _as_nccl_reduces(operation: Any, given: torch.dtype) -> tuple[str, torch.dtype]:
    """Gives the name of the operation, and the type of the elements."""
    name = operation.name
    dtype = given.to_real()  # complex numbers are reduced as twice as many real ones
    if not _is_supported(name, dtype, is_complex=given.is_complex):
        raise Invalid(f"NCCL cannot reduce {given} by {name}")
    if name == "SUM" and dtype == torch.bool:  # a sum of bytes could give 2, or wrap around to 0
        name = "MAX"
    return name, dtype


def _is_supported(name: str, dtype: torch.dtype, *, is_complex: bool) -> bool:
    if name not in _OPERATIONS or dtype not in _TYPES:
        return False
    if is_complex:
        return name in _OPERATIONS_FOR_COMPLEX
    if name == "AVG":
        return dtype != torch.bool
    if name == "PREMUL_SUM":
        return dtype.is_floating_point
    return True


def premul_factor(reduce_op: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """NCCL needs the factor in the tensor's type, on the host or on the tensor's device."""
    _, factor = reduce_op.__getstate__()  # the only way to it before PyTorch 2.14
    if not isinstance(factor, torch.Tensor):
        return torch.tensor(factor, dtype=dtype, device="cpu")
    if factor.numel() != 1:
        raise Invalid(f"the factor of PREMUL_SUM has {factor.numel()} elements, and must have one")
    if factor.is_cpu:
        return factor.detach().to(dtype)
    return factor.detach().to(device, dtype)
