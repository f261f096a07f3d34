"""Transfers of host memory between members."""

import re
import signal
import socket
import struct
import subprocess

import pytest
from harness import round_workers
from harness.cluster import PATIENT, PORT, Cluster, ClusterJob
from harness.processes import PATIENCE, wait_until
from harness.round_workers import (
    LOCAL,
    check_flat,
    finish,
    next_round,
    recover_from_a_report,
    sockets_of,
    start_round,
    usage_of,
    wait_until_waiting,
)

pytestmark = [pytest.mark.threads]

LARGE = 24 << 20  # far more than two sockets hold
PENDING_MAX = 65536


@pytest.fixture(autouse=True)
def use_round_workers(monkeypatch):
    round_workers.use_round_workers(monkeypatch)


@pytest.fixture
def daemon(lab):
    return round_workers.start_daemon(lab)


def pass_around(job, size):
    """Starts a transfer from each member to the next."""
    count = len(job.alive)
    for rank, worker in enumerate(job.alive):
        worker.do(f"send {(rank + 1) % count} {size}")
    for rank, worker in enumerate(job.alive):
        worker.do(f"receive {(rank - 1) % count} {size}")


def whole_counts(answers):
    assert [answer["pending"] for answer in answers] == [0] * len(answers)
    return [answer["whole"] for answer in answers]


def tcp_sockets(worker, *selection):
    """The lines of ss about this member's sockets."""
    listed = subprocess.run(["ss", "-Htnp", *selection], capture_output=True, text=True, check=True).stdout
    return [line for line in listed.splitlines() if f"pid={worker.pid}," in line]


@pytest.mark.threads_sample
def test_members_that_all_send_first_get_everything_in_order(lab, daemon):
    job = start_round(lab, daemon, 3)
    for _ in range(2):
        for verb in ("send", "receive"):
            for worker in job.alive:
                for peer in set(job.ids()) - {worker.id}:
                    for sizes in ("0", f"{LARGE // 4}", "1 200", "0 2", "70001 3"):
                        worker.do(f"{verb} {peer} {sizes}")
        assert whole_counts(next_round(job)) == [2 * 207] * 3
    finish(job)


def test_a_group_that_never_transfers_has_no_socket_and_no_thread_for_it(lab, daemon):
    job = start_round(lab, daemon, 3, MEMBER_OWN_BACKEND=1)
    before = usage_of(job[0])
    job[0].do("send 1 10")
    job[1].do("receive 0 10")
    job.do("wait")
    assert usage_of(job[0]).threads == before.threads + 1
    assert usage_of(job[2])[:2] == before[:2] and not tcp_sockets(job[2], "--all")
    finish(job)


def test_a_transfer_moves_while_a_collective_waits_and_is_not_compared(lab, daemon):
    job = start_round(lab, daemon, 3)
    job[0].send("&reduce 0")
    wait_until_waiting(job, 0)
    job[0].do(f"send 1 {LARGE}")
    job[1].do(f"receive 0 {LARGE}")
    assert whole_counts(job.do("wait")) == [0, 1, 0]
    job.do("reduce 0", but=[0])
    job[0].do("await")
    assert finish(job)[0]["sums"] == [7]


def test_a_peer_that_does_not_receive_holds_up_no_other(lab, daemon):
    job = start_round(lab, daemon, 3)
    job[1].do("receive 0 1")
    job[0].send("send 1 1", f"send 1 {LARGE}", f"send 2 {LARGE}")
    assert [job[0].answer() for _ in range(3)]
    job[2].do(f"receive 0 {LARGE}")
    assert job[2].do("wait")["whole"] == 1
    job[1].do(f"receive 0 {LARGE}")
    assert whole_counts(finish(job)) == [0, 2, 0]


def test_a_wait_is_not_prolonged_by_what_starts_after_it(lab, daemon):
    job = start_round(lab, daemon, 2)
    job[0].do("receive 1 5")
    job[0].send("&wait keep")
    wait_until_waiting(job, 0)
    job[0].do("receive 1 6")
    job[1].do("send 0 5")
    assert job[0].do("await")["pending"] == 1
    job[1].do("send 0 6")
    assert whole_counts(finish(job)) == [2, 0]


def test_members_that_commit_locally_may_be_rounds_apart(lab, daemon):
    job = start_round(lab, daemon, 2)
    job[1].do("receive 0 100")
    for size in range(100, 105):
        job[0].do(f"send 1 {size}")
        job[0].do(f"commit {LOCAL}")
        job[0].do("begin")
    for size in range(100, 105):
        if size > 100:
            job[1].do(f"receive 0 {size}")
        assert job[1].do(f"commit {LOCAL}")["whole"] == 1
        job[1].do("begin")
    finish(job)


