"""Leaves the frozen base of a PEFT model, such as one with LoRA, out of the copies.

The function loads it again anyway, and it is often a hundred times as large as all that is trained.
"""

from typing import Any

import torch
from torch import nn

from regroup.errors import Invalid
from regroup.torch.restart import internals
from regroup.torch.restart.capture import fingerprint
from regroup.torch.restart.given import ModuleState


def module_state_for(module: nn.Module) -> ModuleState:
    has_adapters = any(
        "peft_config" in vars(each) or "_peft_config" in vars(each) for each in module.modules()
    )
    return _AdapterState(module) if has_adapters else ModuleState(module)


class _AdapterState(ModuleState):
    """A parameter that the script thaws later is copied from then on."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        tensors = super().tensors()
        frozen = {name: each for name, each in tensors.items() if _is_frozen(each)}
        self._omitted = set(frozen)
        local = [internals.local_tensor(each) for each in frozen.values()]
        self._base_fingerprint = int(fingerprint(local, torch.device("cpu")))

    def tensors(self) -> dict[str, Any]:
        tensors = super().tensors()
        self._omitted = {name for name in self._omitted if _is_frozen(tensors.get(name))}
        return {name: each for name, each in tensors.items() if name not in self._omitted}

    def load_tensors(self, tensors: dict[str, Any]) -> None:
        self._omitted -= tensors.keys()
        missing, unexpected = self.module.load_state_dict(tensors, strict=False)
        differing = [name for name in missing if name not in self._omitted] + unexpected
        if differing:
            raise Invalid(f"only one of the model and its copy has {differing[0]}")

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "base": self._base_fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("base") != self._base_fingerprint:
            raise Invalid(
                "the frozen weights under the adapters are not those that the job began with: "
                "make them the same way in each call of the function"
            )
        super().load_state_dict(state)


def _is_frozen(tensor: Any) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad
