"""A script that no launcher has started runs as a group of one, and one of several never does."""

import os
import re
import signal
import sys

import pytest
import regroup
from harness.machine import machine_fixture  # noqa: F401
from harness.processes import ROOT, clean_environment, wait_until
from harness.runs import process_state
from members import Member
from regroup._launchers import is_alone, missing_options

NOTICE = "regroup: running alone, as a group of one. 'regroup run' starts several members.\n"

# It takes a step for each line of its input, and runs that line inside the step.
STEPPER = """
import os, signal, sys, time, regroup
with regroup.join(min_size=2) as group:
    print("joined", flush=True)
    while line := sys.stdin.readline():
        with group.step() as view:
            exec(line)
        print("committed", group.steps, "as", view.rank, "of", view.size, flush=True)
"""


@pytest.fixture
def script(machine):
    started = machine.spawn(sys.executable, "-c", STEPPER)
    assert started.line() == "joined", started.log()
    return started


def test_it_reads_its_input_commits_and_has_cleaned_up_by_its_exit(machine, script):
    script.send("regroup.tcp.barrier(view)")
    assert script.line() == "committed 1 as 0 of 1"
    assert len(machine.leftovers()) == 4  # the script, the keeper, the daemon and their folder
    script.popen.stdin.close()
    assert script.wait() == 0
    assert machine.leftovers() == []
    assert script.log() == NOTICE


def test_sigkill_leaves_nothing_though_a_forked_child_lives_on(machine, script):
    script.send("child = os.fork(); print(child, flush=True) if child else time.sleep(600)")
    child = int(script.line())
    script.kill()
    wait_until(lambda: machine.leftovers() == [child], "only the child is left")


def test_ctrl_c_raises_keyboard_interrupt(machine, script):
    script.send("print('sleeping', flush=True); [time.sleep(0.01) for _ in range(60000)]")
    assert script.line() == "sleeping"
    os.killpg(script.pid, signal.SIGINT)
    assert script.wait() == -signal.SIGINT
    assert script.log().endswith("KeyboardInterrupt\n") and script.log().count("Traceback") == 1
    assert machine.leftovers() == []


@pytest.mark.parametrize("target", ["its process group", "every process, as by Slurm"])
def test_it_commits_a_last_step_after_sigterm(machine, script, target):
    script.send("signal.signal(signal.SIGTERM, lambda *_: os.write(1, b'asked to stop\\n'))")
    assert script.line() == "committed 1 as 0 of 1"
    if target == "its process group":
        os.killpg(script.pid, signal.SIGTERM)
    else:
        for pid in machine.processes():
            os.kill(pid, signal.SIGTERM)
    script.send("pass")
    assert [script.line(), script.line()] == ["asked to stop", "committed 2 as 0 of 1"]
    script.popen.stdin.close()
    assert (script.wait(), machine.leftovers()) == (0, [])


def test_pdb_and_ctrl_z_may_interrupt_a_step(script):
    script.send("breakpoint()", "p view.size + 41")
    while not script.line().endswith("42"):
        assert script.popen.poll() is None, script.log()
    os.killpg(script.pid, signal.SIGSTOP)
    wait_until(lambda: process_state(script.pid) == "T", "the script has stopped")
    os.killpg(script.pid, signal.SIGCONT)
    script.send("continue")
    assert script.line().endswith("committed 1 as 0 of 1")


def test_two_scripts_do_not_meet_at_a_named_daemon(machine, daemon):
    scripts = [machine.spawn(sys.executable, "-c", STEPPER, REGROUP_SOCKET=daemon.socket) for _ in range(2)]
    assert [script.line() for script in scripts] == ["joined"] * 2
    assert len(daemon.groups()) == 2
    assert sorted(machine.leftovers()) == sorted(script.pid for script in scripts)


def test_a_daemon_that_cannot_start_says_why(machine):
    no_room = 'mount -t tmpfs -o nr_inodes=3 small "$TMPDIR" && exec "$@"'
    script = machine.spawn("sh", "-c", no_room, "sh", sys.executable, "-c", STEPPER)
    assert script.wait() == 1
    assert re.search(r"regroupd error: cannot create.*Unavailable: \S+ did not start", script.log(), re.S)
    wait_until(lambda: machine.processes() == [], "the keeper has gone")