@pytest.mark.parametrize(("sent", "expected"), [(10, 11), (LARGE, 10), (0, 10), (10, 0)])
def test_sizes_that_differ_fail_the_group_and_are_both_named(lab, daemon, sent, expected):
    job = start_round(lab, daemon, 2)
    job[0].do(f"send 1 {sent}")
    job[1].do(f"receive 0 {expected}")
    job.do("commit", None)
    for answer in job.do("begin", "FAILED"):
        assert f"rank 1 receives {expected} bytes, where rank 0 sent {sent}" in answer["error"]


def test_a_send_that_its_round_did_not_receive_is_never_taken_for_a_later_one(lab, daemon):
    job = start_round(lab, daemon, 2)
    job[0].do("send 1 8 2")
    job[1].do("receive 0 8")
    job.do(f"commit {LOCAL}")
    job.do("begin")
    job[1].do("receive 0 8")
    assert "where rank 0 sent 8 in an earlier round" in job[1].do("wait", None)["error"]


@pytest.mark.parametrize("received", [0, 1])
def test_no_vote_succeeds_with_a_send_that_was_never_received(lab, daemon, received):
    job = start_round(lab, daemon, 2, REGROUP_STALL_TIMEOUT="2s")
    pass_around(job, 4)  # which makes the link
    next_round(job)
    job[0].do(f"send 1 4 {received + 1}")
    job[0].do("wait")
    for _ in range(received):
        job[1].do("receive 0 4")
    next_round(job, "INTERRUPTED")
    assert "stall_timeout" in daemon.events("rebuilding")[0]["detail"]
    finish(job)
    assert job.exclusions() == []


@pytest.mark.threads_sample
def test_a_vote_waits_for_a_receive_that_starts_late(lab, daemon):
    job = start_round(lab, daemon, 2)
    pass_around(job, 4)
    next_round(job)
    job[0].do("send 1 4 5000")
    job[0].send("commit")
    wait_until_waiting(job, 0)
    job[1].do("receive 0 4 5000")
    assert job[1].do("commit")["whole"] == 5000
    job[0].answer()
    job.end()


def test_a_receiver_that_dies_between_rounds_before_it_acknowledges_costs_one_view(lab, daemon):
    job = start_round(lab, daemon, 3)
    pass_around(job, 4)
    next_round(job)
    job[0].do("send 1 4")
    job.do(f"commit {LOCAL}")
    job.kill(1)
    wait_until(job.exclusions, "the member is excluded")
    assert [view["epoch"] for view in job.do("begin")] == [2, 2]
    pass_around(job, 4)
    assert whole_counts(finish(job)) == [1, 1]


def test_a_commit_with_wrong_flags_leaves_the_round_and_its_transfers_as_they_are(lab, daemon):
    job = start_round(lab, daemon, 2)
    job[0].do("receive 1 4")
    assert job[0].do("commit 64", "INVALID")["pending"] == 1
    job[1].do("send 0 4")
    assert whole_counts(finish(job)) == [1, 0]


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("send 0 1", "the peer of a transfer is 0, which is this member's own rank"),
        ("receive 2 1", "the peer of a transfer is 2, and the ranks are 0 to 1"),
        ("send -1 1", "the peer of a transfer is -1"),
        (f"receive 1 0 {PENDING_MAX + 1}", "a member can have at most 65536 unfinished transfers"),
    ],
    ids=["self", "high", "low", "many"],
)
def test_a_wrong_call_names_its_cause_and_fails_only_the_round(lab, daemon, command, error):
    job = start_round(lab, daemon, 2)
    assert error in job[0].do(command, "INVALID")["error"]
    assert job[0].do("commit", "INVALID")["pending"] == 0
    assert "the round is over" in job[0].do("send 1 1", "INTERRUPTED")["error"]
    job[1].do("commit", "INTERRUPTED")
    job.do("begin")
    pass_around(job, 10)
    assert whole_counts(job.do("commit")) == [1, 1]
    assert "no step is open" in job[0].do("send 1 1", "INVALID")["error"]
    job.end()


@pytest.mark.threads_sample
@pytest.mark.parametrize("ending", ["commit", "wait", "begin"])
def test_a_death_ends_every_transfer_by_the_time_a_call_returns(lab, daemon, ending):
    job = start_round(lab, daemon, 4)
    pass_around(job, 10)
    next_round(job)
    for command in (f"send 3 {LARGE}", f"receive 3 {LARGE}"):
        job.do(command, but=[3])
    job[0].do(f"send 1 {LARGE}")
    job[1].do(f"receive 0 {LARGE}")
    job.kill(3)
    if ending == "begin":
        job.do("reduce 0", "INTERRUPTED")
    else:
        assert whole_counts(job.do(ending, "INTERRUPTED")) == [0] * 3
    assert whole_counts(job.do("begin")) == [0] * 3
    pass_around(job, 1 << 20)
    assert whole_counts(finish(job)) == [1] * 3
    assert job.exclusions() == [(3, "died")]


