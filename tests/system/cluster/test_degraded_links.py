"""Links that pass packets, but badly. The daemons have their default settings."""

import re

import pytest
from harness.cluster import Cluster, ClusterJob
from harness.processes import wait_until

pytestmark = pytest.mark.slow

ONE_IN_TEN = "numgen random mod 100 < 10"


def start(lab, voters):
    cluster = Cluster(lab, {}, voters=voters, plain=3)
    cluster.witness = cluster.plain[0]
    job = ClusterJob(cluster, cluster.plain, REGROUP_MIN_SIZE=1)
    job.run_freely()
    return cluster, job


def check_put_aside(cluster, job, fault):
    (event,) = wait_until(lambda: cluster.events("excluded"), "a member is excluded")
    node = job.nodes[2].name
    assert (event["member"], event["rule"]) == (2, "degraded") and re.search(fault, event["detail"])
    assert [name for name, each in cluster.listing().items() if each["degraded"]] == [node]
    assert re.search(f"\n  {node}: {fault}", cluster.witness.daemon.cli("nodes").stdout)
    job.forget(2)
    job.wait_for_progress()
    job.finish_free_run()


def test_a_flapping_node_is_put_aside(lab):
    cluster, job = start(lab, voters=1)
    with cluster.network.flapping(job.nodes[2].host):
        # While it is down it also loses packets, and either count may be the first to show the fault.
        check_put_aside(cluster, job, "its link (went down|lost)")


def test_a_node_that_loses_packets_is_put_aside(lab):
    cluster, job = start(lab, voters=1)
    job.nodes[2].host.drop(ONE_IN_TEN)
    check_put_aside(cluster, job, "its link lost")


def test_a_coordinator_that_loses_packets_hands_over(lab):
    cluster, job = start(lab, voters=3)
    lossy = cluster.by_role()[0]
    lossy.host.drop(ONE_IN_TEN)

    def has_handed_over():
        (leader,) = wait_until(lambda: cluster.names("coordinator"), "there is a coordinator")
        return leader != lossy.name

    wait_until(has_handed_over, "another voter leads")
    job.wait_for_progress()
    job.finish_free_run()
    assert job.exclusions() == []