def test_the_example_of_batches_trains(machine):
    script = machine.spawn(sys.executable, ROOT / "examples/train_torch.py")
    output = "\n".join(iter(script.line, None))
    assert (script.wait(), machine.leftovers()) == (0, []), script.log()
    losses = [float(loss) for loss in re.findall(r"loss (\S+) with 1 members", output)]
    assert len(losses) == 5 and losses[-1] < losses[0] / 2


def train_twice():
    import torch
    import torch.distributed as dist

    @regroup.torch.main("gloo")
    def train():
        model = torch.nn.Linear(2, 2)
        steps = list(regroup.torch.Steps(model).until(3))
        return steps, dist.get_world_size(), os.environ["LOCAL_RANK"]

    return train(), train()  # the second finds the variables that the first has set


def test_main_and_steps_run(lab):
    env = {"REGROUP_SIZE": 1, "TMPDIR": lab.folder, "GLOO_SOCKET_IFNAME": "lo"}
    assert Member(lab, env, train_twice, ()).result() == (([0, 1, 2], 1, "0"),) * 2
    wait_until(lambda: not list(lab.folder.glob("regroup*")), "the daemon's folder has gone")


def join_plainly():
    try:
        regroup.join()
    except regroup.Invalid as error:
        return str(error)


def test_a_child_of_multiprocessing_does_not_run_alone(lab):
    error = Member(lab, {"REGROUP_SOCKET": lab.folder / "none"}, join_plainly, ()).result()
    assert "one of several, since multiprocessing has started it" in error


@pytest.fixture
def set_environment(monkeypatch):
    def set_to(text):
        variables = dict(word.split("=") for word in text.split())
        monkeypatch.setattr(os, "environ", clean_environment(**variables))

    return set_to


@pytest.mark.parametrize(
    "variables",
    [
        "",
        "RANK=0 WORLD_SIZE=1 LOCAL_RANK=0",
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
        "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_NUM_NODES=1",  # a batch script
        "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_JOB_NUM_NODES=4 SLURM_STEP_ID=3",
        "PMI_RANK=2 PMI_SIZE=4 REGROUP_SIZE=1",
    ],
)
def test_one_of_one_is_alone(set_environment, variables):
    set_environment(variables)
    assert is_alone({})


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=0 WORLD_SIZE=2",
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2",
        "SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_NUM_NODES=1 SLURM_STEP_ID=0",
        "REGROUP_SIZE=2",
        "REGROUP_MEMBER=0",
        "REGROUP_NEWCOMER=1",
        "REGROUP_MEMBER=0 REGROUP_SIZE=1 RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=job",
    ],
)
def test_what_the_library_reads_is_left_to_it(set_environment, variables):
    set_environment(variables)
    assert not is_alone({}) and missing_options({}) == {}


@pytest.mark.parametrize(
    ("variables", "sign"),
    [
        ("PMI_RANK=0 PMI_SIZE=4", "PMI_SIZE is 4"),
        ("PMI_RANK=0 PMI_SIZE=4 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=0", "PMI_SIZE is 4"),
        ("WORLD_SIZE=2", "WORLD_SIZE is 2"),
        ("RANK=0", "RANK is 0"),
        ("PMIX_RANK=0", "PMIX_RANK is 0"),
        ("JOB_COMPLETION_INDEX=0", "JOB_COMPLETION_INDEX is 0"),
        ("LOCAL_RANK=1", "LOCAL_RANK is 1"),
        ("SLURM_PROCID=0 SLURM_JOB_NUM_NODES=2", "SLURM_JOB_NUM_NODES is 2"),  # srun was forgotten
    ],
)
def test_one_of_several_is_refused(lab, set_environment, variables, sign):
    set_environment(variables)
    with pytest.raises(regroup.Invalid, match=f"one of several, since {sign}, .* REGROUP_SIZE=1"):
        regroup.join(socket=lab.folder / "none")
