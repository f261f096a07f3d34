"""What ordinary scripts do around `Steps`. Each must end as it does with no failure, or stop and say why."""

import itertools
import os
import random
import sys
import warnings
from pathlib import Path

import numpy
import pytest
import regroup
import regroup.torch
import torch
import torch.distributed as dist
from members import PythonJob, die, note
from regroup.torch import State, Steps
from test_sharded import finish_with_replacements
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.optim.lr_scheduler import StepLR
from torch.utils import data

SIZE = 3


class Bench:
    """The parts that all these scripts have. Rank 0 dies once in each of the steps that the test names."""

    def __init__(self, kills, wrap="fsdp", **ddp_options):
        self.kills = kills
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 1))
        if wrap == "fsdp":
            fully_shard(self.model)
        else:
            self.model = nn.parallel.DistributedDataParallel(self.model, **ddp_options)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01)
        torch.manual_seed(dist.get_rank())
        random.seed(dist.get_rank())
        numpy.random.seed(dist.get_rank())

    def backward(self, step, inputs=None):
        inputs = torch.randn(4, 8) if inputs is None else inputs
        loss = self.model(inputs).square().mean()
        marker = Path(os.environ["MEMBER_NOTES"]).with_name(f"killed.{step}")
        if step in self.kills and dist.get_rank() == 0 and not marker.exists():
            marker.touch()
            die()
        loss.backward()

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train(self, step, inputs=None):
        self.backward(step, inputs)
        self.update()

    def result(self, *more):
        tensors = [getattr(each, "_local_tensor", each) for each in self.model.parameters()]
        return [tensor.tolist() for tensor in tensors], more


class Noisy(data.Dataset):
    """It draws from the global generators, as an augmentation does."""

    def __init__(self, noise=0.1):
        self.noise = noise

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return torch.full([8], index / 48) + self.noise * (torch.randn(8) + random.random())


class Stream(data.IterableDataset):
    def __iter__(self):
        return (torch.full([8], (index + dist.get_rank()) / 48) for index in range(48))


def endless(loader):
    while True:
        yield from loader


# Scripts that must end as with no failure.


def a_shuffled_loader(kills):
    bench = Bench(kills)
    loader = data.DataLoader(Noisy(), 12, shuffle=True)
    steps = Steps(bench.model, bench.optimizer, loader)
    next(iter(loader))  # as a script that prints the shapes does
    batches = endless(loader)
    for step in steps.until(12):
        bench.train(step, next(batches))
    return bench.result()


def a_loader_with_workers_and_a_generator(kills):
    bench = Bench(kills)
    generator = torch.Generator().manual_seed(dist.get_rank())
    loader = data.DataLoader(Noisy(0), 12, shuffle=True, num_workers=1, generator=generator)
    batches = endless(loader)
    for step in Steps(bench.model, bench.optimizer, loader).until(12):
        bench.train(step, next(batches))
    return bench.result()


def a_stream(kills):
    bench = Bench(kills)
    loader = data.DataLoader(Stream(), 12)
    batches = endless(loader)
    for step in Steps(bench.model, bench.optimizer, loader).until(12):
        bench.train(step, next(batches))
    return bench.result()


def epochs_with_commits(kills):
    bench = Bench(kills)
    dataset = Noisy()
    sampler = data.DistributedSampler(dataset)
    loader = data.DataLoader(dataset, 4, sampler=sampler)
    scheduler = StepLR(bench.optimizer, 1, 0.5)
    state = State(epoch=0, entered=0)
    steps = Steps(bench.model, bench.optimizer, scheduler, loader, state)
    for state.epoch in range(state.epoch, 3):  # noqa: B020
        sampler.set_epoch(state.epoch)
        state.entered += 1  # which a resumed job does a second time, and must undo
        for inputs in loader:
            steps.commit()
            bench.train(steps.number, inputs)
        scheduler.step()
    dist.destroy_process_group()
    return bench.result(state.entered, steps.number)


def an_epoch_for_a_step(kills):
    bench = Bench(kills)
    loader = data.DataLoader(Noisy(), 12, shuffle=True)
    for epoch in Steps(bench.model, bench.optimizer, loader).until(10):
        for inputs in itertools.islice(loader, 2):
            bench.train(epoch, inputs)
    return bench.result()


