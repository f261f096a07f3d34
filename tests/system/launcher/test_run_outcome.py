"""regroup run: the job's exit code, through deaths, hangs and the loss of the daemon."""

import os
import re
import signal

import pytest
from harness.processes import BIN, BUILD, wait_until
from harness.runs import process_state, shell


def test_a_normal_end_is_calm(run):
    job = run(3, [BIN / "train_tcp", 5, 0], "--name", "job")
    assert len([line for line in job.finish(0) if "weights" in line]) == 3
    story = ["regroup: job formed with 3 members at step 0", "regroup: job ended at step 5"]
    assert job.log().splitlines()[1:-1] == story
    assert job.log().splitlines()[-1].startswith("regroup: job: 0 failures, 0.0 ms lost of ")


def test_a_death_is_told_and_survived(run):
    job = run(3, shell("echo $$; exec $member"))
    pids = dict(line.split() for line in [job.line() for _ in range(6)] if "joined" not in line)
    os.kill(int(pids["[1]"]), signal.SIGKILL)
    wait_until(lambda: re.search(r"recovered in [\d.]+ ms", job.log()), "the recovery is told")
    job.signal(signal.SIGUSR1)
    job.finish(0)
    assert f"member 1 (pid {pids['[1]']}) was killed by SIGKILL" in job.log()
    assert re.search("member 1 .* excluded .*died", job.log())
    assert "2 of 3 members finished" in job.log() and "[regroupd]" not in job.log()


def test_a_killed_wrapper_takes_its_program_along(running):
    job = running(2, program=shell("[ $id = 0 ] && exec $member; $member; true"))
    os.kill(job.member_pid(1), signal.SIGKILL)
    assert job.expect(type="exit").items() >= {"member": 1, "code": None, "signal": signal.SIGKILL}.items()
    job.expect(type="event", kind="recovered")
    job.signal(signal.SIGUSR1)
    assert job.summary(0).items() >= {"finished": [0], "excluded": [1]}.items()


def test_a_frozen_member_that_the_daemon_spares_is_not_waited_for(running):
    job = running(2, "--set", "silence_timeout=1s", "--set", "kill_excluded=no", "--grace", "1h")
    os.kill(job.member_pid(1), signal.SIGSTOP)
    job.expect(kind="excluded", member=1, rule="silent")
    assert process_state(job.member_pid(1)) == "T"
    job.signal(signal.SIGUSR1)
    assert job.summary(0)["finished"] == [0]


def worker_told(*commands, then=":"):
    """A script in which a worker obeys these commands. It exits once 'then' has ended."""
    lines = " ".join(f"'{command}'" for command in ("join", *commands))
    return f"{{ printf '%s\\n' {lines}; {then}; }} | WORKER_HISTORY=history-$id '{BIN}/worker_tcp'"


def pair(second):
    return shell(f"if [ $id = 0 ]; then {worker_told('run 3', 'leave')}; else {second}; fi")


def test_a_hung_member_is_explained_in_full(run):
    job = run(2, pair(worker_told("run 1", then="sleep 999")), "--grace", "1h", REGROUP_STALL_TIMEOUT="2s")
    job.finish(0)
    assert re.search(
        r"member 1 .* excluded at step 1: hung: .+\n"
        r"regroup:   Its process was alive, .* \(20.*, epoch 2, limit: stall_timeout, 2s\)\n",
        job.log(),
    )
    assert re.search(r"recovered in .* \(fence .*, decide .*, rebuild .*\)", job.log())


def test_a_member_that_gave_up_gets_the_grace_period_and_no_more(run):
    job = run(2, pair(worker_told("run 1", "give_up", then="sleep 999")), "--json", "--grace", "300ms")
    assert job.summary(0).items() >= {"finished": [0], "excluded": [1]}.items()
    assert job.seen(kind="excluded", rule="gave_up") and job.seen(
        type="exit", member=1, signal=signal.SIGKILL
    )
    assert [notice["text"] for notice in job.seen(type="notice")] == [
        "the grace period is over: killing 1 member"
    ]


def test_a_member_that_lost_its_gpu_and_never_exits(lab, running):
    script = lab.folder / "nvml"
    os.mkfifo(script)
    stuck = f"export WORKER_GPU=0000:3b:00.0; echo joined; {worker_told(then='sleep 999')}"
    nvml = {"NVML_SCRIPT": script, "LD_LIBRARY_PATH": BUILD / "tests/nvml"}
    with open(script, "r+b", buffering=0) as driver:
        job = running(2, "--grace", "300ms", program=shell(f"[ $id = 0 ] && exec $member; {stuck}"), **nvml)
        driver.write(b"xid 1 79\n")
        assert "Xid 79" in job.expect(kind="excluded", member=1, rule="gpu_fault")["detail"]
    os.kill(job.member_pid(0), signal.SIGUSR1)
    assert job.summary(0).items() >= {"finished": [0], "excluded": [1]}.items()
    assert job.seen(type="notice", text="the grace period is over: killing 1 member")


