"""The state of a Lightning Trainer beside its model and optimizers, as one object for `Steps`.

Lightning's own checkpoint would not do. It gathers a sharded model, lacks the epoch's metrics, and sends the
loops down paths of their own when it is loaded.
"""

from typing import Any

from lightning.pytorch import Callback, LightningModule
from torchmetrics import Metric

from regroup.lightning import internals


class TrainerProgress:
    """Attributes:
    fetched: The count by which the fetcher finds the end of the epoch.
    """

    def __init__(self, trainer: Any) -> None:
        self.fetched = 0
        self._trainer = trainer
        module = trainer.lightning_module
        self._metrics = [each for each in module.modules() if isinstance(each, Metric)]
        self._stateful = [*trainer.callbacks, trainer.precision_plugin, *filter(None, [trainer.datamodule])]
        # Only those that load something have state. A hook that only saves may well write files.
        self._callbacks_with_hooks = [each for each in trainer.callbacks if _has_load_hook(each, Callback)]
        self._module_has_hooks = _has_load_hook(module, LightningModule)

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "fetched": self.fetched,
            "counters": {name: each.state_dict() for name, each in internals.counters_of(trainer.fit_loop)},
            "fields": [
                {name: getattr(owner, name) for name in names}
                for owner, names in internals.fields_of(trainer)
            ],
            "objects": self._read_objects(),
            "metrics": [internals.read_metric(metric) for metric in self._metrics],
            "logged": internals.read_logged(trainer),
            "from hooks": self._call_save_hooks(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        self.fetched = state["fetched"]
        for name, counter in internals.counters_of(trainer.fit_loop):
            counter.load_state_dict(state["counters"][name])
        for (owner, _), fields in zip(internals.fields_of(trainer), state["fields"], strict=True):
            vars(owner).update(fields)
        for item in self._stateful:
            if _key_of(item) in state["objects"]:
                item.load_state_dict(state["objects"][_key_of(item)])
        for metric, saved in zip(self._metrics, state["metrics"], strict=True):
            internals.load_metric(metric, saved)
        internals.load_logged(trainer, state["logged"])
        self._call_load_hooks(state["from hooks"])

    def _read_objects(self) -> dict[str, Any]:
        states = {_key_of(item): item.state_dict() for item in self._stateful}
        return {key: state for key, state in states.items() if state}

    def _call_save_hooks(self) -> dict[str, Any]:
        """They get a checkpoint with the model's own tensors, which are not copied twice."""
        trainer = self._trainer
        if not self._callbacks_with_hooks and not self._module_has_hooks:
            return {}
        module = trainer.lightning_module
        checkpoint = {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "state_dict": module.state_dict(keep_vars=True),
        }
        for callback in self._callbacks_with_hooks:
            callback.on_save_checkpoint(trainer, module, checkpoint)
        if self._module_has_hooks:
            module.on_save_checkpoint(checkpoint)
        return checkpoint

    def _call_load_hooks(self, checkpoint: dict[str, Any]) -> None:
        module = self._trainer.lightning_module
        if self._module_has_hooks:
            module.on_load_checkpoint(checkpoint)
        for callback in self._callbacks_with_hooks:
            callback.on_load_checkpoint(self._trainer, module, checkpoint)


def _key_of(item: Any) -> str:
    return str(getattr(item, "state_key", type(item).__qualname__))


def _has_load_hook(item: Any, base: Any) -> bool:
    return type(item).on_load_checkpoint is not base.on_load_checkpoint