def test_a_cancel_and_a_leave_each_end_the_transfers(lab, daemon):
    job = start_round(lab, daemon, 3)
    job.do(f"receive 2 {LARGE}", but=[2])
    job[0].send("wait")
    wait_until_waiting(job, 0)
    job[0].popen.send_signal(signal.SIGUSR1)
    answer = job[0].answer("FAILED")
    assert "cancelled" in answer["error"] and answer["pending"] == 0
    job.end()


def test_the_member_that_never_sends_is_blamed(lab, daemon):
    job = start_round(lab, daemon, 2, REGROUP_STALL_TIMEOUT="2s")
    job[0].do("receive 1 1")
    job[0].do("wait", "INTERRUPTED")
    assert wait_until(job.exclusions, "a member is excluded") == [(1, "hung")]


def test_a_transfer_that_never_ends_is_a_stall_that_accuses_nobody(lab, daemon):
    job = start_round(lab, daemon, 2, REGROUP_STALL_TIMEOUT="2s")
    job[0].do("receive 1 1")
    next_round(job, "INTERRUPTED")
    assert "stall_timeout" in daemon.events("rebuilding")[0]["detail"]
    finish(job)
    assert job.exclusions() == []


def test_a_connection_without_the_token_is_reset(lab, daemon):
    job = start_round(lab, daemon, 2, MEMBER_OWN_BACKEND=1)
    job[1].do("receive 0 4")
    (line,) = wait_until(lambda: tcp_sockets(job[1], "--listening"), "the receiver listens")
    port = int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as stranger:
        stranger.sendall(struct.pack("=III32xQQ4x", 0x72675401, 0, 0, 1, 4))
        with pytest.raises(ConnectionResetError):
            stranger.recv(1)
    job[0].do("send 1 4")
    assert whole_counts(finish(job)) == [0, 1]


def test_a_forked_child_holds_no_link_and_spoils_none(lab, daemon):
    job = start_round(lab, daemon, 2, MEMBER_OWN_BACKEND=1)
    pass_around(job, 10)
    next_round(job)
    assert len(sockets_of(job[0].pid)) == 4  # the daemon's, the listener, and a link each way
    assert sockets_of(job[0].do("fork")["child"]) == set()
    pass_around(job, 1 << 20)
    assert whole_counts(finish(job)) == [1, 1]


def test_links_last_for_their_view_and_nothing_grows_over_many(lab, daemon):
    job = start_round(lab, daemon, 3)

    def run_views(count):
        for _ in range(count):
            job[0].do("send 2 1")  # which never finds its peer
            recover_from_a_report(job)
            pass_around(job, 1000)
            assert whole_counts(next_round(job)) == [1] * 3
        return [usage_of(worker) for worker in job.alive]

    before = run_views(2)
    run_views(50)
    for worker, usage in zip(job.alive, before, strict=True):
        check_flat(worker, usage, heap_slack=16 << 10)
    links = sockets_of(job[0].pid)
    pass_around(job, 1000)
    next_round(job)
    assert sockets_of(job[0].pid) == links


def test_across_nodes_a_broken_link_has_the_group_rebuild_and_accuses_nobody(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    job = ClusterJob(cluster, cluster.nodes, MEMBER_OWN_BACKEND=1)
    job.do("begin")
    pass_around(job, 1 << 20)
    assert whole_counts(next_round(job)) == [1, 1]

    # Only inside the sender's own namespace: all that it sends to a port but the daemons' is refused.
    rules = f"""table inet cut {{
        chain out {{
            type filter hook output priority 0
            tcp flags & rst == 0 tcp sport != {PORT} tcp dport != {PORT} reject with tcp reset
        }}
    }}
    """
    enter = cluster.nodes[0].host.enter
    subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True, preexec_fn=enter)
    job[0].do(f"send 1 {LARGE}")
    assert "the link for transfers to rank 1 failed" in job[0].do("wait", "INTERRUPTED")["error"]
    subprocess.run(["nft", "delete", "table", "inet", "cut"], check=True, preexec_fn=enter)
    next_round(job, "INTERRUPTED")
    pass_around(job, 1 << 20)
    assert whole_counts(finish(job)) == [1, 1]
    assert job.exclusions() == []
