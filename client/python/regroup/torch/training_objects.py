"""The objects that a script gave to Batches, sorted by kind."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from regroup.errors import Invalid
from regroup.torch.ddp import DistributedDataParallel
from regroup.torch.packing import Stateful
from regroup.torch.state import State

# By name, since importing them all takes seconds.
_SHARDED_TYPES = {
    "DTensor",
    "FSDPModule",
    "FullyShardedDataParallel",
    "ShardedTensor",
    "ZeroRedundancyOptimizer",
}


class TrainingObjects:
    """Submodules and parameters are those of the moment, since a script can add some as it trains.

    Attributes:
        given: All the objects, in the script's order.
        modules: Those that are modules.
        optimizers: Those that are optimizers.
        others: The rest, such as schedulers, gradient scalers and States.
        cheap_others: Those of the rest that are known to be cheap to read in every step.
        ddp_models: The DistributedDataParallel wrappers among the modules, also inside a compiled one.
    """

    def __init__(self, given: Sequence[Stateful]) -> None:
        self.given = list(given)
        self.modules = [item for item in given if isinstance(item, nn.Module)]
        self.optimizers = [item for item in given if isinstance(item, Optimizer)]
        self.others = [item for item in given if not isinstance(item, nn.Module | Optimizer)]
        self.cheap_others = [item for item in given if isinstance(item, State | LRScheduler)]
        self._listing = _Listing(self.modules, self.optimizers)
        self.ddp_models = [model for model, _ in self._listing.in_ddp_models]
        self._is_listing_trusted = False

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """For a block that adds no submodule or parameter. It looks for changes once, and not at each use."""
        self._current_listing()
        self._is_listing_trusted = True
        try:
            yield
        finally:
            self._is_listing_trusted = False

    def submodules(self) -> Mapping[str, nn.Module]:
        """Gives each submodule once, under a name that is the same on all members."""
        return self._current_listing().submodules

    def parameters(self) -> Mapping[str, torch.Tensor]:
        """Gives each parameter once, named likewise. That includes those that only an optimizer knows."""
        return self._current_listing().parameters

    def shared_buffers(self) -> list[torch.Tensor]:
        """Gives each buffer once that DDP takes from rank 0."""
        by_id = {}
        for model, submodules in self._current_listing().in_ddp_models:
            if model.shares_buffers:
                by_id.update({id(each): each for module in submodules for each in module._buffers.values()})
        return [buffer for buffer in by_id.values() if buffer is not None]

    def gpus(self) -> set[int]:
        """Gives the indices of the GPUs that hold a parameter."""
        return {parameter.get_device() for parameter in self.parameters().values() if parameter.is_cuda}

    def has_batch_norm(self) -> bool:
        batch_norm = nn.modules.batchnorm._BatchNorm
        return any(isinstance(module, batch_norm) for module in self.submodules().values())

    def require_unsharded(self) -> None:
        given_by_name = {f"the {type(item).__name__}": item for item in self.given}
        candidates = {**self.submodules(), **given_by_name, **self.parameters()}
        for name, item in candidates.items():
            sharded_types = _SHARDED_TYPES.intersection(base.__name__ for base in type(item).__mro__)
            if sharded_types:
                raise Invalid(
                    f"{name or 'the model'} is sharded, as a {min(sharded_types)}, and Batches needs every "
                    "member to hold all of the state: a dead member's shard would be gone"
                )

    def _current_listing(self) -> "_Listing":
        if not self._is_listing_trusted and not self._listing.is_current():
            self._listing = _Listing(self.modules, self.optimizers)
        return self._listing


class _Listing:
    """Naming all submodules and parameters takes ten times as long as seeing that none has changed."""

    def __init__(self, modules: list[nn.Module], optimizers: list[Optimizer]) -> None:
        named_modules = []
        named_parameters: list[tuple[str, torch.Tensor]] = []
        for index, module in enumerate(modules):
            prefix = _name_prefix(index, module)
            named_modules += [(prefix + name, each) for name, each in module.named_modules()]
            named_parameters += [(prefix + name, each) for name, each in module.named_parameters()]
        for optimizer_index, optimizer in enumerate(optimizers):
            for group_index, group in enumerate(optimizer.param_groups):
                for index, parameter in enumerate(group["params"]):
                    name = f"parameter {index} of group {group_index} of optimizer {optimizer_index}"
                    named_parameters.append((name, parameter))
        self.submodules: dict[str, nn.Module] = _without_duplicates(named_modules)
        self.parameters: dict[str, torch.Tensor] = _without_duplicates(named_parameters)
        self.in_ddp_models = [
            (module, list(module.modules()))
            for module in self.submodules.values()
            if isinstance(module, DistributedDataParallel)
        ]
        self._optimizers = optimizers
        self._contents = self._read_contents()

    def is_current(self) -> bool:
        contents = self._read_contents()
        return len(contents) == len(self._contents) and all(map(operator.is_, contents, self._contents))

    def _read_contents(self) -> list[object]:
        """All that the names are made from. Each owner comes first, so that a move to the next one shows."""
        contents: list[object] = []
        for module in self.submodules.values():
            contents.append(module)
            for table in (module._modules, module._parameters):
                contents += table.keys()
                contents += table.values()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                contents.append(group)
                contents += group["params"]
        return contents


def _name_prefix(index: int, module: nn.Module) -> str:
    """The first module is most often the model, whose names are shown as PyTorch gives them."""
    if index == 0:
        return ""
    return f"{type(module).__name__} {index}: "


def _without_duplicates(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Keeps the first name of each object."""
    first_by_id: dict[int, tuple[str, Any]] = {}
    for name, item in named:
        first_by_id.setdefault(id(item), (name, item))
    return dict(first_by_id.values())
