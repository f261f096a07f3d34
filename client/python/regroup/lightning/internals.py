"""The names that regroup needs of Lightning, and that Lightning does not promise to keep."""

import builtins
from collections.abc import Iterator
from typing import Any

import lightning
import torch
from lightning.fabric.loggers import csv_logs
from lightning.fabric.utilities import data
from lightning.pytorch import Trainer, loggers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loops import evaluation_loop, fetchers, fit_loop, loop, progress, training_epoch_loop
from lightning.pytorch.trainer.connectors import checkpoint_connector
from lightning.pytorch.trainer.connectors.logger_connector import logger_connector, result
from torchmetrics import Metric

from regroup.torch.frameworks.names import NameCheck

# What is overridden: of a Trainer, of its epoch loop, and of CSVLogger's writer.
FIT = "_fit_impl"
SHARE_SIGTERM = "_broadcast_sigterm_tensor"
DELETE_OLD_METRICS = "_check_log_dir_exists"

# The attributes that steer the loops, and that no checkpoint has.
_FIT_LOOP_FIELDS = ("_last_train_dl_reload_epoch",)
_EPOCH_LOOP_FIELDS = ("_batches_that_stepped",)
_VALIDATION_LOOP_FIELDS = ("_has_run", "_seen_batches_per_dataloader")
_LOGGER_FIELDS = (
    "_progress_bar_metrics",
    "_logged_metrics",
    "_callback_metrics",
    "_current_fx",
    "_first_loop_iter",
)
_MODEL_CHECKPOINT_FIELDS = (
    "_last_global_step_saved",
    "_last_checkpoint_saved",
    "_defer_save_until_validation",
    "current_score",
)
_RESUME_FLAGS = ("_restarting", "_loaded_from_state_dict", "_resuming_from_checkpoint")
_METADATA_FIELDS = (
    "fx",
    "name",
    "prog_bar",
    "logger",
    "on_step",
    "on_epoch",
    "enable_graph",
    "add_dataloader_idx",
    "dataloader_idx",
    "metric_attribute",
)

_check = NameCheck("lightning", lightning.__version__, "2.6")
_check.require(fetchers, "_PrefetchDataFetcher")
_check.require(loop, "_Loop.restarting")
_check.require(progress, "_BaseProgress")
_check.require(result, "_ResultMetric _Metadata _Sync")
_check.require(csv_logs, f"_ExperimentWriter.{DELETE_OLD_METRICS}")
_check.require(data, "_set_sampler_epoch")
_check.require(fit_loop, "_FitLoop.run")
_check.require(evaluation_loop, "_EvaluationLoop.setup_data")
_check.require(training_epoch_loop, f"_TrainingEpochLoop.advance _TrainingEpochLoop.{SHARE_SIGTERM}")
_check.require(logger_connector, "_LoggerConnector")
_check.require(checkpoint_connector, "_CheckpointConnector")
_check.require(Trainer, FIT)
_check.require_parameters(result._Metadata, " ".join(_METADATA_FIELDS))
_check.require_parameters(result._Sync, "fn _should rank_zero_only")
_check.require_in_instances(loop._Loop, " ".join(_RESUME_FLAGS))
_check.require_in_instances(Trainer, "_logger_connector _signal_connector _checkpoint_connector")
_check.require_in_instances(checkpoint_connector._CheckpointConnector, "_ckpt_path")
_check.require_in_instances(fit_loop._FitLoop, " ".join(["_data_fetcher", *_FIT_LOOP_FIELDS]))
_check.require_in_instances(
    training_epoch_loop._TrainingEpochLoop, " ".join(["_results", *_EPOCH_LOOP_FIELDS])
)
_check.require_in_instances(evaluation_loop._EvaluationLoop, " ".join(_VALIDATION_LOOP_FIELDS))
_check.require_in_instances(logger_connector._LoggerConnector, " ".join(_LOGGER_FIELDS))
_check.require_in_instances(ModelCheckpoint, " ".join(_MODEL_CHECKPOINT_FIELDS))
_check.require_in_instances(Metric, "_defaults _update_count _computed _forward_cache")
_check.require_in_instances(loggers.CSVLogger, "_version")
_check.require_in_instances(loggers.TensorBoardLogger, "_version")
_check.require_in_instances(loggers.MLFlowLogger, "_run_id")

