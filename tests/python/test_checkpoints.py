"""Checkpoints of both loops. A job that resumes from one must end bitwise as a job with no failure does."""

import functools
import itertools
import json
import os
import resource
import shutil
import signal
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness.checkpointed_jobs import SCRIPTS, STEPS, whole_values
from harness.processes import wait_until
from members import PythonJob, die, hold, note
from regroup.torch.checkpoint import writer
from test_sharded import finish_with_replacements

SIZE = 3
each_loop = pytest.mark.parametrize("loop", SCRIPTS)


def train(loop, folder, events, options):
    """events[step] runs on every member at the top of that step."""

    def at_top(step, model):
        note("state", step, {name: each.tolist() for name, each in whole_values(model).items()})
        events.get(step, lambda: None)()

    if folder is not None:
        options = {"checkpoint_dir": folder, "checkpoint_every": 5} | options
    return SCRIPTS[loop](at_top, **options)


class Runs:
    """The starts of one script, each as a group of its own."""

    unbroken_by_loop = {}

    def __init__(self, lab, daemon, loop):
        self.lab, self.daemon, self.loop = lab, daemon, loop
        self.folder = lab.folder / "out dir"
        self.names = (f"job{number}" for number in itertools.count())

    def start(self, events=None, size=SIZE, env=None, **options):
        self.name = next(self.names)
        arguments = (self.loop, self.folder, events or {}, options)
        return PythonJob(self.lab, self.daemon, size, train, *arguments, REGROUP_NAME=self.name, **env or {})

    def kill_at(self, step, **options):
        job = self.start({step: finish_writing_and_die}, **options)
        assert [member.wait() for member in job.all] == [-signal.SIGKILL] * len(job.all), job[0].log()
        return job

    def steps(self):
        return sorted(int(path.name[5:]) for path in self.folder.glob("step-????????"))

    def unbroken(self):
        if self.loop not in self.unbroken_by_loop:
            job = PythonJob(
                self.lab, self.daemon, SIZE, train, self.loop, None, {}, {}, REGROUP_NAME="unbroken"
            )
            self.unbroken_by_loop[self.loop] = dict(job.results())
        return self.unbroken_by_loop[self.loop]

    def check_resume(self, step):
        job = self.start()
        assert dict(job.results()) == self.unbroken()
        assert first_step_of(job) == step
        return job


@pytest.fixture
def runs(lab, daemon, loop):
    return Runs(lab, daemon, loop)


def first_step_of(job):
    return job[0].notes("state")[0][0]


def state_at(job, step):
    return dict(job[0].notes("state"))[step]


def finish_writing():
    for thread in threading.enumerate():
        if thread.name == "regroup checkpoint":
            thread.join()
    dist.barrier()


def meet_without_a_collective(name):
    notes = Path(os.environ["MEMBER_NOTES"])
    name += os.environ["REGROUP_NAME"]
    notes.with_name(f"{name}.{dist.get_rank()}").touch()
    wait_until(lambda: len(list(notes.parent.glob(f"{name}.*"))) == dist.get_world_size(), "all are here")


def finish_writing_and_die():
    finish_writing()
    meet_without_a_collective("doomed")
    die()


def logs_of(job):
    for member in job.all:
        member.wait()
    return "".join(member.log() for member in job.all)


def check_refusal(job, *words):
    for member in job.all:
        assert member.wait() == 1 and all(word in member.log() for word in words), member.log()


# Resuming.


@each_loop
def test_it_resumes_from_the_newest_and_keeps_the_last_few(runs):
    runs.kill_at(8)
    assert runs.steps() == [5]
    runs.kill_at(22)
    assert runs.steps() == [10, 15, 20]
    job = runs.check_resume(20)
    assert f"resuming from the checkpoint {runs.folder}/step-00000020" in job[0].log()
    assert sorted(os.listdir(runs.folder)) == [f"step-{step:08d}" for step in (15, 20, STEPS)]
    assert runs.daemon.events("ended")[0]["step"] == STEPS  # and not the number that this start has taken


@each_loop
def test_a_finished_job_takes_no_more_steps_until_it_is_extended(runs):
    shorter = runs.start(stop=12, checkpoints_kept=None)
    results = dict(shorter.results())
    assert runs.steps() == [5, 10, 12]
    again = runs.start(stop=12)
    assert dict(again.results()) == results
    assert first_step_of(again) == 12
    runs.check_resume(12)


