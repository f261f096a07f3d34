"""The daemon's rules: min_size, silence, time limits, and groups kept apart."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import wire
from harness.job import Job, Worker
from harness.processes import Daemon, wait_until

pytestmark = [pytest.mark.uses_nccl, pytest.mark.threads]

NOBODY = 65534


def state(daemon):
    return daemon.groups()["job"]["state"]


def test_deaths_below_min_size_fail_the_group(lab, daemon):
    job = Job(lab, daemon, 4, REGROUP_MIN_SIZE=3)
    job.do("run 1")
    job.kill(0)
    job.do("run 2")
    job.kill(1)
    for answer in job.do("run 3", "FAILED"):
        assert "group job failed: 2 of 4 members left in the group, below min_size 3" in answer["error"]
    job.end()
    assert len(daemon.events("failed")) == 1 and daemon.groups() == {}


def test_leaving_below_min_size_fails_the_group_only_if_a_member_goes_on(lab, daemon):
    job = Job(lab, daemon, 2, REGROUP_MIN_SIZE=2)
    job[0].do("leave")
    assert daemon.events("failed") == []
    assert "below min_size 2" in job[1].do("run 1", "FAILED")["error"]


def test_a_death_while_the_job_ends_does_not_fail_it(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("run 1")
    job[0].do("leave")
    job.kill(1)
    wait_until(lambda: daemon.events("excluded"), "the death is recorded")
    job[2].do("leave")
    assert [event["kind"] for event in daemon.events()] == ["formed", "left", "excluded", "left", "ended"]


def test_a_name_can_be_used_again_while_its_group_ends(lab, daemon):
    job = Job(lab, daemon, 2)
    job[0].send("leave", "join")
    job[0].answer()
    wait_until(lambda: "forming" in daemon.output("status", "--json"), "the next group gathers")
    job[1].send("leave", "join")
    job[1].answer()
    job.answers()
    job.finish(1)


def test_silence_alone_never_takes_a_group_below_min_size(lab):
    daemon = lab.daemon(silence_timeout="1s")
    job = Job(lab, daemon, 3, REGROUP_MIN_SIZE=3)
    job[2].freeze()
    job.send("run 2")
    wait_until(lambda: state(daemon) == "waiting", "the group waits")
    job[2].thaw()
    job.answers()
    assert {step["epoch"] for step in job.finish(3)} == {1}


def test_a_job_that_is_suspended_as_a_whole_loses_nobody(lab):
    daemon = lab.daemon(silence_timeout="2s")
    job = Job(lab, daemon, 4, REGROUP_MIN_SIZE=1)
    for worker in job.alive:
        worker.popen.send_signal(signal.SIGSTOP)
    wait_until(lambda: state(daemon) == "waiting", "the group waits")
    job[0].thaw()
    wait_until(lambda: state(daemon) == "running", "the first one is heard again")
    for worker in job.alive:
        worker.thaw()
    assert {step["epoch"] for step in job.finish(2)} == {1}


def test_a_member_that_freezes_after_the_last_step_does_not_keep_the_group_alive(lab):
    daemon = lab.daemon(silence_timeout="1s")
    job = Job(lab, daemon, 2)
    job.do("run 1")
    job[1].freeze()
    job[0].do("leave")
    assert job[1].wait() == -signal.SIGKILL
    assert daemon.events()[-1]["kind"] == "ended"


def test_out_is_out(lab):
    daemon = lab.daemon(silence_timeout="1s", kill_excluded="false")
    job = Job(lab, daemon, 3)
    job.do("begin")
    job.do("reduce")
    job[0].freeze()
    job.forget(0)
    job.do("commit", None)
    job[0].thaw()
    job[0].send("commit")
    assert job[0].answer(None)["result"] in ("REGROUP_INTERRUPTED", "REGROUP_EXCLUDED")
    assert "is out of group job from epoch 2: no heartbeat" in job[0].do("begin", "EXCLUDED")["error"]
    assert job[0].history() == []
    job[0].do("leave")
    job.finish(2)


def test_the_futex_tells_of_a_death_while_the_socket_and_the_process_remain(lab, daemon):
    job = Job(lab, daemon, 2)
    job[1].send("exec")
    job.forget(1)
    job.finish(1)
    assert "robust futex" in daemon.events("excluded")[0]["detail"]
    assert job[1].popen.poll() is None


def test_the_pidfd_tells_of_a_death_while_another_process_holds_the_socket(lab, daemon):
    with wire.Client() as client, wire.page() as page:
        child = os.fork()
        if child == 0:
            try:
                client.connect(daemon)
                client.send(wire.hello() + wire.join(), page)
                client.receive(wire.VIEW)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        (event,) = wait_until(lambda: daemon.events("excluded"), "the death is recorded")
    assert event["pid"] == child and "pidfd" in event["detail"]


def test_the_socket_tells_of_a_member_that_hangs_up(daemon):
    with wire.Client(daemon) as client, wire.page() as page:
        client.send(wire.hello() + wire.join(), page)
        client.receive(wire.VIEW)
    (event,) = wait_until(lambda: daemon.events("excluded"), "the death is recorded")
    assert "connection closed" in event["detail"]


def test_a_member_that_holds_up_the_rebuild_is_excluded_at_its_timeout(lab, daemon):
    job = Job(lab, daemon, 3, REGROUP_REBUILD_TIMEOUT="2s", REGROUP_REBUILD="init")
    job[1].freeze()
    job.kill(2)
    assert job[1].wait() == -signal.SIGKILL
    assert "below min_size" in job[0].do("run 1", "FAILED")["error"]
    assert job.exclusions() == [(1, "rebuild_timeout"), (2, "died")]


@pytest.mark.parametrize("how", ["kill", "freeze"])
def test_a_commit_ends_when_the_daemon_does(lab, how):
    daemon = lab.daemon(silence_timeout="2s")
    job = Job(lab, daemon, 2, REGROUP_REBUILD_TIMEOUT="2s")
    job.do("begin")
    job[0].send("commit")
    getattr(daemon, how)()
    assert "daemon" in job[0].answer("UNAVAILABLE")["error"]
    job[0].do("begin", "UNAVAILABLE")
    job[0].do("leave")


def test_without_a_later_view_the_communicator_is_not_aborted(lab, daemon):
    job = Job(lab, daemon, 2, "socket", REGROUP_REBUILD_TIMEOUT="6s")
    job.do("run 1")
    job.wait_in_collective_for(1)
    daemon.kill()
    job[0].do("commit", "UNAVAILABLE")
    job[0].do("leave")
    job[0].do("stream_is_busy")
    assert "Abort" not in job[0].nccl_log()


def test_many_groups_recover_apart(lab, daemon):
    jobs = [Job(lab, daemon, 2, name=f"job{index}") for index in range(8)]
    for job in jobs[::2]:
        job.kill(1)
    epochs = [job.finish(20)[-1]["epoch"] for job in jobs]
    assert epochs == [2, 1] * 4


def test_each_user_has_names_and_events_of_their_own(lab, daemon):
    if os.geteuid() != 0:
        pytest.skip("needs root, to act as a second user")
    job = Job(lab, daemon, 2)
    lab.folder.chmod(0o755)
    os.seteuid(NOBODY)
    try:
        stranger, onlooker = wire.Client(daemon), wire.Client(daemon)
    finally:
        os.seteuid(0)
    with stranger, onlooker, wire.page() as page:
        onlooker.send(wire.hello() + wire.status_query())
        assert b"job" not in onlooker.receive(wire.ANSWER)
        stranger.send(wire.hello() + wire.join("job"), page)
        stranger.receive(wire.VIEW)
        onlooker.send(wire.status_query())
        assert onlooker.receive(wire.ANSWER).count(b"job") == 1
        assert [
            each["size"] for each in json.loads(daemon.output("status", "root/job", "--json"))["groups"]
        ] == [2]
    wait_until(lambda: f"failed group=job uid={NOBODY}" in daemon.log(), "the stranger's group has failed")
    assert [event["kind"] for event in daemon.events() if event["uid"] == 0] == ["formed"]
    assert {step["epoch"] for step in job.finish(2)} == {1}


def test_members_leave_no_descriptor_or_thread_behind(lab, daemon):
    def usage():
        return [len(list(Path(f"/proc/{daemon.pid}/{part}").iterdir())) for part in ("fd", "task")]

    descriptors, threads = usage()
    job = Job(lab, daemon, 4)
    job.kill(1, 2)
    job.finish(1)
    Worker(lab, daemon.socket, 0, 2, REGROUP_JOIN_TIMEOUT="1ms").do("join", "FAILED")
    # A sanitizer starts a thread of its own beside the first one of the daemon's.
    wait_until(lambda: usage()[0] <= descriptors and usage()[1] <= threads + 1, "the daemon has cleaned up")


def test_a_suspended_job_outlasts_its_daemons_restart(lab, daemon):
    job = Job(lab, daemon, 3)
    job.do("run 1")
    for worker in job.alive:
        worker.freeze()
    daemon.stop()
    job.daemon = lab.daemon(socket=daemon.socket, restart_grace="2s")
    wait_until(lambda: state(job.daemon) == "waiting", "the group waits")
    for worker in job.alive:
        worker.thaw()
    assert job.finish(3)[-1]["size"] == 3


def test_a_daemon_that_can_have_no_peer_sets_up_no_tls(lab, monkeypatch):
    no_algorithms = lab.folder / "openssl.cnf"
    no_algorithms.write_text("openssl_conf = a\n[a]\nproviders = b\n[b]\nnull = c\n[c]\nactivate = 1\n")
    monkeypatch.setenv("OPENSSL_CONF", str(no_algorithms))
    daemon = lab.daemon()
    daemon.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded; changed" in daemon.log(), "the daemon has reloaded")
    Job(lab, daemon, 2).finish(1)


def test_a_daemon_that_dies_as_it_wakes_a_member_leaves_nobody_asleep(lab):
    log, settings = lab.log_path("regroupd"), {"silence_timeout": "50s"}
    daemon = lab.adopt(Daemon("regroupd_trapped", lab.folder / "sock", log, settings, cwd=lab.folder))
    job = Job(lab, daemon, 2)
    (lab.folder / "trap.futex_woken").touch()
    job.send("run 200")
    wait_until(daemon.is_frozen, "the daemon has signalled the futex event, and not yet woken the member")
    daemon.kill()
    job.daemon = lab.daemon(socket=daemon.socket)
    job.answers()
    job.check_history(200)
