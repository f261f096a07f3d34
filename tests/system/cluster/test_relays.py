"""Real daemons that vote through a relay, in a group that a low relay_from makes large."""

import re
import sys

import pytest
from harness.cluster import PATIENT, Cluster, ClusterJob
from harness.processes import wait_until

pytestmark = pytest.mark.threads

THROUGH = "voting through the relay at "
ENDED = "voting directly"
CALL_WITHOUT_THE_KEY = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as link:
    link.sendall(b"hello")
    assert link.recv(1) == b""
"""


def relay_address(node):
    """Of the relay that the node votes through, by its log; or None."""
    last = re.findall(r"voting (?:through|directly).*", node.daemon.log())[-1:]
    return last[0].removeprefix(THROUGH) if last and last[0].startswith(THROUGH) else None


def wait_for_tree(nodes):
    """Returns the relay, its port and its leaves."""

    def find():
        for relay in nodes:
            leaves = [node for node in nodes if node is not relay]
            addresses = {relay_address(leaf) or "" for leaf in leaves}
            host, _, port = min(addresses).rpartition(":")
            if len(addresses) == 1 and host == relay.host.address:
                return relay, port, leaves
        return None

    return wait_until(find, "all vote through one relay")


def test_a_job_goes_on_when_its_relay_is_killed(lab):
    cluster = Cluster(lab, {**PATIENT, "relay_from": 3}, voters=1, plain=4)
    job = ClusterJob(cluster, cluster.plain, REGROUP_MIN_SIZE=1, WORKER_JITTER_US=10000)
    job.run_freely()
    relay, port, leaves = wait_for_tree(cluster.plain)
    job.wait_for_progress()

    leaves[0].host.run(sys.executable, "-c", CALL_WITHOUT_THE_KEY, relay.host.address, port)
    wait_until(lambda: "refused a connection" in relay.daemon.log(), "the relay logs the stranger")

    ends = [(leaf, leaf.daemon.log().count(ENDED)) for leaf in leaves]
    relay.kill_daemon()
    wait_until(
        lambda: all(leaf.daemon.log().count(ENDED) > count for leaf, count in ends), "the leaves go direct"
    )
    relay.start()
    job.wait_for_progress()

    successor, _, _ = wait_for_tree(cluster.plain)
    job.wait_for_progress()
    (member,) = job.members_on(successor)
    job.kill(member)
    job.wait_for_progress()
    history = job.finish_free_run()
    assert job.exclusions() == [(member, "died")]
    assert {step["epoch"] for step in history} == {1, 2}
