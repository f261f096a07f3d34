"""The planned shrink, on both backends."""

import pytest
from harness.job import Job
from harness.processes import wait_until
from harness.trainer import Trainer

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl]

DEFAULT, ABORT = 0, 1
both_backends = pytest.mark.parametrize("transport", ["tcp", "p2p"])


def shrink(job, flags, ranks, callers=None):
    """Between steps. The removed members learn of it in their next begin."""
    removed = [job.alive[rank] for rank in ranks]
    job.forget(*(worker.id for worker in removed))
    for caller in callers or job.alive[:1]:
        caller.do(f"shrink {flags} {' '.join(map(str, ranks))}")
    wait_until(lambda: (removed[0].id, "shrunk") in removals(job), "they are removed")
    for worker in removed:
        assert "called regroup_shrink" in worker.do("begin", "DRAINED")["error"]
        worker.do("leave")


def expect_removal(job, member):
    """Until the view is there, a member that is to go may still begin a step, which then does not commit."""
    wait_until(lambda: (member, "shrunk") in removals(job), "it is removed")
    job[member].do("begin", "DRAINED")


def removals(job):
    return [(event["member"], event["rule"]) for event in job.daemon.events("removed")]


@both_backends
@pytest.mark.parametrize("flags", [DEFAULT, ABORT])
def test_one_rank_then_several_then_rank_0_where_ranks_no_longer_equal_ids(lab, daemon, transport, flags):
    job = Job(lab, daemon, 6, transport, REGROUP_MIN_SIZE=1)
    assert job[0].do("in_place")["in_place"]
    job.do("run 1")
    shrink(job, flags, [1])
    job.do("run 2")
    shrink(job, flags, [3, 1], callers=[job[0], job[3], job[5]])
    job.do("run 3")
    shrink(job, flags, [0])
    history = job.finish(4)
    assert [step["members"] for step in history] == [[0, 1, 2, 3, 4, 5], [0, 2, 3, 4, 5], [0, 3, 5], [3, 5]]
    assert [step["shrunk"] for step in history] == [False, True, True, True]
    assert history[2]["left"] == [[2, "shrunk"], [4, "shrunk"]]
    assert removals(job) == [(1, "shrunk"), (2, "shrunk"), (4, "shrunk"), (0, "shrunk")]
    assert job.exclusions() == []
    assert transport == "tcp" or job[3].nccl_builds() == ["init"] + ["shrink"] * 3


@both_backends
def test_a_default_shrink_lets_the_open_step_commit(lab, daemon, transport):
    job = Job(lab, daemon, 3, transport)
    job.do("run 1")
    job.wait_in_collective_for(0)
    job[0].do(f"shrink {DEFAULT} 2")
    assert [member["leaving"] for member in daemon.groups()["job"]["members"]] == [False, False, True]
    job[0].send("reduce")
    job.answers() if transport == "tcp" else job[0].answer()
    job.do("commit")
    expect_removal(job, 2)
    job.forget(2)
    assert [step["size"] for step in job.finish(3)] == [3, 3, 2]


