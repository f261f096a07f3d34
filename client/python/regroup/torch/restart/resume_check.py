"""Finds state that a script has and did not give to Steps.

A copy is safe only once the step after it has committed, so it can record what that step did. A resumed job
runs that step again. If it then does something else, it depends on something that the copy lacks.
"""

import gc
import itertools
import logging
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader, IterableDataset

from regroup.torch.communicator import tensors_in
from regroup.torch.hashing import checksum, stable_hash
from regroup.torch.hyperparameters import hyperparameters_of
from regroup.torch.packing import Stateful, dump_data, load_data
from regroup.torch.restart import internals
from regroup.torch.restart.given import Given, ModuleState
from regroup.torch.script_variables import with_attributes

_logger = logging.getLogger(__name__)

_OPTIMIZER_STEPS_RECORDED_MAX = 16  # in one step of the job
_NUMBERS_REPORTED_MAX = 16
_BATCHES_PREFETCHED_MAX = 4096
# What a scheduler sets. An optimizer may keep other numbers there that its step computes, not always alike.
_SCHEDULED = ("lr", "momentum", "betas", "weight_decay")


class Facts(NamedTuple):
    """What one step did. Each value stands under the name that an error would give it."""

    settings: dict[str, str]  # of the optimizers
    schedulers: dict[str, int]  # the steps of those that were not given
    optimizers: dict[str, int]  # for how many parameters each had state
    tensors: dict[str, list[int]]  # checksums of the models that were not given, at the top of the step
    samples: dict[str, list[int]]  # a hash of the latest batch of each pass over a DataLoader
    counters: dict[str, tuple[int, int]]  # the script's: its value, and that after the call's first step
    non_counters: list[str]  # the integers that have been seen to fall, in this call or before
    numbers: dict[str, str]  # the script's other numbers that last from step to step

    def dump(self) -> bytes:
        return dump_data(tuple(self))

    @staticmethod
    def load(pickled: bytes) -> "Facts":
        return Facts(*load_data(pickled))


def find_forgotten_state(before: Facts, now: Facts, *, is_resized: bool) -> str | None:
    """Compares a step with its first run. At another size, settings and samples may differ with reason."""
    findings = []
    for name, first, second in _differences(before.optimizers, now.optimizers):
        if second < first:
            findings.append(
                f"{name} had state for {first} parameters, and now has it for {second}: give it to Steps"
            )
    if not is_resized:
        for name, first, second in _differences(before.settings, now.settings):
            findings.append(
                f"{name} was {first}, and now is {second}: give Steps the scheduler, and keep a counter "
                "that sets it in a regroup.torch.State"
            )
    for name, first, second in _differences(before.schedulers, now.schedulers):
        findings.append(
            f"{name}, which sets the learning rate (lr), had taken {first} steps, and now has taken "
            f"{second}: give it to Steps"
        )
    for name, (first, after_one_step), (second, _) in _differences(before.counters, now.counters):
        if second < first and (not is_resized or second <= after_one_step):
            findings.append(
                f"the counter {name} was {first}, and now is {second}: keep it in a regroup.torch.State"
            )
    if not is_resized:
        for name, _, _ in _differences(before.tensors, now.tensors):
            findings.append(
                f"the tensors of {name} have other values: give it to Steps, or to a regroup.torch.State"
            )
        for name, first, second in _differences(before.samples, now.samples):
            if set(first) <= set(second):  # a repeated step has recorded more passes
                continue
            findings.append(
                f"{name} gives other samples: give it to Steps before you start to read it, and keep the "
                "epoch in a regroup.torch.State"
            )
    return findings[0] if findings else None


def warn_of_lost_numbers(before: Facts, now: Facts) -> None:
    """These do not stop the job, since a best loss cannot be told from a timer."""
    lost = [
        f"{name} is {second} and not {first}"
        for name, first, second in _differences(before.numbers, now.numbers)
    ]
    if lost:
        _logger.warning(
            "the script's plain variables have started again: %s. Keep any that training or a save "
            "depends on in a regroup.torch.State",
            "; ".join(lost[:_NUMBERS_REPORTED_MAX]),
        )


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name, value in before.items():
        if name in now and now[name] != value:
            yield name, value, now[name]


