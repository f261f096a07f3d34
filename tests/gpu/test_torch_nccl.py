"""regroup.torch on NCCL: on GPUs through run, under hostcuda through torch-on-double."""

import collections
import functools
import importlib.util
import subprocess
import sys

import pytest
from harness import transports
from harness.lab import open_lab
from torch_job import Job

pytestmark = [pytest.mark.gpu_suite]

SAMPLES, STEPS = 70, 12  # as torch_member.py trains
MIXED_BACKEND = "cpu:gloo,cuda:nccl"

every_transport = pytest.mark.parametrize("transport", transports.NCCL)


@pytest.fixture
def transport():
    """For the tests that need only one."""
    return "p2p" if transports.can_run("p2p", 4) else "socket"


@functools.cache
def what_is_lacking():
    if missing := [name for name in ("torch", "cffi", "regroup") if not importlib.util.find_spec(name)]:
        return f"{' and '.join(missing)} in {sys.executable}"
    ask = "import torch.distributed as dist; print(dist.is_nccl_available())"
    if subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True).stdout.strip() != "True":
        return "a CUDA build of PyTorch"
    return None


@pytest.fixture(autouse=True)
def pytorch():
    if what_is_lacking():
        pytest.skip(f"needs {what_is_lacking()}")


@functools.cache
def parameters_without_failure():
    """From one member on the CPU, so NCCL has no part in them."""
    with open_lab() as lab:
        job = Job(lab, lab.daemon(), "socket", "train", size=1, backend="gloo")
        job.finish()
        return job[0].history("parameters")[0]["parameters"]


def finish_training(job):
    """Gives the group's size in each step."""
    job.finish()
    results = [member.history("parameters")[0]["parameters"] for member in job.alive]
    assert all(result == results[0] for result in results), "the survivors' parameters differ"
    assert results[0] == pytest.approx(parameters_without_failure(), abs=1e-9)
    used = collections.defaultdict(list)
    for member in job.all:
        for step in member.history("step"):
            used[step["epoch"]] += step["samples"]
    assert [sorted(samples) for samples in used.values()] == [list(range(SAMPLES))] * 2
    steps = job.alive[0].history("step")
    assert [step["step"] for step in steps] == list(range(STEPS))
    return [step["size"] for step in steps]


def kill_once_awaited(job, victim):
    def all_others_wait():
        stall = job.daemon.groups()["job"].get("stall")
        if not stall:
            return False
        waiting = stall["waiting"]
        if victim in stall["awaited"]:
            waiting += 1
        return waiting == len(job.alive)

    job[victim].wait_for_trap()
    job[victim].wait_for(all_others_wait, "the others wait in a collective")
    job.kill(victim)


@pytest.fixture
def daemon(lab):
    return lab.daemon(silence_timeout="20s", stall_notice="100ms")


@every_transport
@pytest.mark.parametrize(("victim", "trap"), [(2, "forward 3"), (3, "backward 3"), (0, "backward 3")])
def test_training_survives_a_kill(lab, daemon, transport, victim, trap):
    job = Job(lab, daemon, transport, "train", traps={victim: [trap]})
    kill_once_awaited(job, victim)
    assert finish_training(job) == [4] * 3 + [3] * 9
    assert job.exclusions() == [(victim, "died")]
    for member in job.alive:
        assert transports.LOGGED_AS[transport] in member.nccl_log()
        if transport != "socket":  # where a neighbour may see the death first, and cannot shrink
            assert member.nccl_builds() == ["init", "shrink"]
            assert [event["method"] for event in daemon.events("rebuilding")] == ["shrink"]


def test_training_survives_a_frozen_member_by_a_shrink(lab, transport):
    job = Job(lab, lab.daemon(silence_timeout="8s"), transport, "train", traps={1: ["backward 3"]})
    job.alive.remove(job[1])
    assert finish_training(job) == [4] * 3 + [3] * 9
    assert job.exclusions() == [(1, "silent")]


def test_training_survives_a_kill_without_a_shrink(lab, daemon, transport):
    job = Job(lab, daemon, transport, "train", traps={1: ["backward 3"]}, env={"REGROUP_REBUILD": "init"})
    kill_once_awaited(job, 1)
    assert finish_training(job) == [4] * 3 + [3] * 9
    assert all(member.nccl_builds() == ["init", "init"] for member in job.alive)


def test_a_newcomer_rejoins_and_receives_the_state(lab, daemon, transport):
    job = Job(lab, daemon, transport, "train", traps={3: ["forward 3"], 0: ["forward 5"]})
    kill_once_awaited(job, 3)
    job[0].wait_for_trap()
    newcomer = job.start(3, {"REGROUP_NEWCOMER": 1})

    def is_ready():
        group = daemon.groups()["job"]
        return any(spare.get("ready") for spare in group["spares"]) or len(group["members"]) == 4

    newcomer.wait_for(is_ready, "it has made its state")
    job[0].thaw()
    sizes = finish_training(job)
    assert sizes[:6] == [4] * 3 + [3] * 3 and sizes[-1] == 4
    assert newcomer.history("step")[0]["step"] >= 6