def accumulation(kills):
    bench = Bench(kills)
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.backward(step)
        if step % 4 == 3:
            bench.update()
    return bench.result()


def accumulation_in_fsdp_without_communication(kills):
    bench = Bench(kills)
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.model.set_requires_gradient_sync(step % 4 == 3)
        bench.backward(step)
        if step % 4 == 3:
            bench.update()
    return bench.result()


def accumulation_in_ddp_without_communication(kills):
    bench = Bench(kills, "ddp")
    for step in Steps(bench.model, bench.optimizer).until(12):
        if step % 4 == 3:
            bench.train(step)
        else:
            with bench.model.no_sync():
                bench.backward(step)
    return bench.result()


def replicas_that_drift_apart(kills):
    bench = Bench(kills, "ddp")
    for step in Steps(bench.model, bench.optimizer).until(12):
        with bench.model.no_sync():
            bench.train(step)
    return bench.result()


def a_mode_and_a_layer_that_change_at_one_step(kills):
    bench = Bench(kills, "ddp", find_unused_parameters=True)  # as DDP needs for a layer that is frozen later
    for step in Steps(bench.model, bench.optimizer).until(12):
        if step == 1:
            bench.model.eval()
            bench.model.module[0].weight.requires_grad = False
        bench.train(step)
    return bench.result()


def own_generators_and_values_of_one_rank(kills):
    bench = Bench(kills)
    generator = numpy.random.default_rng(dist.get_rank())
    state = State(total=torch.zeros(()), seen=[])
    for step in Steps(bench.model, bench.optimizer, state, copy_every=3).until(12):
        inputs = torch.tensor(generator.random((4, 8)) + numpy.random.random(), dtype=torch.float32)
        state.total = state.total + inputs.sum()
        state.seen.append(step)
        bench.train(step, inputs)
    return bench.result(state.total.item(), state.seen)


def weights_that_are_set_after_steps_is_made(kills):
    bench = Bench(kills, "ddp")
    steps = Steps(bench.model, bench.optimizer)
    bench.model.module[2].weight.data.fill_(0.5)
    if steps.number < 4:
        for step in steps.until(4):
            bench.train(step)
        bench.optimizer.param_groups[0]["lr"] /= 2
    for step in steps.until(12):
        bench.train(step)
    return bench.result()


def a_count_since_the_latest_log_line(kills):
    bench = Bench(kills)
    unlogged = 0
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        unlogged += 1
        if step in (1, 9):
            unlogged = 0
    return bench.result()


def a_parameter_outside_any_module_and_a_path(kills):
    bench = Bench(kills)
    scale = nn.Parameter(torch.ones(()))
    optimizer = torch.optim.Adam([scale], lr=0.1)
    state = State(latest=None)
    for step in Steps(bench.model, bench.optimizer, optimizer, state).until(12):
        bench.train(step, scale * torch.randn(4, 8))
        optimizer.step()
        optimizer.zero_grad()
        state.latest = Path(f"{step}.pt")
    return bench.result(scale.item(), state.latest)


def two_phases_with_a_loader_each(kills):
    bench = Bench(kills)
    loaders = [data.DataLoader(Noisy(), 16, shuffle=True), data.DataLoader(Stream(), 5)]
    state = State(phase=0)
    steps = Steps(bench.model, bench.optimizer, *loaders, state)
    for state.phase in range(state.phase, 2):  # noqa: B020
        for inputs in loaders[state.phase]:
            steps.commit()
            bench.train(steps.number, inputs)
    return bench.result(steps.number)


def workers_that_persist(kills):
    bench = Bench(kills)
    loader = data.DataLoader(Noisy(0), 16, shuffle=True, num_workers=1, persistent_workers=True)
    batches = endless(loader)
    for step in Steps(bench.model, bench.optimizer, loader).until(12):
        bench.train(step, next(batches))
    return bench.result()


def a_backward_pass_after_the_update(kills):
    bench = Bench(kills, "ddp")
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.update()
        bench.backward(step)
    return bench.result()


def a_sharded_teacher_and_an_object_of_one_rank(kills):
    bench = Bench(kills)
    teacher = fully_shard(nn.Linear(8, 8))
    own = [State(seen=0)] if dist.get_rank() == 0 else []
    for step in Steps(*own, bench.model, bench.optimizer).until(12):
        with torch.no_grad():
            inputs = teacher(torch.randn(4, 8))
        bench.train(step, inputs)
    return bench.result()


