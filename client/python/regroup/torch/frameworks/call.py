"""One call of the job's function, as the glue for a framework needs it."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, NoReturn, TypedDict
from unittest import mock

from regroup.errors import Invalid
from regroup.torch.checkpoint.settings import KEPT_BY_DEFAULT, read_settings
from regroup.torch.frameworks.adapters import module_state_for
from regroup.torch.frameworks.trackers import Trackers
from regroup.torch.restart.calls import Call
from regroup.torch.restart.given import Given
from regroup.torch.restart.steps import Steps
from regroup.torch.script_variables import variables_of_call

# For one batch of an evaluation with all that follows it, or for one save.
_LONG_PHASE_SECONDS = 3600
_HAS_RESTARTED = "has resumed from a checkpoint"


class StepsOptions(TypedDict, total=False):
    """The keywords of `regroup.torch.Steps` that a framework's glue passes on."""

    copy_every: int | None
    checkpoint_dir: str | os.PathLike[str] | None
    checkpoint_every: int | None
    checkpoints_kept: int | None


def checkpoint_dir_of(options: StepsOptions) -> Path | None:
    settings = read_settings(
        options.get("checkpoint_dir"),
        options.get("checkpoint_every"),
        options.get("checkpoints_kept", KEPT_BY_DEFAULT),
    )
    return None if settings is None else settings.folder


class FrameworkSteps(Steps):
    """It looks for forgotten state in the script's function, since the loop is the framework's."""

    def __init__(self, script: CodeType, state: Sequence[Any], start: int, options: StepsOptions) -> None:
        self._script = script
        super().__init__(*state, start=start, **options)
        self.has_resumed = self._resume is not None

    @property
    def safe_step(self) -> int:
        """No step before this one can run again, short of a restart of the whole job."""
        own = self._call.keeper.copies.get(self._call.view.rank)
        return 0 if own is None else own.manifest.step

    def copy_soon(self) -> None:
        """Has the next step make a copy. One member's call is enough."""
        self._copier.schedule.wish()

    def note_datasets(self, loaders: Sequence[Any]) -> None:
        self._given.positioned_datasets = [getattr(loader, "dataset", None) for loader in loaders]

    def _take(self, state: Sequence[Any]) -> Given:
        return Given(state, module_state_for)

    def _earliest_checkpoint(self) -> int:
        """Any of regroup's comes before the framework's own, which lacks a part of the state."""
        return 0

    def _variables(self) -> dict[str, Any]:
        return variables_of_call(self._script)


class _Moment(NamedTuple):
    epoch: int
    step: int


class FrameworkCall:
    """Whatever it changes in the framework is undone when the call ends.

    Attributes:
        has_copy: Whether the job resumes from memory, so that no checkpoint needs to be read.
        steps: None until the framework has made all that Steps is to be given.
        is_in_step: Whether there has been a commit.
    """

    def __init__(self, entry_point: str) -> None:
        try:
            self.call = Call.current()
        except Invalid:
            raise Invalid(
                f"{entry_point} works only inside a function that is decorated with regroup.torch.main"
            ) from None
        self.has_copy = self.call.keeper.copy_count > 0
        self.trackers = Trackers.of(self.call.job)
        self.steps: FrameworkSteps | None = None
        self.is_in_step = False
        self._entry_point = entry_point
        self._first_view = _Moment(self.call.view.epoch, self.call.view.step)
        self._log_count = 0  # in the open step
        self._long_phase = self.call.at_end.enter_context(ExitStack())
        if self.call.job.can_resize:
            self.refuse(
                "a group that may change its size",
                "the framework's schedule and data follow the size, so leave out --min-size and --max-size",
            )

    @property
    def may_repeat_step(self) -> bool:
        """Whether the open step may have run before, in part or whole, and so have left files."""
        if self.steps is None or not self.is_in_step:
            return False
        if self.trackers.runs.get(_HAS_RESTARTED):  # nobody knows how far the last start came
            return True
        return self._first_view.epoch > 1 and self.steps.number <= self._first_view.step

    def refuse(self, what: str, advice: str = "") -> NoReturn:
        """Ends the job for good, since a replacement would only meet the same."""
        self.call.fail_job(f"{self._entry_point} does not support {what}{': ' if advice else ''}{advice}")

    def require_size(self, size: int, advice: str) -> None:
        """Members that each trained alone would look like a healthy job."""
        if size != self.call.view.size:
            self.call.fail_job(
                f"the job has {self.call.view.size} members, and the framework is set up for {size}: {advice}"
            )

    def override(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """The replacement gets the stock function as its first argument, and then the call's own."""
        stock = getattr(owner, name)

        @functools.wraps(stock)
        def call_replacement(*arguments: Any, **keywords: Any) -> Any:
            return replacement(stock, *arguments, **keywords)

        self.call.at_end.enter_context(mock.patch.object(owner, name, call_replacement))

    def make_steps(
        self, script: CodeType, state: Sequence[Any], start: int, options: StepsOptions
    ) -> FrameworkSteps:
        """Any of the state may be None."""
        self.begin_long_phase("loading the state")
        try:
            self.steps = FrameworkSteps(script, [each for each in state if each is not None], start, options)
        except Invalid as error:  # which a replacement would only meet again
            if self.call.has_stopped_job or self.call.is_over:
                raise
            self.call.fail_job(str(error))
        if self.steps.has_resumed and not self.has_copy:
            self.trackers.runs[_HAS_RESTARTED] = True
        return self.steps

    def follow_loaders(self, loaders: Sequence[Any]) -> None:
        """A DataPosition keeps the place in these."""
        for loader in loaders:
            if getattr(loader, "num_workers", 0) > 0 and not getattr(loader, "in_order", True):
                self.refuse("a DataLoader with in_order=False", "it cannot be read again in the same order")
        assert self.steps is not None
        self.steps.note_datasets(loaders)

    def commit(self) -> None:
        assert self.steps is not None
        self._long_phase.close()
        self.steps.commit()
        self.is_in_step = True
        self._log_count = 0

    def begin_long_phase(self, reason: str) -> None:
        """It lasts until the next commit, since a script's own work tends to follow, such as its metrics.

        A copy follows it, so that a failure repeats no save but the latest. A framework may have deleted the
        files of earlier ones.
        """
        if self.steps is not None and self.is_in_step:
            self.steps.copy_soon()
        self._long_phase.close()
        self._long_phase.enter_context(self.call.job.group.busy(reason, _LONG_PHASE_SECONDS))

    def mark_long(self, owner: Any, name: str, reason: str) -> None:
        def run_long(stock: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            self.begin_long_phase(reason)
            return stock(*arguments, **keywords)

        self.override(owner, name, run_long)

    def require_intact(self) -> None:
        """An interrupted collective may give garbage and no error, which must not be logged or saved."""
        self.call.view  # noqa: B018 (it raises then)

    def log_once(self, log: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Leaves out what a tracker has got already, as in a step that runs again."""
        steps_committed = self.call.view.step  # which also raises if the values may be garbage
        if not self.is_in_step:
            is_repeated = self.has_copy or (self.steps is not None and self.steps.has_resumed)
            return None if is_repeated else log(*arguments, **keywords)
        assert self.steps is not None
        self._log_count += 1
        if self.trackers.take_log(self.steps.number, self._log_count, steps_committed):
            return log(*arguments, **keywords)
        return None