@pytest.mark.parametrize("rebuild", ["shrink", "init"])
def test_a_second_death_during_the_rebuild(lab, daemon, transport, rebuild):
    traps = {3: ["backward 3"], 1: ["rebuild"]}
    job = Job(lab, daemon, transport, "train", traps=traps, env={"REGROUP_REBUILD": rebuild})
    kill_once_awaited(job, 3)
    job[1].wait_for_trap()
    if transport != "socket" or rebuild == "init":
        job.wait_for_others(1, lambda other: other.nccl_builds("START") == ["init", rebuild], "they rebuild")
    job.kill(1)
    assert finish_training(job) == [4] * 3 + [2] * 9
    assert job.exclusions() == [(1, "died"), (3, "died")]


def test_a_death_while_the_first_collective_connects(lab, daemon, transport):
    job = Job(lab, daemon, transport, "train", traps={2: ["joined"]})
    kill_once_awaited(job, 2)
    assert finish_training(job) == [3] * STEPS
    assert all(member.nccl_builds("START") == ["init", "init"] for member in job.alive)


@every_transport
def test_every_collective_before_and_after_a_kill(lab, daemon, transport):
    job = Job(lab, daemon, transport, "collectives", traps={0: ["step 1"]}, env={"REGROUP_STATELESS": 1})
    kill_once_awaited(job, 0)
    job.finish()
    for member in job.alive:
        steps = member.history("results")
        assert [step["size"] for step in steps] == [4, 3]
        for step in steps:
            assert len(step["results"]) > 100 and not [result for result in step["results"] if result[1]]


def test_every_collective_in_a_group_of_one_under_the_backends_other_name(lab, daemon, transport):
    job = Job(lab, daemon, transport, "collectives", 1, env={"REGROUP_STATELESS": 1}, backend="nccl-direct")
    job.finish()
    assert not [result for step in job[0].history("results") for result in step["results"] if result[1]]


@pytest.mark.parametrize("mode", ["item", "cpu", "gil", "lazy", "launches", "calls", "capture"])
def test_survivors_that_are_blocked_in_cuda_recover(lab, transport, mode):
    """Calls are held back for 13 s before they fill the queue. Only then do members show as waiting."""
    daemon = lab.daemon(silence_timeout="50s", stall_notice="100ms")
    job = Job(lab, daemon, transport, "train", 3, traps={2: ["block"]}, mode=mode)
    kill_once_awaited(job, 2)
    assert finish_training(job) == [3] * 3 + [2] * 9
    assert job.exclusions() == [(2, "died")]
    if mode == "capture":
        assert job[0].history("captured") == [{"captured": [1, 2]}]


@pytest.mark.parametrize("mode", ["sync", "future"])
def test_a_thousand_all_gathers_in_a_step_hold_the_memory_of_a_few(lab, daemon, transport, mode):
    job = Job(lab, daemon, transport, "gather_many", 2, env={"REGROUP_STATELESS": 1}, mode=mode)
    job.finish()
    (memory,) = job[0].history("peak")
    assert 1 <= memory["peak"] <= 3 and memory["left"] == 0


@pytest.mark.parametrize("batch", [0, 1], ids=["first batch", "second batch"])
def test_an_interrupted_kernel_does_not_write_into_a_buffer_that_was_put_back(lab, daemon, transport, batch):
    job = Job(lab, daemon, transport, "reduce_a_buffer", 3, traps={2: [f"step {batch}"]}, mode=str(batch))
    kill_once_awaited(job, 2)
    job.finish()
    for member in job.alive:
        assert [seen["before"] for seen in member.history("before")] == [1, 1, 1 if batch else 2]
        assert member.history("after") == [{"after": 2}]


def test_a_planned_shrink_repeats_no_step(lab, daemon, transport):
    job = Job(lab, daemon, transport, "queue_and_commit", traps={0: ["step 1"]}, env={"REGROUP_STATELESS": 1})
    job[0].wait_for_trap()
    daemon.output("evict", "job", 2)
    job[0].thaw()
    job.finish()
    assert job[2].history("end") == [{"end": "Drained"}] and "Abort COMPLETE" in job[2].nccl_log()
    for member in job[0], job[1], job[3]:
        assert [step["queued"] for step in member.history("queued")] == [0, 1, 2]
        assert member.nccl_builds() == ["init", "shrink"]


def test_the_exit_does_not_abort_without_a_later_view(lab, daemon):
    env = {"REGROUP_STATELESS": 1, "REGROUP_REBUILD_TIMEOUT": "15s"}
    job = Job(lab, daemon, "socket", "queue_and_commit", 2, {1: ["step 1"]}, env, whole_interpreter=True)
    job[1].wait_for_trap()
    job[0].wait_for(lambda: len(job[0].history("queued")) == 2, "its collective is queued")
    daemon.kill()
    job.kill(1)
    job.finish()
    assert job[0].history("end") == [{"end": "Unavailable"}]
    assert "Abort" not in job[0].nccl_log() and "Destroy" not in job[0].nccl_log()


