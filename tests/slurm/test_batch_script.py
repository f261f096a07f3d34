"""deploy/slurm/regroup.sbatch under a real Slurm, submitted by a user who is not root."""

import os
import signal

import pytest
from harness.lab import open_lab
from harness.processes import ROOT, wait_until
from slurm_cluster import Batch, Slurm

SCRIPT = (ROOT / "deploy/slurm/regroup.sbatch").read_text()
SRUN = "srun --no-kill --kill-on-bad-exit=0 --wait=0 "
SUCCESS = ("COMPLETED", "0:0")


@pytest.fixture
def slurm():
    with open_lab() as lab:
        try:
            yield Slurm(lab)
        finally:
            for process in lab.processes:
                print(f"--- {process.log_path.name}\n{process.log()[-1500:]}")


def submit(slurm, *options, size=8, script=SCRIPT, arguments=()):
    job = Batch(slurm, script, ["--nodes=4", *options], [*arguments, "-n", size, "--", "cli_member"])
    job.expect(r"\] joined", size)
    return job


def finish(slurm, *jobs):
    for job in jobs:
        assert slurm.run("scancel", "--signal=USR1", job.id).returncode == 0
    for job in jobs:
        assert job.outcome() == SUCCESS
        assert "starting it again" not in job.output()  # the signal reaches the daemons too
    assert slurm.leftovers() == []
    assert list(slurm.home.glob(".regroup-*")) == []


def test_the_job_survives_a_killed_member_a_killed_task_and_a_lost_node(slurm):
    job = submit(slurm, arguments=["--min-size", 2])
    os.kill(slurm.processes("gpu03", "cli_member")[0], signal.SIGKILL)
    job.expect("recovered .* 7 members")
    slurm.kill_task("gpu07")
    job.expect("recovered .* 5 members")
    slurm.power_off("gpu02")  # a voter
    job.expect("recovered .* 3 members")
    job.expect("Node failure on gpu02")  # by Slurm's own timeout
    assert job.output().count(" formed") == 1
    finish(slurm, job)


def test_srun_itself_succeeds_after_a_lost_node(slurm):
    job = submit(slurm, script=f'#!/bin/sh\n#SBATCH --no-kill\n{SRUN} regroup run "$@"\n')
    slurm.power_off("gpu03")
    job.expect("recovered .* 6 members")
    job.expect("Node failure on gpu03")
    finish(slurm, job)


def test_several_tasks_on_a_node_are_one_job_and_two_jobs_share_the_nodes(slurm):
    script = SCRIPT.replace(SRUN, f"{SRUN}--distribution=cyclic ")
    job = submit(slurm, "--ntasks-per-node=2", "--exclusive=user", script=script)
    slurm.kill_task("gpu02")
    job.expect("recovered .* 7 members")
    other = submit(slurm, "--exclusive=user", size=4)
    finish(slurm, job, other)


def test_a_job_that_fails_or_is_cancelled_says_so(slurm):
    job = submit(slurm, arguments=["--min-size", 8])
    assert slurm.run("scancel", job.id).returncode == 0
    assert job.outcome()[0] == "CANCELLED"
    assert Batch(slurm, SCRIPT, [], ["--", "false"]).outcome() == ("FAILED", "1:0")
    wait_until(lambda: slurm.leftovers() == [], "nothing is left")
    alone = Batch(slurm, "#!/bin/sh\nregroup run -n 2 -- true\n", ["--nodes=2"], [])
    assert alone.outcome() == ("FAILED", "2:0") and "srun regroup run" in alone.output()


@pytest.mark.parametrize(
    "before, after",
    [
        (SRUN, SRUN.replace("--kill-on-bad-exit=0 ", "")),
        (SRUN, SRUN.replace("--wait=0 ", "")),
        (SRUN, SRUN.replace("--no-kill ", "")),
        ("#SBATCH --no-kill\n", ""),
    ],
    ids=["kill-on-bad-exit", "wait", "srun-no-kill", "sbatch-no-kill"],
)
def test_without_any_one_flag_slurm_ends_the_survivors(slurm, request, before, after):
    assert SCRIPT.count(before) == 1
    job = submit(slurm, size=4, script=SCRIPT.replace(before, after))
    if "no-kill" in request.node.name:
        slurm.power_off("gpu07")
    else:
        slurm.kill_task("gpu07")
    wait_until(lambda: not slurm.processes("gpu01", "cli_member"), "Slurm has ended the survivors")
    job.expect("Terminating|Killed|CANCELLED|First task exited|Terminated")
