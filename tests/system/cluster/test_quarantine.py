"""A real node that keeps freezing. unit/test_quarantine.c has the rule's cases."""

import json
import os
import time
import urllib.request

import pytest
from harness.job import Job, Worker
from harness.peers import Network, await_up
from harness.ports import reserve_port
from harness.processes import PATIENCE, wait_until
from harness.users import Stranger

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a second user")

ROOM = {"REGROUP_STATELESS": 1, "REGROUP_MIN_SIZE": 1}


def quarantine_of(user, name):
    nodes = json.loads(user.cli("nodes", "--json").stdout)["nodes"]
    return next(node["quarantine"] for node in nodes if node["name"] == name)


def lose_until_quarantined(lab, voter, bad):
    """A loss does not count if the machine held up another daemon at the same time."""
    for attempt in range(10):
        await_up(voter, "abc")
        name = f"victim{attempt}"
        job = Job(lab, voter, 2, name=name, each={1: {"REGROUP_SOCKET": bad.socket}}, **ROOM)
        job.do("run 1")
        whole = Job(lab, bad, 1, name="whole")
        whole.kill(0)
        wait_until(lambda: "whole" not in voter.groups(), "that group has failed")
        bad.freeze()
        job.forget(1)
        job.do("run 2")
        bad.thaw()
        watch_is_over = time.monotonic() + 6
        wait_until(
            lambda until=watch_is_over: quarantine_of(voter, "c") or time.monotonic() > until, "it is judged"
        )
        if quarantine_of(voter, "c"):
            return job, name
    pytest.fail("the node was never quarantined")


def test_a_node_that_keeps_failing_takes_no_new_job_until_it_is_undrained(lab):
    address = f"127.0.0.1:{reserve_port()}"
    settings = ["quarantine_after=1", "restart_grace=2s", f"metrics_listen={address}"]
    network = Network(lab)
    voter = network.start("a", arguments=[word for each in settings for word in ("--set", each)])
    network.start("b")
    bad = network.start("c", arguments=["--set", "labels=rack=r7"])
    job, name = lose_until_quarantined(lab, voter, bad)
    await_up(voter, "abc")

    quarantine = quarantine_of(voter, "c")
    assert (quarantine["everybody"], quarantine["users"]) == (False, ["root"])
    assert [(each["rule"], each["users"]) for each in quarantine["failures"]] == [("node_lost", ["root"])]
    text = voter.output("nodes")
    assert "  c (rack=r7), " in text and "node_lost, with members of root" in text
    assert "quarantined: 1 node, c" in voter.cli("doctor").stdout
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics", timeout=PATIENCE
    ) as response:
        metrics = response.read().decode()
    assert 'regroup_quarantine_failures{node="c",rule="node_lost",bars="some"} 1\n' in metrics
    assert "\nregroup_quarantined_nodes 1\n" in metrics

    # This job is between two starts.
    Job(lab, bad, 1, name="whole").finish(1)
    refused = Worker(lab, bad.socket, 0, 1, name="new").do("join", None)
    assert "node c is quarantined" in refused["error"]
    stranger = Stranger(lab, bad)
    Job(lab, bad, 1, name="new", **stranger.worker_options).finish(1)
    assert "root" not in stranger.cli("nodes").stdout + stranger.cli("nodes", "--json").stdout
    assert quarantine_of(stranger, "c")["failures"]

    newcomer = Worker(lab, bad.socket, None, None, name=name, REGROUP_NEWCOMER=1, REGROUP_STATELESS=1)
    newcomer.send("join", "begin")
    (spare,) = wait_until(lambda: voter.groups()[name]["spares"], "the newcomer waits")
    assert "quarantined" in spare["obstacle"]
    job.do("run 4")
    assert voter.groups()[name]["size"] == 1

    voter.output("undrain", "c")
    assert quarantine_of(voter, "c") is None
    job.send(f"run {1 << 40}")
    wait_until(lambda: voter.events("joined"), "the newcomer is admitted")
    Job(lab, bad, 1, name="new").finish(1)