@dataclass
class _IntegerHistory:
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


@dataclass
class _PassHistory:
    """What one DataLoader's iterator has drawn and not yet yielded."""

    identity: object
    first_step: int
    serial: int = field(default_factory=itertools.count().__next__)
    indices: deque[Any] = field(default_factory=lambda: deque(maxlen=_BATCHES_PREFETCHED_MAX))


class StepObserver:
    """Collects the Facts of each step. It is made before the first, and told of the events in each."""

    def __init__(self, given: Given) -> None:
        self._given = given
        self._step = -1  # in this call of the function
        self._passes: weakref.WeakKeyDictionary[Any, _PassHistory] = weakref.WeakKeyDictionary()
        self._schedulers: list[LRScheduler] = []
        self._other_models: dict[str, Any] = {}
        self._integers: dict[str, _IntegerHistory] = {}
        self._non_counters: set[str] = set()
        self._lasting_numbers: set[str] = set()
        self._checksums: dict[str, list[torch.Tensor]] = {}
        self._is_recording = False
        self._is_repeated = False
        self._start_recording()

    def begin_first_step(self, variables: dict[str, Any], before: Facts | None) -> None:
        """`before` is this step's first run, if it has had one."""
        if before is not None:
            self._non_counters.update(before.non_counters)
        given = {id(item) for item in (*self._given.objects, *self._given.submodules)}
        self._schedulers = [
            item
            for item in gc.get_objects()
            if issubclass(type(item), LRScheduler) and id(item) not in given
            if any(item.optimizer is optimizer for optimizer in self._given.optimizers)
        ]
        for name, value in with_attributes(variables).items():
            # A variable's own attributes are covered with it.
            is_covered = id(variables.get(name.partition(".")[0])) in given or id(value) in given
            if not is_covered and self._looks_like_a_model(value):
                self._other_models[name] = _ends_of(value) if isinstance(value, nn.Module) else value
        self._lasting_numbers = set(_numbers_among(variables))
        self._integers = {
            name: _IntegerHistory(value) for name, value in variables.items() if type(value) is int
        }

    def begin_step(self, *, records: bool, is_repeated: bool) -> None:
        self._step += 1
        self._is_recording = records or is_repeated
        self._is_repeated = is_repeated  # in which every pass is new, and no counter has a history
        self._start_recording()
        if self._is_recording:
            self._checksums = {name: _sample_checksums(value) for name, value in self._other_models.items()}

    def on_optimizer_step(self, optimizer: Optimizer) -> None:
        if not self._is_recording or len(self._optimizer_titles) >= _OPTIMIZER_STEPS_RECORDED_MAX:
            return
        title = f"the {type(optimizer).__name__}"
        earlier = self._optimizer_titles.count(title)
        self._optimizer_titles.append(title)
        if earlier:
            title += f" (call {earlier + 1})"
        self._state_counts[title] = len(optimizer.state)
        for index, group in enumerate(optimizer.param_groups):
            for name, value in hyperparameters_of(group).items():
                # A tensor is read only at the end, so that nothing waits for the GPU here.
                kept = value.clone() if isinstance(value, torch.Tensor) else value
                self._settings[f"{_plain_name(name)} of group {index} of {title}"] = kept

    def on_indices(self, iterator: Any, indices: Any) -> None:
        self._history_of(iterator).indices.append(indices)

    def on_batch(self, iterator: Any, batch: Any) -> None:
        history = self._history_of(iterator)
        # There are none if the pass drew its last indices before Steps was made.
        indices = history.indices.popleft() if history.indices else internals.batches_yielded_by(iterator)
        dataset = internals.dataset_of(iterator)
        if not self._is_recording or self._resumes_by_itself(dataset):
            return
        # A pass within one step, as for a validation, needs no position.
        lasts = history.first_step < self._step or self._is_repeated or self._is_given(dataset)
        if not lasts:
            return
        # Indices tell more than contents, which may be random by design. But a stream has none.
        digest = _hash_of_batch(batch) if isinstance(dataset, IterableDataset) else stable_hash(indices)
        self._samples.setdefault(f"the DataLoader of the {type(dataset).__name__}", {})[history.serial] = (
            digest
        )

    def end_step(self, variables: dict[str, Any]) -> Facts | None:
        """Gives None for a step that was not recorded."""
        for name, value in variables.items():
            if type(value) is int:
                if name in self._integers:
                    self._integers[name].observe(value)
                    if self._integers[name].has_fallen:  # as a count since the latest log line does
                        self._non_counters.add(name)
                else:
                    self._integers[name] = _IntegerHistory(value)
        if not self._is_recording:
            return None

        for title, optimizer in zip(self._given.titles, self._given.objects, strict=False):
            for index, group in enumerate(optimizer.param_groups if isinstance(optimizer, Optimizer) else []):
                for name in filter(group.__contains__, _SCHEDULED):
                    self._settings[f"{_plain_name(name)} of group {index} of {title} after the step"] = group[
                        name
                    ]
        schedulers: dict[str, int] = {}
        for scheduler in self._schedulers:
            title = f"the {type(scheduler).__name__}"
            schedulers[title] = max(schedulers.get(title, 0), int(getattr(scheduler, "last_epoch", 0)))
        counters = {
            name: (history.value, history.after_one_step or 0)
            for name, history in self._integers.items()
            if name in variables and (history.is_counter or self._is_repeated)
            if name not in self._non_counters
        }
        return Facts(
            settings={name: _as_text(value) for name, value in self._settings.items()},
            schedulers=schedulers,
            optimizers=self._state_counts,
            tensors={name: [int(each) for each in sums] for name, sums in self._checksums.items()},
            samples={name: list(digests.values()) for name, digests in self._samples.items()},
            counters=counters,
            non_counters=sorted(self._non_counters),
            numbers={
                name: text
                for name, text in _numbers_among(variables).items()
                if name in self._lasting_numbers
            },
        )

    def _start_recording(self) -> None:
        self._optimizer_titles: list[str] = []
        self._state_counts: dict[str, int] = {}
        self._settings: dict[str, Any] = {}
        self._checksums = {}
        self._samples: dict[str, dict[int, int]] = {}  # by the serial number of each pass

    def _history_of(self, iterator: Any) -> _PassHistory:
        history = self._passes.get(iterator)
        if history is None or history.identity is not internals.pass_of(iterator):
            history = _PassHistory(internals.pass_of(iterator), self._step)
            self._passes[iterator] = history
        return history

    def _is_given(self, dataset: Any) -> bool:
        return any(isinstance(item, DataLoader) and item.dataset is dataset for item in self._given.objects)

    def _resumes_by_itself(self, dataset: Any) -> bool:
        """A stream may be random by design. One whose position was given is not judged by its contents."""
        if not isinstance(dataset, IterableDataset):
            return False
        return self._is_given(dataset) or isinstance(dataset, Stateful)

    def _looks_like_a_model(self, value: Any) -> bool:
        """A module, or a container with a tensor for most of the parameters, as an average of them has."""
        if issubclass(type(value), nn.Module):
            return True
        if not issubclass(type(value), dict | list):
            return False
        parameters = self._given.gradients.parameters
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


def _hash_of_batch(batch: Any) -> int:
    values = list(batch.values()) if isinstance(batch, dict) else batch
    return stable_hash(
        [int(checksum(tensor)) for tensor in tensors_in(values) if tensor.layout == torch.strided]
    )


def _numbers_among(variables: dict[str, Any]) -> dict[str, str]:
    """As text, so that a NaN equals itself."""
    return {name: str(value) for name, value in variables.items() if issubclass(type(value), int | float)}


def _plain_name(name: str) -> str:
    return "the learning rate (lr)" if name == "lr" else name


def _as_text(value: Any) -> str:
    """An object's repr may hold its address, so only data is told apart."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_as_text, value))})"
    if isinstance(value, int | float | str | None):
        return repr(value)
    return f"a {type(value).__name__}"
