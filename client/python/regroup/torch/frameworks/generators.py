"""The random generators that a loader's samplers, data set and collator have of their own."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import Sampler

from regroup.torch.rng import rng_of

States = dict[str, bytes]

_DEPTH_MAX = 8
_INNER_NAMES = ("sampler", "dataset", "collate_fn", "collator", "transform")
# The kinds that can be made anew. Transformers' collators make theirs only at their first batch.
_KINDS = (torch.Generator, random.Random)


class DataGenerators:
    """It looks for them each time, since some appear late."""

    def __init__(self, loaders: Sequence[Any]) -> None:
        self._loaders = loaders

    def read(self) -> States:
        states = {}
        for path, owner, name in self._attributes():
            value = getattr(owner, name)
            rng = rng_of(value)
            if rng is not None:
                states[_key_of(path, type(value))] = rng.get_state()
        return states

    def load(self, states: States) -> None:
        for path, owner, name in list(self._attributes()):
            value = getattr(owner, name)
            if value is None:
                kind = next((each for each in _KINDS if _key_of(path, each) in states), None)
                value = vars(owner)[name] = kind and kind()
            rng = rng_of(value)
            if rng is None:
                continue
            if _key_of(path, type(value)) in states:
                rng.set_state(states[_key_of(path, type(value))])
            else:  # it had yet to be made
                vars(owner)[name] = None

    def _attributes(self) -> Iterator[tuple[str, Any, str]]:
        owners = {f"loader {index}": loader for index, loader in enumerate(self._loaders)}
        for _ in range(_DEPTH_MAX):
            inner = {}
            for path, owner in owners.items():
                for name, value in getattr(owner, "__dict__", {}).items():
                    yield f"{path}.{name}", owner, name
                    if name.endswith(_INNER_NAMES) or isinstance(value, Sampler):
                        inner[f"{path}.{name}"] = value
            owners = inner


def _key_of(path: str, kind: type) -> str:
    return f"{path}, a {kind.__module__}.{kind.__name__}"
