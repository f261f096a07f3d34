"""What ordinary scripts do around a checkpoint. Each must end as with no failure, or stop and say why."""

import itertools
import os
import signal
import sys
import threading

import pytest
import regroup.torch
import torch
import torch.distributed as dist
from harness.checkpointed_jobs import digest, make_dataset, make_model
from harness.processes import wait_until
from members import PythonJob, die, hold, note
from regroup.torch import State, Steps, batch_checkpoints
from regroup.torch.checkpoint import folder as checkpoint_folder
from regroup.torch.checkpoint import writer
from test_checkpoints import check_refusal, finish_writing_and_die, logs_of, terminate_all
from torch.optim.lr_scheduler import ExponentialLR, LambdaLR
from torch.utils import data


@pytest.fixture
def run(lab, daemon):
    names = (f"job{number}" for number in itertools.count())

    def start(script, *arguments, folder="out", size=2, **env):
        path = folder and lab.folder / folder
        return PythonJob(lab, daemon, size, script, path, *arguments, REGROUP_NAME=next(names), **env)

    return start


class Trainer:
    """A model under Batches, with six batches in an epoch. Each rank has generators of its own."""

    def __init__(self):
        self.group = regroup.torch.init_process_group("gloo")
        self.model = regroup.torch.DistributedDataParallel(make_model(10))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)
        torch.manual_seed(dist.get_rank())

    def make_batches(self, folder, *state, every=None):
        options = {"checkpoint_dir": folder, "checkpoint_every": folder and every}
        self.batches = regroup.torch.Batches(
            make_dataset(), 12, self.model, self.optimizer, *state, **options
        )
        return self.batches

    def train_pass(self, at_top=lambda: None, before_update=lambda: None):
        for inputs, targets in self.batches:
            at_top()
            (self.model(inputs) - targets).square().mean().backward()
            if self.batches.commit():
                before_update()
                self.optimizer.step()
                self.optimizer.zero_grad()

    def die_at(self, step):
        if self.group.steps == step:
            finish_writing_and_die()

    def result(self, *more):
        result = self.group.steps, digest(self.model, *more)
        dist.destroy_process_group()
        return result


def saves_its_best_model(folder, is_stopped):
    trainer = Trainer()
    scheduler = LambdaLR(trainer.optimizer, lambda epoch: 0.5**epoch)
    state = State(best=99, saves=0)
    batches = trainer.make_batches(folder, scheduler, state)

    def validate():
        if is_stopped and epoch == 1:
            terminate_all()
        return 10 - epoch

    for epoch in batches.epochs(4):  # noqa: B007
        trainer.train_pass()
        scheduler.step()
        loss = batches.run(validate)
        if loss < state.best:
            state.best = loss
            batches.run(lambda: None)
            state.saves += 1
    return trainer.result(scheduler.last_epoch, state)


def stops_early(folder, is_stopped):
    trainer = Trainer()
    state = State(bad_epochs=0)
    batches = trainer.make_batches(folder, state, every=5)
    for _ in batches.epochs(9):
        state.bad_epochs += batches.run(lambda: 1)
        if state.bad_epochs == 3:
            break
        trainer.train_pass(lambda: is_stopped and trainer.die_at(11))
    return trainer.result(state)


def draws_after_its_commits_and_passes(folder, is_stopped):
    trainer = Trainer()
    batches = trainer.make_batches(folder, every=6)
    for _ in batches.epochs(3):
        trainer.train_pass(lambda: is_stopped and trainer.die_at(8), lambda: torch.rand(1))
        torch.rand(1)  # as each pass over a DataLoader for validation does
    return trainer.result()


def validates_for_long(folder, is_stopped, swaps=False):
    batch_checkpoints._ROUND_END_SECONDS = 0
    trainer = Trainer()
    state = State(validations=0)
    batches = trainer.make_batches(folder, state)

    def validate():
        state.validations += 1
        saved = [each.detach().clone() for each in trainer.model.parameters()]
        for parameter in trainer.model.parameters() if swaps else []:
            parameter.data.zero_()
        if is_stopped and epoch == 1:
            terminate_all()
            if not swaps:
                hold("never")
            for _ in range(3):  # each time, the handler has considered to write
                signal.pause()
        for parameter, values in zip(trainer.model.parameters(), saved, strict=True):
            parameter.data.copy_(values)

    for epoch in batches.epochs(3):  # noqa: B007
        trainer.train_pass()
        batches.run(validate)
    return trainer.result(state)


def validates_other_weights_for_long(folder, is_stopped):
    return validates_for_long(folder, is_stopped, swaps=True)


@pytest.mark.parametrize(
    "script",
    [
        saves_its_best_model,
        stops_early,
        draws_after_its_commits_and_passes,
        validates_for_long,
        validates_other_weights_for_long,
    ],
)
def test_it_ends_as_with_no_failure(run, script):
    assert all(member.wait() < 0 for member in run(script, True).all)
    resumed = run(script, False)
    assert resumed.results() == run(script, False, folder=None).results()
    assert "resuming from" in resumed[0].log()


