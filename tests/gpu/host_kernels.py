"""Stands in for PyTorch's CUDA kernels under hostcuda, whose device memory the host can read.

An operator on CUDA tensors waits for the current stream, and then runs on the CPU over the same memory.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CPU = torch.device("cpu")
CUDA_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
NEED_NO_KERNEL = ("empty", "new_empty", "set_", "resize_", "record_stream", "is_pinned", "_pin_memory")
MADE_OF_OTHER_OPERATORS = ("fsdp", "_c10d_functional", "_dtensor")


def on_host(tensor):
    """Gives a CPU tensor over the same memory."""
    storage = tensor.untyped_storage()
    same = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
    return torch.empty(0, dtype=tensor.dtype).set_(
        same, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


class HostKernels(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # as DTensor finds shapes
            return operator(*arguments, **keywords)
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # a subclass, such as DTensor, comes back here with its plain tensors
        on_device = [item for item in tree_leaves((arguments, keywords)) if getattr(item, "is_cuda", False)]
        inputs_device = on_device[0].device if on_device else CPU
        target = keywords.get("device") or inputs_device
        if on_device and operator.namespace in MADE_OF_OTHER_OPERATORS:
            with self:  # which PyTorch has left for this call, and those operators need
                return operator.redispatch(CUDA_KERNEL, *arguments, **keywords)
        is_native = (
            operator.namespace != "aten" or operator.is_view or operator.__name__.startswith(NEED_NO_KERNEL)
        )
        if is_native or (not on_device and target == CPU):
            return operator(*arguments, **keywords)

        originals = {}

        def to_host(tensor):
            alias = on_host(tensor) if tensor.is_cuda else tensor
            originals[id(alias)] = tensor
            return alias

        def to_device(tensor):
            if id(tensor) in originals or target == CPU:
                return originals.get(id(tensor), tensor)
            result = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=target)
            on_host(result).copy_(tensor)
            return result

        torch.cuda.current_stream().synchronize()
        arguments, keywords = tree_map_only(torch.Tensor, to_host, (arguments, keywords))
        if "device" in keywords:
            keywords["device"] = CPU
        return tree_map_only(torch.Tensor, to_device, operator(*arguments, **keywords))
