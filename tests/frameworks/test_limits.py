"""What is not supported is refused by name, before any step."""

import importlib
import inspect
import os
import re

import accelerate
import accelerate_job
import lightning
import lightning_job
import pytest
import regroup.accelerate
import regroup.lightning
import regroup.transformers
import torch
import trainer_job
import transformers
from jobs import Setup, start
from lightning.pytorch import callbacks
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from test_docstrings import section
from torch.utils.data import DataLoader


def deepspeed_in_trainer(setup):
    trainer = trainer_job.make_trainer(setup)
    trainer.args.deepspeed = "config.json"  # TrainingArguments itself would need the package
    regroup.transformers.train(trainer)


def deepspeed_in_accelerate(setup):
    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
    regroup.accelerate.Accelerator()


def deepspeed_in_lightning(setup):
    trainer = lightning_job.make_trainer(setup)
    trainer.strategy.__class__ = lightning.pytorch.strategies.DeepSpeedStrategy  # likewise
    regroup.lightning.fit(trainer, lightning_job.Model(setup))


def batch_size_finder(setup):
    regroup.transformers.train(trainer_job.make_trainer(setup, auto_find_batch_size=True))


def trainer_alone(setup):
    regroup.transformers.train(trainer_job.make_trainer(setup, use_cpu=False))


def lightning_alone(setup):
    regroup.lightning.fit(
        lightning_job.make_trainer(setup, devices=1, strategy="auto"), lightning_job.Model(setup)
    )


def weight_averaging(setup):
    trainer = lightning_job.make_trainer(setup, callbacks=[callbacks.StochasticWeightAveraging(0.1)])
    regroup.lightning.fit(trainer, lightning_job.Model(setup), DataLoader(range(60)))


def loader_not_prepared(setup):
    regroup.accelerate.Steps(accelerate_job.make_accelerator(setup), DataLoader(range(9)))


def look_before_the_pass(setup):
    accelerator = accelerate_job.make_accelerator(setup)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    loader = accelerator.prepare(DataLoader(range(9)))
    for _ in regroup.accelerate.Steps(accelerator, loader).epochs(1):
        next(iter(loader))
        for _ in loader:
            optimizer.step()


REFUSALS = {
    deepspeed_in_trainer: "regroup.transformers does not support DeepSpeed",
    deepspeed_in_accelerate: "regroup.accelerate does not support DeepSpeed",
    deepspeed_in_lightning: "regroup.lightning does not support DeepSpeed",
    batch_size_finder: "does not support auto_find_batch_size",
    trainer_alone: "the job has 3 members, and the framework is set up for 1: with no GPU",
    lightning_alone: "the job has 3 members, and the framework is set up for 1: give Trainer devices=",
    weight_averaging: "does not support the callback StochasticWeightAveraging",
    loader_not_prepared: "a loader that is not prepared",
    look_before_the_pass: "training in any pass over the loader but the first of an epoch",
}


def failure_of(lab, daemon, job, setup=None, **env):
    members = start(lab, daemon, job, setup or Setup(lab.folder), **env)
    assert [each.wait() for each in members.all] == [1, 1, 1]
    (failure,) = daemon.events("failed")
    assert failure["final"]
    return failure["detail"]


@pytest.mark.parametrize("job", REFUSALS, ids=lambda job: job.__name__)
def test_it_is_refused_by_name(lab, daemon, job):
    assert REFUSALS[job] in failure_of(lab, daemon, job)


def test_a_job_that_may_shrink_is_refused(lab, daemon):
    assert "leave out --min-size" in failure_of(lab, daemon, trainer_job.train, REGROUP_MIN_SIZE=2)


def test_outside_main_the_decorator_is_named():
    with pytest.raises(regroup.Invalid, match="regroup.accelerate works only inside .* regroup.torch.main"):
        regroup.accelerate.Accelerator()


@pytest.mark.parametrize(
    ("framework", "owner", "name", "lack"),
    [
        ("transformers", transformers.Trainer, "_run_epoch", "Trainer._run_epoch"),
        ("accelerate", accelerate.state.GradientState, "_reset_state", "GradientState._reset_state"),
        ("lightning", _TrainingEpochLoop, "_broadcast_sigterm_tensor", "_broadcast_sigterm_tensor"),
        ("lightning", lightning.pytorch.loggers, None, "the attribute _run_id of a MLFlowLogger"),
    ],
)
def test_a_version_that_lacks_a_private_name_fails_at_import(monkeypatch, framework, owner, name, lack):
    if name:
        monkeypatch.delattr(owner, name)
    else:
        monkeypatch.setattr(owner, "MLFlowLogger", type("MLFlowLogger", (), {}))
    with pytest.raises(ImportError, match=f"regroup.{framework} needs .*{lack}, which {framework} .* lacks"):
        importlib.reload(importlib.import_module(f"regroup.{framework}.internals"))


@pytest.mark.parametrize(
    "call",
    [
        regroup.transformers.train,
        regroup.lightning.fit,
        regroup.accelerate.Accelerator,
        regroup.accelerate.Steps,
        regroup.accelerate.Steps.epochs,
    ],
)
def test_each_parameter_is_documented(call):
    documented = re.findall(r"(?m)^    \**(\w+):", section(call, "Args"))
    assert documented == [name for name in inspect.signature(call).parameters if name != "self"]
