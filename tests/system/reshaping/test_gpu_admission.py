"""The daemon admits no newcomer on a GPU that NCCL would find taken."""

import pytest
from harness import transports
from harness.cluster import PATIENT, Cluster, ClusterJob
from harness.job import Worker
from harness.namespaces import INTERFACE
from harness.processes import wait_until
from harness.trainer import Trainer

pytestmark = [
    pytest.mark.gpu_suite,
    pytest.mark.uses_nccl,
    pytest.mark.skipif(
        0 < transports.GPUS < transports.MEMBERS_MAX,
        reason="with so few GPUs the suite lets all ranks share them",
    ),
]

BRIEF = {"REGROUP_JOIN_TIMEOUT": "200ms"}  # which cuts short the wait for a holder to be found dead


def obstacles(job):
    return [spare.get("obstacle") for spare in job.group()["spares"]]


def refusal(worker):
    answer = worker.joined if worker.joined["error"] else worker.do("begin", None)
    assert answer["result"] == "REGROUP_INVALID", answer
    return answer["error"]


def take_over(job, spare, steps):
    job.do(f"run {steps}")
    spare.answer()
    job.wait_for_place(spare)
    return job.finish(steps + 1)


def test_a_newcomer_on_a_held_gpu_is_told_whose_it_is_and_disturbs_nobody(lab, daemon):
    job = Trainer(lab, daemon, 2, "p2p", REGROUP_MAX_SIZE=3)
    job.do("run 1")
    error = refusal(job.enrol(None, WORKER_DEVICE=1, **BRIEF))
    assert "its GPU 0000:" in error and f"on node-a is held by member 1 (pid {job[1].pid})" in error
    assert {step["epoch"] for step in job.finish(2)} == {1}


def test_a_spare_waits_on_a_members_gpu_says_so_and_replaces_that_member(lab, daemon):
    job = Trainer(lab, daemon, 3, "p2p")
    job.do("run 1")
    other, spare = (job.add_spare("run 3", WORKER_DEVICE=device) for device in (0, 1))
    assert ["held by member 0" in obstacles(job)[0], "held by member 1" in obstacles(job)[1]] == [True] * 2
    assert f"pid {spare.pid}: its GPU" in daemon.output("status")
    wait_until(lambda: f"pid {spare.pid}) has to wait: its GPU" in daemon.log(), "the log says why")
    job.kill(1)
    assert take_over(job, spare, 3)[-1]["epoch"] == 2
    other.answer("ENDED")
    assert daemon.log().count("has to wait") == 2


def test_a_spare_is_sent_away_once_there_is_a_vacancy_that_it_cannot_fill(lab, daemon):
    job = Trainer(lab, daemon, 3, "p2p")
    job.do("run 1")
    spare = job.add_spare("run 3", WORKER_DEVICE=0, **BRIEF)
    job.kill(1)
    job.do("run 2")
    assert "held by member 0" in spare.answer("INVALID")["error"]
    assert job.finish(3)[-1]["members"] == [0, 2]


def test_of_two_spares_on_one_gpu_only_the_first_gets_in(lab, daemon):
    job = Trainer(lab, daemon, 1, "p2p", REGROUP_MAX_SIZE=3)
    job.do("begin")  # so that both come at the same boundary
    first, second = (job.add_spare("run 2", WORKER_DEVICE=1, **BRIEF) for _ in range(2))
    job.do("reduce")
    job.do("commit")
    assert "held by member 1" in second.answer("INVALID")["error"]
    assert take_over(job, first, 2)[-1]["members"] == [0, 1]


def test_two_spares_on_one_gpu_do_not_wait_for_each_other_to_make_a_unit(lab, daemon):
    job = Trainer(lab, daemon, 2, "p2p", REGROUP_UNIT=2, REGROUP_MAX_SIZE=4)
    transports.require("p2p", 3)
    job.do("run 1")
    first = job.add_spare("run 2", WORKER_DEVICE=2)
    error = refusal(job.enrol(None, WORKER_DEVICE=2, **BRIEF))
    assert f"held by an earlier spare (pid {first.pid})" in error
    assert job.finish(2)[-1]["epoch"] == 1


