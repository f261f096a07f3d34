"""Finds a scheduler or a counter that a script did not give to Batches, when it resumes from a checkpoint.

A restart resets such a thing on all members alike, so no comparison between them can show it.
"""

from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from regroup.torch.drift import OptimizerHistory
from regroup.torch.schedulers import OtherSchedulers
from regroup.torch.training_objects import TrainingObjects

_ADVICE = "give Batches the scheduler, and keep a counter that sets it in a regroup.torch.State"


class ResumeCheck:
    """Its state is what it has yet to check. The names in a record are stored in checkpoints."""

    def __init__(self, objects: TrainingObjects, history: OptimizerHistory) -> None:
        self._objects = objects
        self._history = history
        self._schedulers: OtherSchedulers | None = None
        self._record: dict[str, Any] | None = None

    def record(self) -> dict[str, Any]:
        """Call it as a checkpoint is taken."""
        return {
            "schedulers": self._find_schedulers().steps(),
            "optimizer_steps": self._history.steps,
            "at_latest_step": dict(self._history.at_latest_step),
            "after_next_step": None,
        }

    def complete(self, record: dict[str, Any]) -> None:
        """Call it once the loop's body has run for the batch at whose top the checkpoint was taken."""
        record["after_next_step"] = self._history.settings()

    def check_before_batch(self) -> str | None:
        if self._record is None:
            return None
        return self._find_schedulers().find_reset(self._record["schedulers"], "Batches")

    def check_after_body(self) -> str | None:
        record = self._record
        if record is None:
            return None
        for name, value in self._history.settings().items():
            first = (record["after_next_step"] or {}).get(name, value)
            if first != value:
                return f"{name} was {first}, and now is {value}: {_ADVICE}"
        has_first_run = record["after_next_step"] is not None
        if (
            self._history.steps == record["optimizer_steps"]
        ):  # it accumulates, so the counter may not show yet
            self._record = record | {"after_next_step": None}
            return None
        self._record = None
        return None if has_first_run else self._find_new_start(record)

    def state_dict(self) -> dict[str, Any] | None:
        return self._record

    def load_state_dict(self, record: dict[str, Any] | None) -> None:
        self._record = record

    def _find_new_start(self, record: dict[str, Any]) -> str | None:
        """With no first run to go by, a counter shows in a setting that is back at its first value."""
        if any(isinstance(item, LRScheduler) for item in self._objects.given):  # which may be cyclic
            return None
        for name, value in self._history.at_latest_step.items():
            before = record["at_latest_step"].get(name, value)
            if before != value and self._history.at_first_step.get(name) == value:
                return f"{name} was {before}, and now is {value} as in the job's first step: {_ADVICE}"
        return None

    def _find_schedulers(self) -> OtherSchedulers:
        if self._schedulers is None:
            self._schedulers = OtherSchedulers(self._objects.given)
        return self._schedulers