def test_a_survivor_between_steps_catches_up_with_those_in_the_next(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("run 1")
    job[1].do("begin")
    job[0].do(f"shrink {DEFAULT} 2")
    job.do("begin", but=[1])
    job.do("reduce")
    job.do("commit")
    job.forget(2)
    assert [step["size"] for step in job.finish(3)] == [3, 3, 2]


def test_only_the_removed_member_has_gone_on_and_the_next_begin_has_the_new_view(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("run 1")
    job[2].do("begin")
    job[2].send("reduce")
    job.forget(2)
    job.do(f"shrink {DEFAULT} 2")
    assert [step["size"] for step in job.finish(2)] == [3, 2]
    assert job[2].answer(None)["result"] in (
        "REGROUP_INTERRUPTED",
        "REGROUP_DRAINED",
    )  # the fence comes first
    job[2].do("begin", "DRAINED")


@both_backends
def test_an_aborting_shrink_interrupts_the_step_and_needs_nothing_of_the_removed(lab, daemon, transport):
    job = Job(lab, daemon, 4, transport)
    job.do("run 1")
    job.wait_in_collective_for(0, 3)
    job[3].send("spin")
    job.forget(3)
    job[0].do(f"shrink {ABORT} 3")
    job[0].send("reduce") if transport == "tcp" else job[0].do("reduce", "INTERRUPTED")
    job.expect_interruption()
    assert [step["size"] for step in job.finish(2)] == [4, 3]


def test_a_default_shrink_that_waits_for_a_hung_member_ends_at_the_stall_timeout(lab):
    job = Job(lab, lab.daemon(silence_timeout="2s"), 3, REGROUP_STALL_TIMEOUT="1s")
    job.do("begin")
    job[2].send("spin")
    job.forget(2)
    job[0].do(f"shrink {DEFAULT} 2")
    job.do("commit")
    assert job.exclusions() == [(2, "hung")]


@both_backends
def test_every_wrong_list_is_refused_and_changes_nothing(lab, daemon, transport):
    job = Job(lab, daemon, 4, transport, REGROUP_MIN_SIZE=3)
    for arguments, sentence in [
        ("0", "count is 0"),
        ("0 2 2", "rank 2 is listed twice"),
        ("0 4", "rank 4 is out of range"),
        ("0 -1", "rank -1 is out of range"),
        ("0 0 1 2 3", "all 4 ranks"),
        ("0 1", "rank 1 is the caller's own"),
        ("6 2", "flags 0x6"),
        ("0 2 3", "2 of 4 members would be left, below min_size 3"),
    ]:
        assert sentence in job[1].do(f"shrink {arguments}", "INVALID")["error"]
    assert {step["epoch"] for step in job.finish(1)} == {1}
    alone = Job(lab, daemon, 1, transport, name="alone")
    assert "a group of 1 member" in alone[0].do("shrink 0 0", "INVALID")["error"]


def test_a_conflicting_list_for_the_same_epoch_is_refused_before_and_after_the_shrink(lab, daemon):
    job = Job(lab, daemon, 4)
    job.do("begin")
    job[0].do("shrink 0 3")
    assert "conflicts with another for epoch 1" in job[1].do("shrink 0 2", "INVALID")["error"]
    job.do("reduce")
    job.do("commit")
    expect_removal(job, 3)
    job.forget(3)
    job[2].do("shrink 0 3")
    assert "member 0 called regroup_shrink" in job[2].do("shrink 0 1", "INVALID")["error"]
    assert [step["members"] for step in job.finish(2)] == [[0, 1, 2, 3], [0, 1, 2]]


@both_backends
def test_options_are_inherited_unless_one_survivor_overrides_them(lab, transport):
    daemon = lab.daemon(silence_timeout="4s")
    job = Job(lab, daemon, 5, transport, REGROUP_MIN_SIZE=1, WORKER_STREAM_PRIORITY=-1, WORKER_MAX_CTAS=3)
    job.do("run 1")
    shrink(job, DEFAULT, [4])
    job.do("run 2")
    job[0].do("override 1500 -2")
    shrink(job, DEFAULT, [3])
    job.do("busy 600000")
    job.do("run 3")
    job[0].send("spin")  # at the default timeout, this test would not end
    job.forget(0)
    job.do("run 4")
    assert daemon.events("excluded")[0]["limit_ms"] == 1500
    assert [step["priority"] for step in job.finish(4)] == [-1, -1, -2, -2]
    if transport != "tcp":
        assert [job[1].nccl_log().count(f"Max CTAs set to {count}") for count in (3, 2)] == [2, 2]


def test_a_shrink_outlasts_a_restart_of_the_daemon(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("begin")
    job[0].do("shrink 0 1")
    daemon.kill()
    job.daemon = lab.daemon(socket=daemon.socket)
    job.do("reduce")
    job.do("commit")
    expect_removal(job, 1)
    job.forget(1)
    assert [step["size"] for step in job.finish(2)] == [3, 2]


def test_a_rank_takes_its_unit_with_it(lab, daemon):
    job = Trainer(lab, daemon, 4, REGROUP_UNIT=2)
    job.do("run 1")
    assert "caller's own unit" in job[0].do("shrink 0 1", "INVALID")["error"]
    job[0].do("shrink 0 2")
    wait_until(lambda: removals(job) == [(2, "shrunk"), (3, "unit")], "the unit has gone")
    job[3].do("begin", "DRAINED")
    job.forget(2, 3)
    job.finish(2)


def test_a_group_that_always_inits_afresh_says_so(lab, daemon):
    job = Job(lab, daemon, 2, REGROUP_REBUILD="init")
    assert not job[0].do("in_place")["in_place"]
    shrink(job, DEFAULT, [1])
    assert not job.finish(1)[0]["shrunk"]
