"""The set-ups of Accelerate whose state `Steps` cannot copy."""

import os
from typing import Any

from accelerate import DistributedType

from regroup.torch.frameworks.call import FrameworkCall

_USE_FSDP2 = "use FSDP2"


def refuse_engines(call: FrameworkCall, *, has_deepspeed: bool, has_megatron: bool) -> None:
    """Call it before the Accelerator is made, which would first ask for the engine to be installed."""
    if has_deepspeed or os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        call.refuse("DeepSpeed", _USE_FSDP2)
    if has_megatron or os.environ.get("ACCELERATE_USE_MEGATRON_LM", "").lower() == "true":
        call.refuse("Megatron-LM", _USE_FSDP2)


def refuse_unsupported(call: FrameworkCall, accelerator: Any, advice_for_cpus: str) -> None:
    kind = accelerator.distributed_type
    refuse_engines(
        call,
        has_deepspeed=kind == DistributedType.DEEPSPEED,
        has_megatron=kind == DistributedType.MEGATRON_LM,
    )
    if kind == DistributedType.FSDP and not accelerator.is_fsdp2:
        call.refuse("FSDP1", _USE_FSDP2)
    if accelerator.device.type not in ("cpu", "cuda"):
        call.refuse(f"the device {accelerator.device.type}")
    if accelerator.mixed_precision == "fp8":
        call.refuse("fp8")
    call.require_size(accelerator.num_processes, advice_for_cpus)
