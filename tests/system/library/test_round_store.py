"""The store in an open round."""

import re
import signal
from pathlib import Path

import pytest
from harness import round_workers, wire
from harness.cluster import PATIENT, Cluster, ClusterJob
from harness.processes import wait_until
from harness.round_workers import LOCAL, finish, next_round, start_round, wait_until_waiting

pytestmark = [pytest.mark.threads]

PUTS_MAX, GETS_MAX = 4096, 1024


@pytest.fixture(autouse=True)
def use_round_workers(monkeypatch):
    round_workers.use_round_workers(monkeypatch)


@pytest.fixture
def daemon(lab):
    return round_workers.start_daemon(lab)


@pytest.mark.threads_sample
def test_threads_read_hundreds_of_keys_and_each_round_has_its_own(lab, daemon):
    job = start_round(lab, daemon, 3)
    for _ in range(2):
        for worker in job.alive:
            worker.send(f"&get_many {(worker.id + 1) % 3} 300 8")
        job.do("put_many 300")  # which is more than the daemon's socket holds
        assert [answer["right"] for answer in job.do("await")] == [300] * 3
        next_round(job)
    assert finish(job) and not daemon.events("rebuilding")


def test_a_get_waits_for_this_rounds_value_and_holds_up_no_collective(lab, daemon):
    job = start_round(lab, daemon, 2)
    job[0].do("put key old")
    assert job[1].do("get key")["value"] == "old"
    next_round(job)
    job[1].send("&get key")
    wait_until_waiting(job, 1)
    job.do("reduce 0")
    job[0].do("put key newer")
    job[0].do("put key newer")
    assert job[1].do("await")["value"] == "newer"
    job[1].do("put empty")
    assert job[0].do("get empty 0")["value"] == ""
    assert finish(job)[0]["sums"] == [3]


@pytest.mark.parametrize(
    ("commands", "error"),
    [
        (["put"], "the key has 0 bytes, and must have 1 to 64"),
        ([f"put {'k' * 64} fits", f"get {'k' * 65}"], "the key has 65 bytes"),
        (
            ["put fits x 1024", "put key x 1025"],
            "the value of 'key' has 1025 bytes, and may have at most 1024",
        ),
        (["put key one", "put key two"], "cannot put 'key': this member has put another value"),
        (["put key four", "get key 3"], "the value of 'key' has 4 bytes, and there is room for 3"),
        ([f"put_many {PUTS_MAX}", "put more x"], "a member can put at most 4096 keys in one round"),
    ],
    ids=["no key", "long key", "long value", "second value", "small buffer", "many keys"],
)
def test_a_wrong_call_names_its_cause_and_fails_only_the_round(lab, daemon, commands, error):
    job = start_round(lab, daemon, 1)
    for command in commands[:-1]:
        job.do(command)
    assert error in job[0].do(commands[-1], "INVALID")["error"]
    assert error in next_round(job, "INVALID")[0]["error"]
    job.do("put key again")
    finish(job)


@pytest.mark.slow
def test_one_get_too_many_ends_them_all(lab, daemon):
    job = start_round(lab, daemon, 1)
    error = job[0].do(f"get_many 0 {GETS_MAX + 1} {GETS_MAX + 1}", "INVALID")["error"]
    assert "a member can wait for at most 1024 keys at once" in error


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "bound"), [(7, PUTS_MAX), (8, GETS_MAX)], ids=["puts", "gets"])
def test_the_daemon_holds_a_client_of_ones_own_to_the_same_bounds(lab, kind, bound):
    def item(round_number, key):
        fields = wire.field(1, 1) + wire.field(2, key) + wire.field(4, round_number)
        return wire.frame(wire.field(kind, fields))

    daemon = lab.daemon()  # with a long silence timeout, since this client has no heartbeat
    with wire.Client(daemon) as member, wire.page() as page:
        member.send(wire.hello() + wire.join(), page)
        member.receive(wire.VIEW)
        member.send(item(1, "dropped"))
        member.send(b"".join(item(2, f"key{index}") for index in [*range(bound), 0]))
        member.send(wire.frame(wire.field(12, wire.field(1, "all are read"))))
        wait_until(lambda: "all are read" in daemon.log(), "the daemon has read them")
        assert not daemon.events("rebuilding")
        member.send(item(2, "one more"))
        member.receive(wire.VIEW)
        assert "more keys than a round's store holds" in daemon.events("rebuilding")[-1]["detail"]


