"""regroup run on one node: restarts of the whole job, and jobs that are doomed."""

import os
import signal

import pytest
from harness.processes import BIN
from harness.resumers import STEPS, SUM, gate, kill_all, once, resumer, stop_at
from harness.runs import MEMBER, PRIVATE, shell


@pytest.fixture(params=["private", "shared"])
def either_daemon(request, lab):
    return PRIVATE if request.param == "private" else ["--socket", lab.daemon().socket]


@pytest.mark.parametrize(
    "options, env, resumed_at",
    [([], {"CHECKPOINT": "saved"}, [0, 20]), (["--respawn"], {}, []), (["--max-restarts", 1], {}, [])],
    ids=["checkpoints", "respawn", "max-restarts"],
)
def test_a_job_whose_members_all_die_starts_again(run, lab, either_daemon, options, env, resumed_at):
    job = run(4, resumer(stop_at(25)), "--json", *options, daemon=either_daemon, HOOK_FROM=25, **env)
    job.expect(4, text="waiting at 25")
    kill_all(job)
    (lab.folder / "open-25").touch()
    assert job.summary(0)["finished"] == [0, 1, 2, 3]
    (restart,) = job.seen(type="restart")
    assert (restart["count"], restart["used"], restart["size"]) == (1, 1, 4)
    assert restart["cause"].startswith("the group failed at step 25: ")
    assert len(job.seen(text=SUM)) == 4
    assert [step for step in (0, 20) if job.seen(text=f"resumed at step {step}")] == resumed_at


@pytest.mark.parametrize("options, env", [([], {}), (["--max-restarts", 0], {"CHECKPOINT": "saved"})])
def test_a_job_that_has_not_asked_for_restarts_ends(run, options, env):
    job = run(2, resumer(stop_at(25)), "--json", *options, HOOK_FROM=25, **env)
    job.expect(2, text="waiting at 25")
    kill_all(job)
    job.summary(1)
    assert len(job.seen(type="started")) == 2


def test_one_crash_at_the_start_costs_one_restart(run):
    script = f'[ "$id" = 2 ] && {once("crash")} && exit 1; exec {BIN / "cli_resumer"} {STEPS}'
    job = run(4, shell(script), "--respawn", "--spares", 1)
    assert sum(line.endswith(SUM) for line in job.finish(0)) == 4
    announcement = (
        "regroup: starting the job again in 250ms (restart 1; 1 of 5 since it last got further): "
        "member 2 exited with code 1 before the group formed\n"
    )
    assert announcement in job.log()


def test_a_program_that_never_joins_is_started_again_up_to_the_bound(run):
    script = 'echo start $TORCHELASTIC_RESTART_COUNT; [ "$id" = 0 ] && exec sleep 999; exit 3'
    job = run(2, shell(script), "--json", "--max-restarts", 2)
    assert job.summary(1)["reason"] == (
        "member 1 exited with code 3 before the group formed; "
        "the job is not started again: 2 restarts in a row got it no further (--max-restarts)"
    )
    assert [line["text"] for line in job.seen(type="output", member=1)] == ["start 0", "start 1", "start 2"]


def test_only_a_step_beyond_the_furthest_renews_the_restarts(run):
    """Each start is killed in the next of these steps. The third comes less far than the second."""
    hook = "set -- 15 25 24; shift $TORCHELASTIC_RESTART_COUNT; [ $STEP != $1 ] || kill -9 $PPID"
    job = run(1, resumer(hook), "--json", "--max-restarts", 1, CHECKPOINT="saved", HOOK_FROM=15)
    assert job.summary(1)["reason"].endswith("1 restart in a row got it no further (--max-restarts)")
    assert [(restart["count"], restart["used"]) for restart in job.seen(type="restart")] == [(1, 1), (2, 1)]


def test_a_rank_that_is_lost_again_and_again_is_replaced_while_the_job_gets_further(run):
    hook = f"[ $RANK = 1 ] && [ $((STEP % 8)) = 0 ] && {once('$STEP')} && kill -9 $PPID; true"
    job = run(2, resumer(hook), "--json", "--min-size", 2, "--max-restarts", 1, HOOK_FROM=1)
    assert job.summary(0)["reason"] == "2 of 5 members finished; 3 lost and replaced"
    assert (len(job.seen(text=SUM)), job.seen(type="restart")) == (2, [])


