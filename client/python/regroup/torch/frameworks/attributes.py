"""Keeps the plain attributes that a script adds to a framework's objects, such as a callback's counter."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch

from regroup.errors import Invalid
from regroup.torch.frameworks.names import names_used_by
from regroup.torch.packing import require_data
from regroup.torch.restart import internals

_FRAMEWORKS = ("accelerate", "lightning", "torch", "transformers")
_SCALARS = (bool, int, float, str, type(None))
_ITEMS_COMPARED_MAX = 1024


class ScriptAttributes:
    """It has only those that training has changed, so that settings come from the script as it is now."""

    def __init__(self, owners: Sequence[Any]) -> None:
        own = [each for each in owners if each is not None and not _is_of_a_framework(type(each))]
        self._watches = [_Watch(each) for each in sorted(own, key=lambda each: type(each).__qualname__)]

    def state_dict(self) -> list[dict[str, Any]]:
        return [watch.read() for watch in self._watches]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        if len(state) != len(self._watches):
            raise Invalid("the script has other callbacks than when its state was saved")
        for watch, attributes in zip(self._watches, state, strict=True):
            watch.load(attributes)


class _Watch:
    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._frameworks_names = names_used_by(filter(_is_of_a_framework, type(owner).__mro__))
        self._at_start = {name: _Snapshot(value) for name, value in self._own_attributes().items()}
        self._changed: set[str] = set()

    def read(self) -> dict[str, Any]:
        state = {}
        for name, value in sorted(self._own_attributes().items()):
            if (
                name in self._changed
                or name not in self._at_start
                or self._at_start[name].differs_from(value)
            ):
                with suppress(Invalid):  # such as a list of open files
                    require_data(value, name)
                    self._changed.add(name)
                    state[name] = value
        return state

    def load(self, attributes: dict[str, Any]) -> None:
        self._changed = set(attributes)
        for name, value in attributes.items():
            present = vars(self._owner).get(name)
            # The script may have another name for a container, under which it reads it after training.
            if type(present) is list and type(value) is list:
                present[:] = value
            elif type(present) is dict and type(value) is dict:
                present.clear()
                present.update(value)
            else:
                vars(self._owner)[name] = value

    def _own_attributes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self._owner).items()
            if isinstance(value, (*_SCALARS, list, dict, torch.Tensor)) and name not in self._frameworks_names
        }


class _Snapshot:
    """Shows most changes of a value, at a cost that does not grow with it."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._items = _items_of(value)
        self._measure = _measure_of(value)

    def differs_from(self, value: Any) -> bool:
        if isinstance(value, _SCALARS):
            return type(value) is not type(self._value) or value != self._value
        if value is not self._value or _measure_of(value) != self._measure:
            return True
        return any(now is not then for now, then in zip(_items_of(value), self._items, strict=True))


def _items_of(value: Any) -> list[Any]:
    if not isinstance(value, list | dict) or len(value) > _ITEMS_COMPARED_MAX:
        return []
    return list(value.values() if isinstance(value, dict) else value)


def _measure_of(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return internals.version_of(value)
    return len(value) if isinstance(value, list | dict) else 0


def _is_of_a_framework(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _FRAMEWORKS
