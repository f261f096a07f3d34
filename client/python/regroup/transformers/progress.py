"""The counters of a Trainer and its callbacks, as one object for `Steps`."""

import time
from typing import Any

from transformers.trainer_callback import ExportableState

from regroup.accelerate.internals import inner_loader
from regroup.torch.frameworks.position import restore_iterators
from regroup.torch.packing import dump_data, load_data
from regroup.transformers import internals

# The other fields of a TrainerState follow from the arguments, or from the rank.
_STATE_FIELDS = (
    "epoch",
    "global_step",
    "num_input_tokens_seen",
    "total_flos",
    "best_metric",
    "best_global_step",
    "best_model_checkpoint",
)
_LOGS_PER_CHUNK = 256


class TrainerProgress:
    """Attributes:
    epoch: The number of the open one. A stream's does not follow from the step.
    seconds: How long the job had trained at the latest commit.
    """

    def __init__(self, trainer: Any) -> None:
        self.epoch = 0
        self.seconds = 0.0
        self._trainer = trainer
        self._log_chunks: list[bytes] = []

    @property
    def start_time(self) -> float:
        """As if there had been no failure, so that the logged speeds fit the logged steps."""
        return time.time() - self.seconds

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        self._pack_old_logs()
        return {
            "epoch": self.epoch,
            "seconds": self.seconds,
            "state": {name: getattr(trainer.state, name) for name in _STATE_FIELDS},
            "old logs": self._log_chunks,
            "new logs": trainer.state.log_history[len(self._log_chunks) * _LOGS_PER_CHUNK :],
            "sums": {name: getattr(trainer, name) for name in internals.LOG_SUMS},
            "evaluation loaders": internals.kept_evaluation_loaders(trainer),
            "control": vars(trainer.control),
            "callbacks": [callback.state()["attributes"] for callback in self._callbacks_with_state()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        self.epoch = state["epoch"]
        self.seconds = state["seconds"]
        vars(trainer.state).update(state["state"])
        self._log_chunks = state["old logs"]
        old_logs = [log for chunk in self._log_chunks for log in load_data(chunk)]
        trainer.state.log_history = old_logs + state["new logs"]
        vars(trainer).update(state["sums"])
        self._start_evaluation_workers(state["evaluation loaders"])
        vars(trainer.control).update(state["control"])
        for callback, attributes in zip(self._callbacks_with_state(), state["callbacks"], strict=True):
            vars(callback).update(attributes)

    def _start_evaluation_workers(self, keys: list[str]) -> None:
        """They draw a seed as they start, which a later evaluation must not do."""
        datasets = self._trainer.eval_dataset
        known = set(datasets) if isinstance(datasets, dict) else {"eval"}
        for key in sorted(known.intersection(keys) - set(internals.kept_evaluation_loaders(self._trainer))):
            loader = self._trainer.get_eval_dataloader(None if key == "eval" else key)
            restore_iterators([inner_loader(loader)], [True])

    def _callbacks_with_state(self) -> list[Any]:
        """By name, since Trainer's own resume may change their order."""
        callbacks = self._trainer.callback_handler.callbacks
        with_state = [each for each in callbacks if isinstance(each, ExportableState)]
        return sorted(with_state, key=lambda each: type(each).__name__)

    def _pack_old_logs(self) -> None:
        """The history only grows, and pickling all of it in each step would slow a long job down."""
        history = self._trainer.state.log_history
        del self._log_chunks[len(history) // _LOGS_PER_CHUNK :]
        while len(history) >= (len(self._log_chunks) + 1) * _LOGS_PER_CHUNK:
            start = len(self._log_chunks) * _LOGS_PER_CHUNK
            self._log_chunks.append(dump_data(history[start : start + _LOGS_PER_CHUNK]))
