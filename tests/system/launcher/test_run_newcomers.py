"""regroup run: spares and replacements."""

import functools
import json
import os
import re
import signal

import pytest
from harness.processes import wait_until
from harness.runs import shell

NEWCOMERS_CRASH = shell('echo gpu $LOCAL_RANK; [ "$id" ] && exec $member')


@pytest.fixture
def elastic(running):
    """A running job that takes newcomers."""
    return functools.partial(running, REGROUP_STATELESS=1)


def stepping(job, member):
    """The pid of what run started for this newcomer, once that has begun a step."""
    admitted = job.expect(type="admitted", member=member)
    job.expect(text="stepping", newcomer=admitted["newcomer"])  # which can come before run knows its id
    return admitted["pid"]


def finish_by(job, pid):
    os.kill(pid, signal.SIGUSR1)
    summary = job.summary(0)
    return [summary[key] for key in ("finished", "excluded", "removed")]


def test_the_environment_of_spares_that_outstay_the_founders(run):
    show = "echo $LOCAL_RANK id=$id new=$REGROUP_NEWCOMER $REGROUP_MAX_SIZE $REGROUP_UNIT; "
    show += '[ "$id" ] || { touch shown; exec sleep 999; }; until [ -e shown ]; do sleep 0.01; done'
    options = ["--spares", 1, "--max-size", 4, "--unit", 2]
    job = run(2, shell(show), *options, REGROUP_MEMBER=7, REGROUP_NEWCOMER=0, CUDA_VISIBLE_DEVICES="")
    assert sorted(job.finish(0)) == ["[+1] 2 id= new=1 4 2", "[0] 0 id=0 new= 4 2", "[1] 1 id=1 new= 4 2"]
    assert "only spares are left" in job.log()


def test_a_spare_that_is_not_needed_is_no_failure_and_stays_ended(elastic):
    job = elastic(1, "--spares", 1, "--respawn")
    job.expect(2, text="joined")
    assert finish_by(job, job.member_pid(0)) == [[0], [], []]
    assert job.expect(type="exit", newcomer=1)["code"] != 0 and len(job.seen(type="started")) == 2


def test_a_newcomer_behind_a_wrapper_is_labelled_and_judged(run):
    job = run(
        1,
        shell('setsid -w $member; [ "$id" ] || exit 7'),
        "--spares",
        1,
        "--max-size",
        2,
        REGROUP_STATELESS=1,
    )
    while (line := job.line()) != "[1] stepping":
        assert line in ("[0] joined", "[+1] joined", "[1] joined")
    joined = wait_until(lambda: re.search(r"pid (\d+)\) joined", job.log()), "run has told of it")
    os.kill(int(joined[1]), signal.SIGUSR1)
    job.finish(1)
    assert "newcomer +1 is now member 1" in job.log()
    assert "member 1 exited with code 7, and the group had not excluded it" in job.log()


def test_a_group_that_cannot_shrink_gets_replacements_unasked_up_to_a_bound(elastic):
    # The variable is set as a program sets it for itself.
    job = elastic(2, "--max-restarts", 2, program=NEWCOMERS_CRASH, REGROUP_MIN_SIZE=2)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(text="newcomer +2 is not started again: --max-restarts is 2")


@pytest.mark.parametrize("size, unit, spares", [(2, 1, 0), (2, 1, 1), (4, 2, 0)])
def test_a_group_that_cannot_shrink_finishes_whole(elastic, size, unit, spares):
    job = elastic(size, "--min-size", size, "--unit", unit, "--spares", spares)
    job.expect(size + spares, text="joined")
    os.kill(job.member_pid(1), signal.SIGKILL)
    stepping(job, size)
    job.expect(size + spares + 1, text="joined")  # the spare is made up for
    finished, excluded, _ = finish_by(job, job.member_pid(0))
    assert (len(finished), excluded) == (size, [1])


