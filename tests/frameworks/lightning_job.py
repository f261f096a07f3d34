"""A job of Lightning."""

import os
import types

import lightning
import regroup.lightning
import torch
import torchmetrics
from jobs import (
    SAMPLES,
    SIZE,
    collate,
    collator_for,
    die_in_backward,
    language_model,
    loader_options,
    state_digest,
    texts,
)
from lightning.pytorch import callbacks, loggers, strategies
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader


class Model(lightning.LightningModule):
    def __init__(self, setup):
        super().__init__()
        self.test_setup = setup
        self.network = language_model(setup).train()
        self.mean = torchmetrics.MeanMetric()
        self.scale = types.SimpleNamespace(value=1.0)  # state that only the two hooks keep
        self.outputs = []
        self.history = []
        die_in_backward(self.network, lambda where: setup.reach(where, self.global_step))

    def configure_model(self):
        if self.test_setup.has("fsdp"):
            for module in (*self.network.transformer.h, self.network):
                fully_shard(module, mesh=self.device_mesh["data_parallel"])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW([each for each in self.parameters() if each.requires_grad], lr=0.01)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
        return [optimizer], [{"scheduler": scheduler, "monitor": "loss_epoch"}]

    def training_step(self, batch):
        loss = self.network(**batch).loss
        self.scale.value *= 0.99
        self.outputs.append(loss)
        self.mean(loss)
        self.log("loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        self.log("worst", loss, on_step=False, on_epoch=True, reduce_fx="max")
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss * self.scale.value

    def validation_step(self, batch):
        self.log("validation", self.network(**batch).loss, on_step=True, on_epoch=True, sync_dist=True)

    def on_train_epoch_end(self):
        self.history.append({name: float(value) for name, value in self.trainer.callback_metrics.items()})
        self.history.append(torch.stack(self.outputs).sum().item())
        self.outputs.clear()

    def on_save_checkpoint(self, checkpoint):
        checkpoint["own"] = self.scale.value

    def on_load_checkpoint(self, checkpoint):
        self.scale.value = checkpoint["own"]


class Saver(callbacks.ModelCheckpoint):
    def _save_checkpoint(self, trainer, path):
        super()._save_checkpoint(trainer, path)
        trainer.lightning_module.test_setup.reach("saving", trainer.global_step)


class NoExceptions(callbacks.Callback):
    def on_exception(self, trainer, module, exception):
        (module.test_setup.folder / f"exception-{trainer.global_rank}-{trainer.global_step}").touch()


def make_trainer(setup, **overrides):
    sharded = strategies.ModelParallelStrategy(data_parallel_size=SIZE, tensor_parallel_size=1)
    all_loggers = [loggers.TensorBoardLogger("out"), loggers.CSVLogger("csv")]
    if setup.has("trackers"):
        all_loggers += [
            loggers.WandbLogger(project="project"),
            loggers.MLFlowLogger(tracking_uri=os.environ["MLFLOW_TRACKING_URI"]),
        ]
    arguments = {
        "accelerator": "cpu",
        "devices": SIZE,
        "strategy": sharded if setup.has("fsdp") else "ddp",
        "precision": "bf16-mixed" if setup.has("bf16") else "32-true",
        "max_epochs": 3,
        "accumulate_grad_batches": 2,
        "val_check_interval": 6,
        "log_every_n_steps": 1,
        "logger": all_loggers,
        "callbacks": [
            Saver(every_n_train_steps=3, save_top_k=-1 if setup.has("keeps") else 1, save_last=True),
            callbacks.EarlyStopping("validation", patience=1 if setup.has("impatient") else 9, min_delta=1),
            NoExceptions(),
        ],
        "enable_model_summary": False,
    }
    return lightning.Trainer(**arguments | overrides)


def train(setup):
    lightning.seed_everything(0)
    trainer = make_trainer(setup)
    model = Model(setup)
    dataset = texts(SAMPLES, seed=0)
    if setup.has("stream"):
        dataset = texts(18, seed=trainer.global_rank, is_stream=True)
    if setup.has("stateful") and setup.has("stream"):  # a stream of datasets does not keep its shuffle buffer
        dataset = texts(18, seed=trainer.global_rank).to_iterable_dataset()
    kind = StatefulDataLoader if setup.has("stateful") else DataLoader
    loader = kind(
        dataset, 2, not setup.has("stream"), collate_fn=collator_for(setup), **loader_options(setup)
    )
    validation = DataLoader(texts(12, seed=1), 2, collate_fn=collate)

    if setup.is_stock:
        trainer.fit(model, loader, validation, ckpt_path=setup.resumes_from)
    else:
        regroup.lightning.fit(
            trainer, model, loader, validation, ckpt_path=setup.resumes_from, **setup.options
        )
    setup.reach("end", trainer.global_step)
    trainer.save_checkpoint("final.ckpt")
    return {
        "state": state_digest(model, trainer.optimizers[0]),
        "logs": model.history,
        "best": trainer.checkpoint_callback.best_model_path.rpartition("/out/")[2],
        "generator": torch.rand(()).item(),
    }
