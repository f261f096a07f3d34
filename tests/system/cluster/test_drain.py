"""Draining nodes and evicting members, with real daemons."""

import json

from harness.cluster import HASTY, PATIENT, Cluster, ClusterJob
from harness.job import Job, Worker
from harness.processes import BIN, wait_until


def blockers(daemon, node, *options):
    done = daemon.cli("drain", node, "--wait", "--json", *options)
    answer = json.loads(done.stdout)
    assert answer["safe"] == (done.returncode == 0) == (answer["blockers"] == []), done
    return answer["blockers"]


def start_waiting(lab, daemon, node, awaited):
    waiter = lab.spawn([BIN / "regroup", "drain", node, "--wait"], REGROUP_SOCKET=daemon.socket)
    wait_until(lambda: f"waiting: {awaited}" in waiter.log(), "the drain says what it waits for")
    return waiter


def spare_on(node):
    spare = node.start_newcomer()
    spare.send("join", "begin")
    return spare


def test_a_drain_waits_for_the_boundary_and_repeats_no_step(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    stays, goes = cluster.nodes
    job = ClusterJob(cluster, [stays, goes, stays])
    job.do("run 2")
    job.do("begin")
    waiter = start_waiting(lab, stays.daemon, goes.name, "group job of user")
    assert [member["leaving"] for member in stays.daemon.groups()["job"]["members"]] == [False, True, False]
    late = stays.daemon.cli("drain", goes.name, "--wait", "--timeout", "50ms")
    assert late.returncode == 1 and "after 50ms, n1 is not yet safe" in late.stderr
    assert "has 1 member there" in late.stderr

    job.do("reduce")
    job.do("commit")  # not interrupted
    job.send("begin")
    job[1].answer("DRAINED")
    job.forget(1)
    job.answers()
    assert (waiter.line(), waiter.wait()) == ("n1 is drained, and safe to take down.", 0)
    goes.kill_daemon()
    job.do("reduce")
    job.do("commit")
    assert [step["members"] for step in job.finish(5)] == [[0, 1, 2]] * 3 + [[0, 2]] * 2
    cluster.witness = stays
    assert [(event["member"], event["rule"]) for event in cluster.events("removed")] == [(1, "drained")]
    assert job.exclusions() == []


def test_a_group_at_min_size_lets_the_node_go_and_waits_for_a_spare(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    stays, goes = cluster.nodes
    job = ClusterJob(cluster, [goes, stays], REGROUP_MIN_SIZE=2, REGROUP_STATELESS=1)
    job.do("run 1")
    useless = spare_on(goes)
    useless.answer()
    wait_until(lambda: stays.daemon.groups()["job"]["spares"], "the spare is enrolled")
    assert blockers(stays.daemon, goes.name) == []
    useless.answer("DRAINED")
    job.send("begin")
    job[0].answer("DRAINED")
    assert stays.daemon.groups()["job"]["awaits_newcomers"]

    spare = spare_on(stays)
    spare.answer()
    spare.answer()
    job[1].answer()
    assert [member["id"] for member in stays.daemon.groups()["job"]["members"]] == [2, 1]


def test_a_group_that_takes_no_newcomers_blocks_the_drain(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    stays, goes = cluster.nodes
    job = ClusterJob(cluster, [stays, goes], REGROUP_MIN_SIZE=2)
    job.do("run 1")
    assert any("min_size" in blocker for blocker in blockers(stays.daemon, goes.name))
    job.finish(3)


def test_a_drained_node_admits_nobody_even_after_a_restart(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    voter, drained = cluster.nodes
    job = ClusterJob(cluster, [voter], REGROUP_MAX_SIZE=2, REGROUP_STATELESS=1)
    job.do("run 1")
    voter.daemon.output("drain", drained.name, "--reason", "new fans")
    for node in cluster.nodes:
        node.kill_daemon()
        node.start()
    cluster.wait_until_up(*cluster.nodes)
    assert cluster.listing()[drained.name]["drain"]["reason"] == "new fans"
    assert blockers(voter.daemon, drained.name) == []
    assert " ago: new fans\n" in voter.daemon.output("nodes")

    founder = Worker(lab, drained.socket, 0, 1, name="other", popen={"preexec_fn": drained.host.enter})
    assert "node n1 is drained (new fans)" in founder.do("join", "DRAINED")["error"]
    spare_on(drained).answer("DRAINED")
    assert voter.daemon.output("undrain", drained.name) == "n1 takes members again.\n"
    assert cluster.listing()[drained.name]["drain"] is None
    founder.do("join")


def test_the_quorum_must_be_safe_without_the_node(lab):
    cluster = Cluster(lab, HASTY, voters=3, plain=0)
    first, second, third = cluster.by_role()
    cluster.witness, daemon = first, first.daemon
    assert blockers(daemon, second.name) == []
    needs = f"the quorum needs 2 of 3 voters, and without {third.name} it has 1; {second.name} is"
    assert blockers(daemon, third.name) == [f"{needs} drained"]
    daemon.output("undrain", second.name)
    assert blockers(daemon, third.name) == []
    second.kill_daemon()
    wait_until(lambda: second.name in cluster.names("state", "lost"), "it is lost")
    assert blockers(daemon, third.name) == [f"{needs} lost"]


def test_a_voter_that_is_restarting_is_waited_for(lab):
    cluster = Cluster(lab, PATIENT, voters=3, plain=0)
    first, second, third = cluster.by_role()
    second.kill_daemon()
    waiter = start_waiting(lab, first.daemon, third.name, "the quorum needs")
    assert f"{second.name} is down" in waiter.log()
    second.start()
    assert waiter.wait() == 0


def test_the_only_voter_of_a_cluster_is_needed(lab):
    voter, _ = Cluster(lab, PATIENT, voters=1, plain=1).nodes
    assert blockers(voter.daemon, "n0") == ["the quorum needs 1 of 1 voters, and without n0 it has 0"]


def test_a_daemon_with_no_peers(lab, daemon):
    for command in ("drain", "undrain"):
        unknown = daemon.cli(command, "node-b")
        assert unknown.returncode == 1 and "the cluster has no node node-b" in unknown.stderr
    job = Job(lab, daemon, 1)
    job.do("run 1")
    refused = daemon.cli("drain", "node-a", "--wait")
    assert refused.returncode == 1 and "node-a is not safe to take down:" in refused.stderr
    job.finish(3)
    wait_until(lambda: not daemon.groups(), "the group is over")
    assert blockers(daemon, "node-a") == []


def test_evict_now_interrupts_the_step(lab, daemon):
    job = Job(lab, daemon, 2)
    for words, complaint in [(["other", 0], "other"), (["job", 2], "member 2")]:
        refused = daemon.cli("evict", *words)
        assert refused.returncode == 1 and complaint in refused.stderr
    job.wait_in_collective_for(1)
    answer = json.loads(daemon.output("evict", "job", 1, "--now", "--json"))
    assert answer == {"group": "job", "member": 1, "now": True}
    job.forget(1)
    job.expect_interruption()
    job[1].do("commit", None)  # it may see its fence before the view
    job[1].do("begin", "DRAINED")
    job.finish(2)
    assert "removed at step 0: evicted" in daemon.output("events")


def test_a_forming_group_is_waited_for_until_the_node_is_undrained(lab, daemon):
    Worker(lab, daemon.socket, 0, 2).send("join")
    wait_until(daemon.groups, "the founder has arrived")
    waiter = start_waiting(lab, daemon, "node-a", "group job of user")
    assert "is forming, with a founder there" in waiter.log()
    daemon.output("undrain", "node-a")
    assert waiter.wait() == 1 and "node-a has been undrained" in waiter.log()


def test_a_wait_outlasts_the_daemon(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    stays, goes = cluster.nodes
    job = ClusterJob(cluster, [stays, goes])
    job.do("begin")
    waiter = start_waiting(lab, stays.daemon, goes.name, "group job of user")
    stays.kill_daemon()
    wait_until(lambda: waiter.log().count("waiting: ") > 1, "it misses the daemon")
    stays.start()
    job.do("reduce")
    job.do("commit")
    job.send("begin")
    job[1].answer("DRAINED")
    assert waiter.wait() == 0
