"""A script's habits: values in a State, its own generators, plain variables, and an early end."""

import json
import random
import subprocess
import sys
import types

import numpy
import pytest
import regroup
import torch
import torch.distributed as dist
from harness.processes import BIN, PATIENCE, clean_environment
from members import PythonJob, die, own_id
from regroup.torch import Batches, DistributedDataParallel, State, init_process_group
from torch import nn

EPOCHS, SAMPLES, BATCH = 3, 8, 2


class Meter:
    def __init__(self):
        self.total = torch.zeros(1)

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def keep_values(habit):
    init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DistributedDataParallel(nn.Linear(2, 2))
    letters = "abcdef" if rank == 0 else "fedcba"  # equal containers that were filled in another order
    state = State(best=9.0, losses=[], seen=set(letters), counts=dict.fromkeys(letters, float("nan")))
    state.average = [parameter.detach().clone() for parameter in model.parameters()]
    batches = Batches(range(SAMPLES), BATCH, model, state, meter := Meter())

    def validate():
        if habit != "best on rank 0" or rank == 0:
            state.best = 1.0

    try:
        for _ in batches.epochs(1):
            for _ in batches:
                if batches.commit():
                    state.losses += [rank if habit == "own losses" else 0.5] * 50
                    meter.total += rank if habit == "own total" else 1
            batches.run(validate)
    except regroup.Invalid as error:
        return str(error)
    return all(map(torch.equal, state.average, model.parameters()))


@pytest.mark.parametrize(
    ("habit", "words"),
    [
        ("best on rank 0", "the value best of the State, 1.0 and 9.0"),
        ("own losses", "the value losses of the State"),
        ("own total", "the contents of tensor 0 in total of the Meter"),
    ],
)
def test_a_value_that_only_one_member_has_stops_the_job(start, habit, words):
    for error in start(2, keep_values, habit).results():
        assert f"ranks 0 and 1 differ in {words}" in error


def test_equal_values_pass_and_copies_of_the_parameters_start_from_rank_0(start):
    assert start(2, keep_values, "none").results() == [True, True]


def draw(death=None, checkpoint=None):
    """Gives what each committed batch drew, and a checkpoint from each position."""
    init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    modern, legacy = numpy.random.default_rng(rank), numpy.random.RandomState(rank)
    augment = types.SimpleNamespace(python=random.Random(rank), torch=torch.Generator().manual_seed(rank))
    batches = Batches(range(SAMPLES), BATCH)
    if checkpoint:
        batches.load_state_dict(json.loads(checkpoint))
    draws, checkpoints = {}, {}

    def save(*position):
        checkpoints[position] = json.dumps(batches.state_dict())

    def validate(epoch):
        save(epoch, "run")
        modern.random()

    for epoch in (each for each in batches.epochs(EPOCHS)):  # as inside tqdm
        for _ in batches:
            save(epoch, "open", batches.number)
            drawn = [torch.rand(1).item(), modern.beta(0.4, 0.4), legacy.randn(), augment.python.gauss(0, 1)]
            drawn.append(torch.rand(1, generator=augment.torch).item())
            if own_id() == 1 and death == (epoch, batches.number):
                die()
            if batches.commit():
                draws[epoch, batches.number] = drawn
                save(epoch, "committed", batches.number)
        legacy.randn()
        batches.run(lambda epoch=epoch: validate(epoch))
        save(epoch, "end")
    return draws, checkpoints


def from_on(draws, first):
    return {position: drawn for position, drawn in draws.items() if position >= first}


def test_the_scripts_own_generators_are_rolled_back_and_handed_on(lab, daemon):
    unbroken = [draws for draws, _ in PythonJob(lab, daemon, 2, draw, REGROUP_NAME="unbroken").results()]
    job = PythonJob(lab, daemon, 2, draw, (1, 2))
    assert job[1].wait() < 0
    newcomer = job.start(REGROUP_NEWCOMER=1)
    assert job[0].result()[0] == unbroken[0]
    assert newcomer.result()[0] == from_on(unbroken[1], (1, 2))


def test_a_resumed_job_draws_what_an_unbroken_one_does(lab, daemon):
    results = PythonJob(lab, daemon, 2, draw).results()
    first_batches = {("open", 0): (1, 0), ("open", 2): (1, 2), ("committed", 1): (1, 2)}
    first_batches |= {("committed", 3): (2, 0), ("run",): (2, 0), ("end",): (2, 0)}
    for index, (position, first) in enumerate(first_batches.items()):
        checkpoint = results[0][1][(1, *position)]
        resumed = PythonJob(lab, daemon, 2, draw, None, checkpoint, REGROUP_NAME=f"resumed-{index}").results()
        assert [draws for draws, _ in resumed] == [from_on(draws, first) for draws, _ in results], position

    larger = PythonJob(lab, daemon, 3, draw, None, checkpoint, REGROUP_NAME="larger").results()
    assert len({number for draws, _ in larger for number in draws[2, 0]}) == 3 * 5


def count_plainly():
    init_process_group("gloo")
    rank, step = dist.get_rank(), 0
    batches = Batches(range(SAMPLES), BATCH)
    for _ in batches.epochs(1):
        for _ in batches:
            if own_id() == 1 and step == 3:
                die()
            if batches.commit():
                step += 1
    return rank


def test_a_newcomer_names_the_plain_variables_that_it_lacks(lab, daemon):
    job = PythonJob(lab, daemon, 2, count_plainly)
    assert job[1].wait() < 0
    newcomer = job.start(REGROUP_NEWCOMER=1)
    assert newcomer.result() == 1
    assert "plain variables: step is 0 and not 3. Keep" in newcomer.log()


STOP_AT_THE_TOP_OF_A_BATCH = """
import subprocess, torch.distributed as dist
from regroup.torch import Batches, init_process_group
init_process_group("gloo")
batches = Batches(range(8), 2)
for _ in batches.epochs(1):
    for _ in batches:
        if batches.number == 2:
            break
        batches.commit()
    break
if dist.get_rank() == 0:  # saves until the other member has gone as far as it can without this one
    status = ""
    while '"vote"' not in status and '"left"' not in status:
        status = subprocess.getoutput("{regroup} status --json")
"""


@pytest.mark.parametrize(
    ("ending", "min_size"),
    [("", 2), ("dist.destroy_process_group()", 2), ("dist.destroy_process_group()", 1)],
)
def test_all_members_can_stop_before_a_commit(lab, daemon, ending, min_size):
    script = STOP_AT_THE_TOP_OF_A_BATCH.format(regroup=BIN / "regroup") + ending
    command = [
        BIN / "regroup",
        "run",
        "--socket",
        daemon.socket,
        "-n",
        "2",
        "--min-size",
        str(min_size),
        "--",
    ]
    command += [sys.executable, "-Bc", script]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert daemon.events("recovered") == []
