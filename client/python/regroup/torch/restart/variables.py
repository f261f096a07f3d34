"""What a script's variables show of state that it did not give: counters, sources of data, and models."""

import inspect
import sysconfig
import time
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

import torch
from torch import nn

from regroup.torch.communicator import tensors_in
from regroup.torch.hashing import checksum
from regroup.torch.restart import internals
from regroup.torch.restart.given import Given, ModuleState
from regroup.torch.script_variables import locals_of, with_attributes

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass
class IntegerHistory:
    value: int
    after_one_step: int | None = None
    increments: set[int] = field(default_factory=set)  # at most three are kept
    steps: int = 0
    rise: int = 0
    started: float = field(default_factory=time.monotonic)

    def observe(self, value: int) -> None:
        if len(self.increments) < 3:
            self.increments.add(value - self.value)
        if self.after_one_step is None:
            self.after_one_step = value
        self.rise += value - self.value
        self.value = value
        self.steps += 1

    @property
    def has_fallen(self) -> bool:
        return min(self.increments) < 0

    @property
    def is_counter(self) -> bool:
        """It has only ever risen by one, or by the same amount in each step, unlike a peak or a clock."""
        if self.increments == {0, 1}:
            keeps_time = self.rise > 2 and abs(time.monotonic() - self.started - self.rise) < 2
            return not keeps_time
        if self.increments == {1}:
            return True
        return len(self.increments) == 1 and self.steps > 1 and min(self.increments) > 0


class VariableWatch:
    """It is made at a call's first step, and told of the variables at the end of each step.

    Attributes:
        non_counters: The integers that have been seen to fall, as a count since the latest log line does.
    """

    def __init__(self, variables: dict[str, Any], given: Given, non_counters: list[str]) -> None:
        self.non_counters = set(non_counters)
        self._integers = {name: IntegerHistory(value) for name, value in _integers_among(variables).items()}
        self._lasting_numbers = set(_numbers_among(variables))
        self._started = [time.time(), time.monotonic()]
        self._models: dict[str, Any] = {}
        self._sources: dict[str, Any] = {}
        given_ids = {id(item) for item in (*given.objects, *given.submodules)}
        for name, value in with_attributes(variables).items():
            # A variable's own attributes are covered with it.
            if id(value) in given_ids or id(variables.get(name.partition(".")[0])) in given_ids:
                continue
            if issubclass(type(value), nn.Module):
                self._models[name] = _ends_of(value)
            elif _looks_like_a_model(value, given.gradients.parameters):
                self._models[name] = value
            elif _is_own_source_of_data(value):
                self._sources[name] = value

    def observe(self, variables: dict[str, Any]) -> None:
        for name, value in _integers_among(variables).items():
            if name not in self._integers:
                self._integers[name] = IntegerHistory(value)
                continue
            self._integers[name].observe(value)
            if self._integers[name].has_fallen:
                self.non_counters.add(name)

    def counters(self, variables: dict[str, Any], *, has_history: bool) -> dict[str, tuple[int, int]]:
        """Without a history, any integer may be a counter."""
        counters = {}
        for name, history in self._integers.items():
            if (
                name in variables
                and name not in self.non_counters
                and (history.is_counter or not has_history)
            ):
                counters[name] = (history.value, history.after_one_step or 0)
        return counters

    def lasting_numbers(self, variables: dict[str, Any]) -> dict[str, str]:
        """Those that were there before the loop, but for readings of a clock. As text, for a NaN's sake."""
        clocks = list(zip(self._started, [time.time(), time.monotonic()], strict=True))
        numbers = {}
        for name, value in _numbers_among(variables).items():
            is_time = isinstance(value, float) and any(start <= value <= now for start, now in clocks)
            if name in self._lasting_numbers and not is_time:
                numbers[name] = str(value)
        return numbers

    def positions(self) -> dict[str, int]:
        positions = {}
        for name, source in self._sources.items():
            if isinstance(source, GeneratorType):
                inside = {} if source.gi_frame is None else locals_of(source.gi_frame)
            else:
                inside = vars(source)
            positions.update({f"{key} of {name}": value for key, value in _integers_among(inside).items()})
        return positions

    def model_checksums(self) -> dict[str, list[torch.Tensor]]:
        return {name: _sample_checksums(model) for name, model in self._models.items()}


def _integers_among(variables: dict[str, Any]) -> dict[str, int]:
    return {name: value for name, value in variables.items() if type(value) is int}


def _numbers_among(variables: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in variables.items() if issubclass(type(value), int | float)}


def _is_own_source_of_data(value: Any) -> bool:
    """A generator, or an object that can be iterated or gives batches, whose code is the script's.

    A library's, such as a progress bar, has counters that are no state of the job.
    """
    kind = type(value)
    if kind is GeneratorType:
        return not value.gi_code.co_filename.startswith(_LIBRARY_FOLDERS)
    if issubclass(kind, type) or not hasattr(value, "__dict__"):
        return False
    for name, method in vars(kind).items():
        gives_data = name in ("__iter__", "__next__") or "batch" in str(name).lower()
        if gives_data and inspect.isfunction(method):
            return not method.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
    return False


def _looks_like_a_model(value: Any, parameters: list[torch.Tensor]) -> bool:
    """A container with a tensor for most of the parameters, as an average of them has."""
    if not issubclass(type(value), dict | list):
        return False
    if not len(parameters) <= 2 * len(value) <= 8 * len(parameters):
        return False
    shapes = {parameter.shape for parameter in parameters}
    return 2 * sum(tensor.shape in shapes for tensor in _tensors_of(value)) >= len(parameters) > 0


def _ends_of(module: nn.Module) -> list[torch.Tensor]:
    """Its last parameter, and its first buffer or else its first parameter.

    They come from the state_dict, for which FSDP puts its shards in the place of any whole parameters.
    """
    tensors = tensors_in(list(ModuleState(module).tensors().values()))
    parameters: list[torch.Tensor] = [tensor for tensor in tensors if isinstance(tensor, nn.Parameter)]
    buffers = [tensor for tensor in tensors if not isinstance(tensor, nn.Parameter)]
    return (buffers or parameters)[:1] + parameters[-1:]


def _tensors_of(model: Any) -> list[torch.Tensor]:
    return tensors_in(list(model.values()) if isinstance(model, dict) else model)


def _sample_checksums(model: Any) -> list[torch.Tensor]:
    """Of its first and last tensors alone, since a frozen model beside the trained one can be large."""
    tensors = _tensors_of(model)
    ends = [internals.local_tensor(tensor) for tensor in tensors[:1] + tensors[-1:]]
    return [checksum(tensor) for tensor in ends if _can_be_read(tensor)]


def _can_be_read(tensor: torch.Tensor) -> bool:
    if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
        return False
    return type(tensor.data) is torch.Tensor and tensor.untyped_storage().nbytes() > 0
