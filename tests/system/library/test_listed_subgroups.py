"""Subgroups from lists of ranks. What only NCCL can get wrong is in nccl/test_nccl_listed_subgroups.py."""

import os
import signal

import pytest
from harness import round_workers
from harness.round_workers import (
    LOCAL,
    check_flat,
    finish,
    next_round,
    open_subgroup,
    recover_from_a_report,
    start_round,
    sums_of,
    usage_of,
    wait_until_waiting,
)

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads]

both_backends = pytest.mark.parametrize("transport", ["tcp", "socket"])

SUBGROUPS_MAX = 256
# A recovery takes NCCL seconds, so the usual run has few.
NCCL_RECOVERIES = int(os.environ.get("REGROUP_TEST_NCCL_RECOVERIES", 3))


@pytest.fixture(autouse=True)
def use_round_workers(monkeypatch):
    round_workers.use_round_workers(monkeypatch)


@pytest.fixture
def daemon(lab):
    return round_workers.start_daemon(lab)


@pytest.mark.threads_sample
@both_backends
def test_lists_may_overlap_repeat_and_have_any_order(lab, daemon, transport):
    job = start_round(lab, daemon, 4, transport)
    views = open_subgroup(job, 1, [2, 0, 1])
    assert [(view["rank"], view["members"]) for view in views] == [(rank, [2, 0, 1]) for rank in range(3)]
    open_subgroup(job, 2, [1, 0])
    open_subgroup(job, 2, [2, 3])
    open_subgroup(job, 3, [2, 0, 1])
    open_subgroup(job, 3, [3])
    for _ in range(2):
        job.do("reduce 1", but=[3])
        job.do("reduce 0")
        job.do("reduce 3")
        job.do("reduce 2")
        assert sums_of(next_round(job)) == [[15, 7, 3, 7], [15, 7, 3, 7], [15, 7, 12, 7], [15, 12, 8]]
    finish(job)
    assert not daemon.events("rebuilding")


def test_the_pairs_of_a_ring_open_if_all_keep_to_one_order(lab, daemon):
    job = start_round(lab, daemon, 3)
    for number, pair in enumerate([(0, 1), (1, 2), (2, 0)], start=1):
        for rank in pair:
            job[rank].send(f"open {number} {pair[0]} {pair[1]}", f"reduce {number}")
    for _ in range(4):
        job.answers()
    assert sums_of(finish(job)) == [[3, 5], [3, 6], [6, 5]]


@both_backends
def test_a_close_leaves_a_slower_peers_collective_whole(lab, daemon, transport):
    job = start_round(lab, daemon, 3, transport)
    open_subgroup(job, 1, [0, 1])
    job.do("reduce 1", but=[2])
    next_round(job)
    job[0].send("reduce 1", "close 1", "close 1", "commit")
    wait_until_waiting(job, 0)
    job[1].do("reduce 1")
    job[1].do("close 1")
    assert [job[0].answer()["did"] for _ in range(3)] == ["reduce", "close", "close"]
    job.send("commit", but=[0])
    assert sums_of(job.answers()) == [[3], [3], []]
    job.do("begin")
    assert "a subgroup of epoch 1, which is closed" in job[0].do("reduce 1", "INVALID")["error"]


@both_backends
def test_closing_frees_all_that_opening_took(lab, daemon, transport):
    job = start_round(lab, daemon, 2, transport)

    def open_use_and_close(rounds):
        for _ in range(rounds):
            for number in (1, 2):
                open_subgroup(job, number, [1, 0])
                job.do(f"reduce {number}")
                job.do(f"close {number}")
            assert sums_of(next_round(job)) == [[3, 3]] * 2

    open_use_and_close(1)
    before = usage_of(job[0])
    open_use_and_close(SUBGROUPS_MAX if transport == "tcp" else NCCL_RECOVERIES)
    check_flat(job[0], before, heap_slack=64 << 10)
    finish(job)
    assert not daemon.events("rebuilding")


@both_backends
def test_a_view_frees_them_all_and_nothing_grows_over_many(lab, daemon, transport):
    job = start_round(lab, daemon, 3, transport)

    def run_views(count):
        for _ in range(count):
            open_subgroup(job, 1, [2, 1, 0])
            open_subgroup(job, 2, [0, 1])
            job.do("reduce 1")
            assert sums_of(next_round(job)) == [[7]] * 3
            job[0].send("open 3 0 2")  # to which member 2 never comes
            job[1].do("break")
            job[0].answer("INTERRUPTED")
            next_round(job, "INTERRUPTED")
            job.do("close 1")

    run_views(2)
    before = [usage_of(worker) for worker in job.alive]
    run_views(50 if transport == "tcp" else NCCL_RECOVERIES)
    for worker, usage in zip(job.alive, before, strict=True):
        check_flat(worker, usage, heap_slack=(64 if transport == "tcp" else 1024) << 10)
    assert "a subgroup of epoch" in job[0].do("reduce 2", "INVALID")["error"]


