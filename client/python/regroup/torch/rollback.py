"""Puts back what a script changes in a round that does not commit."""

from collections.abc import Iterable

import torch
from torch import nn

from regroup.torch.hyperparameters import Hyperparameters
from regroup.torch.packing import Stateful
from regroup.torch.rng import Rngs
from regroup.torch.saved_state import SavedState, save_cheaply, save_fully
from regroup.torch.structure import numeric_attributes, set_buffer
from regroup.torch.training_objects import TrainingObjects


class Rollback:
    """Saves all that is cheap to save, as it is when the round opens.

    The parameters are too large for that, and need no copy: OptimizerStepCheck lets no optimizer step before
    the commit. Only a parameter that a collective is about to overwrite is copied.
    """

    def __init__(self, objects: TrainingObjects, rngs: Rngs) -> None:
        self._objects = objects
        self._rngs = rngs
        self.rng_states = rngs.get_states()
        with objects.unchanging():
            self._modules = _SavedModules(objects.submodules().values())
            parameters = objects.parameters().values()
        self._param_group_counts = [len(optimizer.param_groups) for optimizer in objects.optimizers]
        cheap_objects: list[Stateful] = [Hyperparameters(objects.optimizers), *objects.cheap_others]
        self._cheap_states = [(item, save_cheaply(item)) for item in cheap_objects]

        self._parameters = [(each, each.requires_grad, _copy(each.grad)) for each in parameters]
        self._uncopied_by_address = {each.untyped_storage().data_ptr(): each for each in parameters}

        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []  # each storage, and its copy
        self._states_at_failure: list[tuple[Stateful, SavedState]] = []

    def save_if_parameters(self, tensors: list[torch.Tensor]) -> None:
        """Call it before a collective writes to these tensors."""
        for tensor in tensors:
            if tensor.layout != torch.strided or not torch._C._has_storage(tensor):
                continue
            parameter = self._uncopied_by_address.pop(tensor.untyped_storage().data_ptr(), None)
            if parameter is not None:
                # All of the storage is saved, since it may hold other parameters too.
                storage = parameter.new_empty(0).set_(parameter.untyped_storage()).detach()
                self._overwritten.append((storage, storage.clone()))

    def restore_tensors(self) -> None:
        """Puts back only what differs between the members until a commit, or may hold garbage."""
        self._modules.restore_buffers()
        for parameter, _, gradient in self._parameters:
            parameter.grad = _copy(gradient)
        for storage, value in self._overwritten:
            storage.copy_(value)

    def restore(self) -> None:
        """Puts back all that was saved as the round opened. It can be called again."""
        self.restore_tensors()
        self._modules.restore_numbers()
        for parameter, requires_grad, _ in self._parameters:
            parameter.requires_grad_(requires_grad)
        for optimizer, count in zip(self._objects.optimizers, self._param_group_counts, strict=True):
            del optimizer.param_groups[count:]
        for item, state in self._cheap_states:
            state.restore(item, keep_for_reuse=True)
        self._rngs.set_states(self.rng_states)

    def save_after_failure(self) -> None:
        """Saves what the rest of the loop's body may change although the commit failed, such as an EMA.

        This copy is costly, and so is made only after a failure.
        """
        in_ddp_models: set[int] = set()
        for model in self._objects.ddp_models:
            in_ddp_models.update(id(submodule) for submodule in model.modules())
        items: list[Stateful] = []
        for module in self._objects.modules:
            if in_ddp_models.isdisjoint(id(submodule) for submodule in module.modules()):
                items.append(module)
        items += self._objects.others
        self._states_at_failure = [(item, save_fully(item)) for item in items]

    def restore_before_repeat(self) -> None:
        """Undoes what the loop's body has done since the failed commit."""
        self.restore()
        for item, state in self._states_at_failure:
            state.restore(item)


class _SavedModules:
    """The attributes and buffers that each of some modules has itself, without those of its submodules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._modules = list(modules)
        self._attributes = [vars(module).copy() for module in self._modules]
        self._buffers = [
            (module, name, buffer, _copy(buffer))
            for module in self._modules
            for name, buffer in module._buffers.items()
        ]

    def restore_numbers(self) -> None:
        for module, saved in zip(self._modules, self._attributes, strict=True):
            attributes = vars(module)
            for name in numeric_attributes(module):
                if name in saved:
                    attributes[name] = saved[name]
                else:
                    del attributes[name]

    def restore_buffers(self) -> None:
        for module in self._modules:
            module._buffers.clear()
        for module, name, buffer, value in self._buffers:
            set_buffer(module, name, buffer, value)


def _copy(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None:
        return None
    return tensor.detach().clone()
