"""The calls of a job that resumes from checkpoints: allow_restart, set_step and fail."""

import array
import os

import pytest
import regroup
from harness.processes import wait_until
from members import die, hold, note, own_id
from regroup import tcp


@pytest.fixture
def alone(daemon):
    with regroup.join(socket=daemon.socket, name="alone", size=1, member=0, start_step=50) as group:
        yield group


def jump(group, step):
    with group.step(advance=False):
        group.set_step(step)


@pytest.mark.parametrize("step", [0, 7, 50, 51, 2**48 - 2])
def test_a_round_sets_the_step_for_the_member_and_the_daemon(alone, daemon, step):
    jump(alone, step)
    assert alone.steps == daemon.groups()["alone"]["step"] == step
    with alone.step() as view:
        assert view.step == step
    alone.leave()
    assert [event["step"] for event in daemon.events("ended")] == [step + 1]


def test_a_misused_set_step_changes_nothing(alone):
    with pytest.raises(regroup.Invalid, match="no step is open"):
        alone.set_step(3)
    alone.begin()
    for step in (-1, 2**48 - 1, 2**64):
        with pytest.raises(regroup.Invalid, match="below 2\\^48 - 1"):
            alone.set_step(step)
    alone.set_step(3)
    for flags in ({}, {"advance": False, "local": True}):
        with pytest.raises(regroup.Invalid, match="needs REGROUP_COMMIT_NO_ADVANCE, and a vote"):
            alone.commit(**flags)
    assert alone.steps == 50
    alone.commit(advance=False)
    assert alone.steps == 3


def lose_one_in_the_jump():
    with regroup.join(start_step=50) as group:
        with pytest.raises(regroup.Interrupted), group.step(advance=False) as view:
            group.set_step(7)
            tcp.allreduce(view, array.array("q", [0]))  # so that all are in the round
            if own_id() == 1:
                die()
        with group.step(advance=False):
            pass
        return group.steps


def test_an_interrupted_round_sets_no_step(start):
    assert start(3, lose_one_in_the_jump).results(but=[1]) == [50, 50]


def jump_and_take_a_newcomer():
    with regroup.join(start_step=50, stateless=True, max_size=3) as group:
        if own_id() is not None:
            jump(group, 7)
            with group.step():
                hold("newcomer")
        with group.step() as view:
            return view.step, view.size


def test_a_newcomer_starts_at_the_step_that_was_set(start, daemon):
    job = start(2, jump_and_take_a_newcomer)
    job.admit_at("newcomer")
    assert job.results() == [(8, 3)] * 3
    assert [event["step"] for event in daemon.events("joined")] == [8]


def jump_apart():
    with regroup.join() as group:
        while True:
            try:
                jump(group, 10 + own_id())
            except regroup.Interrupted:
                continue
            except regroup.Failed as failure:
                return group.steps, str(failure)


def test_members_that_set_different_steps_commit_none_of_them(start):
    for steps, failure in start(2, jump_apart).results():
        assert steps == 0
        assert "they set different steps" in failure


def allow_jump_and_die():
    group = regroup.join(start_step=50)
    if own_id() == 1:
        group.allow_restart()
        group.allow_restart()
    jump(group, 7)
    with group.step(advance=False):  # which commits only if all have committed the jump
        pass
    die()


def test_the_history_keeps_both_calls_of_members_that_all_die_at_once(start, daemon):
    start(3, allow_jump_and_die)
    (failure,) = wait_until(lambda: daemon.events("failed"), "the group fails")
    assert (failure["step"], failure["final"]) == (7, False)
    (allowed,) = daemon.events("restartable")
    assert allowed["sequence"] < failure["sequence"]


def fail_and_exit(callers):
    group = regroup.join(stateless=True)
    with group.step():
        pass
    if own_id() in callers:
        group.fail("the replicas have drifted")
        note("failed it")
        os._exit(0)
    while True:
        try:
            with group.step():
                pass
        except regroup.Interrupted:
            continue
        except regroup.Failed as failure:
            return str(failure)


@pytest.mark.parametrize("callers", [[2], [1, 2]])
def test_a_member_fails_its_whole_group_and_may_exit_at_once(start, daemon, callers):
    job = start(3, fail_and_exit, callers)
    for told in job.results(but=callers):
        assert told.endswith("reports: the replicas have drifted")
    for caller in callers:
        assert job[caller].wait() == 0, job[caller].log()
        assert job[caller].notes("failed it")
    (failure,) = daemon.events("failed")
    assert (failure["step"], failure["final"]) == (1, True)
    assert failure["detail"] in [f"member {caller} reports: the replicas have drifted" for caller in callers]
    assert daemon.events("excluded") == []


def test_fail_needs_a_reason_and_a_place(alone, daemon):
    with pytest.raises(regroup.Invalid, match="needs a reason"):
        alone.fail("")
    with regroup.join(socket=daemon.socket, name="alone", newcomer=True) as spare:
        spare.allow_restart()
        with pytest.raises(regroup.Invalid, match="has no place"):
            spare.fail("drift")
    alone.fail("drift")
    alone.fail("drift again")
    with pytest.raises(regroup.Failed, match=r"drift$"):
        alone.allow_restart()
