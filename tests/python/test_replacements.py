"""A replacement becomes the member that died, and a repeated batch starts as it did the first time."""

import argparse
import ctypes
import os
import pickle
import random
import resource

import numpy
import pytest
import regroup
import torch
import torch.distributed as dist
from harness.processes import wait_until
from members import PythonJob, die, hold, note, own_id
from regroup.torch import Batches, DistributedDataParallel, State, init_process_group
from regroup.torch.packing import unpack
from torch import nn

SAMPLES, BATCH, EPOCHS = 24, 6, 3
M_MMAP_THRESHOLD = -3  # from <malloc.h>


@pytest.fixture
def run(lab, daemon):
    """The results by rank, with the victim replaced. The function takes the victim first."""

    def with_victim(victim, function, *arguments, size=3):
        job = PythonJob(lab, daemon, size, function, victim, *arguments, REGROUP_NAME=f"job{victim}")
        if victim is not None:
            assert job[victim].wait() < 0, job[victim].log()
            job.all[victim] = job.start(REGROUP_NEWCOMER=1)
        return job.results()

    return with_victim


def data():
    return torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(1))


def is_the_moment(victim, epoch, batches, at=(1, 2)):
    return victim is not None and own_id() == victim and (epoch, batches.number) == at


def read_rank_once(victim):
    init_process_group("gloo")
    first = dist.get_rank(), dist.get_world_size()
    assert first == (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    batches = Batches(range(SAMPLES), BATCH)
    for epoch in batches.epochs(EPOCHS):
        for _ in batches:
            if is_the_moment(victim, epoch, batches):
                die()
            assert (dist.get_rank(), dist.get_world_size()) == first
            batches.commit()
    return first


@pytest.mark.parametrize("victim", [0, 1])
def test_no_rank_changes_and_a_newcomer_knows_its_own_from_the_start(run, victim):
    assert run(victim, read_rank_once) == [(0, 3), (1, 3), (2, 3)]


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), random.random(), numpy.random.random()])


def draw(victim, workers, at):
    init_process_group("gloo")
    for seed in torch.manual_seed, random.seed, numpy.random.seed:
        seed(dist.get_rank())
    batches, seen = Batches(Draws(), BATCH, num_workers=workers), {}
    for epoch in batches.epochs(EPOCHS):
        for loaded in batches:
            own = torch.rand(()).item(), random.gauss(0, 1), numpy.random.normal()
            if is_the_moment(victim, epoch, batches, at):
                die()
            if batches.commit():
                seen[epoch, batches.number] = loaded.tolist(), own
        torch.rand(dist.get_rank())
    return seen


@pytest.mark.parametrize(("workers", "at"), [(0, (1, 2)), (2, (1, 2)), (0, (1, 0))])
def test_every_member_draws_what_it_would_have_with_no_failure(run, workers, at):
    right, seen = run(None, draw, workers, at), run(1, draw, workers, at)
    different_draws = {repr(draws) for member in right for draws in member.values()}
    assert len(different_draws) == 3 * EPOCHS * SAMPLES // BATCH
    assert seen[0] == right[0] and seen[2] == right[2]
    assert seen[1] == {position: draws for position, draws in right[1].items() if position >= at}


class Changing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.dropout, self.last = nn.Linear(4, 4), nn.Dropout(0.0), nn.Linear(4, 1)
        self.register_buffer("history", torch.zeros(0))
        self.calls = 0

    def forward(self, inputs):
        self.calls += 1
        self.history.resize_(self.calls)[-1] = self.calls
        if self.calls == 7:
            self.register_buffer("late", torch.ones(()), persistent=False)
        return self.last(self.dropout(self.first(inputs))) * getattr(self, "late", 2) + self.history.mean()


def change_the_model(victim, at):
    init_process_group("gloo")
    torch.manual_seed(0)
    module = Changing()
    model = DistributedDataParallel(module, find_unused_parameters=True)
    optimizer = torch.optim.SGD(module.last.parameters(), lr=0.01, momentum=0.5)
    batches = Batches(data(), BATCH, model, optimizer)
    for epoch in batches.epochs(EPOCHS):
        for inputs in batches:
            if (epoch, batches.number) == (0, 2):
                optimizer.add_param_group({"params": module.first.parameters(), "lr": 0.02})
                module.last.bias.requires_grad_(False)
                module.dropout.p = 0.5
                module.first.eval()
            model(inputs).square().mean().backward()
            if is_the_moment(victim, epoch, batches, at):
                die()
            if batches.commit():
                optimizer.step()
                module.zero_grad()
    tensors = {
        name: tensor.tolist() for name, tensor in [*module.named_parameters(), *module.named_buffers()]
    }
    return tensors, module.first.training, module.last.bias.requires_grad, list(module.state_dict())


