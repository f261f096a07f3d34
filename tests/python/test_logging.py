"""What the package logs, and that it leaves the program's logging as it finds it."""

import logging
import subprocess
import sys

import torch.distributed as dist
from harness.processes import PATIENCE, clean_environment
from members import PythonJob, die, note, own_id
from regroup.torch import Batches, init_process_group


class NotingHandler(logging.Handler):
    def emit(self, record):
        note("logged", record.levelname, record.getMessage())


def train_and_die_in(where, is_logged):
    if is_logged:
        logging.getLogger("regroup").addHandler(NotingHandler())
        logging.getLogger("regroup").setLevel(logging.INFO)

    def reach(point):
        dist.barrier()  # so that both members are in the round
        if own_id() == 1 and point == where:
            die()

    with init_process_group("gloo"):
        batches = Batches(range(8), 2)
        for epoch in batches.epochs(2):
            for _ in batches:
                reach((epoch, batches.number))
                batches.commit()
            batches.run(lambda epoch=epoch: reach((epoch, "run")))


def replace_member_1(lab, daemon, where, is_logged=True):
    """Gives the survivor and the newcomer, once the job has ended."""
    job = PythonJob(lab, daemon, 2, train_and_die_in, where, is_logged)
    assert job[1].wait() < 0, job[1].log()
    newcomer = job.start(REGROUP_NEWCOMER=1)
    job[0].result()
    newcomer.result()
    return job[0], newcomer


def messages_of(member):
    records = member.notes("logged")
    assert all(level == "INFO" for level, _ in records)
    return [message for _, message in records]


def test_a_rollback_a_recovery_and_a_newcomers_catching_up_are_logged(lab, daemon):
    survivor, newcomer = replace_member_1(lab, daemon, (1, 2))
    rollback, recovery = messages_of(survivor)
    assert rollback.startswith("batch 2 of epoch 1 was rolled back, and will be repeated: ")
    assert recovery.startswith("the group was rebuilt, and goes on at step 6 in view ")
    assert "as rank 0 of 2; member 1 has gone (died: " in recovery
    assert recovery.endswith("; member 2 has joined")
    assert messages_of(newcomer) == [
        "this newcomer has its state, and is catching up to batch 2 of epoch 1",
        "this newcomer has caught up, at batch 2 of epoch 1",
    ]


def test_the_rollback_of_a_run_is_logged(lab, daemon):
    survivor, _ = replace_member_1(lab, daemon, (0, "run"))
    rollback, _ = messages_of(survivor)
    assert rollback.startswith("run 0 after the pass of epoch 0 was rolled back")


def test_by_default_a_recovery_prints_nothing(lab, daemon):
    for member in replace_member_1(lab, daemon, (1, 2), is_logged=False):
        assert not any(words in member.log() for words in ("rolled back", "rebuilt", "newcomer"))


def run_python(script):
    command = [sys.executable, "-Bc", script]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)


def test_the_package_installs_no_handler():
    script = "import logging, regroup.torch; print(logging.getLogger('regroup').hasHandlers())"
    assert run_python(script).stdout == "False\n"


def test_an_error_reaches_stderr_by_default(lab):
    done = run_python(
        "import pathlib; from regroup import _programs\n"
        f"_programs.PROGRAMS = pathlib.Path('{lab.folder}/none')\n"
        "_programs.regroupd()"
    )
    assert done.returncode == 126
    assert done.stderr == f"regroupd: cannot run {lab.folder}/none/regroupd: No such file or directory\n"