@pytest.mark.parametrize(
    "order, reason",
    [(3, "member 1 reports: the replicas have drifted"), (4, "the collectives do not match")],
)
def test_a_failure_that_would_come_back_is_final(run, order, reason):
    hook = f"[ $RANK != 1 ] || exit {order}"
    job = run(3, resumer(hook), "--json", "--respawn", CHECKPOINT="saved", HOOK_FROM=12)
    assert job.summary(1)["reason"].startswith(f"the group failed at step 12: {reason}")
    assert job.expect(kind="failed")["final"] and len(job.seen(type="started")) == 3


def test_a_program_that_cannot_be_executed_is_not_tried_again(run):
    job = run(2, ["./absent"], "--json", "--max-restarts", 3)
    assert job.summary(127)["reason"] == "cannot execute './absent': No such file or directory"
    assert job.seen(type="restart") == []


def test_a_stop_signal_ends_a_job_with_checkpoints_and_gives_it_time(run):
    job = run(2, resumer(stop_at(5)), "--json", CHECKPOINT="saved", HOOK_FROM=5)
    job.expect(kind="restartable")
    job.signal(signal.SIGTERM)
    job.summary(128 + signal.SIGTERM)
    assert job.seen(text="got SIGTERM: stopping the members, by force after 2min")
    assert job.seen(type="restart") == []


def test_a_stop_signal_between_two_starts_starts_nobody(run):
    job = run(1, ["false"], "--json", "--max-restarts", 9)
    job.expect(type="restart", count=4)  # whose pause is 2 s
    job.signal(signal.SIGINT)
    job.summary(128 + signal.SIGINT)
    assert len(job.seen(type="started")) == 4


def test_survivors_see_the_group_fail_and_save_before_the_restart(run, lab):
    """Nobody replaces a member of this group, which can shrink. Member 0 then takes its time to exit."""
    hook = f"[ $ID != 0 ] && [ $STEP = 17 ] && {once('$ID')} && kill -9 $PPID; true"
    script = f"{BIN / 'cli_resumer'} {STEPS} '{hook}' && exit; [ $id != 0 ] || {{ {gate('exit')}; }}; exit 1"
    job = run(3, shell(script), "--json", "--min-size", 2, CHECKPOINT="saved", HOOK_FROM=17)
    assert "below min_size 2, and no more newcomers will be started" in job.expect(kind="failed")["detail"]
    job.expect(text="waiting at exit")
    assert job.seen(type="restart") == []
    (lab.folder / "open-exit").touch()
    job.summary(0)
    assert job.seen(type="exit", member=0)[0]["code"] == 1
    assert len(job.seen(text="resumed at step 17")) == len(job.seen(text=SUM)) == 3


def test_a_job_with_checkpoints_repeats_a_final_save_that_failed(run):
    script = f"{BIN / 'cli_resumer'} {STEPS} && ! {once('save')}"
    job = run(1, shell(script), "--json", CHECKPOINT="saved")
    job.summary(0)
    assert len(job.seen(type="restart")) == 1 and job.seen(text=f"resumed at step {STEPS}")


def test_a_step_that_crashes_whoever_runs_it_ends_the_job(run, either_daemon):
    program = resumer("[ $RANK != 0 ] || { sleep 0.1; kill -ABRT $PPID; }")
    job = run(8, program, "--json", "--respawn", daemon=either_daemon, HOOK_FROM=20)
    reason = job.summary(1)["reason"]
    assert reason.startswith("the group failed at step 20: members have crashed 3 times at step 20; ")
    assert reason.endswith("was killed by SIGABRT")
    assert len(job.seen(kind="excluded")) < 8 and job.seen(type="restart") == []


def test_a_rank_whose_replacements_all_crash_gets_only_one_restart(run):
    program = [
        "sh",
        "-c",
        '[ -z "$REGROUP_NEWCOMER" ] && exec "$@"',
        "sh",
        *resumer("[ $RANK != 1 ] || exit 2"),
    ]
    job = run(2, program, "--json", "--min-size", 2, "--max-restarts", 2, HOOK_FROM=2)
    assert "no more newcomers will be started" in job.summary(1)["reason"]
    assert len(job.seen(type="restart")) == 1


