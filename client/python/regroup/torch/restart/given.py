"""The objects given to Steps, each as a part of the state that can be read and loaded exactly."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from regroup.errors import Invalid
from regroup.torch.checkpoint.settings import stock_names_of
from regroup.torch.hyperparameters import Hyperparameters
from regroup.torch.packing import Stateful
from regroup.torch.restart import ddp_buckets, internals
from regroup.torch.restart.data_loaders import LoaderPosition
from regroup.torch.restart.placements import Anchors


class ModuleState:
    """Beside the state_dict, it has the modes and what is frozen, which a script may change at some step."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._ddps = [each for each in module.modules() if isinstance(each, DistributedDataParallel)]

    def tensors(self) -> dict[str, Any]:
        if type(self.module).state_dict is not nn.Module.state_dict:
            return self.module.state_dict()
        return self.module.state_dict(keep_vars=True)  # since detaching a DTensor is slow

    def load_tensors(self, tensors: dict[str, Any]) -> None:
        self.module.load_state_dict(tensors)

    def state_dict(self) -> dict[str, Any]:
        return {
            "ddp": [ddp_buckets.read(ddp) for ddp in self._ddps],
            "tensors": self.tensors(),
            "training": bytes(module.training for module in self.module.modules()),
            "requires_grad": bytes(parameter.requires_grad for parameter in self.module.parameters()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_tensors(state["tensors"])
        for module, is_training in zip(self.module.modules(), state["training"], strict=True):
            module.training = bool(is_training)
        for parameter, requires_grad in zip(self.module.parameters(), state["requires_grad"], strict=True):
            parameter.requires_grad = bool(requires_grad)
        for ddp, ddp_state in zip(self._ddps, state.get("ddp", []), strict=False):
            ddp_buckets.load(ddp, ddp_state)


class OptimizerState:
    """Of a ZeroRedundancyOptimizer it has this rank's part alone, and so needs no consolidation."""

    def __init__(self, optimizer: Optimizer) -> None:
        # By name, since importing it takes long.
        self.is_zero = any(base.__name__ == "ZeroRedundancyOptimizer" for base in type(optimizer).__mro__)
        self.local: Optimizer = getattr(optimizer, "optim", optimizer) if self.is_zero else optimizer
        if self.is_zero and self.local is optimizer:
            raise Invalid("Steps cannot copy a ZeroRedundancyOptimizer that has overlap_with_ddp")
        self._outer_settings = Hyperparameters([optimizer] if self.is_zero else [])

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.local.state_dict(), "outer_settings": self._outer_settings.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = state["optimizer"]
        self.local.load_state_dict(saved)
        self._outer_settings.load_state_dict(state["outer_settings"])
        if type(self.local).state_dict is Optimizer.state_dict:
            self._undo_casts(saved["state"])

    def _undo_casts(self, saved_by_index: dict[int, Any]) -> None:
        """Loading gives all state its parameter's type, which would round a master copy in float32."""
        parameters = [parameter for group in self.local.param_groups for parameter in group["params"]]
        for index, parameter in enumerate(parameters):
            for name, saved in saved_by_index.get(index, {}).items():
                loaded = self.local.state[parameter].get(name)
                if torch.is_tensor(saved) and torch.is_tensor(loaded) and loaded.dtype != saved.dtype:
                    self.local.state[parameter][name] = saved


class Gradients:
    """The gradients that no optimizer has used yet, as when a script accumulates them over several steps."""

    def __init__(self) -> None:
        self.parameters: list[torch.Tensor] = []
        # By the parameter's id: the gradient that its optimizer last used, and that one's version then.
        self._used: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def mark_used_by(self, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is not None:
                    self._used[id(parameter)] = (weakref.ref(gradient), internals.version_of(gradient))

    def state_dict(self) -> dict[int, torch.Tensor]:
        unused = {}
        for index, parameter in enumerate(self.parameters):
            gradient = parameter.grad
            if gradient is not None and not self._is_used(parameter, gradient):
                unused[index] = gradient
        return unused

    def load_state_dict(self, state: dict[int, torch.Tensor]) -> None:
        for index, parameter in enumerate(self.parameters):
            parameter.grad = state.get(index)

    def _is_used(self, parameter: torch.Tensor, gradient: torch.Tensor) -> bool:
        if id(parameter) not in self._used:
            return False
        used, version = self._used[id(parameter)]
        return used() is gradient and version == internals.version_of(gradient)


class OtherParameters:
    """Those that an optimizer trains and that no given module has, such as a learned temperature."""

    def __init__(self) -> None:
        self.parameters: list[torch.Tensor] = []

    def state_dict(self) -> list[torch.Tensor]:
        return self.parameters

    def load_state_dict(self, state: list[torch.Tensor]) -> None:
        for parameter, saved in zip(self.parameters, state, strict=True):
            internals.local_tensor(parameter).detach().copy_(internals.local_tensor(saved))


def _stock_key_of(part: Stateful) -> str | None:
    if isinstance(part, ModuleState):
        return "tensors"
    return "optimizer" if isinstance(part, OptimizerState) else None


class Given:
    """Attributes:
    objects: As the script gave them.
    parts: One for each object, and then two that every job has.
    titles: The name of each part, for errors.
    listed: Where a stock reader of a checkpoint finds each object's own state_dict among the parts.
    optimizers: Those of the objects that are optimizers.
    loaders: The parts that stand for DataLoaders with no state_dict of their own.
    positioned_datasets: Those whose position some other part keeps.
    """

    def __init__(
        self, objects: Sequence[Any], module_state: Callable[[nn.Module], ModuleState] = ModuleState
    ) -> None:
        self.objects = list({id(item): item for item in objects}.values())
        self.positioned_datasets: list[Any] = []
        own_parts = [
            module_state(item) if isinstance(item, nn.Module) else _part_for(item) for item in self.objects
        ]
        self.gradients = Gradients()
        self._other_parameters = OtherParameters()
        self.parts: list[Stateful] = [*own_parts, self._other_parameters, self.gradients]
        self.titles = [*_titles_of(self.objects), "the optimizers' other parameters", "the gradients"]
        names = [*stock_names_of(self.objects), "other_parameters"]
        self.listed = {name: (index, _stock_key_of(self.parts[index])) for index, name in enumerate(names)}
        self.optimizers = [item for item in self.objects if isinstance(item, Optimizer)]
        self.loaders = [part for part in self.parts if isinstance(part, LoaderPosition)]
        self.list_contents()

    def list_contents(self) -> None:
        """Call it again at the first step, since the script may still move or wrap its model until then."""
        modules = [part for part in self.parts if isinstance(part, ModuleState)]
        # This comes first, since it has FSDP put its sharded parameters back into the modules.
        tensors = [tensor for part in modules for tensor in part.tensors().values()]
        self.submodules = [submodule for part in modules for submodule in part.module.modules()]
        self.ddps = [module for module in self.submodules if isinstance(module, DistributedDataParallel)]
        self._sharded_modules = list(filter(internals.is_fsdp_module, self.submodules))

        parameters: list[torch.Tensor] = [
            parameter for part in modules for parameter in part.module.parameters()
        ]
        in_modules = {id(parameter) for parameter in parameters}
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        trained = [parameter for group in groups for parameter in group["params"]]
        self._other_parameters.parameters = [each for each in trained if id(each) not in in_modules]
        parameters += self._other_parameters.parameters
        self.gradients.parameters = list({id(parameter): parameter for parameter in parameters}.values())
        self.anchors = Anchors([tensor for tensor in tensors + parameters if isinstance(tensor, DTensor)])

    def gpus(self) -> set[int]:
        return {parameter.get_device() for parameter in self.gradients.parameters if parameter.is_cuda}

    def ddp_by_tensor(self) -> dict[int, int]:
        """By a tensor's id, the DDP that keeps it equal, if it is a parameter or an optimizer's state."""
        by_tensor = {}
        for index, ddp in enumerate(self.ddps):
            for parameter in internals.parameters_that_ddp_reduces(ddp):
                by_tensor[id(parameter)] = index
        for part in self.parts:
            if not isinstance(part, OptimizerState) or part.is_zero:
                continue
            for trained, state in part.local.state.items():
                if id(trained) in by_tensor and isinstance(state, dict):
                    by_tensor.update({id(value): by_tensor[id(trained)] for value in state.values()})
        return by_tensor

    def statistics(self) -> set[int]:
        """The ids of the running statistics of batch norms, and of the buffers that DDP takes from rank 0."""
        buffers = [buffer for ddp in self.ddps for buffer in internals.buffers_that_ddp_broadcasts(ddp)]
        for module in self.submodules:
            if getattr(module, "track_running_stats", False):
                buffers += module.buffers(recurse=False)
        return {id(buffer) for buffer in buffers}

    def has_unreduced_gradients(self) -> bool:
        """Whether FSDP is amid an accumulation without communication, which is no moment for a copy."""
        return any(internals.fsdp_holds_gradients(module) for module in self._sharded_modules)


def _part_for(item: Any) -> Stateful:
    if isinstance(item, Optimizer):
        return OptimizerState(item)
    if isinstance(item, Stateful):
        return item
    if isinstance(item, DataLoader):
        return LoaderPosition(item)
    raise Invalid(
        f"a {type(item).__name__} has no state_dict and load_state_dict, and is no DataLoader: "
        "keep plain values in a regroup.torch.State"
    )


def _titles_of(objects: Sequence[Any]) -> list[str]:
    names = [type(item).__name__ for item in objects]
    titles = []
    for index, name in enumerate(names):
        if names.count(name) > 1:
            name += f" {names[:index].count(name)}"
        titles.append(f"the {name}")
    return titles