FETCHER: Any = fetchers._PrefetchDataFetcher
CSV_WRITER: Any = csv_logs._ExperimentWriter


def training_fetcher(trainer: Any) -> Any:
    return trainer.fit_loop._data_fetcher


def signal_connector(trainer: Any) -> Any:
    return trainer._signal_connector


def set_sampler_epoch(loader: Any, epoch: int) -> None:
    data._set_sampler_epoch(loader, epoch)


def forget_own_resume(owner: Any) -> None:
    """After Lightning's own resume, its loops take other paths until the epoch ends. A recovery would not."""
    vars(owner).update(dict.fromkeys(_RESUME_FLAGS, False))
    for inner in vars(owner).values():
        if isinstance(inner, loop._Loop):
            forget_own_resume(inner)


def has_validated(trainer: Any) -> bool:
    return bool(trainer.fit_loop.epoch_loop.val_loop._has_run)


def continue_run(logger: Any, version: Any) -> None:
    """W&B takes its run from the environment."""
    if isinstance(logger, loggers.MLFlowLogger):
        logger._run_id = version
    elif isinstance(logger, loggers.CSVLogger | loggers.TensorBoardLogger):
        logger._version = version


def counters_of(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Those of a loop, and of all loops inside it."""
    for name, value in vars(owner).items():
        if isinstance(value, progress._BaseProgress):
            yield prefix + name, value
        elif isinstance(value, loop._Loop):
            yield from counters_of(value, f"{prefix}{name}.")


def fields_of(trainer: Any) -> list[tuple[Any, tuple[str, ...]]]:
    """Each object with the names of its plain attributes that a resume needs."""
    epoch_loop = trainer.fit_loop.epoch_loop
    savers = [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]
    return [
        (trainer, ("should_stop",)),
        (trainer.fit_loop, _FIT_LOOP_FIELDS),
        (epoch_loop, _EPOCH_LOOP_FIELDS),
        (epoch_loop.val_loop, _VALIDATION_LOOP_FIELDS),
        (trainer._logger_connector, _LOGGER_FIELDS),
        (trainer._checkpoint_connector, ("_ckpt_path",)),  # which ModelCheckpoint never deletes
        *[(saver, _MODEL_CHECKPOINT_FIELDS) for saver in savers],
    ]


def read_metric(metric: Any) -> dict[str, Any]:
    """A Metric's state_dict leaves its sums out."""
    return {name: getattr(metric, name) for name in (*metric._defaults, "_update_count", "_forward_cache")}


def load_metric(metric: Any, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(metric, name, value)
    metric._computed = None


def read_logged(trainer: Any) -> dict[str, Any]:
    """What `self.log` has gathered in this epoch of training."""
    logged = {}
    for key, metric in trainer.fit_loop.epoch_loop._results.items():
        meta = metric.meta
        if meta.sync.group is not None:  # a process group is no data
            continue
        logged[key] = {
            "metadata": {name: getattr(meta, name) for name in _METADATA_FIELDS},
            "reduction": (meta.reduce_fx.__name__, meta.reduce_fx in (min, max, sum)),
            "sync": {"_should": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only},
            "is tensor": metric.is_tensor,
            "state": {**read_metric(metric), "has_reset": metric.has_reset},
        }
    return logged


def load_logged(trainer: Any, logged: dict[str, Any]) -> None:
    results = trainer.fit_loop.epoch_loop._results
    results.clear()
    for key, saved in logged.items():
        reduction, is_builtin = saved["reduction"]
        meta = result._Metadata(
            **saved["metadata"], reduce_fx=getattr(builtins if is_builtin else torch, reduction)
        )
        meta.sync = result._Sync(fn=trainer.strategy.reduce, **saved["sync"])
        metric = result._ResultMetric(meta, saved["is tensor"]).to(trainer.strategy.root_device)
        if not saved["is tensor"]:
            metric.value = trainer.lightning_module.get_submodule(meta.metric_attribute)
        load_metric(metric, saved["state"])
        results[key] = metric
