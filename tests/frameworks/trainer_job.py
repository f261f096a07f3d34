"""A job of Hugging Face's Trainer."""

import peft  # noqa: F401 (so that no member has to import it)
import regroup.transformers
import torch
from jobs import (
    SAMPLES,
    allow_fsdp_on_cpus,
    collator_for,
    die_in_backward,
    is_comparable,
    language_model,
    loader_options,
    state_digest,
    texts,
)
from transformers import EarlyStoppingCallback, Trainer, TrainingArguments, set_seed, training_args


class WarmingTrainer(Trainer):
    losses = 0

    def compute_loss(self, model, inputs, **keywords):
        if (
            not model.training or self.args.save_total_limit is None
        ):  # no checkpoint of Trainer's has the count
            return super().compute_loss(model, inputs, **keywords)
        self.losses += 1
        return super().compute_loss(model, inputs, **keywords) * (1 - 0.9**self.losses)


def make_trainer(setup, **overrides):
    arguments = {
        "use_cpu": True,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.01,
        "warmup_steps": 2,
        "max_steps": 13,
        "logging_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 3,
        "eval_on_start": True,
        "save_steps": 3,
        "save_total_limit": None if setup.has("keeps") else 2,
        "load_best_model_at_end": not setup.has("keeps"),
        "metric_for_best_model": "loss",
        "bf16": setup.has("bf16"),
        "report_to": ["tensorboard"],
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": setup.has("keeps"),  # a checkpoint lacks the order of DDP's buckets
        **{f"dataloader_{name}": value for name, value in loader_options(setup).items()},
    }
    if setup.has("fsdp"):
        allow_fsdp_on_cpus()
        training_args.is_torch_bf16_gpu_available = lambda: True
        arguments |= {"use_cpu": False, "fsdp": True, "fsdp_config": {"version": 2}}
    if setup.has("trackers"):
        arguments["report_to"] += ["wandb", "mlflow"]
    set_seed(0)
    return WarmingTrainer(
        language_model(setup),
        TrainingArguments("out", **arguments | overrides),
        collator_for(setup),
        texts(SAMPLES, seed=0, is_stream=setup.has("stream")),
        texts(12, seed=1),
        callbacks=[EarlyStoppingCallback(early_stopping_patience=1 if setup.has("impatient") else 9)],
    )


def train(setup):
    trainer = make_trainer(setup)
    die_in_backward(trainer.model, lambda where: setup.reach(where, trainer.state.global_step))
    save_generators = trainer._save_rng_state

    def save_and_die(*arguments):
        setup.reach("saving", trainer.state.global_step)
        save_generators(*arguments)

    trainer._save_rng_state = save_and_die

    if setup.is_stock:
        output = trainer.train(setup.resumes_from)
    else:
        output = regroup.transformers.train(trainer, setup.resumes_from, **setup.options)
    setup.reach("end", trainer.state.global_step)
    trainer.save_model("final")
    logs = [
        {key: value for key, value in log.items() if is_comparable(key)} for log in trainer.state.log_history
    ]
    return {
        "state": state_digest(trainer.model, trainer.optimizer),
        "logs": logs,
        "loss": output.training_loss,
        "best": trainer.state.best_model_checkpoint,
        "generator": torch.rand(()).item(),
    }
