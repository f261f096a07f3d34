"""Watches each step, and records the facts by which resume_check compares it with its repetition."""

import itertools
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader, IterableDataset

from regroup.torch.communicator import tensors_in
from regroup.torch.hashing import checksum, stable_hash
from regroup.torch.hyperparameters import hyperparameters_of
from regroup.torch.packing import Stateful
from regroup.torch.restart import internals
from regroup.torch.restart.given import Given
from regroup.torch.restart.resume_check import GIVEN_LOADER_PREFIX, Facts
from regroup.torch.restart.variables import VariableWatch
from regroup.torch.schedulers import OtherSchedulers

_OPTIMIZER_STEPS_RECORDED_MAX = 16  # in one step of the job
_BATCHES_PREFETCHED_MAX = 4096
_GRADIENT_SAMPLE_SIZE = 128
# What a scheduler sets. An optimizer may keep other numbers there that its step computes, not always alike.
_SCHEDULED = ("lr", "momentum", "betas", "weight_decay")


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
        self.schedulers: OtherSchedulers | None = None  # from the first step on
        self._variables: VariableWatch | None = None  # from the first step on
        self._checksums: dict[str, list[torch.Tensor]] = {}
        self._gradients: list[torch.Tensor] = []
        self._is_recording = False
        self._is_repeated = False
        self._start_recording()

    def begin_first_step(self, variables: dict[str, Any], before: Facts | None) -> None:
        """`before` is this step's first run, if it has had one."""
        self._variables = VariableWatch(variables, self._given, [] if before is None else before.non_counters)
        self.schedulers = OtherSchedulers(self._given.objects)

    def begin_step(self, *, records: bool, is_repeated: bool) -> None:
        self._step += 1
        self._is_recording = records or is_repeated
        self._is_repeated = is_repeated  # in which every pass is new, and no counter has a history
        self._start_recording()
        if self._is_recording:
            assert self._variables is not None
            self._checksums = self._variables.model_checksums()

    def on_optimizer_step(self, optimizer: Optimizer) -> None:
        if not self._is_recording or len(self._optimizer_titles) >= _OPTIMIZER_STEPS_RECORDED_MAX:
            return
        if not self._optimizer_titles:
            self._gradients = _sample_gradients(optimizer)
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
        loader = GIVEN_LOADER_PREFIX if self._is_given(dataset) else "the DataLoader"
        by_pass = self._samples.setdefault(f"{loader} of the {type(dataset).__name__}", {})
        by_pass[history.serial] = digest

    def end_step(self, variables: dict[str, Any]) -> Facts | None:
        """Gives None for a step that was not recorded."""
        assert self._variables is not None and self.schedulers is not None
        self._variables.observe(variables)
        if not self._is_recording:
            return None
        self._record_scheduled_settings()
        return Facts(
            settings={name: _as_text(value) for name, value in self._settings.items()},
            schedulers=self.schedulers.steps(),
            optimizers=self._state_counts,
            tensors={name: [int(each) for each in sums] for name, sums in self._checksums.items()},
            samples={name: list(digests.values()) for name, digests in self._samples.items()},
            gradients=[value for sample in self._gradients for value in sample.tolist()],
            positions=self._variables.positions(),
            counters=self._variables.counters(variables, has_history=not self._is_repeated),
            non_counters=sorted(self._variables.non_counters),
            numbers=self._variables.lasting_numbers(variables),
        )

    def _record_scheduled_settings(self) -> None:
        for title, item in zip(self._given.titles, self._given.objects, strict=False):
            if not isinstance(item, Optimizer):
                continue
            for index, group in enumerate(item.param_groups):
                for name in filter(group.__contains__, _SCHEDULED):
                    setting = f"{_plain_name(name)} of group {index} of {title} after the step"
                    self._settings[setting] = group[name]

    def _start_recording(self) -> None:
        self._optimizer_titles: list[str] = []
        self._state_counts: dict[str, int] = {}
        self._settings: dict[str, Any] = {}
        self._checksums = {}
        self._gradients = []
        self._samples: dict[str, dict[int, int]] = {}  # by the serial number of each pass

    def _history_of(self, iterator: Any) -> _PassHistory:
        history = self._passes.get(iterator)
        if history is None or history.identity is not internals.pass_of(iterator):
            history = _PassHistory(internals.pass_of(iterator), self._step)
            self._passes[iterator] = history
        return history

    def _is_given(self, dataset: Any) -> bool:
        datasets = [item.dataset for item in self._given.objects if isinstance(item, DataLoader)]
        return any(each is dataset for each in datasets + self._given.positioned_datasets)

    def _resumes_by_itself(self, dataset: Any) -> bool:
        """A stream may be random by design. One whose position was given is not judged by its contents."""
        if not isinstance(dataset, IterableDataset):
            return False
        return self._is_given(dataset) or isinstance(dataset, Stateful)


def _sample_gradients(optimizer: Optimizer) -> list[torch.Tensor]:
    """Of the middle and the last parameter. The first is often an embedding, whose gradient is mostly 0."""
    gradients = [
        each.grad for group in optimizer.param_groups for each in group["params"] if each.grad is not None
    ]
    samples = []
    for gradient in gradients[len(gradients) // 2 :][:1] + gradients[-1:]:
        local = internals.local_tensor(gradient).detach()
        if local.layout == torch.strided and local.is_floating_point():
            stride = local.numel() // _GRADIENT_SAMPLE_SIZE + 1
            samples.append(local.reshape(-1)[::stride].clone())
    return samples


def _hash_of_batch(batch: Any) -> int:
    values = list(batch.values()) if isinstance(batch, dict) else batch
    return stable_hash(
        [int(checksum(tensor)) for tensor in tensors_in(values) if tensor.layout == torch.strided]
    )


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
