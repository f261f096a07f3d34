"""A member that torchrun restarts. Its kind is ddp or fsdp2, or plain for DDP with no checkpoints.

It has the best of luck: a checkpoint after every step, which is in memory and costs next to nothing."""

import itertools
import os
from pathlib import Path

import torch
import torch.distributed as dist
from bench.torch_members import task
from torch.nn.parallel import DistributedDataParallel


def wrap(module, member):
    if member.kind != "fsdp2":
        return DistributedDataParallel(module, gradient_as_bucket_view=True)
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    return fully_shard(module, mesh=init_device_mesh(member.device.type, (dist.get_world_size(),)))


def own_state(module, optimizer):
    parameters = list(module.parameters())
    momenta = [optimizer.state[p].setdefault("momentum_buffer", torch.zeros_like(p)) for p in parameters]
    return [task.own_part(tensor.detach()) for tensor in parameters + momenta]


def save(folder, step, state):
    """The one before stays too, since another rank may be a step behind."""
    torch.save([tensor.clone() for tensor in state], folder / "new")
    (folder / "new").rename(folder / f"{step}.pt")
    (folder / f"{step - 2}.pt").unlink(missing_ok=True)


def load(folder, state):
    """Gives the next step."""
    newest = torch.tensor(max((int(path.stem) for path in folder.glob("*.pt")), default=-1)).to(
        state[0].device
    )
    dist.all_reduce(newest, dist.ReduceOp.MIN)
    if newest >= 0:
        for tensor, saved in zip(state, torch.load(folder / f"{newest.item()}.pt")):
            tensor.copy_(saved)
    return newest.item() + 1


def main():
    member = task.Member()
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, with the addresses of the dead in it.
    dist.init_process_group(task.BACKEND, store=dist.PrefixStore(restarts, store), rank=rank, world_size=size)
    data, module = task.make_data(), task.make_model().to(member.device)
    model = wrap(module, member)
    optimizer = task.make_optimizer(module)
    state = own_state(module, optimizer)
    folder = Path(f"/dev/shm/rank-{rank}")
    folder.mkdir(exist_ok=True)

    for step in itertools.count(load(folder, state)):
        optimizer.zero_grad()
        member.compute(model, *task.share(data, step, rank, size))
        optimizer.step()
        member.note(module, step, rank, size)
        if member.kind != "plain":
            save(folder, step, state)


main()
