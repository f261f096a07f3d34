"""A member of an FSDP2 job with Steps, under 'regroup run'."""

import regroup.torch
import torch.distributed as dist
from bench.torch_members import task
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(member):
    rank, size = dist.get_rank(), dist.get_world_size()
    data, model = task.make_data(), task.make_model().to(member.device)
    fully_shard(model, mesh=init_device_mesh(member.device.type, (size,)))
    optimizer = task.make_optimizer(model)

    for step in regroup.torch.Steps(model, optimizer).until(1_000_000):
        member.compute(model, *task.share(data, step, rank, size))
        optimizer.step()
        optimizer.zero_grad()
        member.note(model, step, rank, size)


member = task.Member()
regroup.torch.main(task.BACKEND, device_id=member.device.index)(train)(member)
