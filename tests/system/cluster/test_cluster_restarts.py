"""A daemon that is restarted or paused costs no other member its place."""

import time

import pytest
from harness import transports
from harness.cluster import PATIENT, Cluster, ClusterJob
from harness.job import Job
from harness.processes import wait_until

pytestmark = [pytest.mark.uses_nccl, pytest.mark.threads]

# No min_size hides a false accusation, and a free run leaves the machine some time.
OPTIONS = {"REGROUP_MIN_SIZE": 1, "WORKER_JITTER_US": 10000}
LONGER_THAN_SILENCE_TIMEOUT = 5  # seconds


def check_that_nothing_was_rebuilt(job, history):
    assert job.exclusions() == []
    assert {step["epoch"] for step in history} == {history[0]["epoch"]}


@pytest.mark.parametrize("transport", ["tcp", "socket"])
def test_each_kind_of_daemon_is_killed_and_restarted_under_a_running_job(lab, transport):
    transports.require(transport, 5)
    cluster = Cluster(lab, PATIENT)
    job = ClusterJob(cluster, cluster.nodes, transport, **OPTIONS)
    job.run_freely()
    coordinator, follower, _, plain, _ = cluster.by_role()
    for node in (plain, follower, coordinator):
        node.kill_daemon()
        node.start()
        job.wait_for_progress()
    check_that_nothing_was_rebuilt(job, job.finish_free_run())


def test_a_rolling_restart_of_all_daemons(lab):
    cluster = Cluster(lab, PATIENT)
    job = ClusterJob(cluster, cluster.nodes, **OPTIONS)
    job.run_freely()
    for node in cluster.by_role():
        node.stop_daemon()
        node.start()
        job.wait_for_progress()
    job.kill(2)  # the new daemons watch and fence the pages that they were handed
    job.wait_for_progress()
    assert job.finish_free_run()[-1]["members"] == [0, 1, 3, 4]
    assert job.exclusions() == [(2, "died")]


@pytest.mark.parametrize(
    "transport, moment", [("tcp", "view_committed"), ("tcp", "id_passed_on"), ("socket", "id_made")]
)
def test_a_recovery_needs_no_further_view_when_the_coordinator_is_restarted(lab, transport, moment):
    transports.require(transport, 5)
    cluster = Cluster(lab, PATIENT, program="regroupd_trapped")
    job = ClusterJob(cluster, cluster.nodes, transport, REGROUP_REBUILD="init")
    job.do("run 2")
    cluster.arm_trap(moment)
    job.kill(3)
    coordinator = cluster.wait_for_trapped()
    coordinator.kill_daemon()
    coordinator.start()
    assert [step["epoch"] for step in job.finish(4)] == [1, 1, 2, 2]
    assert job.exclusions() == [(3, "died")]


def test_a_daemon_may_stay_down_for_longer_than_silence_timeout(lab):
    cluster = Cluster(lab, PATIENT)
    job = ClusterJob(cluster, cluster.nodes, **OPTIONS)
    job.run_freely()
    node = cluster.plain[0]
    node.kill_daemon()
    time.sleep(LONGER_THAN_SILENCE_TIMEOUT)
    assert cluster.names("state", "down") == {node.name}
    node.start()
    job.wait_for_progress()
    check_that_nothing_was_rebuilt(job, job.finish_free_run())


@pytest.mark.parametrize("voters", [3, 1])
def test_a_paused_coordinator_accuses_nobody(lab, voters):
    cluster = Cluster(lab, PATIENT, voters)
    coordinator, *others = cluster.by_role()
    # Other voters would be right to take a member from the paused node.
    job = ClusterJob(cluster, cluster.nodes if voters == 1 else others, **OPTIONS)
    job.run_freely()
    coordinator.daemon.freeze()
    time.sleep(LONGER_THAN_SILENCE_TIMEOUT)
    if voters > 1:
        job.wait_for_progress()
    coordinator.daemon.thaw()
    cluster.wait_until_up(*cluster.nodes)
    job.wait_for_progress()
    check_that_nothing_was_rebuilt(job, job.finish_free_run())


def restart(lab, job, meanwhile=lambda: None):
    """For a daemon with no peers."""
    job.daemon.kill()
    meanwhile()
    job.daemon = lab.daemon(socket=job.daemon.socket)


@pytest.mark.parametrize("transport", ["tcp", "p2p"])
def test_a_daemon_with_no_peers_is_killed_between_steps_and_in_mid_vote(lab, daemon, transport):
    job = Job(lab, daemon, 4, transport)
    job.do("run 2")
    restart(lab, job)
    job.do("run 3")
    job.do("begin")
    job.do("reduce")
    job.send("commit", but=[2, 3])
    job.daemon.groups()  # by which time it has usually heard these votes
    restart(lab, job, meanwhile=lambda: job[2].send("commit"))
    job[3].send("commit")
    job.answers("OK")
    check_that_nothing_was_rebuilt(job, job.finish(6))


@pytest.mark.parametrize("transport", ["tcp", "p2p"])
def test_a_member_dies_while_its_daemon_is_down(lab, daemon, transport):
    job = Job(lab, daemon, 4, transport)
    job.do("run 2")
    job.wait_in_collective_for(1)
    restart(lab, job, meanwhile=lambda: (job.kill(1), job[1].wait()))
    job.expect_interruption()
    assert [step["size"] for step in job.finish(4)] == [4, 4, 3, 3]
    assert job.exclusions() == [(1, "died")]


def test_a_daemon_with_no_peers_is_killed_in_mid_rebuild(lab, daemon):
    job = Job(lab, daemon, 4)
    job.do("run 2")
    job[2].freeze()  # which holds up the rebuild
    job.kill(0)
    wait_until(lambda: daemon.events("rebuilding"), "the recovery has begun")
    restart(lab, job, meanwhile=job[2].thaw)
    assert [step["size"] for step in job.finish(4)] == [4, 4, 3, 3]
    assert job.exclusions() == [(0, "died")]
