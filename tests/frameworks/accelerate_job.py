"""A job that uses Accelerate."""

import accelerate
import regroup.accelerate
import regroup.torch
import torch
from accelerate.utils import (
    DataLoaderConfiguration,
    FullyShardedDataParallelPlugin,
    ProjectConfiguration,
    set_seed,
)
from jobs import (
    SAMPLES,
    allow_fsdp_on_cpus,
    collate,
    collator_for,
    die_in_backward,
    language_model,
    loader_options,
    state_digest,
    texts,
)
from torch.utils.data import DataLoader


def make_accelerator(setup, **overrides):
    arguments = {
        "cpu": True,
        "gradient_accumulation_steps": 2,
        "mixed_precision": "bf16" if setup.has("bf16") else "no",
        "log_with": ["tensorboard", "wandb", "mlflow"] if setup.has("trackers") else ["tensorboard"],
        "project_config": ProjectConfiguration(
            "out", automatic_checkpoint_naming=True, total_limit=None if setup.has("keeps") else 2
        ),
        "dataloader_config": DataLoaderConfiguration(
            use_stateful_dataloader=setup.has("stateful"), use_seedable_sampler=setup.has("keeps")
        ),
    }
    if setup.has("keeps"):  # a checkpoint lacks the order of DDP's buckets
        arguments["kwargs_handlers"] = [accelerate.DistributedDataParallelKwargs(find_unused_parameters=True)]
    if setup.has("fsdp"):
        allow_fsdp_on_cpus()
        plugin = FullyShardedDataParallelPlugin(fsdp_version=2, auto_wrap_policy="transformer_based_wrap")
        arguments |= {"cpu": False, "fsdp_plugin": plugin}
    return (accelerate if setup.is_stock else regroup.accelerate).Accelerator(**arguments | overrides)


def train(setup):
    accelerator = make_accelerator(setup)
    accelerator.init_trackers("project")
    set_seed(0)
    model = language_model(setup).train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    dataset = texts(SAMPLES - 2 * setup.has("stream"), seed=0, is_stream=setup.has("stream"))
    if setup.has("stateful") and setup.has("stream"):  # a stream of datasets does not keep its shuffle buffer
        dataset = texts(SAMPLES - 2, seed=0).to_iterable_dataset()
    loader = DataLoader(
        dataset, 2, not setup.has("stream"), collate_fn=collator_for(setup), **loader_options(setup)
    )
    validation = DataLoader(texts(11, seed=1), 2, shuffle=True, collate_fn=collate)
    model, optimizer, scheduler, loader, validation = accelerator.prepare(
        model, optimizer, scheduler, loader, validation
    )
    state = regroup.torch.State(step=0, loss_sum=0.0, history=[])
    accelerator.register_for_checkpointing(state)
    die_in_backward(model, lambda where: setup.reach(where, state.step))
    accelerator.register_save_state_pre_hook(lambda *_: setup.reach("saving", state.step))
    if setup.resumes_from:
        accelerator.load_state(setup.resumes_from)

    if setup.is_stock:
        epochs = range(3)
    else:
        steps = regroup.accelerate.Steps(accelerator, loader, start=state.step, **setup.options)
        epochs = steps.epochs(3)
    for epoch in epochs:
        model.train()
        state.loss_sum = 0.0
        for index, batch in enumerate(loader, 0 if setup.is_stock else steps.batch_index):
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                accelerator.backward(loss)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            state.loss_sum += loss.item()
            if accelerator.sync_gradients:
                state.step += 1
                accelerator.log({"loss": loss.item(), "batch": index}, step=state.step)
                if state.step % 3 == 0:
                    accelerator.save_state()
        model.eval()
        with torch.no_grad():
            losses = [accelerator.gather_for_metrics(model(**batch).logits).mean() for batch in validation]
        state.history.append((epoch, state.loss_sum, [each.item() for each in losses]))
        accelerator.log({"epoch_loss": state.loss_sum}, step=state.step)

    setup.reach("end", state.step)
    accelerator.save_model(model, "final")
    result = {
        "state": state_digest(model, optimizer),
        "logs": state.history,
        "generator": torch.rand(()).item(),
    }
    accelerator.end_training()
    return result