def test_an_unreadable_sample_ends_the_job_with_the_members_reason(run):
    job = run(3, resumer("[ $RANK != 1 ] || exit 2"), "--json", "--min-size", 3, HOOK_FROM=2)
    assert job.summary(1)["reason"] == (
        "the group failed at step 2: members have crashed 3 times at step 2; "
        "the last time, member 4 gave itself up: the sample is unreadable"
    )
    told = [line["member"] for line in job.seen(type="output") if line["text"].startswith("REGROUP_FAILED")]
    assert sorted(told) == [0, 2]


def test_crashes_at_one_step_are_counted_across_restarts(run):
    job = run(1, resumer("exit 1"), "--json", CHECKPOINT="saved", HOOK_FROM=13)
    assert job.summary(1)["reason"] == (
        "the group failed at step 13: no member is left; the job is not started again: "
        "members have crashed 3 times at step 13; the last time, member 0 exited with code 7"
    )
    assert len(job.seen(type="restart")) == 2


def test_members_that_are_killed_one_after_another_in_one_step_doom_nothing(run, lab):
    job = run(9, resumer(stop_at(5)), "--json", "--min-size", 1, HOOK_FROM=5)
    job.expect(9, text="waiting at 5")
    for member in range(1, 9):
        os.kill(job.member_pid(member), signal.SIGKILL)
        job.expect(kind="excluded", member=member)
    (lab.folder / "open-5").touch()
    assert job.summary(0)["finished"] == [0]


def test_a_group_that_waits_for_newcomers_in_vain_ends_with_the_cause(running):
    job = running(2, "--min-size", 2, "--max-restarts", 0, REGROUP_STATELESS=1)
    os.kill(job.member_pid(1), signal.SIGKILL)
    shortage, cause = job.summary(1)["reason"].split("; ")
    assert shortage.endswith("below min_size 2, and no more newcomers will be started")
    # The second is for a process that has yet to be reaped.
    assert cause.startswith(("member 1 was killed by SIGKILL", "member 1 was excluded: its process ended"))


def test_beside_a_shared_daemon_the_group_waits_for_a_newcomer_that_is_started_by_hand(running, lab, daemon):
    options = ["--name", "job", "--min-size", 2, "--max-restarts", 0]
    job = running(2, *options, daemon=["--socket", daemon.socket], REGROUP_STATELESS=1)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(text="the group waits up to 5min for newcomers, and this job will start no more")
    env = {"REGROUP_SOCKET": daemon.socket, "REGROUP_NAME": "job", "REGROUP_STATELESS": 1}
    newcomer = lab.spawn([MEMBER], REGROUP_NEWCOMER=1, **env)
    assert [newcomer.line(), newcomer.line()] == ["joined", "stepping"]
    os.kill(newcomer.pid, signal.SIGUSR1)
    assert job.summary(0)["finished"] == [0]


@pytest.mark.parametrize("order", [1, 2], ids=["crash", "give up"])
def test_local_commits_get_a_job_further(run, order):
    """Each start crashes at a later step."""
    hook = f"[ $STEP != $((5 + 8 * TORCHELASTIC_RESTART_COUNT)) ] || [ $STEP = 29 ] || exit {order}"
    job = run(1, resumer(hook), "--json", "--max-restarts", 1, LOCAL_COMMITS=1, HOOK_FROM=5)
    job.summary(0)
    assert [event["step"] for event in job.seen(kind="failed")] == [5, 13, 21]


@pytest.mark.parametrize("ending", ["", "; true"], ids=["error", "exit 0"])
def test_a_job_on_a_drained_node_ends_at_once(run, daemon, ending):
    daemon.output("drain", "node-a", "--reason", "new driver")
    program = shell(f"$member{ending}")
    job = run(1, program, "--json", "--max-restarts", 1, daemon=["--socket", daemon.socket])
    assert "node node-a is drained (new driver)" in job.summary(1)["reason"]
    assert job.seen(type="restart") == []
