"""Stock PyTorch programs, and two ways to run them: on plain Gloo, and in a job with restarts."""

import hashlib
import os

import regroup
import torch
import torch.distributed as dist
from members import own_id
from regroup.torch.job import join_job
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH = 6  # which four ranks cannot share evenly
STEPS = 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 16)
        self.down = nn.Linear(16, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(torch.relu(self.up(x)))


def parallelize(model, kind):
    """Gives the model to call, and which part of the data this rank takes."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if kind in ("ddp", "zero"):
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-4), rank
    if kind == "pipeline":
        return model, 0
    if kind in ("fsdp", "hsdp"):
        shape = (size,) if kind == "fsdp" else (2, size // 2)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    else:
        whole = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("data", "tensor"))
        for block in model[::2]:
            parallelize_module(block, whole["tensor"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
            if kind != "tensor":
                block.compile(backend=kind, fullgraph=True)
        mesh = whole["data"]
        rank = mesh.get_local_rank()
    for module in (*model[::2], model):
        fully_shard(module, mesh=mesh)
    return model, rank


def make_step(model, kind):
    if kind != "pipeline":
        return lambda x: nn.functional.mse_loss(model(x), x.roll(1, 1)).backward()
    stage = PipelineStage(model, dist.get_rank(), dist.get_world_size(), torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    return lambda x: schedule.step(*[x][: stage.is_first], target=x.roll(1, 1) if stage.is_last else None)


def train(kind, reach=lambda point, model: None):
    """Gives a digest of this rank's parameters. `reach` is called in each forward and backward pass."""
    seed = [7 if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(seed)
    torch.manual_seed(seed[0])
    blocks = nn.Sequential(Block(), nn.Identity(), Block())
    model, part = parallelize(blocks, kind)

    def watch_backward(module, inputs):
        reach("forward", blocks)
        if inputs[0].requires_grad:
            inputs[0].register_hook(lambda _: reach("backward", blocks))

    blocks[1].register_forward_pre_hook(watch_backward)
    if kind == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    step = make_step(model, kind)
    for number in range(STEPS):
        step(torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(100 * number + part)))
        optimizer.step()
        optimizer.zero_grad()
    return digest_of(model.parameters())


def digest_of(tensors):
    local = [tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors]
    assert all(tensor.isfinite().all() for tensor in local)
    return hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in local)).hexdigest()


def init_plain_gloo(name="store"):
    """In a member: makes PyTorch's own default group, with no regroup."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    path = os.path.join(os.path.dirname(os.environ["MEMBER_NOTES"]), name)
    size = int(os.environ["REGROUP_SIZE"])
    dist.init_process_group("gloo", store=dist.FileStore(path, size), rank=own_id(), world_size=size)


def join_with_restarts():
    return join_job("gloo", None, None, {"stateless": True}, restarts=True)


def call_until_committed(job, function, *arguments):
    """Runs the function as one round, on new process groups each time. Gives its result and its errors."""
    errors = []
    while True:
        job.group.begin()
        job.start_pytorch()
        try:
            with job.group.closing():
                result = function(*arguments)
        except regroup.Interrupted as error:
            errors.append(type(error.__cause__ or error))
        else:
            job.stop_pytorch()
            return result, errors
        job.stop_pytorch()
