"""Training scripts of stock PyTorch, one for each kind of parallelism, and the faults that a test puts in.

Only `train` knows of regroup. The GPU suite runs these too.
"""

import contextlib
import hashlib
import os
import random
import signal
from pathlib import Path

import regroup.torch
import regroup.transfer
import torch
import torch.distributed as dist
from regroup.torch.restart.keeper import Keeper
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH = 30  # which 4 does not divide
KINDS = ("ddp", "zero1", "fsdp2", "hsdp", "fsdp2+tp", "1f1b", "compiled")


class Faults:
    """Each of `plan` is (step, where, victims), and happens once, however often that step runs.

    A victim is a rank. The victims of "sync" and "load" die in the first recovery that reaches that point.
    """

    def __init__(self, folder, plan):
        self.folder = Path(folder)
        self.plan = plan
        self.step = None

    def reach(self, where, rank=None, present_step=None):
        rank = dist.get_rank() if rank is None else rank
        present_step = self.step if present_step is None else present_step
        for index, (step, place, victims) in enumerate(self.plan):
            is_due = index == 0 or (self.folder / f"fault.{index - 1}.{self.plan[index - 1][2][0]}").exists()
            if place != where or step not in (None, present_step) or not is_due:
                continue
            if len(victims) > 1 and not (self.folder / f"fault.{index}.{victims[0]}").exists():
                self.meet(index, rank, victims)
            if rank in victims:
                with contextlib.suppress(FileExistsError):
                    (self.folder / f"fault.{index}.{rank}").touch(exist_ok=False)
                    self.die(index, victims)

    def meet(self, index, rank, victims):
        """So that none of them is interrupted by the death of another before it gets here."""
        if rank in victims:
            (self.folder / f"arrived.{index}.{rank}").touch()
            while not all((self.folder / f"arrived.{index}.{each}").exists() for each in victims):
                os.sched_yield()

    def die(self, index, victims):
        while not all((self.folder / f"fault.{index}.{each}").exists() for each in victims):
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGKILL)

    def put_into_regroup(self):
        send, sync = regroup.transfer.send, Keeper.sync

        def send_and_reach(view, data, peer):
            send(view, data, peer)
            if isinstance(data, memoryview):  # a copy's tensors
                self.reach("copy", view.rank, view.step)  # perhaps before the script has come to that step

        def sync_and_reach(keeper, this_sync):
            self.step = None
            sync(keeper, this_sync)
            self.reach("sync", this_sync.view.rank)

        regroup.transfer.send, Keeper.sync = send_and_reach, sync_and_reach


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 64)
        self.down = nn.Linear(64, WIDTH, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs):
        return inputs + self.dropout(self.down(torch.relu(self.up(self.norm(inputs)))))


