"""Kills and newcomers at seeded random moments, with gradients that take a while to travel."""

import os
import random
import time

import numpy
import regroup.torch
import torch
from harness.processes import wait_until
from members import note
from regroup.torch import Batches, DistributedDataParallel
from torch import nn

SEED = int(os.environ.get("REGROUP_TEST_SEED", 1))
KILLS = int(os.environ.get("REGROUP_TEST_TORCH_KILLS", 12))
SAMPLES, BATCH, WIDTH = 50, 7, 100_000


class SampleSum(nn.Module):
    """Each step adds exactly its samples' sum to every weight, in whatever order the members add."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ParameterList(torch.zeros(WIDTH, dtype=torch.float64) for _ in range(3))

    def forward(self, samples):
        return -sum(part.sum() for part in self.parts) * samples.double().mean()


def train(folder):
    group = regroup.torch.init_process_group("gloo", min_size=1)
    model = DistributedDataParallel(SampleSum(), bucket_cap_mb=1e-6)
    optimizer = torch.optim.SGD(model.parameters(), lr=BATCH)
    batches = Batches(range(1, SAMPLES + 1), BATCH, model, optimizer, shuffle=False, drop_last=True)
    for epoch in batches.epochs():
        for samples in batches:
            model(samples).backward()
            if batches.commit():
                optimizer.step()
                optimizer.zero_grad()
                note("size", group.view.size)
        if batches.run(lambda: agree((folder / "enough").exists())):
            group.leave()
            return epoch + 1, torch.cat(list(model.parameters())).detach().unique().numpy()


def agree(flag):
    torch.distributed.all_reduce(votes := torch.tensor([int(flag)]))
    return votes.item() > 0


def test_no_sample_is_lost_or_repeated(lab, start):
    moments = random.Random(SEED)
    job = start(4, train, lab.folder)
    alive = list(job.all)

    def all_train():
        assert all(member.process.is_alive() for member in alive)
        return all(member.notes("size") for member in alive)

    for _ in range(KILLS // 2):
        wait_until(all_train, "everyone holds the state")
        for _ in range(2):  # the second often meets the first's recovery, or a newcomer's sync
            time.sleep(moments.uniform(0, 0.1))
            victim = alive.pop(moments.randrange(len(alive)))
            victim.process.kill()
            alive.append(job.start(REGROUP_NEWCOMER=1))
    wait_until(all_train, "everyone holds the state")
    job.open("enough")
    results = [member.result() for member in alive]
    passes, weights = results[0]
    assert all(other == passes and numpy.array_equal(theirs, weights) for other, theirs in results)
    numpy.testing.assert_allclose(weights, passes * sum(range(1, 50)), rtol=1e-12)
