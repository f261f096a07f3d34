"""The training loop as a script sees it: an iterator whose batches are regroup's steps."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Sized
from dataclasses import asdict
from enum import Enum, auto
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch.utils.data import Dataset, IterableDataset

from regroup.errors import Final, Interrupted, Invalid
from regroup.torch.checkpoint.settings import KEPT_BY_DEFAULT, read_settings
from regroup.torch.job import get_job
from regroup.torch.loading import ShareLoader
from regroup.torch.loss import global_mean
from regroup.torch.optimizer_check import OptimizerStepCheck
from regroup.torch.packing import Stateful
from regroup.torch.position import LoopPosition, Stage
from regroup.torch.rng import Rngs
from regroup.torch.rollback import Rollback
from regroup.torch.rounds import Rounds
from regroup.torch.sampling import GlobalBatches
from regroup.torch.state_machine import StateMachine
from regroup.torch.training_objects import TrainingObjects
from regroup.torch.untracked_copies import UNTRACKED_COPY_MESSAGE
from regroup.view import View

Result = TypeVar("Result")

_logger = logging.getLogger(__name__)


class _Activity(Enum):
    """What the script has open."""

    IDLE = auto()
    IN_BATCH = auto()  # it has been given a batch, and has not called commit
    COMMITTING = auto()
    AWAITING_REPEAT = auto()  # the commit has returned False, and the rest of the loop's body runs
    IN_RUN = auto()  # the work of Batches.run is under way


_ACTIVITY_TRANSITIONS = {
    # The iterator gives a batch, or run starts an attempt.
    _Activity.IDLE: {_Activity.IN_BATCH, _Activity.IN_RUN},
    # The script commits, or breaks out of the pass before that.
    _Activity.IN_BATCH: {_Activity.COMMITTING, _Activity.IDLE},
    # The commit succeeds or raises, or it is interrupted.
    _Activity.COMMITTING: {_Activity.IDLE, _Activity.AWAITING_REPEAT},
    # The script asks for the next batch, or leaves the loop and is refused.
    _Activity.AWAITING_REPEAT: {_Activity.IDLE},
    # The attempt ends in any way.
    _Activity.IN_RUN: {_Activity.IDLE},
}


class Batches:
    """Gives this member's share of each global batch, and gives a batch again until it commits.

    It takes the place of the DataLoader and its sampler. A group has one. A *pass* is one run through the
    dataset. An epoch is PyTorch's here, one turn of the outer loop, and not the number of a view.

    Example:
        batches = Batches(dataset, 256, model, optimizer, scheduler, num_workers=4)
        for epoch in batches.epochs(10):
            for inputs, targets in batches:
                loss_of(model(inputs), targets).backward()
                if batches.commit():
                    optimizer.step()
                    optimizer.zero_grad()
            scheduler.step()
            batches.run(save)

    Args:
        dataset: A dataset with a length and indices.
        batch_size: The samples of all members together, whatever the group's size. Each sample is used once
            in a pass, with no padding.
        *state: All that lasts from step to step, as objects with a `state_dict`: the wrapped model, the
            optimizer, the scheduler, a scaler, an EMA, and a `State` for plain values. A compiled wrapper can
            be given in the place of its module. All members must keep them equal. Their state must be data:
            tensors, NumPy arrays, numbers, text, dates and the built-in containers.
        shuffle: Whether each pass has a new order, which is that of a DistributedSampler.
        seed: The seed of that order.
        drop_last: Whether to leave out a short last batch.
        checkpoint_dir: A folder that all members share, and no other job. With it, checkpoints are written in
            the background, on SIGTERM, before the job gives up, and at the end of `epochs`. `epochs` loads
            the newest as it starts, and `regroup run` starts the job again if it cannot recover in place.
        checkpoint_every: The number of batches from one checkpoint to the next. The default is ten minutes.
        checkpoints_kept: How many of the newest stay. None keeps all.
        **loader_options: DataLoader's other keywords, such as `num_workers` and `collate_fn`.

    Raises:
        Invalid: There is no process group of regroup's, or it is stateless or has a Batches already. Or the
            dataset has no length or indices, `batch_size` is below 1, or `in_order` is False. Or an object
            has no `state_dict`, holds something that is not data, or is sharded.

    Attributes:
        number: The latest batch's index in its pass, from 0. A repeated batch keeps it. Count with this,
            since `enumerate` and `islice` also count repeated batches, and differ between members.
        indices: This member's samples of the open batch. Empty if the batch has too few to go round.
        weight: Their fraction of the global batch.

    Weights:
        Each member's gradients count by its `weight`, which is right for a loss that is a mean over the
        samples. For any other terms, use `mean`. In a short last batch, a member with no share gets one
        sample of weight 0. With batch norm in the model every share has two samples, if the full batches
        allow that, and a batch of one is doubled.

    Accumulation:
        To accumulate over several batches, commit each, let every backward pass reduce, and step when
        `number` says so. `no_sync` works only within one batch.

    Workers:
        As a DataLoader's, they end with each pass unless `persistent_workers` is given. Their global
        generators are seeded for each batch, so a restart changes no draw. They ignore a SIGTERM that is not
        their parent's, so the script can still reach a save.

    Cost:
        Each step copies the buffers, and any gradients that exist when it begins: `zero_grad()` right after
        `step()` saves the latter. Each commit adds one allreduce, of 10 kB for each member, and on a GPU it
        waits for the backward pass. A failed commit copies the given modules that are not wrapped, such as an
        EMA, to host memory until the batch comes again.

    Drift:
        The members compare themselves, and a difference raises `Invalid` on all of them with its name. Every
        commit compares the optimizers' settings, both the present ones and those of their latest step, the
        number of optimizer steps, `requires_grad`, and the point in the script. The bits of each parameter,
        and the contents of every `State` and other given object, are compared in the first 4 steps after a
        join, every 16th step, the first step of a pass, each `run`, and at the end of `epochs`. So the
        members must compute the optimizer's step alike, which different kinds of GPU may not. A script that
        leaves its loop by `break` has its last comparison in its next `run`.

        A copy of the model that changes and was not given, such as an EMA, shows in none of that. So Batches
        looks for one among Python's objects: after 1, 8, 64 and so on optimizer steps or passes, and at each
        join. It warns when it finds one, and stops the job if a newcomer then comes. If the only member with
        such a copy dies before that, its replacement finds its own fresh copy changing, and stops the job.

    Newcomers:
        A newcomer runs the same script. Along with the `state_dict`s it receives all that a failed `commit`
        puts back, and the position in the data. Its random generators are those that the dead member had at
        its last commit. It loads no code. It gets none of the script's plain variables, and logs a warning
        that names each number which the loop has changed.

        The generators are the global ones of torch, CUDA, `random` and NumPy, and up to 32 that the script
        has when its loop starts: in a variable there, or in an attribute of one, such as `dataset.rng`.

        `epochs` then starts at the epoch of the group's last commit, and the pass skips what is done. The
        code between the passes runs again, and finds the schedulers and other small objects as the members
        did there. The state is loaded once more when the newcomer has caught up, so code that it ran on the
        way counts once. For that it needs host memory for one copy of the state, as does a job that resumes
        in a pass. A newcomer that never arrives where the group is raises `Invalid`.

    The end of a member:
        `epochs`, the iterator, `commit` and `run` wait for the group. On a drained member, and on a spare at
        the job's end, they raise `SystemExit(0)`. The other `regroup.Final` exceptions come as they are.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int,
        *state: Stateful,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        checkpoints_kept: int | None = KEPT_BY_DEFAULT,
        **loader_options: Any,
    ) -> None:
        if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
            raise Invalid("the dataset needs a length and indices, so that a batch can be shared out again")
        if batch_size < 1:
            raise Invalid(f"batch_size is {batch_size}, and must be at least 1")
        if not loader_options.get("in_order", True):
            raise Invalid("in_order=False would give the members parts of different batches")
        settings = read_settings(checkpoint_dir, checkpoint_every, checkpoints_kept)
        job = get_job()
        if any(isinstance(item, Batches) for item in job.protected):
            raise Invalid("a group has one Batches, since a newcomer could not tell which loop to enter")
        if job.is_stateless:
            raise Invalid("the position in the data is state, so Batches cannot serve a stateless group")
        objects = TrainingObjects(state)
        objects.require_unsharded()

        self.number = 0
        self.indices: list[int] = []
        self.weight = 0.0
        self._job = job
        self._objects = objects
        self._global_batches = GlobalBatches(
            samples=len(dataset),
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            has_batch_norm=objects.has_batch_norm(),
        )
        self._loader = ShareLoader(dataset, self._global_batches, loader_options)
        self._rngs = Rngs(self._gpus())
        self._rounds = Rounds(job, objects, self._rngs, self, settings)
        self._checkpoints = self._rounds.checkpoints
        self._progress = self._rounds.progress
        self._activity = StateMachine(_ACTIVITY_TRANSITIONS, _Activity.IDLE)
        self._rollback: Rollback | None = None  # in every activity but IDLE

        self._rounds.protect_state()
        job.before_write = self._save_if_parameters
        job.before_leave = self._check_before_leaving
        job.close_open_round = self._close_batch_at_the_end
        self._step_check = OptimizerStepCheck(objects, self._rounds.history)

    def __len__(self) -> int:
        """Counts the batches of a pass.

        Returns:
            Their number, which is the same on all members and at any size of the group.
        """
        return self._global_batches.batches_per_pass

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """Takes the place of `range(count)` in the outer loop, and starts where the group or a checkpoint is.

        As the loop starts, the founders are compared, and all get rank 0's parameters and buffers. At its end
        the members wait for each other, and compare their parameters.

        Args:
            count: The number of epochs in the whole job. None goes on until the script breaks.

        Returns:
            An iterator that gives the number of each epoch, from 0 in a new job.

        Raises:
            Invalid: The founders' models or batches differ, or the members have drifted apart, or the script
                left a pass after a failed commit. Or `checkpoint_dir` is not shared, cannot be written, or
                has a checkpoint that does not fit.
            SystemExit: This member is drained, or is a spare at the job's end.
            Final: This member is out.
        """
        self._rounds.variables.note_caller()
        return self._iterate_epochs(count)

    def _iterate_epochs(self, count: int | None) -> Iterator[int]:
        is_at_its_end = False
        try:
            yield from self._run_epochs(count)
            is_at_its_end = True
        finally:
            if self._checkpoints is not None:
                self._checkpoints.on_loop_left(is_at_its_end=is_at_its_end)

    def __iter__(self) -> Iterator[Any]:
        """Runs one pass. Iterate once for each epoch that `epochs` gives, and call `commit` for each batch.

        Each batch is a step, so collectives can be called between the batch and its commit. A `break` may
        come before the commit, or after one that has returned True. After the first kind the members wait
        for each other at their next `run` or epoch, in `destroy_process_group`, or as the script ends.

        Yields:
            This member's share of each batch, as the DataLoader collates it.

        Raises:
            Invalid: This epoch has had its pass, or a batch got no commit, or a newcomer has missed the point
                where its group is.
            SystemExit: This member is drained, or is a spare at the job's end.
            Final: This member is out.
        """
        position = self._progress.script_position
        if position.stage is not Stage.BEFORE_PASS:
            raise Invalid("iterate over the batches once for each epoch that Batches.epochs gives")
        self._progress.enter_pass()
        try:
            yield from self._run_pass(position.data_epoch)
        finally:
            if self._checkpoints is not None:
                self._checkpoints.after_body(is_complete=False)
            if self._activity.state is _Activity.IN_BATCH:
                self._save_if_group_has_failed()
            self._progress.leave_pass(position.data_epoch)

    def mean(self, total: torch.Tensor, count: torch.Tensor | int) -> torch.Tensor:
        """Makes the loss of the whole batch where its terms are not the samples, as with tokens.

        Call it once for a batch on every member, and do not scale the result by the world size.

        Args:
            total: The sum of this member's losses.
            count: The number of terms in that sum.

        Returns:
            The sum of all totals over the sum of all counts. Its value is the same on all members, and its
            backward pass gives the gradient of that mean.

        Raises:
            Invalid: No batch is open.

        Example:
            losses = cross_entropy(logits, targets, ignore_index=PADDING, reduction="sum")
            batches.mean(losses, (targets != PADDING).sum()).backward()
        """
        if self._activity.state is not _Activity.IN_BATCH:
            raise Invalid("mean was called with no batch open")
        return global_mean(total, count, self.weight, self._job.device)

    def commit(self) -> bool:
        """Votes on the open batch. Call it once for each batch, after the backward pass.

        Step the optimizer only if it returns True. An optimizer that steps without that, or that Batches was
        not given, raises `Invalid`. A successful commit also gives every member rank 0's buffers.

        After a failed commit the batch comes again, with these as they were when it was given: the gradients,
        buffers, modes, frozen layers and parameter groups, the modules' numeric attributes, the optimizers'
        settings, schedulers and `State`s, any parameter that a collective wrote, and the random generators.
        What the rest of the loop's body does to any other given object is undone too. The script must not
        leave the loop before the batch has come again.

        Returns:
            Whether the batch has committed.

        Raises:
            Invalid: No batch is open, or its last backward pass was under `no_sync`, or the members have
                drifted apart.
            SystemExit: This member is drained.
            Final: This member is out.
        """
        if self._activity.state is not _Activity.IN_BATCH:
            raise Invalid("commit was called with no batch open")
        for model in self._objects.ddp_models:
            model.close_batch()
        buffers, table = self._rounds.prepare_batch(self.number)

        self._activity.move_to(_Activity.COMMITTING)
        try:
            self._rounds.commit_batch(buffers, table)
        except Interrupted as interruption:
            self._roll_back_batch(interruption)
            return False
        except BaseException:
            self._save_if_group_has_failed()
            self._become_idle()
            raise
        self._become_idle()
        self._step_check.allow_steps()
        return True

    def run(self, work: Callable[[], Result]) -> Result | None:
        """Runs collectives or a save between the passes, again until every member has finished it.

        It is a round that is no step. An interrupted attempt is put back as a batch is, and an exception that
        comes after the interruption only repeats the work. So code that can raise on garbage, such as
        `all_gather_object`, belongs here.

        Args:
            work: What to run. It must not step an optimizer, iterate over the batches or call `run`.

        Returns:
            What `work` returned in the attempt that committed. A newcomer or a resumed job whose state is
            from after this call does not run the work. It then gets the group's result if that was plain data
            of at most 64 KiB and equal on all members, unless `load_state_dict` has resumed it. Otherwise the
            result is None.

        Raises:
            Invalid: It was called inside a pass or another `run`, or the script left a pass after a failed
                commit, or the members have drifted apart.
            SystemExit: This member is drained, or is a spare at the job's end.
            Final: This member is out.

        Example:
            def validate():
                loss = evaluate(model, shard=dist.get_rank(), shards=dist.get_world_size())
                dist.all_reduce(loss)
                return loss

            loss = batches.run(validate)
        """
        position = self._progress.script_position
        if position.stage is Stage.IN_PASS:
            raise Invalid("run is for between the passes: inside one, do the work before a batch's commit")
        self._close_unused_batch()
        self._require_idle("run")
        self._progress.count_run()
        while self._rounds.open_at(position) is not None:
            self._start_activity(_Activity.IN_RUN, "run may repeat its work")
            try:
                return self._rounds.commit_run(work)
            except Interrupted as interruption:
                self._current_rollback().restore()
                _log_rollback(position, interruption)
            except Final:
                self._save_if_group_has_failed()
                raise
            finally:
                self._become_idle()
                self._step_check.allow_steps()
        groups_result: Result | None = self._progress.return_to_script()
        return groups_result

    def state_dict(self) -> dict[str, Any]:
        """Gives the position in the data and every member's random generators, for a checkpoint.

        A checkpoint that is taken inside a pass or a `run` resumes exactly there. Any other resumes at the
        top of its epoch, or of the next epoch if the pass was over. The generators take about 14 kB for each
        member. In a group of another size, those that differed between the members are seeded afresh.

        A member can commit a step and be excluded before the others do. So publish a checkpoint, as by
        renaming its file, only after a later step has committed.

        Returns:
            Plain data for `load_state_dict`.
        """
        position, is_exact = self._progress.position_to_save()
        # A job that resumes in an open round runs that round from its start.
        own_rng_states = self._rngs.get_states()
        if self._rollback is not None:
            own_rng_states = self._rollback.rng_states
        return {
            "order": asdict(self._global_batches),
            "place": list(position.to_numbers()),
            "is_exact": is_exact,
            "rngs": self._rounds.rngs_for_checkpoint(own_rng_states),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resumes at a checkpoint's position. Every founder must call it, before `epochs`.

        Args:
            state: What `state_dict` gave, in a group of any size.

        Raises:
            Invalid: The checkpoint is for other batches: the dataset's length, `batch_size`, `shuffle`,
                `seed`, `drop_last` or the presence of batch norm differs.
        """
        for name, own in asdict(self._global_batches).items():
            saved = state["order"].get(name, own)
            if saved != own:
                raise Invalid(f"the position is for {name}={saved}, and this member has {own}")
        position = LoopPosition.from_numbers(*state["place"])
        self._progress.load_position(position, is_exact=state["is_exact"], rngs=state.get("rngs"))

    def _gpus(self) -> list[int]:
        """Gives the GPUs whose random generators the script may use."""
        gpus = self._objects.gpus()
        device = self._job.device
        if device.type == "cuda":
            gpus.add(device.index)
        return sorted(gpus)

    def _run_epochs(self, count: int | None) -> Iterator[int]:
        self._rounds.start_if_needed()
        for data_epoch in itertools.count(self._progress.first_epoch()):
            self._close_unused_batch()
            if count is not None and data_epoch >= count:
                self._progress.enter_epoch(count)
                self._rounds.search_for_copies_before_the_end()  # the run tells the others what it found
                self.run(lambda: None)  # so that all have come this far, with equal parameters
                if self._checkpoints is not None:
                    self.run(partial(self._checkpoints.write_last, count))
                return
            self._progress.enter_epoch(data_epoch)
            yield data_epoch

    def _run_pass(self, data_epoch: int) -> Iterator[Any]:
        """Each turn gives the batch at the group's position, which only a commit or a sync moves."""
        shares: Iterator[Any] = iter(())
        shares_view_epoch = None
        while True:
            if self._activity.state is _Activity.AWAITING_REPEAT:
                self._current_rollback().restore_before_repeat()
                self._become_idle()

            position = max(self._progress.group_position, self._progress.script_position)
            if not position.is_in_pass_of(data_epoch):  # the group is past this pass
                return
            number = position.rounds_done
            if number >= len(self):
                self._progress.end_catching_up(position)
                return

            self._require_idle("a pass")
            view = self._rounds.open_at(position)
            if view is None:
                continue
            # A new view has other shares, or repeats a batch, so what was loaded ahead is of no use.
            if shares_view_epoch != view.epoch:
                shares_view_epoch = view.epoch
                shares = self._loader.iterate_from(view, data_epoch, number)
            self._open_batch(view, data_epoch, number)
            yield next(shares)
            if self._activity.state is _Activity.IN_BATCH:
                raise Invalid("call Batches.commit for every batch, also for one that the optimizer skips")
            if self._checkpoints is not None and self._activity.state is _Activity.IDLE:
                self._checkpoints.after_body(is_complete=True)

    def _open_batch(self, view: View, data_epoch: int, number: int) -> None:
        self._rounds.search_for_copies_if_due(begins_pass=number == 0)
        share = self._global_batches.share(data_epoch, number, view)
        self.number = number
        self.indices = share.indices
        self.weight = share.weight
        if self._checkpoints is not None:
            self._checkpoints.open_batch(view)
        for model in self._objects.ddp_models:
            model.open_batch(self.weight)
        self._start_activity(_Activity.IN_BATCH, "it has not been called for this batch")

    def _roll_back_batch(self, interruption: Interrupted) -> None:
        rollback = self._current_rollback()
        self._activity.move_to(_Activity.AWAITING_REPEAT)
        self._step_check.refuse_steps("it has returned False")
        rollback.restore()
        rollback.save_after_failure()
        _log_rollback(self._progress.group_position, interruption)

    def _save_if_group_has_failed(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.on_round_abandoned(self._current_rollback())

    def _close_unused_batch(self) -> None:
        """Ends a batch that the script has left by a break before the commit, if there is one."""
        self._require_no_repeat_owed()
        if self._activity.state is not _Activity.IN_BATCH:
            return
        for model in self._objects.ddp_models:
            model.close_batch()
        self._job.communicator.finish_step()
        self._current_rollback().restore_tensors()
        self._become_idle()
        self._step_check.allow_steps()
        self._rounds.commit_unused_batch()

    def _start_activity(self, activity: _Activity, why_no_optimizer_step: str) -> None:
        self._step_check.refuse_steps(why_no_optimizer_step)
        self._rollback = Rollback(self._objects, self._rngs)
        self._activity.move_to(activity)
        if self._checkpoints is not None:
            self._checkpoints.on_script_in_round(self._rollback)

    def _become_idle(self) -> None:
        """Frees the rollback, whose copies a search for untracked ones would otherwise find."""
        self._activity.move_to(_Activity.IDLE)
        self._rollback = None
        if self._checkpoints is not None:
            self._checkpoints.on_script_out_of_round()

    def _current_rollback(self) -> Rollback:
        assert self._rollback is not None
        return self._rollback

    def _require_idle(self, what: str) -> None:
        """Rounds do not nest."""
        if self._activity.state is not _Activity.IDLE:
            raise Invalid(f"{what} cannot start inside a batch, or inside the work of Batches.run")

    def _require_no_repeat_owed(self) -> None:
        if self._activity.state is _Activity.AWAITING_REPEAT:
            self._become_idle()
            self._give_up(
                "the loop was left after Batches.commit had returned False, so that batch was never trained "
                "on: decide to break only if the commit has returned True"
            )

    def _give_up(self, reason: str) -> NoReturn:
        self._job.group.give_up(reason)
        raise Invalid(reason)

    # The job calls these three.

    def _close_batch_at_the_end(self) -> None:
        is_in_the_loop = self._progress.script_position.stage is Stage.IN_PASS
        if self._activity.state is _Activity.IN_BATCH and not is_in_the_loop:
            self._close_unused_batch()

    def _save_if_parameters(self, tensors: list[torch.Tensor]) -> None:
        if self._activity.state in (_Activity.IN_BATCH, _Activity.IN_RUN):
            self._current_rollback().save_if_parameters(tensors)

    def _check_before_leaving(self) -> None:
        self._require_no_repeat_owed()
        missed = self._progress.describe_missed_checkpoint()
        if missed is not None:
            raise Invalid(missed)
        if self._activity.state is _Activity.IN_BATCH:  # the search would find the rollback's copies
            return
        has_lost_copy = self._rounds.search_for_copies_before_the_end()
        if has_lost_copy:
            self._give_up(UNTRACKED_COPY_MESSAGE)


def _log_rollback(position: LoopPosition, interruption: Interrupted) -> None:
    # As text, since a handler may keep the record, and the exception's traceback holds the step's tensors.
    _logger.info("%s was rolled back, and will be repeated: %s", position, str(interruption))
