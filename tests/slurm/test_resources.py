"""What the members of deploy/slurm/regroup.sbatch get of their nodes, under a real Slurm that binds tasks."""

import os
import re

import pytest
from harness.lab import open_lab
from harness.processes import ROOT
from slurm_cluster import BINDING_NODES, Batch, Slurm

SCRIPT = (ROOT / "deploy/slurm/regroup.sbatch").read_text()
CPUS = os.cpu_count()
COUNT_CPUS = "env -u OMP_NUM_THREADS nproc"
OWN_GPU = "echo $SLURMD_NODENAME:$(echo $CUDA_VISIBLE_DEVICES, | cut -d, -f$((LOCAL_RANK + 1)))"

pytestmark = pytest.mark.skipif(CPUS < 2, reason="one CPU shows no binding")


@pytest.fixture(scope="module")
def slurm():
    with open_lab() as lab:
        yield Slurm(lab, BINDING_NODES)


def without(text):
    assert text in SCRIPT
    return SCRIPT.replace(text, "\n" if text.endswith("\n") else "")


def said(slurm, command, *options, script=SCRIPT, size=("-n", 4)):
    """By each of four members on two nodes."""
    job = Batch(slurm, script, ["--nodes=2", *options], [*size, "--", "sh", "-c", command])
    assert job.outcome() == ("COMPLETED", "0:0")
    return sorted(re.findall(r"^\[\d\] (.*)", job.output(), re.MULTILINE))


@pytest.mark.parametrize("options", [[], ["--ntasks-per-node=2"]])
def test_members_get_all_their_nodes_cpus(slurm, options):
    assert said(slurm, COUNT_CPUS, *options) == [str(CPUS)] * 4


@pytest.mark.parametrize("flag", ["#SBATCH --exclusive\n", "--cpu-bind=none "])
def test_without_either_flag_they_share_one_cpu(slurm, flag):
    assert said(slurm, COUNT_CPUS, script=without(flag)) == ["1"] * 4


def test_a_job_may_take_a_part_of_each_node(slurm):
    assert said(slurm, COUNT_CPUS, "--exclusive=user", "--cpus-per-task=1") == ["1"] * 4


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("--ntasks-per-node=2 --gpus-per-task=1", "-n 4"),
        ("--ntasks-per-node=2 --gpus-per-task=1", "--nproc-per-node 1 --no-python"),
        ("--gpus-per-task=2", "-n 4"),
        ("--gpus-per-node=2", "-n 4"),
    ],
)
def test_each_members_local_rank_names_a_gpu_of_its_own(slurm, options, size):
    gpus = said(slurm, OWN_GPU, *options.split(), size=size.split())
    assert len(set(gpus)) == 4 and all(re.fullmatch(r"gpu\d+:\d", gpu) for gpu in gpus), gpus


def test_with_slurms_binding_a_second_task_has_no_gpu_at_its_local_rank(slurm):
    options = ["--ntasks-per-node=2", "--gpus-per-task=1"]
    gpus = said(slurm, OWN_GPU, *options, script=SCRIPT.replace("unset ", ": "))
    assert sum(gpu.endswith(":") for gpu in gpus) == 2, gpus


def test_the_step_is_not_to_be_killed_for_one_member_that_runs_out_of_memory(slurm):
    """Slurm tells each task what its step has been set to. The kill itself needs control groups."""
    if "--oom-kill-step" not in slurm.run("srun", "--help").stdout:
        pytest.skip("this Slurm is older than OOMKillStep")
    setting = "echo $SLURM_OOM_KILL_STEP"
    assert said(slurm, setting, "--oom-kill-step=1") == ["0"] * 4
    assert (
        said(slurm, setting, "--oom-kill-step=1", script=without("export SLURM_OOM_KILL_STEP=0\n"))
        == ["1"] * 4
    )


def test_a_progress_bar_reaches_the_jobs_output_while_it_runs(slurm):
    bar = r"printf '\rstep 1\rstep 2'; until [ -e seen ]; do sleep 0.1; done; printf '\rstep 3\n'"
    job = Batch(slurm, SCRIPT, ["--nodes=2"], ["-n", 4, "--", "sh", "-c", bar])
    job.expect(r"(?m)^\[\d\] step 2\n", 4)
    (slurm.home / "seen").touch()
    assert job.outcome() == ("COMPLETED", "0:0")
    job.expect(r"(?m)^\[\d\] step 3\n", 4)
