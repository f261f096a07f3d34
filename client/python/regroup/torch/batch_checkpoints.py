"""The checkpoints of `Batches`: when one is taken, by whom, and how a job resumes from one.

Every member has all of the state. So a regular checkpoint is divided among them, while on SIGTERM, or when
the group has failed, any one member can write a whole one with no help.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import torch

from regroup.errors import Error, Failed, Invalid, Unavailable
from regroup.torch.batch_resume_check import ResumeCheck
from regroup.torch.batch_state import BatchState, read_checkpoint
from regroup.torch.checkpoint.finding import Unusable, load_newest, require_folder
from regroup.torch.checkpoint.part import Identity, Part
from regroup.torch.checkpoint.schedule import Schedule
from regroup.torch.checkpoint.settings import Settings, accepts_changes_at, describe_changed_step
from regroup.torch.checkpoint.termination import Interruption, Termination
from regroup.torch.checkpoint.writer import Writer
from regroup.torch.commit_exchange import CommitExchange
from regroup.torch.job import Job
from regroup.torch.position import LoopPosition, Stage
from regroup.torch.progress import LoopProgress
from regroup.torch.rollback import Rollback
from regroup.torch.untracked_copies import UNTRACKED_COPY_MESSAGE
from regroup.view import View

_logger = logging.getLogger(__name__)

_LOOP = "Batches"
# After a failure of the group, kernels that have not ended in this time are taken to be stuck for good.
_GPU_SECONDS_MAX = 10
_GPU_POLL_SECONDS = 0.01
# After SIGTERM a batch or a run has this long to end. Then it is rolled back, since SIGKILL may be near.
_ROUND_END_SECONDS = 5


class BatchCheckpoints:
    """Its state is what a newcomer needs to take each checkpoint at the same step as the others."""

    def __init__(
        self,
        settings: Settings,
        job: Job,
        state: BatchState,
        check: ResumeCheck,
        progress: LoopProgress,
        exchange: CommitExchange,
    ) -> None:
        self._signals = [
            kind(self._write_for_signal, self._can_write_for_signal, patience=0)
            for kind in (Termination, Interruption)
        ]
        self._settings = settings
        self._job = job
        self._state = state
        self._check = check
        self._progress = progress
        self._exchange = exchange
        self._schedule = Schedule(settings)
        self._writer = Writer(settings, job.group, lambda: any(each.is_requested for each in self._signals))
        self._view_epoch: int | None = None
        self._is_waiting = False  # for a round to open
        self._divides = True  # whether the members' states have been seen to have one layout
        self._taken: Part | None = None  # at the top of the open batch
        self._committed: Part | None = None  # and waiting for the rest of the loop's body
        self._open_round: tuple[Rollback, torch.Tensor] | None = None  # with a sample of the parameters
        job.group.allow_restart()

    @property
    def is_taken(self) -> bool:
        """Whether the open batch has a checkpoint. Its commit must then compare the members."""
        return self._taken is not None

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": (str(self._settings.folder), self._settings.every, self._settings.kept),
            "first_step": self._schedule.first_step,
            "divides": self._divides,
            "check": self._check.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        folder, every, kept = state["settings"]
        difference = self._settings.find_difference(Settings(Path(folder), every, kept))
        if difference is not None:
            raise Invalid(difference)
        require_folder(self._settings)
        self._schedule.first_step = state["first_step"]
        self._divides = state["divides"]
        self._check.load_state_dict(state["check"])

    # Resuming.

    def load(self) -> None:
        """All founders call it in the round that compares them. It may be interrupted, and called again."""
        group = self._job.group
        rank = self._job.rank
        try:
            stored = load_newest(
                group,
                self._settings,
                _LOOP,
                lambda path, summary: read_checkpoint(path, summary, rank, self._job.size),
                from_step=self._job.start_step,
            )
        except Unusable as error:
            self._stop_job(str(error))
        self._schedule.first_step = self._job.start_step
        if stored is None:
            return
        if stored.details["had_untracked_copy"] and not accepts_changes_at(stored.step):
            self._stop_job(describe_changed_step(stored.step, UNTRACKED_COPY_MESSAGE))
        try:
            self._state.load(stored)
        except (RuntimeError, ValueError, KeyError, Failed) as error:  # as load_state_dict raises them
            self._stop_job(f"the checkpoint {stored.path} does not fit this script: {error}")
        group.set_step(stored.step)
        self._schedule.first_step = stored.step
        self._progress.follow_log(self._exchange.take_holders_rngs if stored.has_own_rngs else None)
        self._check.load_state_dict(None if accepts_changes_at(stored.step) else stored.details["check"])

    def on_loop_left(self, *, is_at_its_end: bool) -> None:
        missed = self._progress.describe_missed_checkpoint()
        if missed is not None and is_at_its_end:
            self._stop_job(f"the checkpoint of step {self._schedule.first_step} is from after the last epoch")
        if missed is not None:  # by a break, or by an exception that may not come again
            _logger.error("%s", missed)
            with suppress(Error):
                self._job.group.give_up(missed)
        for each in self._signals:
            each.uninstall()

    def _require_no(self, finding: str | None) -> None:
        if finding is not None:
            self._stop_job(describe_changed_step(self._schedule.first_step, finding))

    def _stop_job(self, reason: str) -> NoReturn:
        with suppress(Error):
            self._job.group.fail(reason)
        raise Invalid(reason) from None

    # The regular checkpoints.

    def open_batch(self, view: View) -> None:
        """Call it before the script sees the batch."""
        self._require_no(self._check.check_before_batch())
        for each in self._signals:
            each.install()
        if self._view_epoch != view.epoch:
            self._schedule.after_change_of_members(view.step, is_rank_0=view.rank == 0)
        self._view_epoch = view.epoch
        self._schedule.begin_step(view.step)
        # The table of the latest commit is all that a newcomer knows as the others do.
        is_due = self._schedule.is_owed or self._exchange.had_checkpoint_wish()
        self._taken = None
        if is_due and self._exchange.token is not None:
            self._taken = self._take(view, self._progress.group_position)
        self._exchange.layout_digest = 0 if self._taken is None else self._taken.details["layout"]
        self._exchange.wishes_checkpoint = self._taken is None and self._schedule.has_wish()

    def on_commit(self) -> None:
        taken = self._taken
        self._taken = None
        if taken is None:
            return
        if self._divides and not self._exchange.had_equal_layouts():
            self._divides = False
            self._schedule.miss()
            return
        self._schedule.mark_written()
        self._committed = taken

    def after_body(self, *, is_complete: bool) -> None:
        """The loop's body has run for a batch that committed, with the optimizer's and scheduler's steps."""
        part = self._committed
        self._committed = None
        if is_complete:
            self._require_no(self._check.check_after_body())
        if part is not None and part.identity.number < part.identity.parts:
            if is_complete:
                self._check.complete(part.details["check"])
            self._writer.start([part])

    def write_last(self, epoch_count: int) -> None:
        """The work of a run after the last epoch, which is repeated if a member dies in it."""
        self.on_script_out_of_round()
        view = self._job.group.open_view
        assert view is not None
        position = LoopPosition(epoch_count, Stage.BEFORE_PASS, 0)
        part = self._take(view, position, is_at_end=True)
        layouts = torch.tensor([part.details["layout"], -part.details["layout"]], device=self._job.device)
        torch.distributed.all_reduce(layouts, torch.distributed.ReduceOp.MAX)
        highest, negated_lowest = layouts.tolist()
        view.check()
        if self._divides and highest != -negated_lowest:
            self._divides = False
            part = self._take(view, position, is_at_end=True)
        if part.identity.number < part.identity.parts:
            self._writer.start([part])
            self._writer.wait()
            if self._writer.failure is not None:
                self._job.group.fail(self._writer.failure)
                raise Failed(self._writer.failure)

    def _take(self, view: View, position: LoopPosition, *, is_at_end: bool = False) -> Part:
        """Where rank 0 writes alone, the others get a part with a number past the last, and nothing in it."""
        self._writer.make_way()  # since there is one buffer
        parts = view.size if self._divides else 1
        token = f"{self._exchange.token:x}{view.epoch:06x}"
        return self._capture(
            Identity(_LOOP, view.step, token, view.rank, parts), position, is_at_end=is_at_end
        )

    def _capture(self, identity: Identity, position: LoopPosition, *, is_at_end: bool = False) -> Part:
        part = self._state.capture(identity, position, is_exact=not is_at_end)
        part.details["had_untracked_copy"] = self._exchange.had_any_untracked_copy()
        part.details["check"] = self._check.record()
        return part

    # SIGTERM, Ctrl-C, and the group's failure.

    @contextmanager
    def waiting_for_round(self) -> Iterator[None]:
        """Within the block the script has run all the code before the group's position, and none after it."""
        self._is_waiting = True
        try:
            for each in self._signals:
                if each.is_requested:
                    each.save_and_pass_on()
            yield
        except (Failed, Unavailable):
            self._is_waiting = False
            if not self._progress.is_catching_up:
                self._write_before_giving_up(None)
            raise
        finally:
            self._is_waiting = False

    def on_script_in_round(self, rollback: Rollback) -> None:
        """The script's own code is about to run in a batch or a run."""
        self._open_round = (rollback, self._state.sample_parameters())

    def on_script_out_of_round(self) -> None:
        self._open_round = None

    def on_round_abandoned(self, rollback: Rollback) -> None:
        """The script leaves a batch or a run that has not committed, perhaps since the group has failed."""
        if self._has_group_failed():
            self._write_before_giving_up(rollback)

    def _has_group_failed(self) -> bool:
        group = self._job.group
        try:
            if group.open_view is not None:
                group.open_view.check()
            else:
                group.allow_restart()  # which has no further effect, and raises whatever has ended the member
        except (Failed, Unavailable):
            return True
        except Error:
            pass
        return False

    def _write_before_giving_up(self, rollback: Rollback | None) -> None:
        if self._exchange.has_drifted:
            return
        if not _drains(self._job.device):
            _logger.error("no last checkpoint is written, since the GPU is stuck")
            return
        try:
            if rollback is not None:
                rollback.restore()
            self._write_alone()
        except Exception:  # which must not hide why the job ends
            _logger.exception("no last checkpoint is written")

    def _is_at_rest(self) -> bool:
        return self._is_waiting and not self._job.is_syncing

    def _can_write_for_signal(self) -> bool:
        return self._is_at_rest() or self._can_cut_round_short()

    def _can_cut_round_short(self) -> bool:
        """Not if the script is to go on, nor while the model has other weights, such as an EMA's."""
        is_overdue = any(
            each.is_requested and each.will_end_process and each.seconds_held >= _ROUND_END_SECONDS
            for each in self._signals
        )
        if self._open_round is None or not is_overdue:
            return False
        if torch.compiler.is_compiling() or not _drains(self._job.device):
            return False
        return torch.equal(self._open_round[1], self._state.sample_parameters())

    def _write_for_signal(self) -> None:
        if self._is_at_rest() and not self._progress.is_catching_up:
            self._write_alone()
        elif self._open_round is not None and self._can_cut_round_short():
            self._open_round[0].restore()
            self._write_alone()
        self._writer.wait()

    def _write_alone(self) -> None:
        step = self._job.group.steps
        if self._exchange.token is None:  # nothing has been committed since the job's start
            return
        self._writer.wait()
        identity = Identity(_LOOP, step, f"{self._exchange.token:x}", number=0, parts=1)
        if self._writer.claim(identity):
            self._writer.start([self._capture(identity, self._progress.group_position)])
            self._writer.wait()


def _drains(device: torch.device) -> bool:
    """Whether the script's stream comes to its end, so that the state can be read."""
    deadline = time.monotonic() + _GPU_SECONDS_MAX
    while device.type == "cuda" and not torch.cuda.current_stream(device).query():
        if time.monotonic() > deadline:
            return False
        time.sleep(_GPU_POLL_SECONDS)
    return True