@each_loop
@pytest.mark.parametrize("size", [2, 4])
def test_it_loads_at_another_size(runs, size):
    # At this width the tensors are large enough to be divided, and 3 divides none of them.
    before = runs.kill_at(12, width=2503)
    after = runs.start(size=size, width=2503)
    assert sorted(rank for rank, _ in after.results()) == list(range(size))
    assert first_step_of(after) == 10
    assert state_at(after, 10) == state_at(before, 10)


def die_once(rank, marker):
    marker = Path(os.environ["MEMBER_NOTES"]).with_name(marker)
    if dist.get_rank() == rank and not marker.exists():
        marker.touch()
        die()


@each_loop
def test_a_replacement_joins_in_the_step_from_which_the_job_has_resumed(runs):
    runs.kill_at(12)
    job = runs.start({10: functools.partial(die_once, 0, "10"), 15: functools.partial(die_once, 1, "15")})
    assert dict(member.result() for member in finish_with_replacements(job)) == runs.unbroken()
    assert runs.steps()[-2:] == [20, STEPS]


def die_in_the_next_write(rank):
    def write_part(part, file):
        file.write(b"the first half")
        die()

    if dist.get_rank() == rank and "REGROUP_NEWCOMER" not in os.environ:
        writer.write_part = write_part


def wait_for_the_death(rank):
    if dist.get_rank() == rank and "REGROUP_NEWCOMER" not in os.environ:
        hold("never")


@each_loop
def test_a_checkpoint_whose_writer_has_died_is_made_up_for(runs):
    events = {9: functools.partial(die_in_the_next_write, 1), 11: functools.partial(wait_for_the_death, 1)}
    job = runs.start(events, checkpoint_every=10, checkpoints_kept=None)
    assert dict(member.result() for member in finish_with_replacements(job)) == runs.unbroken()
    assert 10 <= runs.steps()[0] <= 13 and runs.steps()[-2:] == [20, STEPS]
    assert not list(runs.folder.glob(".*"))


def write_only_after_step_9():
    """The step's buffers come round again meanwhile."""
    write_part = writer.write_part

    def write_late(part, file):
        hold("step 9")
        write_part(part, file)

    writer.write_part = write_late


def let_the_writers_go_and_die():
    Path(os.environ["MEMBER_NOTES"]).with_name("step 9").touch()
    finish_writing_and_die()


@each_loop
def test_training_goes_on_while_the_disk_is_slow(runs):
    logs_of(runs.start({1: write_only_after_step_9, 9: let_the_writers_go_and_die}))
    runs.check_resume(5)


def shorten_the_default_interval():
    from regroup.torch.checkpoint import schedule

    schedule._SECONDS_BY_DEFAULT = 0 if dist.get_rank() == 1 else 1e9


@each_loop
def test_by_default_any_members_clock_calls_for_one(runs):
    logs_of(runs.start({7: shorten_the_default_interval, 13: finish_writing_and_die}, checkpoint_every=None))
    assert runs.steps() and min(runs.steps()) >= 7
    runs.check_resume(runs.steps()[-1])


# SIGTERM, and a job that gives up.


def terminate_all():
    meet_without_a_collective("terminated")
    die(signal.SIGTERM)


def terminate_rank_1():
    if dist.get_rank() == 1 and "REGROUP_NEWCOMER" not in os.environ:
        die(signal.SIGTERM)


@pytest.mark.parametrize(
    ("loop", "options", "step"), [("Steps", {}, 13), ("Steps", {"copy_every": 100}, 14), ("Batches", {}, 14)]
)
def test_sigterm_writes_one_and_then_ends_the_members(runs, options, step):
    job = runs.start({13: terminate_all}, **options)
    assert [member.wait() for member in job.all] == [-signal.SIGTERM] * SIZE, logs_of(job)
    assert "Traceback" not in logs_of(job) and "wrote the checkpoint" in logs_of(job)
    runs.check_resume(step)


def interrupt_all():
    meet_without_a_collective("interrupted")
    die(signal.SIGINT)


@pytest.mark.parametrize(("loop", "step"), [("Steps", 12), ("Batches", 14)])
def test_ctrl_c_writes_one_and_then_ends_the_members(runs, step):
    job = runs.start({13: interrupt_all})
    assert all(member.wait() == 1 and "KeyboardInterrupt" in member.log() for member in job.all), logs_of(job)
    runs.check_resume(step)