@pytest.mark.parametrize(
    "at", [(0, 2), (1, 2), (2, 0)], ids=["as it changes", "as a buffer is made", "later"]
)
def test_modes_frozen_layers_added_groups_and_changed_buffers_carry_over(run, at):
    assert run(0, change_the_model, at) == run(None, change_the_model, at)


def double_the_parameters(victim):
    init_process_group("gloo")
    module = nn.Linear(1, 1)
    nn.init.ones_(module.weight)
    batches = Batches(range(SAMPLES), BATCH, module)

    def add_up():
        dist.all_reduce(module.weight.data)
        if own_id() == victim:
            die()

    for _ in batches.epochs(1):
        batches.run(add_up)
    return module.weight.item()


def test_a_parameter_that_a_collective_wrote_is_put_back(run):
    assert run(1, double_the_parameters, size=2) == [2, 2]


def save_after_each_pass(victim, folder):
    init_process_group("gloo")
    is_master = dist.get_rank() == 0
    batches = Batches(range(SAMPLES), BATCH, state := State(epochs=0))
    for epoch in batches.epochs(EPOCHS):
        for _ in batches:
            batches.commit()
        if own_id() == victim and epoch == EPOCHS - 1:
            die()
        if is_master:
            (folder / f"{epoch}.save").write_text(f"{state.epochs} {batches.state_dict()['place']}")
        state.epochs += 1


def test_a_replacement_makes_the_save_that_the_dead_member_never_came_to(lab, run):
    run(0, save_after_each_pass, lab.folder)
    saves = [(lab.folder / f"{epoch}.save").read_text() for epoch in range(EPOCHS)]
    assert saves == [f"{epoch} [{epoch + 1}, 0, 0]" for epoch in range(EPOCHS)]


def hold_a_large_table(victim, founders_value):
    # Has glibc return each freed tensor at once. Otherwise the peak counts the holes in its heap, by chance.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
    init_process_group("gloo")
    value = -1.0 if own_id() is None else founders_value
    table = nn.ParameterList(nn.Parameter(torch.full((1 << 21,), value), False) for _ in range(16))
    batches = Batches(range(SAMPLES), BATCH, table)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for epoch in batches.epochs(2):
        for _ in batches:
            if is_the_moment(victim, epoch, batches):
                die()
            batches.commit()
    copies = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / (128 << 10)
    return all(part.min() == 1 for part in table), copies


@pytest.mark.parametrize("founders_value", [1.0, 1], ids=["float32", "int64"])
def test_a_newcomer_holds_at_most_one_extra_copy_of_the_state(run, founders_value):
    is_whole, copies = run(1, hold_a_large_table, founders_value, size=2)[1]
    assert is_whole and copies < 1.3


def give_code_as_state():
    init_process_group("gloo")
    with pytest.raises(regroup.Invalid, match="state of the State cannot be sent.*argparse.Namespace"):
        Batches(range(SAMPLES), BATCH, State(options=argparse.Namespace()))
    return Batches(range(SAMPLES), BATCH, State(array=numpy.ones(2), number=numpy.float32(1))).number


def test_state_that_is_not_data_is_refused_at_the_start(start):
    assert start(1, give_code_as_state).results() == [0]


def test_a_newcomer_runs_no_code_that_it_is_sent(lab):
    class Command:
        def __reduce__(self):
            return open, (str(lab.folder / "made"), "w")

    with pytest.raises(pickle.UnpicklingError, match="open is code"):
        unpack(pickle.dumps(Command()), print)
    assert not (lab.folder / "made").exists()


def wait_as_a_spare():
    init_process_group("gloo")
    note("passed", True)
    batches = Batches(range(SAMPLES), BATCH)
    for _ in batches.epochs(1):
        for _ in batches:
            hold("end")
            batches.commit()


def test_a_spare_waits_in_init_process_group_and_ends_quietly(lab, daemon):
    job = PythonJob(lab, daemon, 1, wait_as_a_spare)
    spare = job.start(REGROUP_NEWCOMER=1)
    wait_until(lambda: daemon.groups().get("job", {}).get("spares"), "the spare waits")
    job.open("end")
    assert spare.wait() == 0 and not spare.notes("passed")
