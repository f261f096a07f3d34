"""The names that regroup needs of Accelerate, and that Accelerate does not promise to keep."""

from typing import Any

import accelerate
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.state import AcceleratorState, GradientState

from regroup.torch.frameworks.names import NameCheck

_check = NameCheck("accelerate", accelerate.__version__, "1.16")
_check.require(AcceleratorState, "_reset_state")
_check.require(GradientState, "_reset_state")
_check.require_in_instances(
    accelerate.Accelerator, "_models _optimizers _schedulers _dataloaders _custom_objects"
)
_check.require_in_instances(
    DataLoaderShard, "base_dataloader end_of_dataloader iteration use_stateful_dataloader"
)

PREPARED_LOADER_TYPES: tuple[Any, ...] = (DataLoaderShard, DataLoaderDispatcher)


def reset_global_state() -> None:
    """It holds the device mesh, whose groups end with the call."""
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def prepared_state(accelerator: Any) -> list[Any]:
    """All that `save_state` would save, but for the loaders."""
    optimizers = [each.optimizer for each in accelerator._optimizers]
    schedulers = [each.scheduler for each in accelerator._schedulers]
    return [*accelerator._models, *optimizers, *schedulers, accelerator.scaler, *accelerator._custom_objects]


def prepared_loaders(accelerator: Any) -> list[Any]:
    return list(accelerator._dataloaders)


def is_prepared(loader: Any) -> bool:
    """Such a loader gives a DataLoader as its `__class__`."""
    return issubclass(type(loader), PREPARED_LOADER_TYPES)


def inner_loader(loader: Any) -> Any:
    return loader.base_dataloader if is_prepared(loader) else loader


def reads_on_each_rank(loader: Any) -> bool:
    return not issubclass(type(loader), DataLoaderDispatcher)


def has_own_state(loader: Any) -> bool:
    return is_prepared(loader) and bool(loader.use_stateful_dataloader)


def has_given_its_last_batch(loader: Any) -> bool:
    return is_prepared(loader) and bool(loader.end_of_dataloader)


def passes_of(loader: Any) -> int:
    return int(loader.iteration)


def set_passes(loader: Any, count: int) -> None:
    loader.iteration = count