def test_the_store_needs_an_open_round(lab, daemon):
    job = start_round(lab, daemon, 1)
    job.do("commit")
    assert "no step is open" in job[0].do("put key value", "INVALID")["error"]
    job.do("begin")
    finish(job)


def test_a_get_ends_when_another_thread_commits(lab, daemon):
    job = start_round(lab, daemon, 1)
    job.send("&get never")
    wait_until_waiting(job, 0)
    next_round(job)
    assert "the round is over" in job[0].do("await", "INTERRUPTED")["error"]
    finish(job)


def test_a_get_ends_with_a_death_or_a_cancel(lab, daemon):
    job = start_round(lab, daemon, 3)
    job.send("get never")
    wait_until_waiting(job, 0, 1, 2)
    job[2].popen.send_signal(signal.SIGUSR1)
    assert "cancelled" in job[2].answer("FAILED")["error"]
    job.forget(2)
    job.answers("INTERRUPTED")
    next_round(job, "INTERRUPTED")
    finish(job)


def test_the_member_that_never_puts_is_blamed_and_not_the_one_that_waits(lab, daemon):
    job = start_round(lab, daemon, 3, REGROUP_STALL_TIMEOUT="2s")
    job[0].send("get never")
    job[1].send("commit")
    job[0].answer("INTERRUPTED")
    assert wait_until(job.exclusions, "a member is excluded") == [(2, "hung")]


def test_a_member_that_hangs_is_blamed_even_if_the_only_other_waits_in_a_get(lab, daemon):
    job = start_round(lab, daemon, 2, REGROUP_STALL_TIMEOUT="2s")
    job[0].do("get never", "INTERRUPTED")
    assert wait_until(job.exclusions, "a member is excluded") == [(1, "hung")]


def resident_kib(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def test_the_daemon_keeps_nothing_of_earlier_rounds_even_without_votes(lab, daemon):
    if re.search("libasan|libtsan", Path(f"/proc/{daemon.pid}/maps").read_text()):
        pytest.skip("a sanitizer keeps memory that has been freed")
    job = start_round(lab, daemon, 1)

    def run_rounds(count):
        for _ in range(count):
            job.do("put_many 200")
            job.do("put last x")
            job.do("get last")  # so that the daemon has them all
            job.do(f"commit {LOCAL}")
            job.do("begin")
        return resident_kib(daemon), job[0].do("usage")["heap"]

    daemon_before, heap_before = run_rounds(8)  # which fills malloc's cache, of seven blocks for each size
    daemon_after, heap_after = run_rounds(25)  # which put 5 MB
    assert daemon_after - daemon_before < 1024 and heap_after - heap_before < 64 << 10


@pytest.mark.parametrize("role", ["coordinator", "writer", "reader"])
def test_values_and_waiting_gets_outlast_a_daemon(lab, role):
    cluster = Cluster(lab, PATIENT)
    writer, reader = cluster.plain
    job = ClusterJob(cluster, [writer, reader])
    job.do("begin")
    job[0].do("put_many 400")
    job[0].do("put last x")
    job[1].do("get last")
    job[1].send("&get late")
    job[1].do("usage")

    lost = {"coordinator": cluster.by_role()[0], "writer": writer, "reader": reader}[role]
    lost.kill_daemon()
    job[0].do("put late value")
    if role != "coordinator":
        lost.start()
    assert job[1].do("await")["value"] == "value"
    assert job[1].do("get_many 0 400 4")["right"] == 400
    finish(job)
    assert not cluster.events("rebuilding")