def test_a_replacement_may_come_before_the_holder_is_found_frozen(lab):
    job = Trainer(lab, lab.daemon(silence_timeout="4s"), 2, "p2p", REGROUP_MAX_SIZE=3)
    job.do("run 1")
    spare = job.add_spare("run 2", WORKER_DEVICE=1)
    job[1].freeze()
    job.forget(1)
    assert take_over(job, spare, 2)[-1]["members"] == [0, 2]


def test_a_spare_takes_the_gpu_of_a_member_that_is_evicted(lab, daemon):
    job = Trainer(lab, daemon, 2, "p2p", REGROUP_MIN_SIZE=2)
    job.do("run 1")
    spare = job.add_spare("run 2", WORKER_DEVICE=1)
    daemon.output("evict", "job", 1)
    job[1].do("run 2", "DRAINED")
    job.forget(1)
    assert take_over(job, spare, 2)[-1]["members"] == [0, 2]


def test_a_spare_does_not_wait_for_an_eviction_that_cannot_be_carried_out(lab, daemon):
    job = Trainer(lab, daemon, 2, "p2p", REGROUP_MIN_SIZE=1)
    job.do("run 1")
    job.wait_in_collective_for(1)  # which holds the eviction up until its member is the last
    daemon.output("evict", "job", 0)
    job.kill(1)
    job.expect_interruption()
    job.do("run 2")
    assert "held by member 0" in refusal(job.enrol(None, WORKER_DEVICE=0, **BRIEF))


def test_a_restarted_daemon_knows_the_gpus_of_founders_and_newcomers(lab, daemon):
    job = Trainer(lab, daemon, 1, "p2p", REGROUP_MAX_SIZE=3)
    transports.require("p2p", 2)
    job.do("run 1")
    job.admit(2)
    daemon.kill()
    job.daemon = lab.daemon(socket=daemon.socket)
    for device in (0, 1):
        assert f"held by member {device}" in refusal(job.enrol(None, WORKER_DEVICE=device, **BRIEF))
    assert job.finish(3)[-1]["epoch"] == 2


def test_a_new_coordinator_keeps_a_spare_off_a_held_gpu(lab):
    cluster = Cluster(lab, PATIENT, plain=1)
    coordinator, *_, node = cluster.by_role()
    options = {"WORKER_PROTECT": 100, "NCCL_SOCKET_IFNAME": INTERFACE}
    job = ClusterJob(cluster, [node, node], "p2p", REGROUP_MIN_SIZE=1, **options)
    job.do("run 1")
    options.update(REGROUP_NEWCOMER=1, REGROUP_JOIN_TIMEOUT="2s", popen={"preexec_fn": node.host.enter})
    spare = Worker(lab, node.socket, 0, None, "p2p", **options)
    spare.do("join")
    spare.send("run 2")
    wait_until(lambda: node.daemon.groups()["job"]["spares"], "the spare is ready")
    coordinator.kill_daemon()
    job.kill(1)
    job.do("run 2")
    assert f"on {node.name} is held by member 0" in spare.answer("INVALID")["error"]
    assert job.finish(3)[-1]["members"] == [0]


def test_members_with_hosts_of_their_own_share_a_gpu(lab, daemon):
    job = Trainer(lab, daemon, 2, "socket", REGROUP_MAX_SIZE=3, WORKER_DEVICE=0)
    job.do("run 1")
    assert "held by member 1" in refusal(job.enrol(None, NCCL_HOSTID="host1", **BRIEF))
    job.admit(2)
    assert job.finish(3)[-1]["members"] == [0, 1, 2]


@pytest.mark.parametrize("both", [True, False])
def test_nccls_own_sharing_counts_only_if_both_allow_it(lab, daemon, both):
    transports.require("p2p", 1)
    if transports.nccl_version() < (2, 30, 3):
        pytest.skip("NCCL lets ranks share a GPU from 2.30.3")
    sharing = {"NCCL_MAX_CTAS": 2, "NCCL_NVLS_ENABLE": 0, "NCCL_MNNVL_ENABLE": 0, "WORKER_DEVICE": 0}
    job = Trainer(lab, daemon, 1, "p2p", NCCL_MULTI_RANK_GPU_ENABLE=1, **sharing)
    job.do("run 1")
    job.add_spare("run 2", NCCL_MULTI_RANK_GPU_ENABLE=int(both))
    assert (obstacles(job) == [None]) == both
