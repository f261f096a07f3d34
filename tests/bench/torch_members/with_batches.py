"""A member of a DDP job with Batches, under 'regroup run'."""

import torch.distributed as dist
from bench.torch_members import task
from regroup.torch import Batches, DistributedDataParallel, init_process_group
from torch.utils.data import TensorDataset


def main():
    member = task.Member()
    init_process_group(task.BACKEND)
    module = task.make_model().to(member.device)
    optimizer = task.make_optimizer(module)
    model = DistributedDataParallel(module)
    batches = Batches(TensorDataset(*task.make_data()), task.BATCH, model, optimizer, shuffle=False)

    for epoch in batches.epochs(1000):
        for inputs, targets in batches:
            step = epoch * task.STEPS_PER_EPOCH + batches.number
            optimizer.zero_grad()
            member.compute(model, inputs, targets)
            if batches.commit():
                optimizer.step()
                member.note(module, step, dist.get_rank(), dist.get_world_size())


main()
