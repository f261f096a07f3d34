"""The contents of the given objects that are neither modules nor optimizers, such as States, for comparing.

A newcomer gets these objects from a survivor. That is right only if all members have the same, so a running
loss of one member's own, or a best loss that only rank 0 keeps, must not pass.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from regroup.torch.hashing import stable_hash
from regroup.torch.packing import pack
from regroup.torch.training_objects import TrainingObjects

_SHOWN_CHARACTERS_MAX = 60


def plain_values(objects: TrainingObjects) -> dict[str, str]:
    """Gives each value as text, by name. A long one is given by its hash, and a tensor by its shape."""
    values = {}
    for name, value in _named_values(objects):
        text = repr(canonical(value))
        if len(text) > _SHOWN_CHARACTERS_MAX:
            text = f"a value with the hash {stable_hash(text):x}"
        values[name] = text
    return values


def tensors_in_values(objects: TrainingObjects) -> dict[str, torch.Tensor]:
    """Gives the tensors, which are compared on their device like parameters."""
    tensors = {}
    for name, value in _named_values(objects):
        for index, tensor in enumerate(pack(value).tensors):
            tensors[f"tensor {index} in {name}"] = tensor
    return tensors


def _named_values(objects: TrainingObjects) -> Iterator[tuple[str, Any]]:
    types = [type(item) for item in objects.others]
    for index, item in enumerate(objects.others):
        title = f"the {type(item).__name__}"
        if types.count(type(item)) > 1:
            title += f" {types[:index].count(type(item))}"
        state = item.state_dict()
        if isinstance(state, dict):
            for key in sorted(state, key=str):
                yield f"{key} of {title}", state[key]
        else:
            yield title, state


def canonical(value: Any) -> Any:
    """Gives something whose repr is complete, and is the same in each process that has an equal value."""
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value, key=repr)}
    if isinstance(value, set | frozenset):  # whose order depends on the process's hash seed
        return sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        return [canonical(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's repr rounds and leaves out
        return value.tolist()
    return value
