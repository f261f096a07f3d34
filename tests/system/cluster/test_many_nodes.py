"""Real voters with the benchmark's stand-in nodes."""

from harness.fleet import BareFleet, Fleet
from harness.processes import wait_until

NODES = 81  # enough for a compact view, and for a tree of 9 branches that outlasts the loss of a rack


def test_many_nodes_come_through_a_fault_a_failover_and_the_loss_of_a_rack(lab):
    fleet = Fleet(lab, NODES, silence_timeout="4s")
    assert fleet.do("vote")["vote_messages"] >= 2 * NODES
    wait_until(
        lambda: fleet.set_up_tree()["vote_messages"] == 3 * 9, "a vote takes three messages for each branch"
    )
    assert fleet.do("fault", 5)["departed"] == 1
    before = fleet.do("vote")
    after = fleet.fail_over()
    assert after["term"] > before["term"] and after["epoch"] == 2
    fleet.set_up_tree()
    assert fleet.do("rack", 4, 4)["falsely_departed"] == 0
    fleet.do("vote")
    members = fleet.coordinator().groups()["scale"]["members"]
    assert {member["id"] for member in members} == set(range(8 * NODES)) - set(range(32, 64))


def test_the_bare_servers_do_the_same_rounds(lab):
    fleet = BareFleet(lab, NODES)
    for epoch in (2, 3):
        fleet.do("vote")
        assert fleet.do("fault", 5)["epoch"] == epoch
    assert (lab.folder / "0.records").stat().st_size == 3 * 256
