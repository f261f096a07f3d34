"""regroup why, against real daemons. test_cli_answers.py has the histories that they do not readily give."""

import json

from harness.job import Job, Worker
from harness.processes import wait_until


def why(daemon, member, code=0, group="job"):
    done = daemon.cli("why", group, member, "--json")
    assert done.returncode == code, done
    return json.loads(done.stdout)


def kinds(answer):
    return answer["recovery"]["state"], [event["kind"] for event in answer["recovery"]["events"]]


def test_each_outcome_while_the_job_runs_and_after_it(lab, daemon):
    assert why(daemon, 0, code=1)["outcome"] == "no_group"
    job = Job(lab, daemon, 3)
    job.do("run 2")
    job.kill(1)
    job.do("run 3")
    wait_until(lambda: daemon.events("recovered"), "the recovery is recorded")
    during = why(daemon, 1)
    assert during["event"] == daemon.events("excluded")[0] and during["with"] == []
    assert kinds(during) == ("done", ["rebuilding", "recovered"])
    assert daemon.output("why", "job", 0).startswith("member 0 is still in job")
    done = daemon.cli("why", "job", 3)
    assert (done.returncode, done.stdout) == (1, "")
    assert "job never had a member 3: its ids are 0 to 2" in done.stderr

    job.end()
    wait_until(lambda: daemon.events("ended"), "the group has ended")
    assert why(daemon, 1) == during
    assert daemon.output("why", "job", 0).startswith(
        f"member 0 (node-a, pid {job[0].pid}) left job by itself"
    )

    # The name now means its next group.
    Worker(lab, daemon.socket, 0, 2).send("join")
    wait_until(daemon.groups, "it is forming")
    assert [why(daemon, member)["outcome"] for member in (0, 1)] == ["in", "not_joined"]
    Worker(lab, daemon.socket, 1, 2).do("join")
    assert (why(daemon, 1)["outcome"], why(daemon, 2, code=1)["outcome"]) == ("in", "no_member")


def test_a_recovery_that_is_under_way_and_then_fails(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("run 1")
    job[2].freeze()
    job.kill(1)
    wait_until(lambda: daemon.events("excluded"), "it is out")
    assert kinds(why(daemon, 1)) == ("under_way", ["rebuilding"])
    job.kill(2)
    wait_until(lambda: daemon.events("failed"), "the group has failed")
    assert kinds(why(daemon, 1)) == ("failed", ["rebuilding", "excluded", "lost_time", "failed"])
    assert kinds(why(daemon, 2)) == ("failed", ["lost_time", "failed"])
    assert daemon.output("why", "job", 0).startswith(
        "member 0 stayed in job until the group failed at step 1: "
    )


def test_two_that_hang_together(lab, daemon):
    job = Job(lab, daemon, 4, REGROUP_STALL_TIMEOUT="2s")
    job.do("run 1")
    job.forget(1, 3)
    job.finish(2)
    answer = why(daemon, 3)
    assert answer["event"].items() >= {"rule": "hung", "limit": "stall_timeout", "limit_ms": 2000}.items()
    assert [(event["member"], event["rule"]) for event in answer["with"]] == [(1, "hung")]
    assert "\n  limit: stall_timeout, 2s\n" in daemon.output("why", "job", 3)
