"""The loop of a job under `main`: it commits each step, copies the state, and resumes from a copy."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from regroup.errors import Interrupted, Invalid
from regroup.torch.checkpoint.finding import Unusable
from regroup.torch.checkpoint.settings import KEPT_BY_DEFAULT, Settings, read_settings
from regroup.torch.restart import ddp_buckets, internals
from regroup.torch.restart.calls import Call, Restart
from regroup.torch.restart.checkpoints import Checkpoints, Loaded
from regroup.torch.restart.copier import Copier
from regroup.torch.restart.given import Given
from regroup.torch.restart.loop_end import LoopEnd
from regroup.torch.restart.observer import StepObserver
from regroup.torch.restart.resharding import gather_from_all
from regroup.torch.restart.resume import Resume
from regroup.torch.rng import Rngs
from regroup.torch.script_variables import callers_code, variables_of_call, with_attributes
from regroup.torch.state_machine import StateMachine


class _Stage(Enum):
    BEFORE_FIRST_STEP = auto()
    IN_STEP = auto()
    BETWEEN_STEPS = auto()


_STAGE_TRANSITIONS = {
    # The first step begins, or `until` finds that a checkpoint has taken all of its steps.
    _Stage.BEFORE_FIRST_STEP: {_Stage.IN_STEP, _Stage.BETWEEN_STEPS},
    # A commit, the end of `until`, or the function's return.
    _Stage.IN_STEP: {_Stage.BETWEEN_STEPS},
    _Stage.BETWEEN_STEPS: {_Stage.IN_STEP},
}


class _Report(NamedTuple):
    """What a member tells the others at the end of a step. They add up each number."""

    has_finding: int
    copy_is_torn: int
    replica_balance: int
    has_unreduced_gradients: int
    wishes_copy: int
    wishes_checkpoint: int


class Steps:
    """Takes the steps of a function under `main`, and resumes them from a copy in memory after a failure.

    At the top of a step it copies this rank's state into host memory. The copy goes on to the rank's buddy
    while the step computes, and is safe once that step has committed. So a failure repeats the step in flight
    and those since the latest safe copy, and whatever a step writes or prints happens at least once.

    If there is a safe copy, making a Steps loads it, and otherwise the newest checkpoint. All members must
    make one, and take the same steps.

    Beside the given objects, a copy has the random generators, each module's mode, which parameters are
    frozen, and gradients that no optimizer has used yet. While FSDP holds gradients that it has not
    reduced, the copy waits for a later step. A member's host memory holds four times its share of the state.
    What DDP or a DTensor's placements show to be replicated is shared out among the replicas.

    The first step after a resume is compared with its first run. The job stops, and names the cause, if that
    shows a scheduler, a counter, an optimizer, a model or a DataLoader that Steps was not given.

    Args:
        *state: Anything with `state_dict` and `load_state_dict`, and DataLoaders. Plain values go into a
            `State`. The state must be data: tensors, DTensors, NumPy arrays, numbers, text and the built-in
            containers.
        start: The first step, for a script that has loaded a checkpoint. A copy in memory comes before it.
            The default is the option `start_step`, or 0.
        copy_every: The number of steps from one copy to the next. A failure repeats up to that many, and the
            one in flight. By default every step makes a copy, but from a GPU at most one in a second.
        checkpoint_dir: A folder that all members share, and no other job. With it, checkpoints are written in
            the background, on SIGTERM, before the job gives up, and when the function returns after `until`.
            And `regroup run` starts the job again if it cannot recover in place.
        checkpoint_every: The number of steps from one checkpoint to the next. The default is ten minutes.
        checkpoints_kept: How many of the newest stay. None keeps all.

    Raises:
        Invalid: It is made outside `main`, or twice in one call, or an object's state cannot be copied. Or
            `checkpoint_dir` is not shared, cannot be written, or has a checkpoint of other objects.

    Example:
        steps = Steps(model, optimizer, scheduler, loader)
        batches = iter(loader)
        for step in steps.until(100_000):
            model(next(batches)).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    """

    def __init__(
        self,
        *state: Any,
        start: int | None = None,
        copy_every: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        checkpoints_kept: int | None = KEPT_BY_DEFAULT,
    ) -> None:
        self._call = Call.current()
        if self._call.before_last_vote is not None:
            raise Invalid(
                "the function has a Steps already: give that one all the state, and call until on it again"
            )
        if copy_every is not None and (type(copy_every) is not int or copy_every < 1):
            raise Invalid(f"copy_every is {copy_every!r}, and must be a whole number from 1 on")
        if start is None:
            start = self._call.job.start_step
        if type(start) is not int or start < 0:
            raise Invalid(f"start is {start!r}, and must be a whole number from 0 on")
        settings = read_settings(checkpoint_dir, checkpoint_every, checkpoints_kept)
        self._given = self._take(state)
        self._machine = StateMachine(_STAGE_TRANSITIONS, _Stage.BEFORE_FIRST_STEP)
        self._observer = StepObserver(self._given)
        self._checkpoints = self._find_checkpoints(settings)
        self._copier = Copier(self._call, self._given, start, copy_every, self._draw_token())
        self._rngs = Rngs([])
        self._number = start
        self._has_told_number = False
        self._loop_code = callers_code()
        self._resume: Resume | None = None  # until the first step after it has been checked
        self._call.before_last_vote = self._before_last_vote
        self._install_hooks()
        if self._call.keeper.copy_count > 0:
            self._resume_from_memory()
        else:
            if self._checkpoints is not None:
                self._resume_from_checkpoint(self._checkpoints)
            self._tell_daemons_the_step()
        if self._checkpoints is not None:
            self._checkpoints.begin_call(self._call.view, self._copier.first_step, self._number)

    @property
    def number(self) -> int:
        """The number of the open step, from 0. Before a first commit, and after `until`, that of the next."""
        self._has_told_number = True
        return self._number

    def until(self, stop: int) -> Iterator[int]:
        """Takes steps, from where the job is.

        Args:
            stop: The number of the first step that is not taken, as in `range`.

        Returns:
            An iterator that gives each step's number, after a commit.

        Raises:
            Invalid: As for `commit`. Or the job has resumed past `stop`, so that what follows this loop, such
                as a save, would run on a later state. Skip a phase that is over by `number`.
        """
        self._loop_code = callers_code()  # now, since the loop may run inside a wrapper such as tqdm
        return self._take_steps(stop)

    def _take_steps(self, stop: int) -> Iterator[int]:
        is_resuming = self._resume is not None and self._machine.state is _Stage.BEFORE_FIRST_STEP
        if is_resuming and stop <= self._number:
            self._resume_at_the_end(stop)
        while True:
            if self._machine.state is _Stage.IN_STEP:
                self._end_step(self._variables(), copies_next=self._number + 1 < stop)
                if self._number >= stop:
                    self._copy_last_state()
            if self._number >= stop:
                return
            self._begin_step()
            yield self._number

    def commit(self) -> None:
        """Ends any open step, and begins the next. It serves loops that `until` does not fit.

        Call it at the top of each step. A resumed job comes to its first commit by itself, so a loop's own
        position, such as its epoch, must be in a `State`.

        Raises:
            Invalid: A resumed step has shown state that was not given, or the job may change its size and has
                state that could not follow.

        Example:
            for state.epoch in range(state.epoch, 10):
                for batch in loader:
                    steps.commit()
                    train_on(batch)
        """
        self._loop_code = callers_code()
        if self._machine.state is _Stage.IN_STEP:
            self._end_step(self._variables(), copies_next=True)
        self._begin_step()

    def _take(self, state: Sequence[Any]) -> Given:
        return Given(state)

    def _earliest_checkpoint(self) -> int:
        """A checkpoint from before `start` is passed over."""
        return self._number

    def _variables(self) -> dict[str, Any]:
        """Those of the function that holds the loop."""
        return variables_of_call(self._loop_code)

    def _find_checkpoints(self, settings: Settings | None) -> Checkpoints | None:
        call = self._call
        if call.checkpoints is None and settings is not None:
            call.checkpoints = Checkpoints(settings, call.job.group, call.keeper)
            call.job.group.allow_restart()
        if call.checkpoints is None:
            return None
        if settings is None:
            call.fail_job("Steps had a checkpoint_dir in the function's previous call, and now has none")
        for each in gather_from_all(settings):
            difference = each.find_difference(call.checkpoints.settings)
            if difference is not None:
                call.fail_job(difference)
        return call.checkpoints

    def _draw_token(self) -> str:
        """All members get the same."""
        if self._checkpoints is None:
            return ""
        return f"{self._call.add_up([secrets.randbits(40)])[0]:x}"

    def _resume_from_memory(self) -> None:
        keeper = self._call.keeper
        self._resume = Resume(self._call, self._given, Loaded(keeper.copies, keeper.copy_count, None))
        self._number = self._resume.manifest.step
        self._copier.resume(self._resume.manifest, is_safe=not self._resume.is_resized)

    def _resume_from_checkpoint(self, checkpoints: Checkpoints) -> None:
        try:
            loaded = checkpoints.load(self._call.view, from_step=self._earliest_checkpoint())
        except Unusable as error:
            self._call.stop_job(str(error))
        if loaded is None:
            return
        try:
            self._resume = Resume(self._call, self._given, loaded)
        except (RuntimeError, ValueError, KeyError) as error:  # as load_state_dict raises them
            if isinstance(error, torch.OutOfMemoryError) or self._call.has_stopped_job or self._call.is_over:
                raise
            self._call.fail_job(f"the checkpoint {loaded.path} does not fit this script: {error}")
        self._number = self._resume.manifest.step
        self._copier.resume(self._resume.manifest, is_safe=False)

    def _tell_daemons_the_step(self) -> None:
        view = self._call.view
        if view.step == self._number:
            return
        group = self._call.job.group
        try:
            group.set_step(self._number)
            group.commit(advance=False)
        except Interrupted as error:
            raise Restart(str(error)) from None
        if group.begin().epoch != view.epoch:
            raise Restart("the members have changed")

    def _resume_at_the_end(self, stop: int) -> None:
        """Only the checkpoint of a finished job is from before the code that follows its loop."""
        assert self._resume is not None
        if stop < self._number or self._resume.first_run is not None:
            source = "" if self._resume.checkpoint is None else f" from {self._resume.checkpoint}"
            self._call.stop_job(
                f"the job resumes at step {self._number}{source}, so the code after until({stop}) would run "
                f"again, on later weights: skip both with `if steps.number < {stop}:`"
            )
        self._prepare_first_step(self._variables())
        self._resume = None
        self._machine.move_to(_Stage.BETWEEN_STEPS)

    def _copy_last_state(self) -> None:
        if self._checkpoints is None:
            return
        try:
            copy = self._copier.copy_last_state(self._call.view, self._number, self._rngs)
        except Interrupted as error:
            raise Restart(str(error)) from None
        if copy is not None:
            assert self._observer.schedulers is not None
            self._checkpoints.loop_end = LoopEnd(
                copy, self._given, self._observer.schedulers, self._call.job.device
            )

    def _install_hooks(self) -> None:
        """The optimizers' hooks are global, so that they also see one that is wrapped, or was not given."""
        at_end = self._call.at_end

        def before_update(optimizer: Optimizer) -> None:
            self._copier.before_optimizer_step()
            self._observer.on_optimizer_step(optimizer)

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def before_step(optimizer: Optimizer, arguments: Any, keywords: dict[str, Any]) -> Any:
            closure = keywords.get("closure")
            if closure is None:
                before_update(optimizer)
                return None

            # In Lightning the closure holds the forward and backward pass, which the copy is to overlap.
            def run_closure() -> Any:
                loss = closure()
                before_update(optimizer)
                return loss

            return arguments, {**keywords, "closure": run_closure}

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def after_step(optimizer: Optimizer, *_: object) -> None:
            self._given.gradients.mark_used_by(optimizer)

        def on_batch(iterator: Any, batch: Any) -> None:
            for loader in self._given.loaders:
                loader.require_followed(iterator)
            self._observer.on_batch(iterator, batch)

        at_end.enter_context(register_optimizer_step_pre_hook(before_step))
        at_end.enter_context(register_optimizer_step_post_hook(after_step))
        at_end.enter_context(internals.watching_loaders(self._observer.on_indices, on_batch))
        for loader in self._given.loaders:
            at_end.enter_context(loader.following())
        at_end.callback(self._copier.abandon)

    def _begin_step(self) -> None:
        view = self._call.view
        is_first = self._machine.state is _Stage.BEFORE_FIRST_STEP
        if is_first:
            self._prepare_first_step(self._variables())
            if self._resume is not None:
                assert self._observer.schedulers is not None
                self._resume.check_extension(
                    self._observer.schedulers, has_asked_for_step=self._has_told_number
                )
        self._machine.move_to(_Stage.IN_STEP)
        if self._checkpoints is not None:
            self._checkpoints.begin_step(self._number)
            if self._checkpoints.schedule.is_owed:
                self._copier.schedule.request()
        is_copied = self._copier.start_if_due(view, self._number, self._rngs)
        self._observer.begin_step(records=is_copied, is_repeated=self._resume is not None)

    def _prepare_first_step(self, variables: dict[str, Any]) -> None:
        self._given.list_contents()
        generators = with_attributes(variables)
        for index, loader in enumerate(self._given.loaders):
            loader.begin_first_step()
            generators.update(
                {f"DataLoader {index}.{name}": each for name, each in loader.own_generators().items()}
            )
        gpus = self._given.gpus()
        if self._call.job.device.type == "cuda":
            gpus.add(self._call.job.device.index)
        self._rngs = Rngs(sorted(gpus))
        self._rngs.add_from(generators)
        first_run = None
        if self._resume is not None:
            self._resume.begin_first_step(self._rngs)
            first_run = self._resume.first_run
        self._observer.begin_first_step(variables, first_run)

    def _before_last_vote(self) -> None:
        if self._machine.state is _Stage.IN_STEP:
            self._end_last_step()
        if self._checkpoints is not None:
            self._checkpoints.finish(self._call.view)

    def _end_last_step(self) -> None:
        if dist.is_initialized():
            self._end_step({}, copies_next=False)
        else:  # the script has destroyed its groups, so the last vote alone ends this step
            self._copier.finish_transfers(next_step=b"")

    def _end_step(self, variables: dict[str, Any], *, copies_next: bool) -> None:
        try:
            self._vote(variables, copies_next)
        except Interrupted as error:
            raise Restart(str(error)) from None

    def _vote(self, variables: dict[str, Any], copies_next: bool) -> None:
        view = self._call.view
        group = self._call.job.group
        checkpoints = self._checkpoints
        # As much as possible is done before anything waits for the GPU, which is then still busy with the
        # step.
        has_unreduced_gradients = self._given.has_unreduced_gradients()
        for ddp in self._given.ddps:
            ddp_buckets.sort_if_due(ddp)
        wishes_copy = self._copier.schedule.has_wish(time.monotonic())
        if copies_next and not has_unreduced_gradients:
            self._copier.read_ahead(self._number + 1)
        facts = self._observer.end_step(variables)
        finding = None
        if self._resume is not None and facts is not None:
            finding = self._resume.check_first_step(facts)
        self._resume = None
        finding = self._copier.finish(facts) or finding

        own = _Report(
            has_finding=finding is not None,
            copy_is_torn=self._copier.is_torn(),
            replica_balance=self._copier.replica_balance(),
            has_unreduced_gradients=has_unreduced_gradients,
            wishes_copy=wishes_copy,
            wishes_checkpoint=checkpoints is not None and checkpoints.has_wish(),
        )
        total = _Report(*self._call.add_up(own))
        if total.has_finding:
            self._call.stop_job(next(filter(None, gather_from_all(finding))))

        with nullcontext() if checkpoints is None else checkpoints.voting():
            # The daemons count each step once, however often it has run.
            group.commit(advance=self._number >= view.step)
            self._copier.on_commit(
                view,
                is_torn=total.copy_is_torn > 0,
                replicas_differ=total.replica_balance != 0,
                postpones_next=total.has_unreduced_gradients > 0,
                is_wished=total.wishes_copy > 0,
            )
            if checkpoints is not None:
                checkpoints.end_step(view, self._number, is_wished=total.wishes_checkpoint > 0)
        self._number += 1
        self._machine.move_to(_Stage.BETWEEN_STEPS)
        if group.begin().epoch != view.epoch:
            raise Restart("the members have changed")
