"""Scripts with state that they do not give to Steps. A failure must stop them, or at least name it."""

import copy
import itertools
import time

import pytest
import torch
from harness.processes import wait_until
from members import PythonJob
from regroup.torch import Steps
from regroup.torch.restart.variables import IntegerHistory
from test_sharded import finish_with_replacements
from test_steps import SIZE, Bench, Noisy, Stream, run, run_at_any_size
from torch.optim.lr_scheduler import LambdaLR, StepLR
from torch.utils import data


def a_counter_that_sets_the_learning_rate(kills):
    bench = Bench(kills)
    warmup = {"done": 0}
    for step in Steps(bench.model, bench.optimizer).until(12):
        warmup["done"] += 1
        bench.optimizer.param_groups[0]["lr"] = 0.001 * warmup["done"]
        bench.train(step)


def a_counter_whose_effect_comes_later(kills):
    bench = Bench(kills)
    updates = 0
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        updates += 1  # noqa: SIM113
        if updates == 10:
            bench.optimizer.param_groups[0]["lr"] /= 10


def a_scheduler(kills):
    bench = Bench(kills)
    scheduler = LambdaLR(bench.optimizer, lambda step: 1 / (1 + step))
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        scheduler.step()


def a_scheduler_whose_effect_comes_later(kills):
    bench = Bench(kills)
    scheduler = StepLR(bench.optimizer, 10)
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        scheduler.step()


def an_optimizer(kills):
    bench = Bench(kills)
    for step in Steps(bench.model).until(12):
        bench.train(step)


def an_average_of_the_model(kills):
    bench = Bench(kills, "ddp")
    average = copy.deepcopy(bench.model.module)
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        for kept, parameter in zip(average.parameters(), bench.model.parameters(), strict=True):
            kept.data.lerp_(parameter.data, 0.1)


def an_average_in_a_dict(kills):
    bench = Bench(kills, "ddp")
    average = copy.deepcopy(bench.model.state_dict())
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step)
        for name, tensor in bench.model.state_dict().items():
            average[name] = average[name].lerp(tensor, 0.1)


def a_loader(kills, dataset=None):
    bench = Bench(kills)
    batches = iter(data.DataLoader(dataset or Noisy(), 4))
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step, next(batches))


def a_loader_of_a_stream(kills):
    a_loader(kills, Stream())


def an_epoch(kills):
    bench = Bench(kills)
    loader = data.DataLoader(Noisy(), 16)
    steps = Steps(bench.model, bench.optimizer, loader)
    for epoch in range(4):
        for inputs in loader:
            steps.commit()
            bench.train(steps.number, inputs * epoch)


def a_phase_that_is_not_skipped(kills):
    bench = Bench(kills)
    steps = Steps(bench.model, bench.optimizer)
    for stop in (3, 9):
        for step in steps.until(stop):
            bench.train(step)


class Reader:
    def __init__(self):
        self.samples = torch.randn(30, 8)
        self.position = 0

    def next_batch(self):
        self.position = (self.position + 4) % 12  # which has fallen by then, and so is no counter
        return self.samples[self.position : self.position + 4]


def a_reader_of_the_scripts_own(kills):
    bench = Bench(kills)
    reader = Reader()
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step, reader.next_batch())


def a_generator_of_the_scripts_own(kills):
    def read(samples):
        for start in itertools.count(0, 4):
            yield samples[start : start + 4]

    bench = Bench(kills)
    batches = read(torch.randn(48, 8))
    for step in Steps(bench.model, bench.optimizer).until(12):
        bench.train(step, next(batches))


def an_epoch_in_a_generator(kills):
    def read():
        for epoch in itertools.count():
            loader.sampler.set_epoch(epoch)
            yield from loader

    bench = Bench(kills)
    loader = data.DataLoader(Noisy(), 6, sampler=data.DistributedSampler(Noisy()))
    batches = read()
    for step in Steps(bench.model, bench.optimizer, loader).until(12):
        bench.train(step, next(batches))


class Counting:
    def __init__(self):
        self.position = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.position += 1
        return torch.full([4, 8], float(self.position))

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def a_source_that_is_read_before_the_commit(kills):
    bench = Bench(kills)
    source = Counting()
    steps = Steps(bench.model, bench.optimizer, source)
    for inputs in source:
        steps.commit()
        bench.train(steps.number, inputs)
        if steps.number == 11:
            break


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (a_counter_that_sets_the_learning_rate, "(lr) of group 0 of the Adam was 0.005, and now is 0.001"),
        (a_counter_whose_effect_comes_later, "the counter updates was 5, and now is 1"),
        (a_scheduler, "(lr) of group 0 of the Adam after the step was 0.00166"),
        (
            a_scheduler_whose_effect_comes_later,
            "the StepLR, which sets the learning rate (lr), had taken 5 steps",
        ),
        (an_optimizer, "the Adam had state for 4 parameters"),
        (an_average_of_the_model, "the tensors of average have other values"),
        (an_average_in_a_dict, "the tensors of average have other values"),
        (a_loader, "the DataLoader of the Noisy gives other samples"),
        (a_loader_of_a_stream, "the DataLoader of the Stream gives other samples"),
        (an_epoch, "the counter epoch was 1, and now is 0"),
        (a_reader_of_the_scripts_own, "position of reader was 8 and now is 4"),
        (a_generator_of_the_scripts_own, "start of batches was 16 and now is 0"),
        (an_epoch_in_a_generator, "the given DataLoader of the Noisy gives other samples: keep the epoch"),
        (a_phase_that_is_not_skipped, "skip both with `if steps.number < 3:`"),
        (a_source_that_is_read_before_the_commit, "the Counting has moved on"),
    ],
)
def test_state_that_was_not_given_stops_the_job_and_is_named(lab, daemon, script, named):
    job = PythonJob(lab, daemon, SIZE, run, script, [5])
    job[0].wait()
    job.all.append(job.start(REGROUP_NEWCOMER=1))
    for member in job.but(0):
        assert member.wait() == 1, member.log()
        assert named in member.log(), member.log()
    assert named in wait_until(lambda: daemon.events("failed"), "the group fails")[0]["detail"]


def test_a_forgotten_counter_also_stops_a_job_that_goes_on_smaller(lab, daemon):
    job = PythonJob(
        lab, daemon, SIZE, run_at_any_size, a_counter_whose_effect_comes_later, REGROUP_MIN_SIZE=2
    )
    for member in job.but(0):
        assert member.wait() == 1 and "the counter updates was 5" in member.log(), member.log()


def a_best_loss(kills):
    bench = Bench(kills)
    best = 100.0
    started = time.time()
    for step in Steps(bench.model, bench.optimizer).until(8):
        best = min(best, abs(step - 2.5))
        started = max(started, time.time())
        bench.train(step)


def test_a_lost_number_that_is_no_counter_is_reported(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, run, a_best_loss, [6])
    assert any(
        "started again: best is 2.5 and not 0.5. Keep" in member.log()
        for member in finish_with_replacements(job)
    )


def test_a_clock_in_whole_seconds_is_not_taken_for_a_counter():
    def history_over(seconds):
        history = IntegerHistory(0, started=time.monotonic() - seconds)
        for step in range(2000):
            history.observe(step // 2)
        return history

    assert history_over(100).is_counter and not history_over(999).is_counter
