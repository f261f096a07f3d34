"""Buddies on one node, where each rank's is the next."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness.buddies import BuddyJob, BuddyMember
from harness.processes import BIN, wait_until
from harness.runs import is_gone, process_state

FOR_EVER = 1 << 40
LOST = "the state of rank 1 is lost: member 1 on node-a had it, and its copy is gone with member 2 on node-a"


def start(lab, daemon, size=4, **env):
    job = BuddyJob(lab, daemon, [daemon] * size, **env)
    assert {answer["syncs"] for answer in job.do("run 2")} == {0}
    return job


def last_copies(job):
    return {each["id"]: each["last_copies"] for each in job.group()["members"] if each["last_copies"]}


def test_the_state_survives_a_shrink_and_growth(lab, daemon):
    job = start(lab, daemon)
    job.kill(job[1])
    answers = job.run_with(4)
    assert [(answer["buddies"], answer["syncs"]) for answer in answers] == [([1, 2, 0], 1)] * 3
    answers = job.run_with(6, [job.add(daemon, "run 6")])
    assert [answer["id"] for answer in answers] == [0, 2, 3, 4]
    assert answers[0]["buddies"] == [1, 2, 3, 0]
    job.end()


def test_two_members_that_are_not_buddies_are_replaced_at_once(lab, daemon):
    job = start(lab, daemon, REGROUP_MIN_SIZE=4)
    job.kill(job[0], job[2])
    job.wait_for_size(2)
    assert last_copies(job) == {1: [0, 1], 3: [2, 3]}
    assert "  last copy: only member 3 on node-a has the state of rank 2-3\n" in daemon.output("status")
    job.run_with(4, [job.add(daemon, "run 4"), job.add(daemon, "run 4")])
    assert last_copies(job) == {}
    assert [member["buddy"] for member in job.group()["members"]] == [1, 2, 3, 0]
    assert "  buddies, by rank:\n    0-2 -> 1-3\n    3 -> 0\n" in daemon.output("status")
    assert "same node" not in daemon.output("status")
    job.end()


def test_a_founder_is_replaced_before_anybody_has_begun(lab, daemon):
    job = BuddyJob(lab, daemon, [daemon] * 3, REGROUP_MIN_SIZE=3)
    job.kill(job[0])
    wait_until(lambda: job.group()["awaits_newcomers"], "the group waits for a replacement")
    assert [answer["id"] for answer in job.run_with(2, [job.add(daemon, "run 2")])] == [3, 1, 2]
    job.end()


def test_syncs_that_are_cut_short_again_and_again_lose_nothing(lab, daemon):
    job = start(lab, daemon, 6, REGROUP_MIN_SIZE=1)
    job[0].do("trap")
    job.kill(job[1])
    job.wait_for_size(5)
    job.send("run 4")
    assert job[0].answer()["trapped"]
    newcomer = job.add(daemon, "run 4")
    job.kill(job[3])
    wait_until(lambda: any(each["pid"] == newcomer.pid for each in job.group()["members"]), "it is in")
    newcomer.kill()
    job.kill(job[5])
    job.wait_for_size(3)
    assert last_copies(job) == {0: [0, 5], 2: [1, 2], 4: [3, 4]}
    job[0].send("go on")
    assert job.answers()[0]["syncs"] == 2
    job.end()


def test_a_sync_stays_owed_when_its_newcomer_dies(lab, daemon):
    job = start(lab, daemon, 2, REGROUP_MAX_SIZE=3)
    job[0].do("trap")
    newcomer = job.add(daemon, "run 3")
    job.wait_for_size(3)
    job.send("run 3")
    assert job[0].answer()["trapped"]
    newcomer.kill()
    job.wait_for_size(2)
    job[0].send("go on")
    assert job.answers()[0]["syncs"] == 2
    job.end()


def test_a_group_that_waits_for_newcomers_fails_with_the_last_copy(lab, daemon):
    job = start(lab, daemon, REGROUP_MIN_SIZE=4)
    job.kill(job[1])
    job.wait_for_size(3)
    assert "recovery: under way" in daemon.output("why", "job", 1)
    job.kill(job[2])
    assert job.wait_for_failure() == LOST
    assert all(LOST in answer["error"] for answer in job.do("run 3", "FAILED"))
    for member in range(4):
        assert LOST in daemon.output("why", "job", member)


def test_members_that_leave_lose_the_state_only_if_others_go_on(lab, daemon):
    job = start(lab, daemon, REGROUP_MIN_SIZE=1)
    for member in job[1], job[2]:
        member.do("leave")
        job.forget(member)
    assert job.group()["size"] == 2 and not daemon.events("failed")
    assert all(LOST in answer["error"] for answer in job.do("run 3", "FAILED"))


def test_a_shrink_of_neighbours_goes_in_stages(lab, daemon):
    job = start(lab, daemon, REGROUP_MIN_SIZE=1)
    job[0].do("shrink 1 2 3")
    job.wait_for_size(2)
    (answer,) = job.run_until_gone(*job.all[1:])
    assert (answer["buddies"], answer["syncs"]) == ([0], 2)
    assert [(event["member"], event["epoch"]) for event in daemon.events("removed")] == [
        (1, 2),
        (3, 2),
        (2, 3),
    ]
    done = daemon.cli("evict", "job", 0)
    assert done.returncode == 1 and "no member that holds the state would be left" in done.stderr
    job.end()


def test_an_eviction_waits_for_the_sync_that_restores_the_copies(lab, daemon):
    job = start(lab, daemon, REGROUP_MIN_SIZE=4)
    job.kill(job[1])
    job.wait_for_size(3)
    daemon.output("evict", "job", 2, "--now")
    assert [member["id"] for member in job.group()["members"] if member["leaving"]] == [2]
    for _ in range(2):
        job.add(daemon, f"run {FOR_EVER}")
    assert not daemon.events("removed")
    job.send(f"run {FOR_EVER}")
    job[2].answer("DRAINED")
    step = job.group()["step"]
    wait_until(lambda: job.group()["step"] > step + 2, "the others go on")
    assert [member["id"] for member in job.group()["members"]] == [0, 4, 5, 3]


def test_a_unit_goes_as_a_whole_and_comes_back_as_spares(lab, daemon):
    job = start(lab, daemon, REGROUP_UNIT=2, REGROUP_BECOME_SPARE=1, BUDDY_PROTECTS=1)
    assert [member["buddy"] for member in job.group()["members"]] == [2, 3, 0, 1]
    job.kill(job[0])
    job.forget(job[1])
    job[1].send("run 6")
    assert job.run_with(4)[0]["buddies"] == [1, 0]
    newcomer = job.add(daemon, "run 6")
    job.wait_for_size(4)
    job.run_with(6, [newcomer, job[1]])
    job.end()


def test_one_unit_survives_the_loss_of_a_position_that_protects_nothing(lab, daemon):
    job = start(lab, daemon, 3, REGROUP_UNIT=3)
    job.do("extra")
    job.kill(job[1])
    job.wait_for_size(2)
    assert [answer["phase"] for answer in job.run_with(3, [job.add(daemon, "run 3")])] == [1, 1, 1]
    job.end()


def test_one_unit_does_not_survive_the_loss_of_protected_memory(lab, daemon):
    job = start(lab, daemon, 3, REGROUP_UNIT=3, BUDDY_PROTECTS=1)
    assert daemon.cli("evict", "job", 1).returncode == 1
    job.kill(job[1])
    assert job.wait_for_failure() == "no member that holds the state of position 1 in a unit is left"


def test_a_silent_member_with_a_last_copy_is_waited_for(lab):
    daemon = lab.daemon(silence_timeout="2s")
    job = start(lab, daemon, REGROUP_MIN_SIZE=1)
    job.kill(job[1])
    job.wait_for_size(3)
    job[2].freeze()
    wait_until(lambda: job.group()["state"] == "waiting", "the group waits")
    assert "silent: 2 on node-a (some state would be lost without them)" in daemon.output("status")
    job[2].thaw()
    assert len(job.run_with(4)) == 3
    job.end()


@pytest.mark.parametrize("wakes", [True, False])
def test_a_hung_member_with_a_last_copy_gets_rebuild_timeout_more(lab, wakes):
    daemon = lab.daemon(silence_timeout="10s", stall_notice="4s")
    timeouts = {"REGROUP_STALL_TIMEOUT": "1s", "REGROUP_REBUILD_TIMEOUT": "10min" if wakes else "4s"}
    job = start(lab, daemon, REGROUP_MIN_SIZE=1, **timeouts)
    job[2].do("trap")
    job.kill(job[1])
    job.wait_for_size(3)
    job.send("run 4")
    job[2].answer()
    if not wakes:
        assert job.wait_for_failure() == LOST
        assert daemon.events("excluded")[-1]["rule"] == "hung"
        return
    wait_until(lambda: job.group()["stall"], "the stall is long past its timeout")
    job[2].send("go on")
    job.answers()
    job.end()


@pytest.mark.parametrize("in_group", [0, 1])
def test_a_newcomer_must_agree_on_the_option(lab, daemon, in_group):
    BuddyJob(lab, daemon, [daemon], REGROUP_BUDDIES=in_group)
    newcomer = BuddyMember(lab, daemon, REGROUP_NEWCOMER=1, REGROUP_BUDDIES=1 - in_group)
    assert "has the option buddies" in newcomer.answer("INVALID")["error"]


def test_founders_must_agree_on_the_option(lab, daemon):
    BuddyMember(lab, daemon, REGROUP_SIZE=2, REGROUP_MEMBER=0)
    wait_until(daemon.groups, "the first has arrived")
    assert "buddies, by rank" not in daemon.output("status")
    second = BuddyMember(lab, daemon, REGROUP_SIZE=2, REGROUP_MEMBER=1, REGROUP_BUDDIES=0)
    assert "founders disagree on buddies" in second.answer("INVALID")["error"]


def kill_while_the_supervisor_is_frozen(run, *pids):
    """So that it starts no replacement between the deaths."""
    supervisor = int(Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text())
    os.kill(supervisor, signal.SIGSTOP)
    wait_until(lambda: process_state(supervisor) == "T", "the supervisor is frozen")
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, pids)), "they are dead")
    os.kill(supervisor, signal.SIGCONT)


def test_run_names_the_loss_and_replaces_nobody(lab):
    command = [BIN / "regroup", "run", "--private", "--json", "-n", 4, "--min-size", 4, "--"]
    run = lab.spawn([*command, BIN / "train_parallel", lab.folder / "checkpoint", 1 << 30, 20])
    pids, records = {}, []
    for record in map(json.loads, iter(run.line, None)):
        records.append(record)
        if record["type"] == "started":
            pids[record["member"]] = record["pid"]
        elif record.get("text") == "starting at step 0":
            kill_while_the_supervisor_is_frozen(run, pids[1], pids[3])
    assert run.wait() == 1
    assert "the state of rank 1 is lost: member 1 on " in records[-1]["reason"]
    assert not [record for record in records if record["type"] == "admitted"]