@each_loop
def test_sigterm_for_one_member_writes_one_and_the_rest_go_on(runs):
    job = runs.start({13: terminate_rank_1}, checkpoints_kept=None)
    assert job[1].wait() == -signal.SIGTERM
    job.all.append(job.start(REGROUP_NEWCOMER=1))
    assert dict(job.results(but=[1])) == runs.unbroken()
    assert {13, 14} & set(runs.steps())


def terminate_in_an_endless_step():
    from regroup.torch.restart import calls

    calls.Call.current().checkpoints.termination._patience = 0.2
    terminate_all()
    hold("never")


@pytest.mark.parametrize("loop", ["Steps"])
def test_sigterm_does_not_wait_for_a_long_step(runs):
    job = runs.start({13: terminate_in_an_endless_step})
    assert [member.wait() for member in job.all] == [-signal.SIGTERM] * SIZE, logs_of(job)
    runs.check_resume(12)


@each_loop
def test_sigterm_writes_one_while_the_job_waits_for_a_replacement(runs):
    job = runs.start({13: functools.partial(die_once, 1, "13")})
    wait_until(lambda: runs.daemon.events("excluded"), "the death is noticed")
    for member in job.but(1):
        member.send(signal.SIGTERM)
    assert [member.wait() for member in job.but(1)] == [-signal.SIGTERM] * 2, logs_of(job)
    runs.check_resume({"Steps": 12, "Batches": 13}[runs.loop])


def install_a_handler(folder):
    signal.signal(signal.SIGTERM, lambda *_: note("handled", sorted(os.listdir(folder))))


@each_loop
def test_the_scripts_own_handler_runs_after_the_checkpoint(runs):
    events = {11: functools.partial(install_a_handler, runs.folder), 13: terminate_all}
    job = runs.start(events, size=1)
    job[0].result()
    (names,) = job[0].notes("handled")
    assert names[-1] == {"Steps": "step-00000013", "Batches": "step-00000014"}[runs.loop]


@each_loop
def test_survivors_write_one_before_the_job_gives_up(runs):
    job = runs.start({13: functools.partial(die_once, 0, "13")}, env={"REGROUP_NEWCOMER_TIMEOUT": "300ms"})
    assert [member.wait() for member in job.all] == [-signal.SIGKILL, 1, 1], logs_of(job)
    runs.check_resume({"Steps": 12, "Batches": 13}[runs.loop])


def raise_on_all():
    from regroup.torch.restart import checkpoints

    checkpoints._NEIGHBOR_SECONDS = 60
    meet_without_a_collective("bug")
    raise ZeroDivisionError("a bug in the script")


@pytest.mark.parametrize("loop", ["Steps"])
def test_a_bug_on_all_ranks_costs_no_more_than_a_step(runs):
    check_refusal(runs.start({13: raise_on_all}), "a bug in the script")
    runs.check_resume(12)


def make_rank_1_drift():
    if dist.get_rank() == 1:
        from regroup.torch.job import get_job

        next(get_job().protected[1].parameters()).data += 1


@pytest.mark.parametrize("loop", ["Batches"])
def test_replicas_that_have_drifted_are_not_written(runs):
    check_refusal(runs.start({9: make_rank_1_drift}), "drifted apart")
    assert runs.steps() == [5]


# Bad disks, and wrong folders.


def flip_a_bit(path, share):
    data = bytearray(path.read_bytes())
    data[int(share * (len(data) - 1))] ^= 4
    path.write_bytes(data)


def swap_two_parts(path):
    (path / "__1_0.distcp").rename(path / "aside")
    (path / "__2_0.distcp").rename(path / "__1_0.distcp")
    (path / "aside").rename(path / "__2_0.distcp")


DAMAGES = {
    "wrong checksum for the bytes from 0": lambda path: flip_a_bit(path / "__0_0.distcp", 0),
    "__1_0.distcp is missing": lambda path: (path / "__1_0.distcp").unlink(),
    "__2_0.distcp is cut short": lambda path: os.truncate(path / "__2_0.distcp", 5),
    ".metadata has a wrong checksum": lambda path: flip_a_bit(path / ".metadata", 0.5),
    "regroup.json cannot be read": lambda path: (path / "regroup.json").write_bytes(b"\0\xff"),
    "has another's name": swap_two_parts,
}


@each_loop
def test_damaged_ones_are_skipped_with_a_message_and_kept(runs):
    runs.kill_at(16, checkpoint_every=2, checkpoints_kept=None)
    for step, damage in zip(range(4, 16, 2), DAMAGES.values(), strict=True):
        damage(runs.folder / f"step-{step:08d}")
    log = runs.check_resume(2)[0].log()
    for cause in DAMAGES:
        assert cause in log
    assert log.count("skipping the damaged checkpoint") == len(list(runs.folder.glob("*.damaged-*"))) == 6