def test_closing_one_of_an_ended_epoch_spares_the_one_in_its_slot(lab, daemon):
    job = start_round(lab, daemon, 2)
    open_subgroup(job, 1, [0, 1])
    recover_from_a_report(job)
    open_subgroup(job, 2, [0, 1])
    job.do("close 1")
    next_round(job)
    job.do("reduce 2")
    assert sums_of(next_round(job)) == [[3], [3]]
    assert "a subgroup of epoch 1, which has ended" in job[0].do("reduce 1", "INVALID")["error"]


def test_a_backend_of_ones_own_needs_nothing_new_and_only_a_vote_frees(lab, daemon):
    job = start_round(lab, daemon, 3, MEMBER_OWN_BACKEND=1)

    def communicators():
        return [answer["communicators"] for answer in job.do("usage")]

    open_subgroup(job, 1, [1, 0])
    open_subgroup(job, 2, [1, 0])
    job.do("close 1")
    job.do(f"commit {LOCAL}")
    job.do("begin")
    assert communicators() == [3, 3, 1]
    next_round(job)
    assert communicators() == [2, 2, 1]
    recover_from_a_report(job)
    assert communicators() == [1, 1, 1]
    open_subgroup(job, 1, [2, 1])
    finish(job)


def test_a_member_can_have_only_so_many(lab, daemon):
    job = start_round(lab, daemon, 2, MEMBER_OWN_BACKEND=1)
    for number in range(1, SUBGROUPS_MAX + 1):
        open_subgroup(job, number, [0, 1])
    job.do("close 1")
    next_round(job)
    open_subgroup(job, 1, [0, 1])
    job.do("close 1")
    assert "at most 256 subgroups" in job[0].do("open 1 0", "INVALID")["error"]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("open 1", "a subgroup needs at least one rank"),
        ("open 1 0 2", "a subgroup lists rank 2, and the ranks are 0 to 1"),
        ("open 1 -1 0", "a subgroup lists rank -1"),
        ("open 1 0 1 0", "a subgroup lists rank 0 twice"),
        ("open 1 1", "rank 0 opens a subgroup that does not list it"),
    ],
    ids=["empty", "high", "low", "twice", "unlisted"],
)
def test_a_wrong_list_names_its_fault_and_fails_only_the_round(lab, daemon, command, error):
    job = start_round(lab, daemon, 2)
    assert error in job[0].do(command, "INVALID")["error"]
    job[0].do("commit", "INVALID")
    assert "the round is over" in job[0].do("open 1 0", "INTERRUPTED")["error"]
    job[1].do("commit", "INTERRUPTED")
    job.do("begin")
    assert "needs a view that regroup_subgroup_open gave" in job[0].do("close 0", "INVALID")["error"]
    open_subgroup(job, 1, [0, 1])
    finish(job)


@pytest.mark.parametrize("lists", [("0 1 2", "0 1 2", "2 1 0"), ("0 1", "0 1 2", "0 1 2")])
def test_lists_that_differ_fail_the_group_and_are_both_named(lab, daemon, lists):
    job = start_round(lab, daemon, 3)
    for worker, ranks in zip(job.alive, lists, strict=True):
        worker.send(f"open 1 {ranks}")
    assert "REGROUP_OK" not in {answer["result"] for answer in job.answers(None)}
    job.do("commit", None)
    for answer in job.do("begin", "FAILED"):
        assert "the subgroups differ" in answer["error"]
        assert all(f"[{ranks.replace(' ', ', ')}]" in answer["error"] for ranks in lists)


def test_a_listed_member_that_goes_on_to_its_vote_causes_a_stall(lab, daemon):
    job = start_round(lab, daemon, 2, REGROUP_STALL_TIMEOUT="2s")
    job[0].send("open 1 0 1")
    assert "stall_timeout" in job[1].do("commit", "INTERRUPTED")["error"]
    job[0].answer("INTERRUPTED")
    assert job.exclusions() == []


def test_a_cancel_ends_an_open(lab, daemon):
    job = start_round(lab, daemon, 3)
    job.send("open 1 0 1 2", but=[0])
    wait_until_waiting(job, 1, 2)
    job[2].popen.send_signal(signal.SIGUSR1)
    assert "cancelled" in job[2].answer("FAILED")["error"]
    job[1].answer("INTERRUPTED")
    job.end()


@pytest.mark.threads_sample
@both_backends
def test_a_death_ends_an_open_that_waits_for_it(lab, daemon, transport):
    job = start_round(lab, daemon, 4, transport)
    job.send("open 1 0 1 2 3", but=[1])
    wait_until_waiting(job, 0, 2, 3)
    job.kill(1)
    job.answers("INTERRUPTED")
    next_round(job, "INTERRUPTED")
    assert open_subgroup(job, 1, [2, 1])[0]["members"] == [3, 2]
    job.do("reduce 1", but=[0])
    assert sums_of(finish(job)) == [[], [12], [12]]
    assert job.exclusions() == [(1, "died")]
