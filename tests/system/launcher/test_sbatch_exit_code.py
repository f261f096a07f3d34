"""The batch script's exit code, from what its tasks leave. tests/slurm runs it under a real Slurm."""

import os
import subprocess

import pytest
from harness.processes import PATIENCE, ROOT, clean_environment

SCRIPT = ROOT / "deploy/slurm/regroup.sbatch"
# Runs the script's last argument in the folder for results, and reports a task that was killed.
SRUN = """#!/bin/sh
until [ "$1" = --result-dir ]; do shift; done
cd "$2" && eval "$3"
exit 137
"""


@pytest.mark.parametrize(
    "results, code",
    [("echo 0 >0", 0), ("echo 0 >0; echo 1 >1", 137), ("echo 0 >0; touch 1.unfinished", 137), (":", 137)],
)
def test_a_killed_task_is_excused_only_if_the_others_did_all_the_work(lab, results, code):
    (lab.folder / "srun").write_text(SRUN)
    (lab.folder / "srun").chmod(0o755)
    env = clean_environment(PATH=f"{lab.folder}:{os.environ['PATH']}", SLURM_JOB_ID=1)
    assert subprocess.run([SCRIPT, results], env=env, cwd=lab.folder, timeout=PATIENCE).returncode == code


def test_srun_is_told_to_outlast_a_member_that_runs_out_of_memory(lab):
    """The variable is the one that srun reads from Slurm 24.11 on, and that sbatch --oom-kill-step sets."""
    (lab.folder / "srun").write_text('#!/bin/sh\necho "$SLURM_OOM_KILL_STEP"')
    (lab.folder / "srun").chmod(0o755)
    env = clean_environment(PATH=f"{lab.folder}:{os.environ['PATH']}", SLURM_JOB_ID=1, SLURM_OOM_KILL_STEP=1)
    assert subprocess.check_output([SCRIPT], env=env, cwd=lab.folder, timeout=PATIENCE) == b"0\n"