@each_loop
def test_a_folder_of_the_scripts_own_is_left_alone(runs):
    own = runs.folder / "step-00000001"
    own.mkdir(parents=True)
    (own / "weights").write_text("precious")
    runs.check_resume(0)
    assert (own / "weights").read_text() == "precious"


def limit_the_size_of_files(nbytes):
    """The writes then fail in the kernel, as on a full disk. The notes and the log have to stay below it."""
    finish_writing()
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, resource.RLIM_INFINITY))


def train_without_notes(loop, folder, events, options):
    return SCRIPTS[loop](lambda step, _: events.get(step, lambda: None)(), checkpoint_dir=folder, **options)


@each_loop
def test_a_full_disk_is_loud_and_costs_no_older_checkpoint(lab, daemon, runs):
    events = {7: functools.partial(limit_the_size_of_files, 50_000)}
    options = {"checkpoint_every": 5, "checkpoints_kept": 1, "width": 2503}
    job = PythonJob(lab, daemon, SIZE, train_without_notes, runs.loop, runs.folder, events, options)
    # Training goes on. But the job must not seem to have succeeded with its last state unsaved.
    check_refusal(job, f"the checkpoint of step {STEPS} could not be written", "File too large")
    for step in 10, 15, 20:
        assert f"the checkpoint of step {step} could not be written to {runs.folder}" in logs_of(job)
    assert runs.steps() == [5]
    again = runs.start(width=2503)
    again.results()
    assert first_step_of(again) == 5


@each_loop
def test_a_later_format_is_refused_and_not_taken_for_damage(runs):
    runs.kill_at(7)
    summary = runs.folder / "step-00000005" / "regroup.json"
    summary.write_text(json.dumps({"version": 2}))
    check_refusal(runs.start(), "is of format 2", "upgrade")
    assert runs.steps() == [5]


@each_loop
def test_a_checkpoint_of_another_script_is_refused(runs):
    runs.kill_at(7)
    check_refusal(runs.start(width=11), "step-00000005 does not fit this script")
    check_refusal(runs.start(forgets=True), "step-00000005 does not fit this script", "StepLR")
    (runs.loop,) = set(SCRIPTS) - {runs.loop}
    check_refusal(runs.start(), "was written by")


def train_in_own_folder(loop, parent):
    """The path is the same on all members, and names another folder on each, as /tmp does across nodes."""
    own = parent / os.environ["REGROUP_MEMBER"]
    own.mkdir()
    os.chdir(own)
    return SCRIPTS[loop](checkpoint_dir="/proc/self/cwd/out")


@each_loop
def test_a_folder_that_is_not_shared_or_not_writable_is_refused_at_the_start(lab, daemon, runs):
    check_refusal(PythonJob(lab, daemon, 2, train_in_own_folder, runs.loop, lab.folder), "all members share")
    runs.folder.write_text("a file")
    check_refusal(runs.start(size=2), "cannot be written", "Not a directory")


@each_loop
def test_a_forgotten_scheduler_stops_the_resumed_job(runs):
    runs.kill_at(12, forgets=True)
    check_refusal(runs.start(forgets=True), "cannot resume from its checkpoint of step 10", "StepLR")
    job = runs.start(forgets=True, env={"REGROUP_ACCEPT_CHANGES_AT": "10"})
    job.results()
    assert first_step_of(job) == 10


# The stored format.

STORED = Path(__file__).with_name("stored_checkpoints")


@each_loop
@pytest.mark.parametrize("version", sorted(path.name for path in STORED.glob("[0-9]*")))
def test_a_checkpoint_of_each_released_format_resumes(runs, version):
    shutil.copytree(STORED / version / runs.loop, runs.folder)
    recorded = json.loads((STORED / version / f"{runs.loop}.json").read_text())
    job = runs.start()
    job.results()
    assert first_step_of(job) == 10
    assert state_at(job, 10) == recorded["at the checkpoint"]
    # Another processor or PyTorch may round otherwise.
    for name, values in recorded["at the end"].items():
        torch.testing.assert_close(torch.tensor(state_at(job, STEPS)[name]), torch.tensor(values))


def test_the_present_format_is_among_the_stored():
    assert (STORED / str(writer.FORMAT_VERSION)).is_dir(), "record it: see tests/python/record_checkpoints.py"
