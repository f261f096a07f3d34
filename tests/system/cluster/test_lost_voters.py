"""With replace_voters_after, voters are lost one after another, and come back with empty folders."""

import shutil

import pytest
from harness.cluster import HASTY, PORT, Cluster, ClusterJob
from harness.processes import wait_until

pytestmark = [pytest.mark.slow]


def start_cluster(lab, voters, others):
    """As in a job's own cluster, every node can be a voter, and listens on all its addresses."""
    settings = {**HASTY, "replace_voters_after": "500ms"}
    return Cluster(lab, settings, voters=voters, plain=others, all_listen_at=f"0.0.0.0:{PORT}")


def wait_for_voters(cluster, *nodes):
    names = {node.name for node in nodes}
    wait_until(lambda: cluster.names("voter") == names, f"the voters are {sorted(names)}")


class Promotions:
    """The log tells of each new voter, even if it has the name of the one that it replaces."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.seen = set()

    def wait_for_next(self):
        def fresh():
            lines = (line for node in self.cluster.nodes for line in node.daemon.log().splitlines())
            return {line for line in lines if "making node" in line} - self.seen

        self.seen |= wait_until(fresh, "a node has been made a voter")
        self.cluster.by_role()  # so the coordinator has sent that out


def lose(cluster, node):
    node.kill_daemon()
    shutil.rmtree(node.state_dir)
    if cluster.witness is node:
        cluster.witness = cluster.nodes[0]


def test_a_job_outlives_most_of_its_first_voters(lab):
    cluster = start_cluster(lab, voters=5, others=3)
    promotions = Promotions(cluster)
    job = ClusterJob(cluster, cluster.nodes, REGROUP_MIN_SIZE=1)
    for turn, lost in enumerate([0, 1, 3], start=1):
        job.power_off(cluster.nodes[lost])
        job.do(f"run {2 * turn}")
        promotions.wait_for_next()
    wait_for_voters(cluster, *(cluster.nodes[i] for i in (2, 4, 5, 6, 7)))
    job.finish(8)
    assert job.exclusions() == [(0, "node_lost"), (1, "node_lost"), (3, "node_lost")]


def test_the_first_voters_are_all_replaced_and_come_back_to_the_same_cluster(lab):
    cluster = start_cluster(lab, voters=3, others=4)
    promotions = Promotions(cluster)
    drained, *successors = cluster.plain
    ClusterJob(cluster, successors, name="before").finish(1)
    cluster.witness.daemon.output("drain", drained.name)
    for node in cluster.founders:
        lose(cluster, node)
        promotions.wait_for_next()
    wait_for_voters(cluster, *successors)

    for node in reversed(cluster.founders):  # the first of these can dial nobody
        node.start()
        cluster.wait_until_up(node)
    ClusterJob(cluster, cluster.founders, name="between").finish(1)

    for node in successors:
        lose(cluster, node)
        promotions.wait_for_next()
    wait_for_voters(cluster, *cluster.founders)
    ClusterJob(cluster, cluster.founders, name="after").finish(1)
    assert [event["group"] for event in cluster.events("formed")] == ["before", "between", "after"]


def test_a_node_that_cannot_copy_the_log_is_not_counted_as_a_voter(lab):
    cluster = start_cluster(lab, voters=3, others=1)
    _, lost, _, successor = cluster.by_role()
    successor.host.drop(f"tcp dport {PORT}")
    lose(cluster, lost)

    def is_passed_over():
        assert successor.name not in cluster.names("voter")
        return any("does not answer at the address" in node.daemon.log() for node in cluster.founders)

    wait_until(is_passed_over, "the successor is passed over")


def test_three_nodes_shrink_to_one_and_grow_back(lab):
    cluster = start_cluster(lab, voters=3, others=0)
    first, second, third = cluster.nodes
    cluster.witness = first
    job = ClusterJob(cluster, cluster.nodes, REGROUP_MIN_SIZE=1)
    job.power_off(third)
    job.do("run 2")
    wait_for_voters(cluster, first)
    job.power_off(second)
    job.finish(4)

    cluster.network.heal()
    for node in (second, third):
        shutil.rmtree(node.state_dir)
        node.start()
    wait_until(lambda: first.daemon.log().count("making node") == 2, "both vote again")
    ClusterJob(cluster, cluster.nodes, name="second").finish(1)
    cluster.witness = third
    first.kill_daemon()
    ClusterJob(cluster, [second, third], name="third").finish(1)
    assert len(cluster.events("formed")) == 3
