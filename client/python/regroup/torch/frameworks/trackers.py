"""Keeps a job in one run of its experiment trackers, and logs each value to them once."""

import json
import logging
import os
import sys
import weakref
from pathlib import Path
from typing import Any

from regroup.torch.job import Job
from regroup.torch.restart.calls import Call
from regroup.torch.restart.resharding import gather_from_all

_logger = logging.getLogger(__name__)

_RUNS_FILE = "runs.json"


class Trackers:
    """What a member knows of them. It lasts from call to call, and no recovery takes it back.

    Attributes:
        runs: What names each tracker's run, and what else a replacement must know of the job's files.
    """

    _by_job: "weakref.WeakKeyDictionary[Job, Trackers]" = weakref.WeakKeyDictionary()

    def __init__(self) -> None:
        self.runs: dict[str, Any] = {}
        self._latest_log = (-1, -1)  # the step, and the log's number in it

    @staticmethod
    def of(job: Job) -> "Trackers":
        return Trackers._by_job.setdefault(job, Trackers())

    def resume_runs(self, call: Call, checkpoint_dir: Path | None) -> None:
        """All members call it before the trackers start, since the one that logs may be new."""
        if not self.runs and call.view.rank == 0 and checkpoint_dir is not None:
            self.runs = _read_runs(checkpoint_dir)
        self._merge(call)
        for name in ("WANDB_RUN_ID", "MLFLOW_RUN_ID"):
            if name in self.runs:
                _set_variable(call, name, self.runs[name])
        if "WANDB_RUN_ID" in self.runs:
            _set_variable(call, "WANDB_RESUME", "allow")
        call.at_end.callback(lambda: None if call.is_last else _leave_mlflow_run())

    def share_runs(self, call: Call, runs: dict[str, Any], checkpoint_dir: Path | None) -> None:
        """All members call it once the trackers have started."""
        if call.view.rank == 0:
            self.runs.update(runs, **_active_runs())
        self._merge(call)
        if call.view.rank == 0 and checkpoint_dir is not None and self.runs:
            checkpoint_dir.mkdir(parents=True, exist_ok=True)
            unfinished = checkpoint_dir / f".{_RUNS_FILE}"
            unfinished.write_text(json.dumps(self.runs))
            unfinished.replace(checkpoint_dir / _RUNS_FILE)

    def take_log(self, step: int, number: int, steps_committed: int) -> bool:
        """Whether this log of this step is still to be made.

        Those of a step that has committed were all made, if only by a member that is gone. Of the step in
        flight, only a survivor knows.
        """
        if step < steps_committed or (step, number) <= self._latest_log:
            return False
        self._latest_log = (step, number)
        return True

    def _merge(self, call: Call) -> None:
        of_all = gather_from_all(self.runs)
        call.view  # noqa: B018 (it raises if they may be garbage)
        for runs in reversed(of_all):
            self.runs.update(runs)


def _read_runs(folder: Path) -> dict[str, Any]:
    """A job that starts from its first step again is a new run."""
    if not (folder / _RUNS_FILE).exists() or not any(folder.glob("step-*")):
        return {}
    try:
        return dict(json.loads((folder / _RUNS_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        _logger.warning("the trackers start new runs, since %s is damaged: %s", folder / _RUNS_FILE, error)
        return {}


def _set_variable(call: Call, name: str, value: str) -> None:
    if name not in os.environ:
        os.environ[name] = value
        call.at_end.callback(os.environ.pop, name, None)


def _active_runs() -> dict[str, str]:
    """A tracker that the script has not imported has none."""
    runs = {}
    wandb_run = getattr(sys.modules.get("wandb"), "run", None)
    if wandb_run is not None:
        runs["WANDB_RUN_ID"] = wandb_run.id
    mlflow_run = _active_mlflow_run()
    if mlflow_run is not None:
        runs["MLFLOW_RUN_ID"] = mlflow_run.info.run_id
    return runs


def _active_mlflow_run() -> Any:
    return sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None


def _leave_mlflow_run() -> None:
    """MLflow refuses to start a run that this process has open."""
    if _active_mlflow_run() is not None:
        sys.modules["mlflow"].end_run("RUNNING")