class Script:
    """All that the function builds."""

    def __init__(self, kind, device, faults):
        self.kind, self.device, self.faults = kind, device, faults
        faults.step = None
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.part = self.rank  # of the data

        seed = [1234 if self.rank == 0 else None]
        dist.broadcast_object_list(seed)  # a collective of the start-up, whose result steers the job
        faults.reach("start-up")
        torch.manual_seed(seed[0])
        # A pipeline may draw from the generator as it infers its shapes.
        dropout = 0.0 if kind == "1f1b" else 0.1
        self.model = nn.Sequential(Block(dropout), Block(dropout)).to(device)
        self.model.register_load_state_dict_post_hook(lambda *_: faults.reach("load"))
        self.parallelize()
        if kind == "zero1":
            self.optimizer = ZeroRedundancyOptimizer(self.model.parameters(), torch.optim.AdamW, lr=1e-2)
        else:
            self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2, foreach=False)
        self.optimizer.register_step_post_hook(lambda *_: faults.reach("optimizer"))
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2, 0.8)
        torch.manual_seed(seed[0] + 1 + self.part)
        random.seed(seed[0] + 1 + self.part)

    def parallelize(self):
        kind, device_type = self.kind, self.device.type
        blocks = list(self.model)
        if kind in ("ddp", "zero1"):
            # With this option DDP keeps its first buckets, and so sums a repeated step in the same order.
            self.model = nn.parallel.DistributedDataParallel(self.model, bucket_cap_mb=0.005)
            return
        if kind == "1f1b":
            stage = PipelineStage(self.model, self.rank, self.size, self.device)
            self.schedule = Schedule1F1B(stage, self.size, loss_fn=nn.functional.mse_loss)
            blocks[1].register_forward_pre_hook(lambda *_: self.faults.reach("forward"))
            blocks[0].up.weight.register_hook(lambda _: self.faults.reach("backward"))
            self.part = 0
            return

        if kind == "hsdp":
            mesh = init_device_mesh(device_type, (2, self.size // 2), mesh_dim_names=("replicate", "shard"))
        elif kind in ("fsdp2+tp", "compiled"):
            whole = init_device_mesh(device_type, (self.size // 2, 2), mesh_dim_names=("data", "tensor"))
            for block in blocks:
                parallelize_module(
                    block, whole["tensor"], {"up": ColwiseParallel(), "down": RowwiseParallel()}
                )
            mesh = whole["data"]
            self.part = mesh.get_local_rank()
        else:
            mesh = init_device_mesh(device_type, (self.size,))
        for block in blocks:
            if kind == "compiled":  # with the collectives of tensor parallelism inside the graph
                block.compile(backend="aot_eager")
            fully_shard(block, mesh=mesh)
        fully_shard(self.model, mesh=mesh)

    def take_step(self, step):
        self.faults.step = step
        self.faults.reach("top")
        generator = torch.Generator().manual_seed(1000 * step + self.part)
        inputs = (torch.randn(8, WIDTH, generator=generator) * (1 + random.random())).to(self.device)
        targets = inputs.roll(1, 1)
        if self.kind == "1f1b":
            last = {"target": targets} if self.rank == self.size - 1 else {}
            self.schedule.step(*([inputs] if self.rank == 0 else []), **last)
        else:
            outputs = self.model(inputs)
            self.faults.reach("forward")
            outputs.register_hook(lambda _: self.faults.reach("backward"))
            (outputs - targets).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scheduler.step()

    def tensors(self):
        state = getattr(self.optimizer, "optim", self.optimizer).state
        tensors = list(self.model.parameters())
        for parameter in self.model.parameters():
            tensors += [value for _, value in sorted(state.get(parameter, {}).items())]
        return tensors

    def digest(self, whole=False):
        """Of this rank's parameters and optimizer, or of the whole job's."""
        hasher = hashlib.sha256(repr(self.scheduler.get_last_lr()).encode())
        for tensor in self.tensors():
            if isinstance(tensor, DTensor):
                tensor = tensor.full_tensor() if whole else tensor.to_local()
            values = tensor.detach().cpu().contiguous()
            assert values.isfinite().all()
            hasher.update(values.numpy().tobytes())
        return hasher.hexdigest()[:16]


def train_plainly(kind, steps, store, rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    script = Script(kind, torch.device("cpu"), Faults(".", []))
    for step in range(steps):
        script.take_step(step)
    dist.barrier()
    return rank, script.digest()


def train(kind, steps, faults, note, backend="gloo", watch=None, copy_every=None, **options):
    """watch(script, step) runs at the top of each step."""
    faults.put_into_regroup()
    device = torch.device("cpu" if backend == "gloo" else "cuda")

    @regroup.torch.main(backend, **options)
    def function():
        script = Script(kind, device, faults)
        loop = regroup.torch.Steps(script.model, script.optimizer, script.scheduler, copy_every=copy_every)
        note("resumed", loop.number)
        for step in loop.until(steps):
            if watch is not None:
                watch(script, step)
            script.take_step(step)
        faults.step = steps
        faults.reach("end")
        return script.rank, script.digest()

    return function()


def deaths_in(plan):
    return sum(len(victims) for _, _, victims in plan)
