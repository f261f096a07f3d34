"""Every node reaches the coordinator, and some cannot reach each other. The job's own timeouts are the
default ones, which last minutes."""

import pytest
from harness import transports
from harness.cluster import Cluster, ClusterJob
from harness.processes import wait_until

pytestmark = [pytest.mark.uses_nccl, pytest.mark.slow]

SETTINGS = {"silence_timeout": "2s"}
REFUSE = "meta l4proto tcp reject with tcp reset"
NEW_CONNECTIONS = "tcp flags syn / syn,ack"


def start(lab, size, transport="tcp", spare_nodes=0, **options):
    transports.require(transport, size)
    cluster = Cluster(lab, SETTINGS, voters=1, plain=size + spare_nodes)
    cluster.witness = cluster.founders[0]
    job = ClusterJob(cluster, cluster.plain[:size], transport, **{"REGROUP_MIN_SIZE": 1, **options})
    job.run_freely()
    return cluster, job


def deafen(node, *others, verdict="drop"):
    for other in others:
        node.host.drop(f"ip saddr {other.host.address}", verdict)


def finish_without(job, *members):
    wait_until(job.exclusions, "somebody is excluded")
    job.forget(*members)
    job.wait_for_progress()
    job.finish_free_run()
    assert job.exclusions() == [(member, "unreachable") for member in members]


def newcomer_on(node):
    newcomer = node.start_newcomer()
    newcomer.send("join", f"run {1 << 40}")
    return newcomer


@pytest.mark.parametrize(
    "transport, ways",
    [("tcp", "both"), ("tcp", "one"), ("tcp", "refused"), ("socket", "both"), ("socket", "one")],
)
def test_a_cut_link_costs_one_of_its_nodes(lab, transport, ways):
    cluster, job = start(lab, 4, transport)
    first, last = job.nodes[0], job.nodes[3]
    deafen(first, last, verdict=REFUSE if ways == "refused" else "drop")
    if ways == "both":
        deafen(last, first)
    finish_without(job, 3)
    why = " ".join(cluster.witness.daemon.cli("why", "job", "3").stdout.split())
    assert "rule: unreachable" in why and f"no connection passed between {last.name} and {first.name}" in why


def test_a_node_that_misses_all_others_goes_alone(lab):
    _, job = start(lab, 4)
    deafen(job.nodes[0], *job.nodes[1:])
    finish_without(job, 0)


def test_two_nodes_become_one(lab):
    _, job = start(lab, 2)
    ends = [node.host for node in job.nodes]
    wait_until(
        lambda: any(":" in end.run("ss", "-Htn", "state", "time-wait") for end in ends), "they have probed"
    )
    deafen(*job.nodes)
    finish_without(job, 1)


@pytest.mark.parametrize("blocked", ["", NEW_CONNECTIONS], ids=["cut", "firewall"])
def test_a_newcomer_that_a_member_cannot_reach_costs_only_itself(lab, blocked):
    cluster, job = start(lab, 3, spare_nodes=1, REGROUP_MAX_SIZE=4, REGROUP_STATELESS=1)
    outside = cluster.plain[3]
    verdict = REFUSE if blocked else "drop"  # rank 0 is the hub of the TCP backend
    job.nodes[0].host.drop(f"ip saddr {outside.host.address} {blocked}", verdict)
    newcomer_on(outside)
    wait_until(job.exclusions, "the newcomer is excluded")
    job.wait_for_progress()

    newcomer_on(outside)
    (spare,) = wait_until(lambda: cluster.witness.daemon.groups()["job"]["spares"], "the next one is a spare")
    assert "its node was excluded as unreachable" in str(spare)
    job.wait_for_progress()
    assert job.exclusions() == [(3, "unreachable")] and len(cluster.events("joined")) == 1


def test_a_group_that_can_spare_nobody_names_the_link_and_outlasts_the_cut(lab):
    cluster, job = start(lab, 3, REGROUP_MIN_SIZE=3, REGROUP_STATELESS=1)
    deafen(job.nodes[0], job.nodes[2])
    wait_until(
        lambda: any("between n1 and n3" in event["detail"] for event in cluster.events("waiting")),
        "an event names the link",
    )
    job.nodes[0].host.drop_nothing()
    job.wait_for_progress()
    job.finish_free_run()
    assert job.exclusions() == []


def test_firewalls_that_the_members_get_by_with_are_no_cut(lab):
    """The members dial only rank 0, which is cut from one of them so that they wait."""
    _, job = start(lab, 5)
    for node in job.nodes[1:3]:
        node.host.drop(NEW_CONNECTIONS, REFUSE)
    deafen(job.nodes[0], job.nodes[4])
    finish_without(job, 4)


def test_a_drain_that_does_not_wait_ends_a_stall(lab):
    cluster = Cluster(lab, {"silence_timeout": "50s"}, voters=1, plain=1)
    stays, goes = cluster.nodes
    job = ClusterJob(cluster, [stays, goes, stays])
    job.do("run 2")
    job.wait_in_collective_for(1)
    done = stays.daemon.cli("drain", goes.name, "--now", "--wait")
    assert done.returncode == 0, done.stderr
    job.forget(1)
    job.expect_interruption()
    assert [step["members"] for step in job.finish(4)] == [[0, 1, 2]] * 2 + [[0, 2]] * 2
    assert [(event["member"], event["rule"]) for event in cluster.events("removed")] == [(1, "drained")]


def test_a_daemon_that_died_with_its_members_gets_no_grace(lab):
    cluster = Cluster(lab, {**SETTINGS, "restart_grace": "10min"}, voters=1, plain=2)
    cluster.witness = cluster.founders[0]
    job = ClusterJob(cluster, cluster.nodes)
    job.do("run 2")
    job.wait_in_collective_for(2)
    job.crash(cluster.nodes[2])
    job.expect_interruption()
    job.finish(4)
    (event,) = cluster.events("excluded")
    assert (event["member"], event["rule"], event["limit"]) == (2, "node_lost", "silence_timeout")
