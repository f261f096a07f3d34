"""While a group waits for a newcomer, its survivors have NCCL free the old communicator."""

import pytest
from harness.job import Job, Worker
from harness.nccl_jobs import SHORT_TIMEOUT, aborts_ended, capture, interrupt_by_killing, rebuild_methods
from harness.processes import wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.slow]

OPTIONS = {"REGROUP_STATELESS": 1, "WORKER_VIEW_ENDING": 1}


def view_endings(worker):
    return worker.log().count('"ending"')


def hold_in_view_ending(job, victim):
    job.do("hold_view_ending")
    interrupt_by_killing(job, victim)
    wait_until(job.exclusions, "the group waits for a newcomer")
    job.do("try_begin", "INTERRUPTED")
    job.do("await_view_ending")


def start_newcomer(lab, job, device):
    options = {**OPTIONS, "REGROUP_NEWCOMER": 1, "REGROUP_MEMBER": None}
    newcomer = Worker(lab, job.daemon.socket, device, None, job.transport, **options)
    newcomer.do("join")
    return newcomer


@pytest.mark.parametrize("transport", ["p2p", "socket"])
def test_it_is_freed_once_view_ending_has_dropped_the_graph(lab, daemon, transport):
    job = Job(lab, daemon, 3, transport, REGROUP_MIN_SIZE=3, **OPTIONS)
    capture(job)
    job.do("run 2")
    hold_in_view_ending(job, 2)
    assert not any(aborts_ended(worker) for worker in job.alive)
    job.do("release_view_ending")
    wait_until(lambda: all(aborts_ended(worker) for worker in job.alive), "the aborts have ended")

    job.alive.append(start_newcomer(lab, job, 2))
    job.do("run 4")
    assert [(step["size"], step["whole"]) for step in job[0].history()] == [(3, True)] * 4
    assert view_endings(job[0]) == 1 and rebuild_methods(daemon) == ["init"]
    job.end()


def test_nothing_is_freed_until_the_program_asks_for_the_next_step(lab, daemon):
    job = Job(lab, daemon, 2, "socket", REGROUP_MIN_SIZE=2, **OPTIONS)
    job.do("run 1")
    job.do("begin")
    job.kill(1)
    wait_until(lambda: "Abort START" in job[0].nccl_log(), "the survivor aborts")
    job.do("commit", "INTERRUPTED")
    assert daemon.groups()["job"]["size"] == 1 and view_endings(job[0]) == 0
    job.send("begin")
    wait_until(lambda: aborts_ended(job[0]), "the abort has ended")
    assert view_endings(job[0]) == 1 and rebuild_methods(daemon) == []


def test_a_view_ending_that_outlasts_the_wait_is_named(lab):
    daemon = lab.daemon(silence_timeout="10s")
    job = Job(lab, daemon, 2, "socket", REGROUP_MIN_SIZE=2, REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT, **OPTIONS)
    job.do("run 1")
    hold_in_view_ending(job, 1)
    start_newcomer(lab, job, 1).send("begin")
    wait_until(lambda: len(job.exclusions()) > 1, "the rebuild has timed out")
    assert "the view_ending callback to return" in daemon.log()
