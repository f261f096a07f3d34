"""Buddies on several nodes, through losses and drains of whole nodes."""

import pytest
from harness.buddies import BuddyJob
from harness.cluster import HASTY, PATIENT, Cluster
from harness.processes import BIN, wait_until

FOR_EVER = 1 << 40


def start(lab, settings, nodes, layout, **env):
    """Gives the job and the nodes, of which the first is the only voter."""
    cluster = Cluster(lab, settings, voters=1, plain=nodes - 1)
    job = BuddyJob(lab, cluster.nodes[0].daemon, [cluster.nodes[index] for index in layout], **env)
    job.do("run 2")
    return job, cluster.nodes


def crash(job, node):
    node.kill_daemon()
    job.kill(*job.on(node))


def pairs_of_nodes(job):
    members = job.group()["members"]
    return {(member["node"], members[member["buddy"]]["node"]) for member in members}


def start_drain(lab, job, node):
    return lab.spawn([BIN / "regroup", "drain", node.name, "--wait"], REGROUP_SOCKET=job.witness.socket)


def test_a_lost_node_is_replaced_by_spares_elsewhere(lab):
    job, nodes = start(lab, HASTY, 5, [0, 0, 1, 1, 2, 2, 3, 3], REGROUP_MIN_SIZE=8)
    assert pairs_of_nodes(job) == {("n0", "n2"), ("n2", "n0"), ("n1", "n3"), ("n3", "n1")}
    spares = [job.add(nodes[4], "run 4") for _ in range(2)]
    crash(job, nodes[1])
    answers = job.run_with(4, spares)
    assert answers[0]["buddies"] == [4, 5, 6, 7, 0, 1, 2, 3]
    assert pairs_of_nodes(job) == {("n0", "n2"), ("n2", "n0"), ("n4", "n3"), ("n3", "n4")}
    job.end()


def test_the_loss_of_a_node_with_its_buddies_is_named(lab):
    job, nodes = start(lab, HASTY, 4, [0, 1, 2, 3], REGROUP_MIN_SIZE=4, REGROUP_REBUILD_TIMEOUT="10min")
    job.kill(*job.on(nodes[1], nodes[3]))
    assert job.wait_for_failure() == (
        "the state of rank 1 is lost: member 1 on n1 had it, and its copy is gone with member 3 on n3; "
        "so is that of 1 more rank"
    )


def test_nodes_that_vanish_with_the_last_copies_are_waited_for_until_rebuild_timeout(lab):
    job, nodes = start(lab, HASTY, 4, [0, 1, 2, 3], REGROUP_REBUILD_TIMEOUT="3s")
    for node in nodes[1], nodes[3]:
        node.daemon.freeze()
    wait_until(lambda: job.group()["state"] == "waiting", "the group waits")
    assert "the state of rank 1 is lost" in job.wait_for_failure()


def test_a_node_and_then_its_buddies_node_are_drained_with_a_smaller_min_size(lab):
    job, nodes = start(lab, PATIENT, 4, [0, 0, 1, 1, 2, 2, 3, 3], REGROUP_MIN_SIZE=2)
    assert start_drain(lab, job, nodes[1]).wait() == 0
    second = start_drain(lab, job, nodes[3])
    waits_for = "has 2 members there until a sync has given the last copy of some state to other members"
    wait_until(lambda: waits_for in second.log(), "the drain says what it waits for")
    assert job.run_until_gone(*job.on(nodes[1], nodes[3]))[0]["buddies"] == [2, 3, 0, 1]
    assert second.wait() == 0
    job.end()


@pytest.mark.parametrize("layout", [[1, 1, 2, 2], [1, 1, 1, 1]])
def test_every_node_of_a_job_is_drained_onto_spares(lab, layout):
    """In the second layout, the one node has each rank and its buddy."""
    job, nodes = start(lab, PATIENT, 4, layout, REGROUP_MIN_SIZE=4)
    for index in 0, 0, 3, 3:
        job.add(nodes[index], f"run {FOR_EVER}")
    waiters = [start_drain(lab, job, nodes[index]) for index in sorted(set(layout))]
    wait_until(lambda: any("until a sync" in waiter.log() for waiter in waiters), "the second stage waits")

    job.send(f"run {FOR_EVER}")
    assert [waiter.wait() for waiter in waiters] == [0] * len(waiters)
    step = job.group()["step"]
    wait_until(lambda: job.group()["step"] > step + 2, "the spares go on alone")
    assert pairs_of_nodes(job) == {("n0", "n3"), ("n3", "n0")}
    assert not job.witness.events("excluded")


def test_a_drain_that_nobody_can_take_over_from_is_refused(lab):
    job, nodes = start(lab, PATIENT, 2, [1, 1, 1], REGROUP_MIN_SIZE=1)
    waiter = start_drain(lab, job, nodes[1])
    assert waiter.wait() == 1 and "no member that holds the state would be left" in waiter.log()
    assert len(job.run_with(3)) == 3


def test_status_marks_the_buddies_that_a_crowded_node_keeps(lab):
    job, _ = start(lab, PATIENT, 2, [0, 0, 0, 1])
    crowded = [member["rank"] for member in job.group()["members"] if member["buddy_on_same_node"]]
    assert crowded == [0, 1]
    assert "    on the same node: 0-1 (" in job.witness.output("status")


def test_the_record_of_the_holders_outlasts_a_restart_of_every_voter(lab):
    cluster = Cluster(lab, PATIENT, voters=3, plain=1)
    job = BuddyJob(lab, cluster.witness.daemon, cluster.nodes, REGROUP_MIN_SIZE=4)
    job.do("run 2")
    job.kill(job[1])
    job.wait_for_size(3)
    for voter in cluster.founders:
        voter.kill_daemon()
    for voter in cluster.founders:
        voter.start()
    cluster.wait_until_up(*cluster.nodes)
    assert [member["last_copies"] for member in job.group()["members"]] == [[], [], [1, 3]]
    job.run_with(4, [job.add(cluster.nodes[1], "run 4")])
    job.end()