def a_script_that_catches_every_exception(kills):
    bench = Bench(kills)
    steps = Steps(bench.model, bench.optimizer)
    for step in steps.until(12):
        try:
            bench.train(step)
        except Exception:
            continue
    return bench.result()


def inside_a_progress_bar(kills):
    """The bar has a counter that is no state, and hides the variables of this function."""

    def bar(items):
        shown = 0
        for item in items:
            yield item
            shown += 1  # noqa: SIM113

    bench = Bench(kills)
    generator = torch.Generator().manual_seed(dist.get_rank())
    for step in bar(Steps(bench.model, bench.optimizer).until(10)):
        bench.train(step, torch.randn(4, 8, generator=generator))
    return bench.result()


def channels_last_and_tied_weights(kills):
    bench = Bench(kills, "ddp")
    first = nn.Conv2d(4, 4, 3, padding=1)
    second = nn.Conv2d(4, 4, 3, padding=1)
    second.weight = first.weight
    convolutions = nn.Sequential(first, nn.BatchNorm2d(4), second).to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(convolutions, find_unused_parameters=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for step in Steps(bench.model, bench.optimizer, model, optimizer).until(12):
        optimizer.zero_grad()
        model(torch.randn(2, 4, 5, 5)).square().mean().backward()
        optimizer.step()
        bench.train(step)
    return bench.result([tensor.tolist() for tensor in model.state_dict().values()])


def run(script, kills):
    warnings.simplefilter("ignore")

    @regroup.torch.main("gloo")
    def function():
        rank = int(os.environ["RANK"])
        assert (rank, int(os.environ["WORLD_SIZE"])) == (dist.get_rank(), SIZE)
        return rank, script(kills)

    return function()


@pytest.mark.parametrize(
    "script",
    [
        a_shuffled_loader,
        a_loader_with_workers_and_a_generator,
        a_stream,
        epochs_with_commits,
        an_epoch_for_a_step,
        accumulation,
        accumulation_in_fsdp_without_communication,
        accumulation_in_ddp_without_communication,
        replicas_that_drift_apart,
        a_mode_and_a_layer_that_change_at_one_step,
        own_generators_and_values_of_one_rank,
        weights_that_are_set_after_steps_is_made,
        a_count_since_the_latest_log_line,
        a_parameter_outside_any_module_and_a_path,
        two_phases_with_a_loader_each,
        workers_that_persist,
        a_backward_pass_after_the_update,
        a_sharded_teacher_and_an_object_of_one_rank,
        a_script_that_catches_every_exception,
        channels_last_and_tied_weights,
        inside_a_progress_bar,
    ],
)
def test_it_ends_as_with_no_failure(lab, daemon, script):
    """The kills resume amid a pass, at its start, and at the start of the next."""
    expected = dict(PythonJob(lab, daemon, SIZE, run, script, [], REGROUP_NAME="calm").results())
    job = PythonJob(lab, daemon, SIZE, run, script, [3, 5, 8])
    assert dict(member.result() for member in finish_with_replacements(job)) == expected
    assert len(job.exclusions()) == 3


def an_unseeded_choice(kills):
    choice = [random.random()]
    dist.broadcast_object_list(choice)
    note("chose", choice[0])
    bench = Bench(kills)
    for step in Steps(bench.model, bench.optimizer).until(6):
        bench.train(step)


def test_a_replacement_makes_the_random_choices_of_its_predecessors_set_up(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, run, an_unseeded_choice, [3])
    finish_with_replacements(job)
    first, second = job[1].notes("chose")
    assert first == second


# Other sizes, and later starts.


def run_at_any_size(script):
    return regroup.torch.main(script)([5])


def note_samples(kills):
    bench = Bench(kills)
    sampler = data.DistributedSampler(range(96))
    loader = data.DataLoader(range(96), 12 // dist.get_world_size(), sampler=sampler)
    steps = Steps(bench.model, bench.optimizer, loader)
    for indices in loader:
        steps.commit()
        note("used", steps.number, dist.get_world_size(), indices.tolist(), torch.rand(()).item())
        bench.train(steps.number)


def test_at_another_size_each_sample_is_still_used_once_and_the_generators_are_new(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, run_at_any_size, note_samples, REGROUP_MIN_SIZE=2)
    job.results(but=[0])
    used = [each for member in job.all for each in member.notes("used")]
    first_at_two = min(step for step, size, _, _ in used if size == 2)
    kept = [each for each in used if each[1] == 2 or each[0] < first_at_two]
    assert sorted(index for _, _, indices, _ in kept for index in indices) == list(range(96))
    assert len({drawn for *_, drawn in kept}) == len(kept)


def an_average_with_batch_norm(kills):
    bench = Bench(kills, "ddp")
    model = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(8))
    average = torch.optim.swa_utils.AveragedModel(model.module, use_buffers=True)
    for step in Steps(bench.model, bench.optimizer, model, average).until(8):
        bench.train(step, model(torch.randn(4, 8)))
        average.update_parameters(model.module)
    return int(average.n_averaged)


def test_running_statistics_that_differ_by_rank_do_not_keep_a_job_at_its_size(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, run_at_any_size, an_average_with_batch_norm, REGROUP_MIN_SIZE=2)
    assert job.results(but=[0]) == [8, 8]


def start_later(options, start):
    @regroup.torch.main("gloo", **options)
    def function():
        bench = Bench([23])
        for step in Steps(bench.model, bench.optimizer, start=start).until(26):
            note("step", step)
            bench.train(step)

    function()


@pytest.mark.parametrize(("options", "start"), [({"start_step": 20}, None), ({}, 20)])
def test_a_job_starts_at_the_step_of_its_checkpoint(lab, daemon, options, start):
    job = PythonJob(lab, daemon, 2, start_later, options, start)
    finish_with_replacements(job)
    assert job[1].notes("step")[0] == 20 and set(job[1].notes("step")) == set(range(20, 26))
    assert daemon.events("ended")[0]["step"] == 26


def test_a_spare_that_comes_after_the_end_exits_with_0(lab, daemon):
    job = PythonJob(lab, daemon, 1, run_at_any_size, len)
    job.results()
    late = job.start(REGROUP_NEWCOMER=1)
    assert late.wait() == 0 and late.notes("returned") == [], late.log()


# The function's end, and wrong uses.


def save_and_exit(folder):
    @regroup.torch.main
    def function():
        bench = Bench([])
        for step in Steps(bench.model, bench.optimizer).until(3):
            bench.train(step)
        if dist.get_rank() == 0:
            if "REGROUP_NEWCOMER" not in os.environ:
                die()
            (folder / "saved").write_text(f"after step {step}")
        sys.exit(0)

    function()


def test_a_final_save_whose_writer_dies_is_made_again(lab, daemon):
    finish_with_replacements(PythonJob(lab, daemon, SIZE, save_and_exit, lab.folder))
    assert (lab.folder / "saved").read_text() == "after step 2"


def raise_on_one_rank():
    @regroup.torch.main("gloo", min_size=1)
    def function():
        for step in Steps().until(4):
            if step == 2 and os.environ["REGROUP_MEMBER"] == "1":
                raise KeyError("a bug of the script's")
        return dist.get_world_size()

    return function()


def test_a_scripts_own_exception_passes_on_and_is_the_evidence(lab, daemon):
    job = PythonJob(lab, daemon, 2, raise_on_one_rank)
    assert job[1].wait() == 1 and "a bug of the script's" in job[1].log()
    assert job[0].result() == 1
    (event,) = daemon.events("excluded")
    assert "a bug of the script's" in event["detail"]


def make_wrong_calls():
    def refusal(make):
        with pytest.raises(regroup.Invalid) as raised:
            make()
        return str(raised.value)

    assert "only inside a function" in refusal(Steps)
    assert "no option sync" in refusal(lambda: regroup.torch.main(sync=print))

    @regroup.torch.main("gloo")
    def function():
        assert "a list has no state_dict" in refusal(lambda: Steps([1]))
        assert "copy_every is 0" in refusal(lambda: Steps(copy_every=0))
        loader = data.DataLoader(range(4))
        too_early = iter(loader)
        state = State()
        steps = Steps(state, loader)
        assert "has a Steps already" in refusal(Steps)
        assert "after Steps is made" in refusal(lambda: next(too_early))
        for step in steps.until(9):
            if step == 4:
                state.callback = print

    assert "the state of the State cannot be sent" in refusal(function)


def test_wrong_calls_are_refused_by_name(lab, daemon):
    PythonJob(lab, daemon, 1, make_wrong_calls).results()
