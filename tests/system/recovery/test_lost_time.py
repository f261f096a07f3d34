"""The lost time lies between moments that the members recorded, whatever the load. How close it comes to what
they saw is for tests/bench/lost_time.py."""

import json
import os
import re
import signal
import subprocess
import time

import pytest
from harness.job import Job
from harness.outages import FAULTS, STEPS_BEFORE, VICTIM, Outage
from harness.processes import BIN, wait_until
from harness.runs import MEMBER


def assert_is_within_the_records(outage, event, ended_by):
    at_least = outage.stood_still_until - min(outage.commit_times(STEPS_BEFORE - 1))
    at_most = ended_by - min(outage.commit_times(STEPS_BEFORE - 2))
    assert at_least <= event["lost_ms"] / 1000 <= at_most
    assert event["lost_ms"] == pytest.approx(sum(event["phases_ms"].values()))
    assert (event["step"], event["size"], event["planned"]) == (STEPS_BEFORE, 3, False)


@pytest.mark.parametrize(
    ("fault", "cause", "phase", "at_least_ms"),
    [
        ("kill", "died", "repeating", 20),
        ("freeze", "silent", "noticing", 1500),
        ("hang", "hung", "noticing", 1500),
        ("lost-node", "node_lost", "noticing", 1500),
        ("lost-coordinator", "node_lost", "noticing", 1500),
        ("replacement", "died", "waiting", 200),
    ],
)
def test_it_runs_from_the_last_commit_to_the_next(lab, fault, cause, phase, at_least_ms):
    outage = Outage(lab, timeout=0.2 if fault == "replacement" else 2, step_ms=20)
    FAULTS[fault](outage)
    event = outage.finish()
    assert_is_within_the_records(outage, event, ended_by=min(outage.commit_times(STEPS_BEFORE)))
    (excluded,) = outage.job.daemon.events("excluded")
    assert (event["cause"], event["node"]) == (cause, excluded["node"])
    # A member may begin its step a moment before the coordinator hears that all have built.
    phases = event["phases_ms"]
    assert phases[phase] + (phases["rebuilding"] if phase == "repeating" else 0) >= at_least_ms


def test_members_that_never_vote_have_it_too(lab):
    outage = Outage(lab, timeout=0.2, step_ms=20, WORKER_LOCAL_PERCENT=100)
    outage.replace()
    event = outage.finish()
    assert event["phases_ms"]["waiting"] >= 200 and event["cause"] == "died"
    assert event["lost_ms"] / 1000 <= time.monotonic() - min(outage.commit_times(STEPS_BEFORE - 2))


def test_a_restarted_daemon_goes_on_from_the_stored_sums(lab):
    settings = {"socket": lab.folder / "one.sock", "state_dir": lab.folder / "state"}
    outage = Outage(lab, timeout=0, step_ms=20)
    outage.start_on_one_node(lab.daemon(**settings), REGROUP_MIN_SIZE=3).kill()
    wait_until(outage.job.exclusions, "the victim is excluded")
    assert outage.job.daemon.stop() == 0
    outage.job.daemon = lab.daemon(**settings)
    outage.send_replacement()
    event = outage.finish()
    assert_is_within_the_records(outage, event, ended_by=min(outage.commit_times(STEPS_BEFORE)))
    assert event["cause"] == "died"


def test_a_job_that_ends_loses_nothing_and_a_planned_change_is_marked(lab, daemon):
    job = Job(lab, daemon, 3)
    job.finish(3)
    wait_until(lambda: daemon.events("ended"), "the group has ended")
    assert daemon.events("lost_time") == []

    job = Job(lab, daemon, 3)
    job.do("run 3")
    job[0].do("leave")
    job.forget(0)
    job.finish(5)
    (event,) = daemon.events("lost_time")
    assert (event["planned"], event["cause"], event["step"]) == (True, "left", 3)


def test_a_failed_group_has_it_before_its_end(lab, daemon):
    job = Job(lab, daemon, 2, REGROUP_MIN_SIZE=2)
    job.do("run 3")
    job.kill(1)
    wait_until(lambda: daemon.events("failed"), "the group has failed")
    lost, failed = daemon.events()[-2:]
    assert (lost["kind"], lost["cause"], lost["size"], failed["kind"]) == ("lost_time", "died", 2, "failed")


