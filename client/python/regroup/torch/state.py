"""A holder for a script's plain values, and the loading of packed state into it or into any other object."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from regroup.torch.packing import Stateful, TensorSpec, unpack


class State(SimpleNamespace):
    """Holds values that last from step to step, such as a counter or the best loss so far.

    Give it to `Steps` or `Batches`, which put the values back after a failure, also on a newcomer. A list,
    dict or tensor in it is loaded in place where it can be, so another name for that one stays right.

    Under `Steps` each rank may have values of its own, unless the job can change its size. Under `Batches`
    every member must keep the same, since a newcomer gets a survivor's. So reduce a loss before adding it to
    a running sum. A difference stops the job, and names the value.

    Args:
        **values: The attributes and their first values. They must be data: tensors, NumPy arrays, numbers,
            text, dates and the built-in containers.

    Example:
        state = State(step=0, best=math.inf)
        batches = Batches(dataset, 256, model, optimizer, state)
        ...
        if batches.commit():
            state.step += 1
    """

    def state_dict(self) -> dict[str, Any]:
        """Gives the values, as for a checkpoint.

        Returns:
            The attributes by name. The values are not copied.
        """
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replaces all of the attributes.

        Args:
            state: What `state_dict` gave.
        """
        _load_in_place(vars(self), state)


def _load_in_place(old: Any, new: Any) -> Any:
    """Returns the old object if it could take the new one's contents, and otherwise the new one."""
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        return _load_tensor(old, new)
    if type(old) is not type(new):
        return new
    if isinstance(old, dict):
        loaded_by_key = {key: _load_in_place(old.get(key), value) for key, value in new.items()}
        old.clear()
        for key, value in loaded_by_key.items():  # a Counter's update would add
            old[key] = value
        return old
    if isinstance(old, list):
        loaded = [_load_in_place(kept, value) for kept, value in zip(old, new, strict=False)]
        old[:] = loaded + new[len(loaded) :]
        return old
    return new


def _load_tensor(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    fits = old.shape == new.shape and old.dtype == new.dtype and old.layout == new.layout == torch.strided
    is_writable = not old.is_inference() and old.grad_fn is None
    if not fits or not is_writable:
        return new.to(old.device)
    old.detach().copy_(new)
    return old


def load_packed(item: Stateful, pickled: bytes, next_tensor: Callable[[TensorSpec], torch.Tensor]) -> None:
    """Loads a packed state_dict, whose tensors may come on the host."""

    def next_tensor_on_its_device(spec: TensorSpec) -> torch.Tensor:
        tensor = next_tensor(spec)
        # A module copies from the host to wherever it lives, while a State may keep what it is given.
        if spec.is_cuda and isinstance(item, State):
            return tensor.cuda()
        return tensor

    item.load_state_dict(unpack(pickled, next_tensor_on_its_device))
