"""The set-ups of Lightning whose state `Steps` cannot copy."""

import inspect
from typing import Any

from lightning.pytorch import callbacks, strategies

from regroup.torch.frameworks.call import FrameworkCall

_STRATEGIES = (strategies.DDPStrategy, strategies.ModelParallelStrategy, strategies.SingleDeviceStrategy)
_USE_FSDP2 = "use FSDP2, through ModelParallelStrategy"

# Each changes the model, the optimizers or the schedulers in the middle of the job.
_REFUSED_CALLBACKS = (
    callbacks.BaseFinetuning,
    callbacks.BatchSizeFinder,
    callbacks.LearningRateFinder,
    callbacks.ModelPruning,
    callbacks.StochasticWeightAveraging,
)


def refuse_before_setup(call: FrameworkCall, trainer: Any, model: Any) -> None:
    strategy = trainer.strategy
    if isinstance(strategy, strategies.DeepSpeedStrategy):
        call.refuse("DeepSpeed", _USE_FSDP2)
    if isinstance(strategy, strategies.FSDPStrategy):
        call.refuse("FSDPStrategy, which is FSDP1", _USE_FSDP2)
    if not isinstance(strategy, _STRATEGIES) or strategy.root_device.type not in ("cpu", "cuda"):
        call.refuse(f"{type(strategy).__name__} on the device {strategy.root_device.type}")
    if (
        strategy.launcher is not None
        and not trainer.strategy.cluster_environment.creates_processes_externally
    ):
        call.refuse("a strategy that starts processes", "use strategy='ddp', under `regroup run`")
    call.require_size(trainer.world_size, "give Trainer devices= and num_nodes= whose product is that")
    if "dataloader_iter" in inspect.signature(model.training_step).parameters:
        call.refuse("a training_step that takes dataloader_iter")


def refuse_after_setup(call: FrameworkCall, trainer: Any) -> None:
    """The model may have added callbacks of its own by now."""
    for callback in trainer.callbacks:
        if isinstance(callback, _REFUSED_CALLBACKS):
            call.refuse(f"the callback {type(callback).__name__}", "it changes the model or its optimizers")
