"""Keeps a Lightning job's loggers in one run, and its checkpoints under their usual names."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from regroup.lightning import internals
from regroup.torch.frameworks.call import FrameworkCall

Stock = Callable[..., Any]


def resume_loggers(call: FrameworkCall, trainer: Any, checkpoint_dir: Path | None) -> None:
    """Call it before Lightning starts them."""
    call.trackers.resume_runs(call.call, checkpoint_dir)
    for index, logger in enumerate(trainer.loggers):
        call.override(logger, "log_metrics", call.log_once)
        if isinstance(logger, TensorBoardLogger):
            call.override(logger, "save", lambda save, logger=logger: _save_and_flush(save, logger))
        version = call.trackers.runs.get(_run_key(index, logger))
        if version is None:
            continue
        internals.continue_run(logger, version)
        if isinstance(logger, CSVLogger):
            call.override(internals.CSV_WRITER, internals.DELETE_OLD_METRICS, _keep_old_metrics)


def share_loggers(call: FrameworkCall, trainer: Any, checkpoint_dir: Path | None) -> None:
    loggers = trainer.loggers if trainer.is_global_zero else []
    runs = {_run_key(index, logger): logger.version for index, logger in enumerate(loggers)}
    call.trackers.share_runs(call.call, runs | _earlier_files(call, trainer), checkpoint_dir)


def leave_loggers(trainer: Any) -> None:
    """The others would mark their run as failed."""
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger | CSVLogger):
            logger.finalize("interrupted")


def _run_key(index: int, logger: Any) -> str:
    return f"version of logger {index}, a {type(logger).__name__}"


def _save_and_flush(save: Stock, logger: Any) -> None:
    """A step that has committed is never logged again, so its values must not die with this process."""
    save()
    logger.experiment.flush()


def _keep_old_metrics(_delete: Stock, writer: Any) -> None:
    path = Path(writer.metrics_file_path)
    if path.exists():
        with path.open(newline="") as file:
            writer.metrics_keys = next(csv.reader(file), [])


def overwrite_repeated_checkpoints(call: FrameworkCall, trainer: Any) -> None:
    """A ModelCheckpoint that finds its file would write another, with -v1 in its name.

    That is right for a file that it keeps, or that was there before the job. It is wrong for one from the
    first run of this step.
    """

    def exists(saver: Any, file_exists: Stock, path: str, trainer: Any) -> bool:
        is_kept = path in (*saver.best_k_models, saver.best_model_path, saver.last_model_path)
        is_earlier = Path(path).name in call.trackers.runs[_files_key(saver)]
        return file_exists(path, trainer) and (is_kept or is_earlier or not call.may_repeat_step)

    for saver in _savers_of(trainer):
        call.override(saver, "file_exists", partial(exists, saver))


def _savers_of(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]


def _files_key(saver: Any) -> str:
    return f"earlier files in {saver.dirpath}"


def _earlier_files(call: FrameworkCall, trainer: Any) -> dict[str, list[str]]:
    """For each folder that the job has not looked into yet."""
    return {
        _files_key(saver): sorted(each.name for each in Path(saver.dirpath).glob(f"*{saver.FILE_EXTENSION}"))
        for saver in _savers_of(trainer)
        if _files_key(saver) not in call.trackers.runs
    }
