"""Has a Trainer commit a step before it reads that step's batches, and start where `Steps` says.

So a step ends with the logging, the evaluation and the save that follow its update.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from transformers.integrations import TensorBoardCallback

from regroup.accelerate import limits
from regroup.accelerate.internals import reset_global_state
from regroup.accelerate.passes import LoaderPass
from regroup.torch.frameworks.attributes import ScriptAttributes
from regroup.torch.frameworks.call import FrameworkCall, StepsOptions, checkpoint_dir_of
from regroup.torch.frameworks.position import DataPosition
from regroup.torch.script_variables import callers_code
from regroup.transformers import internals
from regroup.transformers.checkpoints import OwnCheckpoints
from regroup.transformers.progress import TrainerProgress

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stock = Callable[..., Any]

_TENSORBOARD_RUN = "TensorBoard's folder"


def train(
    trainer: Any,
    resume_from_checkpoint: str | bool | None = None,
    *,
    ignore_keys_for_eval: list[str] | None = None,
    state: Sequence[Any] = (),
    **options: Unpack[StepsOptions],
) -> Any:
    """Takes the place of `trainer.train()`, inside a function under `regroup.torch.main`.

    After a failure, the function is called again and makes a new Trainer. This call then goes on from the
    step where the job was, with the same data, generators, logs and tracker runs.

    Args:
        trainer: A `transformers.Trainer`, or one of a subclass, that was made in this call of the function.
        resume_from_checkpoint: As for `Trainer.train`. One that was never finished gives way to the one
            before it. After a failure none is read, since the copy in memory is later.
        ignore_keys_for_eval: As for `Trainer.train`.
        state: Further objects for `regroup.torch.Steps`, such as a callback that has a `state_dict`.
        **options: `copy_every`, `checkpoint_dir`, `checkpoint_every` and `checkpoints_kept`, as for
            `regroup.torch.Steps`.

    Returns:
        What `Trainer.train` returns.

    Raises:
        Invalid: It is called outside `main`, or twice in one call. Or the job uses something that is not
            supported, such as DeepSpeed, which the message names.
    """
    call = FrameworkCall("regroup.transformers")
    call.call.at_end.callback(lambda: None if call.call.is_last else reset_global_state())
    _refuse_unsupported(call, trainer)
    checkpoints = OwnCheckpoints(call, trainer)
    _Loop(call, trainer, checkpoints, callers_code(), state, options)
    call.begin_long_phase("preparing to train")
    return trainer.train(
        resume_from_checkpoint=checkpoints.choose(resume_from_checkpoint),
        ignore_keys_for_eval=ignore_keys_for_eval,
    )


def _refuse_unsupported(call: FrameworkCall, trainer: Any) -> None:
    arguments = trainer.args
    limits.refuse_engines(call, has_deepspeed=bool(arguments.deepspeed), has_megatron=False)
    limits.refuse_unsupported(call, trainer.accelerator, "with no GPU, give TrainingArguments use_cpu=True")
    if arguments.auto_find_batch_size:
        call.refuse("auto_find_batch_size", "one rank would start again alone")
    optimizer = str(getattr(arguments.optim, "value", arguments.optim))
    if "layerwise" in optimizer or "lomo" in optimizer:
        call.refuse(f"the optimizer {optimizer}", "it keeps its state in hooks of the backward pass")


class _Loop:
    """The overrides of one Trainer, in the order in which it comes to them."""

    def __init__(
        self,
        call: FrameworkCall,
        trainer: Any,
        checkpoints: OwnCheckpoints,
        script: CodeType,
        state: Sequence[Any],
        options: StepsOptions,
    ) -> None:
        self._call = call
        self._trainer = trainer
        self._checkpoints = checkpoints
        self._script = script
        self._state = state
        self._options = options
        self._progress = TrainerProgress(trainer)
        self._position = DataPosition()
        self._loader: Any = None
        self._own_checkpoint: str | None = None  # whose generators are yet to be loaded
        self._load_generators: Stock = getattr(trainer, internals.LOAD_GENERATORS)
        self._start_time: float | None = None
        self._ignores_data_skip = trainer.args.ignore_data_skip

        call.override(trainer, "get_train_dataloader", self._note_loader)
        call.override(trainer, internals.INIT_STATE, self._init_state)
        call.override(trainer, internals.EVALUATE, self._evaluate)
        call.override(trainer, internals.RUN_EPOCH, self._run_epoch)
        call.override(trainer, "get_resumed_dataloader", self._keep_loader)
        call.override(trainer, internals.LOAD_GENERATORS, lambda *_: None)
        call.override(trainer, "get_batch_samples", self._begin_step)
        call.override(trainer, internals.FINALIZE, self._finalize)
        for name in ("evaluate", "predict", "prediction_step"):
            call.mark_long(trainer, name, "evaluating")
        for name in ("save_model", "push_to_hub"):
            call.mark_long(trainer, name, "saving")
        call.mark_long(trainer, internals.LOAD_BEST_MODEL, "loading the best model")
        self._resume_trackers()

    @property
    def _trackers(self) -> list[Any]:
        return [each for each in self._trainer.callback_handler.callbacks if internals.is_tracker(each)]

    def _resume_trackers(self) -> None:
        call = self._call
        call.trackers.resume_runs(call.call, checkpoint_dir_of(self._options))
        for tracker in self._trackers:
            call.override(tracker, "on_log", call.log_once)
            call.call.at_end.callback(self._leave_run, tracker)
            if isinstance(tracker, TensorBoardCallback):
                tracker.logging_dir = call.trackers.runs.get(_TENSORBOARD_RUN, tracker.logging_dir)

    def _share_runs(self) -> None:
        boards = [each for each in self._trackers if isinstance(each, TensorBoardCallback)]
        runs = {_TENSORBOARD_RUN: boards[0].logging_dir} if boards else {}
        self._call.trackers.share_runs(self._call.call, runs, checkpoint_dir_of(self._options))

    def _leave_run(self, tracker: Any) -> None:
        if self._call.call.is_last:
            return
        internals.keep_run_open(tracker)
        if isinstance(tracker, TensorBoardCallback) and tracker.tb_writer is not None:
            tracker.tb_writer.close()

    def _note_loader(self, get_train_dataloader: Stock) -> Any:
        self._loader = get_train_dataloader()
        return self._loader

    def _init_state(self, init_state: Stock, *arguments: Any, **keywords: Any) -> tuple[int, int]:
        """Gives the epoch and the batch to start at. Steps knows them, but needs the model prepared first."""
        trainer = self._trainer
        given = inspect.signature(init_state).bind(*arguments, **keywords).arguments
        epoch, batches = init_state(*arguments, **keywords)
        prepared = getattr(trainer, internals.PREPARE)(
            given["max_steps"], self._loader, given["resume_from_checkpoint"]
        )
        self._call.override(trainer, internals.PREPARE, lambda *_, **__: prepared)

        optimizer = trainer.optimizer.optimizer
        state = [trainer.model_wrapped, optimizer, trainer.lr_scheduler, trainer.accelerator.scaler]
        state += [*self._state, self._progress, self._position]
        state.append(ScriptAttributes([trainer, *trainer.callback_handler.callbacks]))
        steps = self._call.make_steps(self._script, state, trainer.state.global_step, self._options)
        if steps.has_resumed:
            self._position.is_due = True
            self._checkpoints.note_resume()
            return self._progress.epoch, self._position.batches
        self._own_checkpoint = given["resume_from_checkpoint"]
        if batches > 0:
            self._position.skip_to(batches)
        return epoch, batches

    def _evaluate(self, evaluate: Stock, *arguments: Any, **keywords: Any) -> Any:
        """Before the first step it is that of `eval_on_start`, which a resumed job has behind it."""
        assert self._call.steps is not None
        if self._call.steps.has_resumed and not self._call.is_in_step:
            return None
        return evaluate(*arguments, **keywords)

    def _run_epoch(self, run_epoch: Stock, **arguments: Any) -> None:
        if self._start_time is None:
            self._start_time = self._progress.start_time
            self._share_runs()
        self._progress.epoch = arguments["epoch"]
        arguments["start_time"] = self._start_time
        arguments["train_dataloader"] = _Loader(arguments["train_dataloader"], self._begin_pass)
        # These two make Trainer count from the middle of the epoch. The pass finds that place by itself.
        arguments["resume_from_checkpoint"] = None
        if self._position.is_due and self._position.batches > 0:
            arguments["resume_from_checkpoint"] = "memory"
            self._trainer.args.ignore_data_skip = False
        run_epoch(**arguments)

    def _keep_loader(self, _get_resumed_dataloader: Stock, loader: Any, _batches: int) -> Any:
        self._trainer.args.ignore_data_skip = self._ignores_data_skip
        return loader

    def _begin_pass(self, loader: Any) -> LoaderPass:
        """Trainer would load these generators only after the first commit, whose copy needs them."""
        self._load_generators(self._own_checkpoint)
        self._own_checkpoint = None
        return LoaderPass(self._call, self._position, loader, loader.__iter__)

    def _begin_step(self, get_batch_samples: Stock, batches: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(batches, LoaderPass) and batches.has_more:
            assert self._call.steps is not None and self._start_time is not None
            self._progress.seconds = time.time() - self._start_time
            self._call.commit()
            self._checkpoints.rotate_if_safe(self._call.steps.safe_step)
        return get_batch_samples(batches, *arguments, **keywords)

    def _finalize(self, finalize: Stock, trial: Any, sample_count: int, start_time: float) -> Any:
        if self._call.is_in_step:
            self._checkpoints.rotate()
        return finalize(trial, sample_count, self._start_time or start_time)


class _Loader:
    """Stands for the loader in one epoch."""

    def __init__(self, loader: Any, begin_pass: Callable[[Any], Iterator[Any]]) -> None:
        self._loader = loader
        self._begin_pass = begin_pass

    def __iter__(self) -> Iterator[Any]:
        return self._begin_pass(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