def test_a_conflicting_setting_is_named(lab, daemon):
    job = Job(lab, daemon, "socket", "train", size=1, env={"NCCL_COMM_BLOCKING": 1})
    assert job[0].wait() == 1 and "Invalid: NCCL_COMM_BLOCKING is 1, " in job[0].log()
    assert not daemon.groups()


@pytest.mark.parametrize(
    ("mode", "words"), [("kind", "called gather(8 bytes, root 0)"), ("number", "came to the commit")]
)
def test_collectives_that_do_not_match_name_the_member(lab, daemon, transport, mode, words):
    job = Job(lab, daemon, transport, "differ", size=3, mode=mode)
    job.finish()
    for member in job.all:
        failure = member.history("failure")[0]["failure"]
        assert f"member 1 {words}" in failure and "called ncclAllReduce(1 float32, sum)" in failure
    assert not daemon.events("rebuilding")


RANKS_STAY = {"REGROUP_STATELESS": 1, "REGROUP_MIN_SIZE": 4}


def test_subgroups_connect_again_after_a_replacement(lab, daemon, transport):
    traps = {2: ["step 1"]}
    job = Job(lab, daemon, transport, "lasting_groups", traps=traps, env=RANKS_STAY, backend=MIXED_BACKEND)
    kill_once_awaited(job, 2)
    newcomer = job.start(2, {"REGROUP_NEWCOMER": 1}, backend=MIXED_BACKEND)
    job.finish()
    for rank, member in enumerate([job[0], job[1], newcomer, job[3]]):
        expected = {
            "backends": [MIXED_BACKEND, "nccl", "gloo"],
            "row": [11, 1100][rank // 2],
            "column": [101, 1010][rank % 2],
            "chain": [0, 1, 11, 111][rank],
            "side": 1111,
            "objects": [0, 1, 2, 3],
            "default on the host": 1111,
            "default": 1111,
        }
        assert member.history("sums") == [{"sums": expected}] * (1 if member is newcomer else 2)


def test_a_failure_interrupts_a_gloo_side_group_and_the_commit_waits_for_it(lab, transport):
    """A frozen member closes no link, so only regroup can end the wait."""
    daemon = lab.daemon(silence_timeout="5s", kill_excluded="false")
    job = Job(lab, daemon, transport, "wait_in_side_group", 3, {2: ["step 2"]}, {"REGROUP_STATELESS": 1})
    job.alive.remove(job[2])
    job.finish()
    assert [step["total"] for step in job[0].history("total")] == [3, 3, 2]


def test_a_member_that_hangs_before_a_gloo_side_group_is_blamed(lab, daemon, transport):
    env = {"REGROUP_STATELESS": 1, "REGROUP_STALL_TIMEOUT": "5s"}
    job = Job(lab, daemon, transport, "hang_before_side_group", 3, env=env)
    job.alive.remove(job[2])
    job.finish()
    assert job.exclusions() == [(2, "hung")]


def test_an_object_collective_raises_before_it_uses_garbage(lab, daemon, transport):
    job = Job(lab, daemon, transport, "gather_objects", 3, {2: ["step 1"]}, {"REGROUP_STATELESS": 1})
    kill_once_awaited(job, 2)
    job.finish()
    assert [member.history("error") for member in job.alive] == [[{"error": "Interrupted"}]] * 2


def test_shrink_group_on_a_subgroup_and_on_the_default_group(lab, daemon, transport):
    job = Job(lab, daemon, transport, "shrink_groups", 3, env={"REGROUP_STATELESS": 1})
    job.finish()
    totals = [[step["total"] for step in member.history("total")] for member in job.all]
    assert totals == [[None, 11], [110], [110, 11]]


@pytest.mark.parametrize("mode", ["ddp", "fsdp", "hsdp"])
def test_stock_models_start_again_after_a_kill_in_the_backward_pass(lab, daemon, transport, mode):
    job = Job(lab, daemon, transport, "restart_sharded", traps={1: ["backward 1"]}, env=RANKS_STAY, mode=mode)
    kill_once_awaited(job, 1)
    job.start(1, {"REGROUP_NEWCOMER": 1}, mode=mode)
    job.finish()
    digests = [step["digest"] for member in job.alive for step in member.history("digest")]
    assert len(digests) == 8 and len(set(digests)) == 1
    assert [len(member.history("interrupted")) for member in job.alive] == [1, 1, 1, 0]
    for member in job.alive:
        assert not any(step["parameters_left"] for step in member.history("parameters_left"))
    assert len({member.history("memory_left")[0]["memory_left"] for member in job.alive}) == 1
