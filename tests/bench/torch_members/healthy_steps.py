"""A member of a job in which nothing fails. Its arguments: SYSTEM BACKEND SHAPE CLOCK TURNS TIMED_STEPS."""

import os
import sys
from functools import partial

import torch
import torch.distributed as dist
from bench import turns
from torch.utils.data import DataLoader, DistributedSampler

from .language_model import LanguageModel
from .shapes import SHAPES


class Training:
    """What all the systems have in common."""

    def __init__(self, backend, shape, clock_path, turn_count, timed_steps):
        self.backend, self.shape = backend, SHAPES[shape]
        self.step_count = turns.step_count(int(turn_count), int(timed_steps))
        self.is_on_gpu = backend == "nccl"
        self.device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if self.is_on_gpu else "cpu")
        self.device_option = {"device_id": self.device} if self.is_on_gpu else {}
        self._store_path = f"{clock_path}.store"
        settle = torch.cuda.synchronize if self.is_on_gpu else lambda: None
        self.clock = turns.Clock(clock_path, int(timed_steps), settle)

    def init_stock_group(self):
        if self.is_on_gpu:
            torch.cuda.set_device(self.device)
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group(self.backend, f"file://{self._store_path}", **place, **self.device_option)

    def model(self):
        torch.manual_seed(0)
        model = LanguageModel(self.shape).to(self.device)
        assert sum(parameter.numel() for parameter in model.parameters()) == self.shape.parameters
        return model

    def sharded_model(self):
        from torch.distributed.fsdp import fully_shard

        model = self.model()
        mesh = dist.init_device_mesh(self.device.type, (dist.get_world_size(),))
        for block in model.blocks:
            fully_shard(block, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def optimizer(self, model):
        return torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def tokens(self):
        sequences = self.step_count * self.shape.sequences * dist.get_world_size()
        return torch.randint(self.shape.vocabulary, (sequences, self.shape.length + 1))

    def loader(self):
        tokens = self.tokens()
        sampler = DistributedSampler(tokens)
        return DataLoader(tokens, self.shape.sequences, sampler=sampler, pin_memory=self.is_on_gpu)

    def compute(self, model, batch):
        self.clock.begin_step()
        model(batch.to(self.device, non_blocking=True)).backward()


def update(optimizer):
    optimizer.step()
    optimizer.zero_grad()


def train_plainly(training, model):
    optimizer = training.optimizer(model)
    for batch in training.loader():
        training.compute(model, batch)
        update(optimizer)
    dist.destroy_process_group()


def plain_ddp(training):
    training.init_stock_group()
    options = {"gradient_as_bucket_view": True, "static_graph": True}
    train_plainly(training, torch.nn.parallel.DistributedDataParallel(training.model(), **options))


def plain_fsdp2(training):
    training.init_stock_group()
    train_plainly(training, training.sharded_model())


def with_batches(training):
    from regroup.torch import Batches, DistributedDataParallel, init_process_group

    init_process_group(training.backend, **training.device_option)
    model = DistributedDataParallel(training.model(), gradient_as_bucket_view=True)
    optimizer = training.optimizer(model)
    batch_size = training.shape.sequences * dist.get_world_size()
    batches = Batches(training.tokens(), batch_size, model, optimizer, pin_memory=training.is_on_gpu)
    for _ in batches.epochs(1):
        for batch in batches:
            training.compute(model, batch)
            assert batches.commit()
            update(optimizer)
    dist.destroy_process_group()


def with_steps(training, copy_every=None):
    import regroup.torch

    @regroup.torch.main(training.backend)
    def train():
        model = training.sharded_model()
        optimizer = training.optimizer(model)
        loader = training.loader()
        steps = regroup.torch.Steps(model, optimizer, loader, copy_every=copy_every)
        batches = iter(loader)
        for _ in steps.until(training.step_count):
            training.compute(model, next(batches))
            update(optimizer)

    train()


SYSTEMS = {
    "ddp": plain_ddp,
    "fsdp2": plain_fsdp2,
    "batches": with_batches,
    "steps": with_steps,
    "steps_copying_each": partial(with_steps, copy_every=1),
}

if __name__ == "__main__":
    SYSTEMS[sys.argv[1]](Training(*sys.argv[2:]))