@pytest.mark.parametrize(
    "options, env",
    [
        (["--max-restarts", 0], {"REGROUP_MIN_SIZE": 2, "REGROUP_STATELESS": 1}),
        ([], {"REGROUP_MIN_SIZE": 2}),
    ],
    ids=["turned off", "takes no newcomers"],
)
def test_no_replacement_comes(running, options, env):
    job = running(2, *options, REGROUP_NEWCOMER_TIMEOUT="1s", **env)
    os.kill(job.member_pid(1), signal.SIGKILL)
    assert "below min_size" in job.summary(1)["reason"]
    assert len(job.seen(type="started")) == 2


def test_a_group_that_can_shrink_gets_no_replacement_unasked(elastic):
    job = elastic(3)
    for member in (1, 2):
        os.kill(job.member_pid(member), signal.SIGKILL)
    assert "no more newcomers will be started" in job.summary(1)["reason"]
    assert len(job.seen(type="started")) == 3


def test_max_restarts_alone_replaces_nobody_in_a_group_that_can_shrink(elastic):
    job = elastic(3, "--min-size", 2, "--max-restarts", 1)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(kind="recovered", size=2)
    os.kill(job.member_pid(2), signal.SIGKILL)
    job.expect(type="restart")
    assert len(job.seen(type="started")) == 3


def test_respawn_backs_off_and_stops_at_its_bound(elastic):
    job = elastic(2, "--respawn", "--max-restarts", 2, program=NEWCOMERS_CRASH)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(text="newcomer +2 is not started again: --max-restarts is 2")
    assert finish_by(job, job.member_pid(0)) == [[0], [1], []]
    assert job.expect(type="summary")["reason"].endswith("finished; the group went on without 1")
    assert [notice["text"] for notice in job.seen(type="notice")][:2] == [
        "starting member 1 again (restart 1 of 2)",
        "starting newcomer +1 again in 250ms (restart 2 of 2)",
    ]
    assert (len(job.seen(text="gpu 1")), len(job.seen(type="started"))) == (3, 4)


def test_respawn_replaces_a_frozen_member_and_newcomers_can_finish_the_job(elastic):
    job = elastic(2, "--respawn", "--set", "silence_timeout=2s", "--set", "kill_excluded=no")
    os.kill(job.member_pid(0), signal.SIGSTOP)
    stepping(job, 2)
    assert job.expect(type="exit", member=0)["signal"] == signal.SIGKILL
    os.kill(job.member_pid(1), signal.SIGKILL)
    assert finish_by(job, stepping(job, 3)) == [[2, 3], [0, 1], []]


def test_respawn_makes_a_broken_unit_whole(elastic):
    job = elastic(4, "--respawn", "--unit", 2)
    os.kill(job.member_pid(3), signal.SIGKILL)
    assert job.member_pid(2) in [job.expect(type="admitted", member=member)["pid"] for member in (4, 5)]
    job.expect(text="stepping")
    finished, excluded, removed = finish_by(job, job.member_pid(0))
    assert (sorted(finished), excluded, removed) == ([0, 1, 4, 5], [3], [])


def test_an_evicted_member_is_no_failure_and_is_not_started_again(elastic, daemon):
    job = elastic(3, "--respawn", "--name", "job", "--min-size", 1, daemon=["--socket", daemon.socket])
    assert daemon.output("evict", "job", 1) == "Member 1 leaves job at the next step boundary.\n"
    assert job.expect(type="exit", member=1)["code"] == 1
    os.kill(job.member_pid(2), signal.SIGKILL)  # its restart would come after the other's
    assert finish_by(job, stepping(job, 3)) == [[0, 3], [2], [1]]
    assert len(job.seen(type="started")) == 4
    assert job.expect(type="summary")["reason"].endswith("finished; 1 lost and replaced; 1 removed by plan")

    answers = [json.loads(daemon.cli("why", "job", member, "--json").stdout) for member in range(1, 5)]
    assert [answer["outcome"] for answer in answers] == ["removed", "excluded", "left", "no_member"]
    assert (answers[0]["event"]["rule"], answers[0]["recovery"]["state"]) == ("evicted", "done")
    assert answers[3]["summary"].endswith("its ids are 0 to 3")
