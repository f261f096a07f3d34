"""What a script changes in its modules and optimizers, and their state_dict leaves out or cannot load.

That is the modules' modes and other numbers, buffers that are new, resized or not persistent, frozen
parameters, and added parameter groups.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from regroup.errors import Failed
from regroup.torch.training_objects import TrainingObjects

_NUMERIC_TYPES = (bool, int, float)


def numeric_attributes(module: nn.Module) -> dict[str, Any]:
    """Gives attributes such as `training`, a dropout's p, or the length of a cache."""
    if isinstance(module, nn.parallel.DistributedDataParallel):  # whose other numbers follow its reducer
        return {"training": module.training}
    return {name: value for name, value in vars(module).items() if type(value) in _NUMERIC_TYPES}


def set_buffer(module: nn.Module, name: str, buffer: torch.Tensor | None, value: torch.Tensor | None) -> None:
    """Gives the module a buffer with this value. `buffer` is reused if it fits, so its aliases stay right."""
    if value is None:
        buffer = None
    elif buffer is not None and buffer.shape == value.shape and buffer.dtype == value.dtype:
        buffer.detach().copy_(value)
    else:
        buffer = value.clone()
    vars(module).pop(name, None)  # a plain attribute of that name would hide the buffer
    module._buffers[name] = buffer


class ModelStructure:
    """A newcomer loads this first, after which the modules' and the optimizers' own state fits."""

    def __init__(self, objects: TrainingObjects) -> None:
        self._objects = objects
        # A number that has not changed since the start may be this member's own, such as its rank.
        self._initial_numbers = {
            name: numeric_attributes(module) for name, module in objects.submodules().items()
        }

    def state_dict(self) -> dict[str, Any]:
        modules = self._objects.submodules()
        parameters = self._objects.parameters()
        return {
            "modules": {name: self._module_state(name, module) for name, module in modules.items()},
            "requires_grad": {name: parameter.requires_grad for name, parameter in parameters.items()},
            "loose": self._outside_modules(parameters),
            "groups": self._param_group_names(parameters),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        modules = self._objects.submodules()
        parameters = self._objects.parameters()
        _require_same_names(state["modules"], modules)
        _require_same_names(state["requires_grad"], parameters)
        for name, module_state in state["modules"].items():
            _load_module(modules[name], module_state)
        for name, requires_grad in state["requires_grad"].items():
            parameters[name].requires_grad_(requires_grad)
        for name, value in state["loose"].items():
            parameters[name].detach().copy_(value)
        for optimizer, names_by_group in zip(self._objects.optimizers, state["groups"], strict=True):
            _load_param_groups(optimizer, names_by_group, parameters)

    def _module_state(self, module_name: str, module: nn.Module) -> dict[str, Any]:
        initial = self._initial_numbers.get(module_name, {})
        numbers = {}
        for name, value in numeric_attributes(module).items():
            if name == "training" or initial.get(name) != value:
                numbers[name] = value
        buffers = dict(module._buffers)
        return {
            "numbers": numbers,
            "buffers": buffers,
            "on_gpu": {name for name, buffer in buffers.items() if buffer is not None and buffer.is_cuda},
            "not_persistent": set(module._non_persistent_buffers_set),
        }

    def _outside_modules(self, parameters: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """No other state_dict holds the values of the parameters that only an optimizer knows."""
        in_modules: set[int] = set()
        for module in self._objects.modules:
            in_modules.update(id(parameter) for parameter in module.parameters())
        return {name: parameter for name, parameter in parameters.items() if id(parameter) not in in_modules}

    def _param_group_names(self, parameters: Mapping[str, torch.Tensor]) -> list[list[list[str]]]:
        """Gives the parameters' names, by optimizer and by group."""
        name_by_id = {id(parameter): name for name, parameter in parameters.items()}
        by_optimizer = []
        for optimizer in self._objects.optimizers:
            by_group = []
            for group in optimizer.param_groups:
                by_group.append([name_by_id[id(parameter)] for parameter in group["params"]])
            by_optimizer.append(by_group)
        return by_optimizer


def _require_same_names(holders: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    different = holders.keys() ^ own.keys()
    if different:
        raise Failed(f"only one of the loaded state and this member has {min(different)}")


def _load_module(module: nn.Module, state: dict[str, Any]) -> None:
    vars(module).update(state["numbers"])
    own_buffers = dict(module._buffers)
    module._buffers.clear()
    for name, value in state["buffers"].items():
        if name in state["on_gpu"]:
            value = value.cuda()
        set_buffer(module, name, own_buffers.get(name), value)
    module._non_persistent_buffers_set = set(state["not_persistent"])


def _load_param_groups(
    optimizer: Optimizer, names_by_group: list[list[str]], parameters: Mapping[str, torch.Tensor]
) -> None:
    """Sets only the groups' number and their parameters. The optimizer's own state has their settings."""
    del optimizer.param_groups[len(names_by_group) :]
    while len(optimizer.param_groups) < len(names_by_group):
        optimizer.param_groups.append(dict(optimizer.defaults))
    for group, names in zip(optimizer.param_groups, names_by_group, strict=True):
        group["params"] = [parameters[name] for name in names]
