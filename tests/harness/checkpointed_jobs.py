"""Two training scripts with checkpoints, one for each loop. The stored checkpoints of each format are theirs.

Their results are recorded with those checkpoints, so what they compute must stay as it is.
"""

import hashlib
import random

import regroup.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils import data

STEPS, EPOCHS, BATCH = 24, 4, 12


def make_dataset():
    inputs = torch.randn(BATCH * STEPS // EPOCHS, 7, generator=torch.Generator().manual_seed(1))
    return data.TensorDataset(inputs, inputs.roll(1, 1))


def make_model(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(7, width), nn.Tanh(), nn.Dropout(0.2), nn.Linear(width, 7))


def whole_values(model):
    tensors = model.state_dict().items()
    return {
        name: (each.full_tensor() if isinstance(each, DTensor) else each).clone() for name, each in tensors
    }


def digest(model, *more):
    values = b"".join(each.cpu().numpy().tobytes() for each in whole_values(model).values())
    return hashlib.sha256(values + repr(more).encode()).hexdigest()[:16]


def with_steps(
    at_top=lambda step, model: None, *, stop=STEPS, width=10, forgets=False, backend="gloo", **options
):
    """FSDP2. at_top(step, model) runs at the top of each step."""
    device = "cpu" if backend == "gloo" else "cuda"

    @regroup.torch.main(backend)
    def function():
        model = fully_shard(make_model(width).to(device))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.7)
        dataset = make_dataset()
        sampler = data.DistributedSampler(dataset)
        loader = data.DataLoader(dataset, BATCH // dist.get_world_size(), sampler=sampler)
        state = regroup.torch.State(epoch=0, samples=0)
        torch.manual_seed(dist.get_rank())
        random.seed(dist.get_rank())

        def all_batches():
            for state.epoch in range(state.epoch, 1000):  # noqa: B020
                sampler.set_epoch(state.epoch)
                yield from loader

        steps = regroup.torch.Steps(
            model, optimizer, *([] if forgets else [scheduler]), loader, state, **options
        )
        batches = all_batches()
        for step in steps.until(stop):
            at_top(step, model)
            inputs, targets = (each.to(device) for each in next(batches))
            ((model(inputs) - targets).square().mean() * (1 + random.random())).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            state.samples += BATCH
        at_top(stop, model)
        return dist.get_rank(), digest(model, state.samples, scheduler.get_last_lr(), random.random())

    return function()


def with_batches(
    at_top=lambda step, model: None, *, stop=STEPS, width=10, forgets=False, backend="gloo", **options
):
    """It accumulates over three batches, and its scheduler goes by a validation's result."""
    device = "cpu" if backend == "gloo" else "cuda"
    group = regroup.torch.init_process_group(backend)
    model = regroup.torch.DistributedDataParallel(make_model(width).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
    state = regroup.torch.State(samples=0, scores=[])
    given = [model, optimizer, *([] if forgets else [scheduler]), state]
    batches = regroup.torch.Batches(make_dataset(), BATCH, *given, **options)
    torch.manual_seed(dist.get_rank())
    random.seed(dist.get_rank())

    def validate():
        return round(next(model.parameters()).sum().item(), 3)

    for _ in batches.epochs(stop * EPOCHS // STEPS):
        state.scores.append(batches.run(validate) + 1)
        for inputs, targets in batches:
            at_top(group.steps, model.module)
            loss = (model(inputs.to(device)) - targets.to(device)).square().mean()
            (loss * (1 + random.random())).backward()
            if batches.commit():
                state.samples += BATCH
                if batches.number % 3 == 2:
                    optimizer.step()
                    optimizer.zero_grad()
                    scheduler.step()
    at_top(stop, model.module)
    result = (
        dist.get_rank(),
        digest(model, state.samples, state.scores, scheduler.get_last_lr(), random.random()),
    )
    dist.destroy_process_group()
    return result


SCRIPTS = {"Steps": with_steps, "Batches": with_batches}
