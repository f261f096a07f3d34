"""Has a Lightning Trainer commit before it reads a step's first batch, and start where `Steps` says.

So a step ends with the validation, the end of the epoch and the saves that follow its update. A resumed
Trainer enters its epoch as if that were new. The first commit then loads the counters again, and undoes that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Trainer

from regroup.errors import Invalid
from regroup.lightning import internals, limits, outputs
from regroup.lightning.progress import TrainerProgress
from regroup.lightning.termination import Termination
from regroup.torch.frameworks.attributes import ScriptAttributes
from regroup.torch.frameworks.call import FrameworkCall, StepsOptions, checkpoint_dir_of
from regroup.torch.frameworks.position import DataPosition
from regroup.torch.packing import Stateful
from regroup.torch.restart.calls import Restart
from regroup.torch.script_variables import callers_code

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stock = Callable[..., Any]


def fit(
    trainer: Any,
    model: Any,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: Any = None,
    ckpt_path: Any = None,
    weights_only: bool | None = None,
    *,
    state: Sequence[Any] = (),
    **options: Unpack[StepsOptions],
) -> None:
    """Takes the place of `trainer.fit(...)`, inside a function under `regroup.torch.main`.

    After a failure, the function is called again and makes a new Trainer. This call then goes on from the
    step where the job was, with the same data, generators, metrics and logger runs.

    Args:
        trainer: A `lightning.Trainer` that was made in this call of the function.
        model: As for `Trainer.fit`.
        train_dataloaders: Likewise.
        val_dataloaders: Likewise.
        datamodule: Likewise.
        ckpt_path: Likewise. After a failure it is not read, since the copy in memory is later.
        weights_only: As for `Trainer.fit`.
        state: Further objects for `regroup.torch.Steps`, such as a `regroup.torch.State`.
        **options: `copy_every`, `checkpoint_dir`, `checkpoint_every` and `checkpoints_kept`, as for
            `regroup.torch.Steps`.

    Raises:
        Invalid: It is called outside `main`, or twice in one call. Or the job uses something that is not
            supported, such as DeepSpeed, which the message names.
    """
    call = FrameworkCall("regroup.lightning")
    if not isinstance(trainer, Trainer):
        if type(trainer).__module__.startswith("pytorch_lightning."):
            call.refuse("the package pytorch_lightning", "import lightning.pytorch in its place")
        raise Invalid(f"the first argument must be a lightning.Trainer, and is a {type(trainer).__name__}")
    limits.refuse_before_setup(call, trainer, model)
    loop = _Loop(call, trainer, callers_code(), state, options)
    call.begin_long_phase("preparing to train")
    trainer.fit(
        model,
        train_dataloaders,
        val_dataloaders,
        datamodule,
        ckpt_path=None if call.has_copy else ckpt_path,
        weights_only=weights_only,
    )
    if loop.was_interrupted:
        raise Restart


def _resumes_by_itself(loader: Any) -> bool:
    """Lightning's wrapper of a sampler draws a new order each time that the loader's state is loaded."""
    samplers = [getattr(each, "sampler", None) for each in (loader, getattr(loader, "batch_sampler", None))]
    is_wrapped = any(isinstance(each, DistributedSamplerWrapper) for each in samplers)
    return isinstance(loader, Stateful) and not is_wrapped


class _Loop:
    """The overrides of one Trainer, in the order in which it comes to them."""

    def __init__(
        self, call: FrameworkCall, trainer: Any, script: CodeType, state: Sequence[Any], options: StepsOptions
    ) -> None:
        self.was_interrupted = False
        self._call = call
        self._trainer = trainer
        self._script = script
        self._state = state
        self._options = options
        self._checkpoint_dir = checkpoint_dir_of(options)
        self._termination = Termination(call, trainer, has_checkpoints=self._checkpoint_dir is not None)
        self._position = DataPosition()
        self._progress: TrainerProgress | None = None
        self._begin_reading: Stock = internals.FETCHER.__iter__
        self._read: Stock = internals.FETCHER.__next__

        call.override(trainer, internals.FIT, self._fit)
        call.override(trainer.fit_loop, "run", self._run)
        call.override(internals.FETCHER, "__iter__", self._begin_any_pass)
        call.override(internals.FETCHER, "__next__", self._read_any_batch)
        call.override(trainer.fit_loop.epoch_loop, "advance", self._take_batch)
        call.override(trainer, "save_checkpoint", self._save)
        outputs.resume_loggers(call, trainer, self._checkpoint_dir)

    def _fit(self, fit: Stock, *arguments: Any, **keywords: Any) -> None:
        """Hides an interruption from Lightning, which would report a failed run, and call `on_exception`."""
        call = self._call.call
        try:
            fit(*arguments, **keywords)
        except (Restart, Exception):
            if call.has_stopped_job or call.is_terminated or not call.is_over:
                raise
            self.was_interrupted = True
            self._trainer.fit_loop.teardown()
            outputs.leave_loggers(self._trainer)

    def _run(self, run: Stock) -> None:
        trainer = self._trainer
        limits.refuse_after_setup(self._call, trainer)
        outputs.share_loggers(self._call, trainer, self._checkpoint_dir)
        outputs.overwrite_repeated_checkpoints(self._call, trainer)

        self._progress = TrainerProgress(trainer)
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        state = [trainer.strategy.model, *trainer.optimizers, *schedulers, *self._state]
        state += [
            self._progress,
            self._position,
            ScriptAttributes([trainer.lightning_module, trainer.datamodule, *trainer.callbacks]),
        ]
        steps = self._call.make_steps(self._script, state, trainer.global_step, self._options)
        self._position.is_due = steps.has_resumed
        if steps.has_resumed:
            internals.forget_own_resume(trainer.fit_loop)
        with self._termination:
            run()

    def _is_training_data(self, fetcher: Any) -> bool:
        return fetcher is internals.training_fetcher(self._trainer)

    def _begin_any_pass(self, begin: Stock, fetcher: Any) -> Any:
        if not self._is_training_data(fetcher):
            return begin(fetcher)
        if self._position.is_due:  # Lightning needs one, to learn the length
            return begin(fetcher) if fetcher.iterator is None else fetcher
        self._position.begin_pass(self._prepare_loaders(fetcher))
        return begin(fetcher)

    def _prepare_loaders(self, fetcher: Any) -> list[Any]:
        loaders: list[Any] = fetcher.combined_loader.flattened
        self._call.follow_loaders(loaders)
        for loader in loaders:
            # Lightning sets it only later, when a resumed job's workers have drawn the first epoch's order.
            internals.set_sampler_epoch(loader, self._trainer.current_epoch)
        return loaders

    def _read_any_batch(self, read: Stock, fetcher: Any) -> Any:
        if not self._is_training_data(fetcher):
            self._call.begin_long_phase("evaluating")
            return read(fetcher)
        loaders = fetcher.combined_loader.flattened
        if all(map(_resumes_by_itself, loaders)):
            self._position.note_loader_states(loaders, batches_ahead=len(fetcher.batches))
        return self._position.read(lambda: read(fetcher))

    def _take_batch(self, advance: Stock, fetcher: Any) -> None:
        trainer = self._trainer
        epoch_loop = trainer.fit_loop.epoch_loop
        assert self._progress is not None
        if self._position.is_due:
            self._resume_pass(fetcher)
            self._call.commit()
        elif not fetcher.done and not epoch_loop.restarting and self._is_first_of_step():
            if not self._call.is_in_step:
                internals.forget_own_resume(trainer.fit_loop)
            self._progress.fetched = fetcher.fetched
            self._call.commit()
        self._termination.stop_if_asked()
        advance(fetcher)

    def _is_first_of_step(self) -> bool:
        batches = self._trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return bool(batches % self._trainer.accumulate_grad_batches == 0)

    def _resume_pass(self, fetcher: Any) -> None:
        trainer = self._trainer
        self._call.begin_long_phase("finding its place in the data")
        if internals.has_validated(trainer):  # so its set-up must not come after the commit
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.setup_data()
            trainer.training = True

        def start() -> Iterator[Any]:
            self._begin_reading(fetcher)
            return iter(lambda: self._read(fetcher), None)

        loaders = self._prepare_loaders(fetcher)
        self._position.repeat_pass(loaders, start, may_skip=len(loaders) == 1)
        assert self._progress is not None
        fetcher.fetched = self._progress.fetched

    def _save(self, save_checkpoint: Stock, *arguments: Any, **keywords: Any) -> None:
        self._call.require_intact()
        self._call.begin_long_phase("saving")
        save_checkpoint(*arguments, **keywords)
