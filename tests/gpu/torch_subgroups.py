"""The members of the tests of subgroups in test_torch_nccl.py, which torch_member.py runs."""

import gc
import hashlib
import os
import threading
import weakref

import pytest
import regroup
import torch
import torch.distributed as dist
from regroup.torch.job import join_job
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def sum_of_ranks(member, group, device=None):
    total = torch.tensor([10.0 ** dist.get_rank()]).to(device or member.device)
    dist.all_reduce(total, group=group)
    return int(total.item())


def pass_along(member, group):
    """Each rank adds its own to what it has from the one before, as the stages of a pipeline do."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    value = member.tensor(0)
    if rank > 0:
        dist.recv(value, group=group, group_src=rank - 1)
    if rank < size - 1:
        dist.send(value + 10.0 ** dist.get_rank(), group=group, group_dst=rank + 1)
    return int(value.item())


def lasting_groups(member):
    """All are made before the first step, so that a newcomer has them too."""

    def step(view):
        member.reach(f"step {view.step}")
        dist.all_gather_object(names := [None] * view.size, view.rank, group=side)
        return {
            "backends": [dist.get_backend(group) for group in (None, chain, side)],
            "row": sum_of_ranks(member, mesh.get_group("row")),
            "column": sum_of_ranks(member, mesh.get_group("column")),
            "chain": pass_along(member, chain),
            "side": sum_of_ranks(member, side, "cpu"),
            "objects": names,
            "default on the host": sum_of_ranks(member, None, "cpu"),
            "default": sum_of_ranks(member, None),
        }

    member.join()
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("column", "row"))
    chain = dist.new_group(backend="nccl")
    side = dist.new_group(backend="gloo")
    while member.group.steps < 2:
        member.record(sums=member.group.run(step))
    dist.destroy_process_group()


def wait_in_side_group(member):
    """In the second step the work is left to the commit."""

    def step(view):
        member.reach(f"step {view.step}")
        total = torch.ones(1)
        dist.all_reduce(total, group=dist.new_group(backend="gloo"), async_op=view.step == 1)
        return total

    member.join()
    while member.group.steps < 3:
        member.record(total=member.group.run(step).item())
    dist.destroy_process_group()


def hang_before_side_group(member):
    def step(view):
        if view.rank == 2:
            threading.Event().wait()
        dist.barrier(side)

    member.join()
    side = dist.new_group(backend="gloo")
    member.group.run(lambda _: dist.barrier(side))
    with pytest.raises(regroup.Interrupted), member.group.step() as view:
        step(view)
    dist.destroy_process_group()


def gather_objects(member):
    """The survivors' kernels leave garbage in the sizes."""
    member.join()
    member.group.run(lambda _: dist.barrier())
    try:
        with member.group.step():
            member.reach("step 1")
            dist.all_gather_object([None] * dist.get_world_size(), "text")
            member.record(error=None)
    except regroup.Interrupted as error:
        member.record(error=type(error.__cause__ or error).__name__)
    dist.destroy_process_group()


def shrink_groups(member):
    def shrink_subgroup(view):
        everyone = dist.new_group()
        total = None
        if view.rank != 0:
            total = sum_of_ranks(member, dist.shrink_group([0], group=everyone))
        member.record(total=total)

    member.join()
    if dist.get_rank() == 1:
        with pytest.raises(regroup.Drained):  # which may come before it has heard of its first commit
            member.group.run(shrink_subgroup)
            member.group.run(lambda _: dist.barrier())
        return
    member.group.run(shrink_subgroup)
    dist.shrink_group([1])
    member.record(total=member.group.run(lambda _: sum_of_ranks(member, None)))
    dist.destroy_process_group()


def train_sharded(member, parameters):
    size = dist.get_world_size()
    shape = (2, size // 2) if member.mode == "hsdp" else (size,)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 6)).to(member.device)
    if member.mode == "ddp":
        wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-6)
    else:
        mesh = init_device_mesh("cuda", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
        for module in (model[0], model[2], model):
            wrapped = fully_shard(module, mesh=mesh)
    parameters.update({id(each): each for each in model.parameters()})

    def trap_backward(module, inputs, output):
        output.register_hook(lambda _: member.reach(f"backward {step}"))

    model[1].register_forward_hook(trap_backward)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(3):
        inputs = torch.randn(4, 6, generator=torch.Generator().manual_seed(10 * step + dist.get_rank()))
        wrapped(inputs.to(member.device)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    whole = [getattr(each, "full_tensor", each.detach)().detach().cpu() for each in model.parameters()]
    assert all(tensor.isfinite().all() for tensor in whole)
    return hashlib.sha256(str([tensor.tolist() for tensor in whole]).encode()).hexdigest()


def restart_sharded(member):
    """Trains twice, of which only the first time meets a trap."""
    member.device = torch.device("cuda", int(os.environ["WORKER_DEVICE"]))
    job = join_job("nccl", member.device, None, {"stateless": True}, restarts=True)
    parameters = weakref.WeakValueDictionary()
    while job.group.steps < 2:
        try:
            with job.group.step():
                job.start_pytorch()
                digest = train_sharded(member, parameters)
            member.record(digest=digest)
        except regroup.Interrupted:
            member.record(interrupted=True)
        job.stop_pytorch()
        member.record(parameters_left=len(parameters))
    gc.collect()
    member.record(memory_left=torch.cuda.memory_allocated())
    job.close()