def test_a_member_that_gave_up_has_not_finished_even_if_it_exits_0(run):
    job = run(2, pair(worker_told("run 1", "give_up", "begin") + "; true"))
    job.finish(0)
    assert job.log().splitlines()[-2] == "regroup: 1 of 2 members finished; the group went on without 1"


def test_a_member_that_is_frozen_after_the_rest_have_left_is_not_waited_for(run):
    program = shell(f"[ $id = 1 ] && exec $member; exec '{BIN}/train_tcp' 0 0")
    job = run(2, program, "--json", "--set", "silence_timeout=1s", "--grace", "0s")
    job.expect(type="exit", member=0, code=0)
    job.expect(kind="recovered")  # had it not gone on, it would be excluded and not waited for
    os.kill(job.member_pid(1), signal.SIGSTOP)
    job.expect(type="exit", member=1, signal=signal.SIGKILL)
    assert job.expect(type="notice")["text"].startswith("only frozen members are left")


def test_a_failed_group_fails_the_job_whatever_the_members_say(running):
    job = running(3, "--min-size", "3", "--grace", "1s", program=shell("$member; true"))
    os.kill(job.member_pid(2), signal.SIGSTOP)
    os.kill(job.member_pid(1), signal.SIGKILL)
    assert job.summary(1)["reason"].startswith("the group failed at step")


def test_a_member_that_fails_after_leaving(run):
    job = run(2, shell(f"'{BIN}/train_tcp' 1 0; exit $((id * 7))"), "--json")
    assert job.summary(1)["reason"] == "member 1 exited with code 7, and the group had not excluded it"


@pytest.mark.parametrize("code", [0, 5])
def test_an_exit_before_the_group_forms_stops_the_rest(run, code):
    job = run(3, shell(f"[ $id = 1 ] && exit {code}; exec $member"), "--json")
    assert job.summary(1)["reason"] == f"member 1 exited with code {code} before the group formed"


def test_programs_that_never_join_finish_in_their_own_time(lab, run):
    job = run(2, shell("[ $id = 0 ] || until [ -e go ]; do sleep 0.01; done"), "--json")
    job.expect(type="exit", member=0)
    (lab.folder / "go").touch()
    assert job.summary(0)["finished"] == [0, 1]


def test_losing_the_daemon(running, daemon):
    options = ["--grace", "100ms", "--reconnect", "100ms"]
    job = running(2, *options, daemon=["--socket", daemon.socket], REGROUP_REBUILD_TIMEOUT="2s")
    os.kill(job.member_pid(1), signal.SIGSTOP)
    daemon.kill()
    assert job.summary(1)["reason"].endswith("and the daemon was lost")


def test_a_death_while_the_daemon_is_away_is_excused(lab, running, daemon):
    job = running(3, daemon=["--socket", daemon.socket])
    daemon.kill()
    assert "trying again for up to 2min" in job.expect(type="notice")["text"]
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(type="exit", member=1)
    daemon = lab.daemon(socket=daemon.socket, restart_grace="1s")
    job.expect(kind="recovered")
    job.signal(signal.SIGUSR1)
    assert job.summary(0)["excluded"] == [1]
    assert [{"type": "event", **event} for event in daemon.events()] == job.seen(type="event")


def test_a_signal_is_heard_while_the_daemon_is_away(running, daemon):
    job = running(1, daemon=["--socket", daemon.socket])
    daemon.kill()
    job.expect(type="notice")
    job.signal(signal.SIGTERM)
    job.summary(128 + signal.SIGTERM)


def kill_private_daemon(job):
    (pid,) = job.processes("regroupd")
    os.kill(pid, signal.SIGKILL)


def test_a_private_daemon_is_started_again(running):
    job = running(2)
    kill_private_daemon(job)
    job.expect(text="the private daemon was killed by SIGKILL; starting it again")
    job.signal(signal.SIGUSR1)
    assert job.summary(0).items() >= {"finished": [0, 1], "excluded": []}.items()
    assert [event["kind"] for event in job.seen(type="event")] == ["formed", "left", "left", "ended"]


def test_a_private_daemon_is_started_again_only_five_times(run):
    job = run(1, ["sleep", "999"], "--json")
    job.expect(type="started")
    for restarts in range(1, 6):
        kill_private_daemon(job)
        job.expect(restarts, text="the daemon answers again")
    kill_private_daemon(job)
    job.expect(text="lost the daemon: it is not started again")
    job.signal(signal.SIGTERM)
    job.summary(128 + signal.SIGTERM)
