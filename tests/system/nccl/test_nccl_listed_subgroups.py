"""Failures that find the kernels of several listed subgroups running, or one of them half built."""

import pytest
from harness import round_workers, transports
from harness.nccl_traps import Trap
from harness.processes import wait_until
from harness.round_workers import finish, next_round, open_subgroup, start_round, sums_of, wait_until_waiting

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads]

VICTIM = 2


@pytest.fixture(autouse=True)
def use_round_workers(monkeypatch):
    round_workers.use_round_workers(monkeypatch)


@pytest.fixture
def daemon(lab):
    return round_workers.start_daemon(lab)


def start(lab, daemon, transport):
    """Gives three members with two subgroups of them all. One NCCL group has used all three communicators."""
    preload = transports.preload("nccl_traps")
    job = start_round(lab, daemon, 3, transport, LD_PRELOAD=preload, TRAP_FOLDER=lab.folder)
    open_subgroup(job, 1, [2, 1, 0])
    open_subgroup(job, 2, [0, 1, 2])
    job.do("reduce_together 2")
    assert sums_of(next_round(job)) == [[7, 7, 7]] * 3
    return job


def check_recovery(job):
    """For survivors whose commit has failed."""
    job.do("begin")
    open_subgroup(job, 1, [1, 0])
    job.do("reduce_together 1")
    assert sums_of(finish(job)) == [[3, 3]] * 2
    assert job.exclusions() == [(VICTIM, "died")]


@pytest.mark.threads_sample
@pytest.mark.parametrize("transport", ["socket", "p2p"])
def test_a_death_ends_the_kernels_of_all_while_the_program_is_blocked_in_cuda(lab, daemon, transport):
    job = start(lab, daemon, transport)
    job.do("reduce 2", but=[VICTIM])
    job.do("reduce 1", but=[VICTIM])
    job.do("close 1", but=[VICTIM])
    job.send("block", but=[VICTIM])
    wait_until_waiting(job, 0, 1)  # which only the probe can tell
    job.kill(VICTIM)
    job.answers()
    job.do("commit", "INTERRUPTED")
    check_recovery(job)


def test_a_commit_waits_for_a_subgroups_kernel_before_it_votes(lab, daemon):
    job = start(lab, daemon, "socket")
    job.do("reduce 2", but=[VICTIM])
    job.send("commit", but=[VICTIM])
    wait_until_waiting(job, 0, 1)
    job.kill(VICTIM)
    job.answers("INTERRUPTED")
    check_recovery(job)


@pytest.mark.parametrize("transport", ["socket", "p2p"])
def test_a_death_ends_an_open_that_is_blocked_behind_another_subgroups_kernel(lab, daemon, transport):
    job = start(lab, daemon, transport)
    job[0].do("reduce 1")  # alone, so that only its own abort can end this kernel
    job[0].send("&block")
    wait_until(lambda: "blocks in CUDA" in job[0].log(), "member 0 holds the driver's lock")
    wait_until_waiting(job, 0)
    job.send("open 3 1 0", but=[VICTIM])
    wait_until(lambda: job[1].log().count("reached in_init") == 4, "member 1 waits for member 0 in NCCL")
    job.kill(VICTIM)
    job.answers("INTERRUPTED")
    job[0].do("await")
    job.do("commit", "INTERRUPTED")
    check_recovery(job)


@pytest.mark.parametrize(
    ("point", "ranks", "transport"),
    [("before_init", "0 1 2", "socket"), ("in_init", "2 1 0", "socket"), ("in_init", "0 1 2", "p2p")],
)
def test_a_death_inside_the_init(lab, daemon, point, ranks, transport):
    job = start(lab, daemon, transport)
    trap = Trap(job[VICTIM], point)
    job.send(f"open 3 {ranks}")
    trap.wait()
    job.kill(VICTIM)
    # The victim's init may have gone far enough for a survivor's to succeed.
    assert {answer["result"] for answer in job.answers(None)} <= {"REGROUP_OK", "REGROUP_INTERRUPTED"}
    job.do("commit", "INTERRUPTED")
    check_recovery(job)


@pytest.mark.parametrize("transport", ["socket", "p2p"])
def test_no_communicator_is_aborted_before_every_member_has_voted(lab, daemon, transport):
    job = start(lab, daemon, transport)
    job[0].do("close 1")
    job[0].send("commit")
    job.wait_in_vote(0)
    assert "reached before_abort" not in job[0].log()
    job.do("commit", but=[0])  # these two close it only in the next round
    job[0].answer()
    assert job[0].log().count("reached after_abort") == 1
    job.do("begin")
    job.do("close 1", but=[0])
    job.do("reduce 2")
    assert sums_of(finish(job)) == [[7]] * 3
    assert not daemon.events("rebuilding")