def test_a_launch_ends_with_its_failures_lost_time_and_goodput(run):
    job = run(3, [MEMBER], "--min-size", "2", "--name", "job")
    for _ in range(3):
        assert job.line().strip().endswith("joined")
    victim, survivor, _ = job.processes("cli_member")
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: "to a failure on" in job.log(), "the lost time is told")
    os.kill(survivor, signal.SIGUSR1)
    job.finish(0)
    lost = re.search(r"job lost ([\d.]+ m?s) ", job.log())[1]
    last_line = job.log().splitlines()[-1]
    assert re.fullmatch(rf"regroup: job: 1 failure, {lost} lost of [\d.]+ m?s, goodput [\d.]+%", last_line)


def test_a_restart_is_lost_until_the_job_is_further_than_before(running):
    job = running(2, "--max-restarts", "1")
    daemon = job.expect(type="job")

    def step():
        status = subprocess.check_output([BIN / "regroup", "status", "--json", "--socket", daemon["socket"]])
        return json.loads(status)["groups"][0]["step"]

    wait_until(lambda: step() >= 20, "it has taken some steps")
    for number in (signal.SIGSTOP, signal.SIGKILL):  # a step between the two deaths would make two failures
        for member in range(2):
            os.kill(job.member_pid(member), number)
    restart = job.expect(kind="lost_time", restart=True)
    assert (
        restart["furthest_step"] >= 20 and restart["cause"] == "died" and restart["phases_ms"]["waiting"] > 0
    )
    assert (
        restart["phases_ms"]["repeating"] >= 5 * restart["furthest_step"]
    )  # the member's pause in each step

    os.kill(job.expect(4, type="started")["pid"], signal.SIGUSR1)
    summary = job.summary(0)
    assert summary["failures"] == 1
    assert summary["lost_ms"] == pytest.approx(sum(each["lost_ms"] for each in job.seen(kind="lost_time")))
    assert summary["goodput"] == pytest.approx(1 - summary["lost_ms"] / summary["elapsed_ms"], abs=1e-3)


def test_a_job_that_is_stopped_has_not_failed_and_blames_no_node(running, daemon):
    def report():
        return json.loads(daemon.output("report", "--json"))

    shared = {"daemon": ["--socket", daemon.socket]}
    job = running(2, "--name", "job", **shared)
    job.signal(signal.SIGTERM)
    assert job.summary(128 + signal.SIGTERM)["failures"] == 0
    wait_until(lambda: daemon.events("failed") and daemon.events("task"), "the history has it all")
    assert {(each["kind"], each["cause"]) for each in report()["timeline"]} == {("planned", "stopped")}

    job = running(2, "--name", "job", **shared)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(kind="lost_time")
    assert [each["cause"] for each in report()["timeline"] if each["kind"] == "failure"] == ["died"]


def test_a_newcomer_that_joins_names_no_node(lab):
    outage = Outage(lab, timeout=0, step_ms=0)
    outage.kill()
    outage.finish()
    outage.send_replacement(steps=1 << 40)
    outage.job.send(f"run {1 << 40}")
    joining = wait_until(lambda: outage.job.daemon.events("lost_time")[1:], "the group has taken a step")[0]
    assert (joining["planned"], joining["cause"], joining.get("node")) == (True, "change", None)


def test_a_new_launch_after_a_failure_is_no_restart(lab, daemon):
    Job(lab, daemon, 2, REGROUP_MIN_SIZE=2).kill(0, 1)
    wait_until(lambda: daemon.events("failed"), "the group has failed")
    Job(lab, daemon, 2).finish(3)
    assert [event["restart"] for event in daemon.events("lost_time")] == [False]


def test_every_view_of_the_history_gives_the_same_figure(lab):
    outage = Outage(lab, timeout=0, step_ms=20)
    outage.kill()
    event, daemon = outage.finish(), outage.job.daemon
    assert json.loads(daemon.output("why", "job", VICTIM, "--json"))["lost_time"] == event
    assert re.search(
        r"lost time: [\d.]+ m?s \(.*repeating .*\), for 3 members", daemon.output("why", "job", VICTIM)
    )
    assert re.search(r"lost [\d.]+ m?s \(.*\) to a failure on node-a", daemon.output("events"))
    wait_until(lambda: f"lost_ms={event['lost_ms']:.3f} cause=died" in daemon.log(), "it is logged")

    slices = {
        each["name"]: each.get("dur")
        for each in json.loads(daemon.output("events", "--trace"))["traceEvents"]
    }
    assert slices["lost time"] == round(event["lost_ms"] * 1000)
    assert slices["repeating"] == round(event["phases_ms"]["repeating"] * 1000)
