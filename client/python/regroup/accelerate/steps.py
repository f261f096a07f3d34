"""The loop of an Accelerate script: its epochs, and a commit before each optimizer step's first batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from regroup.accelerate import internals
from regroup.accelerate.accelerator import Accelerator, call_of, prepared_state_of
from regroup.accelerate.passes import LoaderPass
from regroup.errors import Invalid
from regroup.torch.frameworks.call import StepsOptions
from regroup.torch.frameworks.generators import DataGenerators
from regroup.torch.frameworks.position import DataPosition, have_iterators, restore_iterators
from regroup.torch.script_variables import callers_code

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Steps:
    """Keeps the state of an Accelerate script, and resumes its loop after a failure.

    It takes all that has been prepared or registered for checkpointing, so make it after those calls. Within
    `epochs`, the first pass of each epoch over the loader commits a step before each accumulation. After a
    failure, that pass starts at the batch where the job was.

    Args:
        accelerator: One of `regroup.accelerate.Accelerator`.
        loader: The prepared loader of the training data.
        *state: Any further state, as for `regroup.torch.Steps`. Plain values go into a `regroup.torch.State`.
        start: The number of steps that a checkpoint has taken, for a script that has called `load_state`.
            The loop then starts at that epoch and batch, in place of `skip_first_batches`.
        **options: `copy_every`, `checkpoint_dir`, `checkpoint_every` and `checkpoints_kept`, as for
            `regroup.torch.Steps`.

    Raises:
        Invalid: The accelerator or the loader is of another kind, or as for `regroup.torch.Steps`.

    Example:
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for epoch in Steps(accelerator, loader).epochs(3):
            for batch in loader:
                with accelerator.accumulate(model):
                    ...
    """

    def __init__(
        self,
        accelerator: Accelerator,
        loader: Any,
        *state: Any,
        start: int = 0,
        **options: Unpack[StepsOptions],
    ) -> None:
        if not isinstance(accelerator, Accelerator):
            raise Invalid("import Accelerator from regroup.accelerate, and not from accelerate")
        call = call_of(accelerator)
        if not internals.is_prepared(loader):
            call.refuse(
                "a loader that is not prepared", "give Steps the one that accelerator.prepare returns"
            )
        self._call = call
        self._accelerator = accelerator
        self._loader = loader
        self._position = DataPosition()
        self._progress = AcceleratorProgress(accelerator, loader)
        self._awaits_pass = False  # the open epoch has had none over the loader
        self._optimizer_steps = 0

        call.trackers.share_runs(call.call, {}, checkpoint_dir=None)
        given = [*prepared_state_of(accelerator), *state, self._progress, self._position]
        self._steps = call.make_steps(callers_code(), given, start, options)
        if self._steps.has_resumed:
            self._position.is_due = True
        elif start > 0:
            self._go_to_step(start)

        call.call.at_end.enter_context(register_optimizer_step_post_hook(self._count_optimizer_step))
        for kind in internals.PREPARED_LOADER_TYPES:
            call.override(kind, "__iter__", self._begin_any_pass)

    @property
    def number(self) -> int:
        """The number of the open step, from 0. Before the loop, that of the first step that it will take."""
        return self._steps.number

    @property
    def batch_index(self) -> int:
        """That of the next batch in its epoch, as in `enumerate(loader, steps.batch_index)`."""
        if self._awaits_pass and not self._position.is_due:
            return 0
        return self._position.batches

    def epochs(self, stop: int) -> Iterator[int]:
        """Takes the place of `range`.

        Args:
            stop: The number of the first epoch that is not run.

        Yields:
            Each epoch's number, from the one that the job is in.
        """
        for epoch in range(self._progress.epoch, stop):
            self._progress.epoch = epoch
            self._awaits_pass = True
            yield epoch
        self._awaits_pass = False

    def _go_to_step(self, step: int) -> None:
        accumulation = self._accelerator.gradient_accumulation_steps
        try:
            steps_per_epoch = math.ceil(len(self._loader) / accumulation)
            self._progress.epoch, step = divmod(step, steps_per_epoch)
        except TypeError:  # a stream, whose epochs have no known length
            pass
        internals.set_passes(self._loader, self._progress.epoch)
        self._position.skip_to(step * accumulation)

    def _count_optimizer_step(self, *_: object) -> None:
        self._optimizer_steps += 1

    def _begin_any_pass(self, stock_iter: Callable[[Any], Iterator[Any]], loader: Any) -> Iterator[Any]:
        if loader is self._loader and self._awaits_pass:
            self._awaits_pass = False
            return self._train(LoaderPass(self._call, self._position, loader, lambda: stock_iter(loader)))
        return self._evaluate(stock_iter(loader), is_training_data=loader is self._loader)

    def _train(self, batches: LoaderPass) -> Iterator[Any]:
        while True:
            if self._accelerator.sync_gradients and batches.has_more:
                self._call.commit()
            try:
                yield next(batches)
            except StopIteration:
                return

    def _evaluate(self, batches: Iterator[Any], *, is_training_data: bool) -> Iterator[Any]:
        for batch in batches:
            optimizer_steps = self._optimizer_steps
            self._call.begin_long_phase("evaluating")
            yield batch
            # Such steps would never be committed, so that a failure would take the job far back.
            if self._optimizer_steps != optimizer_steps and is_training_data:
                self._call.refuse(
                    "training in any pass over the loader but the first of an epoch",
                    "put the loop inside `for epoch in steps.epochs(...)`, and look at no batch before it",
                )


class AcceleratorProgress:
    """The counters of an Accelerator and its loaders, and the script's epoch."""

    def __init__(self, accelerator: Accelerator, training_loader: Any) -> None:
        self.epoch = 0
        self._accelerator = accelerator
        self._loaders = internals.prepared_loaders(accelerator)
        self._others = [internals.inner_loader(each) for each in self._loaders if each is not training_loader]
        self._generators = DataGenerators(self._others)

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "batches": self._accelerator.step,
            "saves": self._accelerator.project_configuration.iteration,
            "passes": [internals.passes_of(each) for each in self._loaders],
            "have iterators": have_iterators(self._others),
            "generators": self._generators.read(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self._accelerator.step = state["batches"]
        self._accelerator.project_configuration.iteration = state["saves"]
        for loader, passes in zip(self._loaders, state["passes"], strict=True):
            internals.set_passes(loader, passes)
        if state["have iterators"] != have_iterators(self._others):
            restore_iterators(self._others, state["have iterators"])
        self._generators.load(state["generators"])