def forgets(folder, what, is_stopped):
    trainer = Trainer()
    scheduler = LambdaLR(trainer.optimizer, lambda epoch: 0.5**epoch) if what == "scheduler" else None
    counter = itertools.count(1)

    def warm_up():
        if what == "counter":
            trainer.optimizer.param_groups[0]["lr"] = next(counter) / 1000

    for _ in trainer.make_batches(folder).epochs(4):
        trainer.train_pass(lambda: is_stopped and trainer.group.steps == 14 and terminate_all(), warm_up)
        if scheduler is not None:
            scheduler.step()


@pytest.mark.parametrize(
    ("what", "words"), [("scheduler", "the LambdaLR"), ("counter", "0.001 as in the job's first step")]
)
def test_what_batches_was_not_given_is_found_after_sigterm_too(run, what, words):
    logs_of(run(forgets, what, True))
    check_refusal(run(forgets, what, False), "cannot resume from its checkpoint of step 15", words)


def takes_another_way(folder, epochs, breaks):
    trainer = Trainer()
    for _ in trainer.make_batches(folder, every=5).epochs(epochs):
        if breaks:
            break
        trainer.train_pass(lambda: trainer.die_at(17))
    trainer.result()


def test_a_script_that_never_comes_to_its_checkpoint_fails(run):
    logs_of(run(takes_another_way, 4, False))
    check_refusal(run(takes_another_way, 1, False), "is from after the last epoch")
    job = run(takes_another_way, 4, True, size=1)
    assert job[0].wait() == 1 and "where its checkpoint was taken" in job[0].log()


# Steps.


def in_phases(folder, count, is_guarded=True):
    @regroup.torch.main("gloo")
    def function():
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        scheduler = ExponentialLR(optimizer, 0.5)
        steps = Steps(model, optimizer, scheduler, checkpoint_dir=folder)
        for stop in range(3, 3 * count + 1, 3):
            if steps.number < stop or (steps.number == stop and not is_guarded):
                for _ in steps.until(stop):
                    optimizer.step()
                scheduler.step()
        model.eval()
        return scheduler.get_last_lr()

    return function()


def test_extending_a_finished_job_does_not_skip_the_code_after_its_last_phase(run):
    run(in_phases, 2).results()
    check_refusal(run(in_phases, 4), "changed the SGD", "call until with that step once more")
    assert run(in_phases, 4, False).results() == [[0.0625]] * 2


def asks_for_its_step(folder, stop, is_given):
    @regroup.torch.main("gloo")
    def function():
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        scheduler = ExponentialLR(optimizer, 0.5)
        steps = Steps(model, optimizer, *[scheduler] * is_given, checkpoint_dir=folder)
        first = steps.number
        for _ in steps.until(stop):
            optimizer.step()
            scheduler.step()
        model.eval()
        return first, scheduler.get_last_lr()

    return function()


def test_a_finished_job_is_extended_unless_its_scheduler_was_not_given(run):
    run(asks_for_its_step, 2, True).results()
    assert run(asks_for_its_step, 4, True).results() == [(2, [0.0625])] * 2
    run(asks_for_its_step, 2, False, folder="other").results()
    check_refusal(run(asks_for_its_step, 4, False, folder="other"), "the ExponentialLR", "had taken 2 steps")


def exits_in_its_handler(folder):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    @regroup.torch.main("gloo")
    def function():
        for step in Steps(State(value=1), checkpoint_dir=folder).until(20):
            note("step", step)
            if step == 5 and not os.listdir(folder):
                terminate_all()

    function()


def test_a_handler_that_exits_ends_the_job(lab, run):
    for member in run(exits_in_its_handler).all:
        assert member.wait() == 0 and member.notes("step") == list(range(6)), member.log()
    assert os.listdir(lab.folder / "out") == ["step-00000005"]


def has_workers(folder):
    write_part = writer.write_part

    def write_once_the_workers_are_dead(part, file):
        os.killpg(0, signal.SIGTERM)
        wait_until(lambda: not any(worker.is_alive() for worker in batches._workers), "the workers are dead")
        write_part(part, file)

    writer.write_part = write_once_the_workers_are_dead
    batches = iter(data.DataLoader(make_dataset(), 2, num_workers=2))

    @regroup.torch.main("gloo")
    def function():
        for step in Steps(State(value=1), checkpoint_dir=folder).until(20):
            if step == 5:
                die(signal.SIGTERM)

    function()


def test_workers_that_get_sigterm_too_do_not_cost_the_checkpoint(lab, run):
    job = run(has_workers, size=1)
    assert job[0].wait() == -signal.SIGTERM and "Traceback" not in job[0].log(), job[0].log()
    assert os.listdir(lab.folder / "out") == ["step-00000005"]


def test_a_checkpoint_that_one_member_is_removing_is_not_published_by_another(tmp_path, monkeypatch):
    folder = checkpoint_folder.Folder(tmp_path)
    unfinished = checkpoint_folder.Unfinished(folder, 2, "ab")
    unfinished.make()
    for name in "one", "two":
        (unfinished.parts / name).touch()
    unlink = os.unlink
    has_tried = threading.Event()

    def unlink_and_publish(*arguments, **keywords):
        unlink(*arguments, **keywords)
        if not has_tried.is_set():
            has_tried.set()
            with pytest.raises(FileNotFoundError):
                unfinished.parts.rename(folder.path_of(2))

    monkeypatch.setattr(os, "unlink", unlink_and_publish)
    unfinished.remove()
    assert has_tried.is_set() and os.listdir(tmp_path) == []
