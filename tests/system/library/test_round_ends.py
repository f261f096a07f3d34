"""Calls of the store, transfers and subgroups that meet the end of their round, or of their member."""

import os
import signal
from pathlib import Path

import pytest
from harness import round_workers
from harness.processes import wait_until
from harness.round_workers import finish, recover_from_a_report, start_round, wait_until_waiting

pytestmark = [pytest.mark.threads]


@pytest.fixture(autouse=True)
def use_round_workers(monkeypatch):
    round_workers.use_round_workers(monkeypatch)


@pytest.fixture
def daemon(lab):
    return round_workers.start_daemon(lab)


@pytest.mark.parametrize("call", ["get never", "wait", "open 1 0 1"])
def test_a_begin_may_follow_a_wait_that_a_death_has_ended(lab, daemon, call):
    job = start_round(lab, daemon, 2)
    job[0].do("receive 1 4")
    job[0].send(call)
    wait_until_waiting(job, 0)
    job.kill(1)
    job[0].answer("INTERRUPTED")
    assert job[0].do("begin")["members"] == [0]
    finish(job)


@pytest.mark.parametrize("call", ["put key value", "get key", "send 1 4", "receive 1 4", "wait", "open 1 0"])
def test_a_begin_may_follow_a_call_that_came_after_a_death(lab, daemon, call):
    job = start_round(lab, daemon, 2)
    job.kill(1)
    wait_until(job.exclusions, "the member is excluded")
    job[0].do(call, "INTERRUPTED")
    assert job[0].do("begin")["members"] == [0]
    finish(job)


@pytest.mark.parametrize(
    "call", ["put key value", "get key", "send 1 4", "receive 1 4", "wait keep", "open 1 0"]
)
def test_a_late_call_neither_fails_the_next_round_nor_waits_for_it(lab, daemon, call):
    job = start_round(lab, daemon, 2)
    recover_from_a_report(job)
    job[0].do("receive 1 10")
    job[0].do("swap_views")
    late = job[0].do(call, "INTERRUPTED")
    assert "the round is over" in late["error"] and late["pending"] == 1
    job[0].do("swap_views")
    job[1].do("send 0 10")
    assert finish(job)[0]["whole"] == 1


def leave_under(call, lab, daemon):
    """Gives a member that has begun to leave, while its other thread is held up inside this call."""
    job = start_round(lab, daemon, 2)
    leaver = job[0]
    leaver.do("receive 1 4")
    leaver.send(f"&{call}")
    leaver.do("linger")
    leaver.send("leave")
    return leaver


@pytest.mark.threads_sample
@pytest.mark.parametrize("call", ["get never", "wait keep"])
def test_a_leave_waits_for_a_thread_that_is_still_in_a_call(lab, daemon, call):
    leaver = leave_under(call, lab, daemon)

    def has_only_its_own_threads():
        maps = Path(f"/proc/{leaver.pid}/maps").read_text()
        return len(os.listdir(f"/proc/{leaver.pid}/task")) == (3 if "libtsan" in maps else 2)

    wait_until(has_only_its_own_threads, "the library's threads have ended")
    leaver.popen.send_signal(signal.SIGUSR2)
    assert not leaver.answer()["lingers"]
    leaver.do("await", "EXCLUDED")


@pytest.mark.slow
def test_a_leave_ends_at_its_deadline_and_frees_nothing_under_a_thread_that_stays(lab, daemon):
    leaver = leave_under("get never", lab, daemon)
    assert leaver.answer()["lingers"]
    leaver.popen.send_signal(signal.SIGUSR2)
    leaver.do("await", "EXCLUDED")
