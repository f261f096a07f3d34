"""A daemon that runs out of memory or descriptors neither crashes nor spins, and its jobs go on."""

import contextlib
import itertools
import re
import socket
import struct
from resource import RLIMIT_AS, RLIMIT_NOFILE

import pytest
from harness import wire
from harness.job import Job, Worker
from harness.processes import PATIENCE, admin_socket, wait_until
from harness.strain import EVENTS_QUERY, NOBODY, await_hangup, has_unread_bytes, refusal_or, strain_fixture  # noqa: F401


def make_short(strain):
    """Takes half of the reserve away, which the daemon finds out when it next needs memory."""
    strain.make_history()
    hoarder, _ = strain.greet()
    strain.cap_memory(-14)
    strain.hoard(hoarder)
    wait_until(lambda: "error: short of memory" in strain.daemon.log(), "the daemon is short of memory")


def end_shortage(strain):
    strain.cap(RLIMIT_AS, None)
    wait_until(lambda: "no longer short of memory" in strain.daemon.log(), "the shortage is over")


def test_short_of_memory_it_refuses_new_work_and_still_recovers_a_job(lab, daemon, strain):
    idle, _ = strain.greet()
    make_short(strain)
    idle.send(wire.status_query())
    assert "short of memory" in idle.refusal()
    assert "short of memory" in daemon.cli("status").stderr
    assert "short of memory" in Worker(lab, daemon.socket, 0, 1).do("join", "UNAVAILABLE")["error"]
    daemon.await_rest()
    strain.job.kill(2)
    strain.keep_committing()
    daemon.output("undrain", "node-a")

    end_shortage(strain)
    Job(lab, daemon, 2).finish(1)


def test_the_largest_queues_go_when_memory_runs_out(lab, daemon, strain):
    strain.make_history()
    strain.cap_memory(1)
    for _ in range(3):
        modest, _ = strain.greet()
        modest.send(EVENTS_QUERY)
        strain.hoard(strain.greet()[0])
        strain.keep_committing()
        modest.receive(wire.ANSWER)
    assert daemon.log().count("ran out of memory, and it held the most") == 3
    assert "bystander" in daemon.groups()


def test_the_user_who_holds_the_most_is_cut_off_first_though_another_has_the_largest_queue(daemon, strain):
    strain.make_history()
    strain.make_history(NOBODY)
    strain.hoard(strain.greet()[0], answers=12)
    strain.hoard(*(strain.greet(NOBODY)[0] for _ in range(8)), answers=8)
    hoarder, _ = strain.greet(NOBODY)
    strain.cap_memory(-14)
    strain.hoard(hoarder)
    users = wait_until(
        lambda: re.findall(r"cut off process \d+ of uid (\d+)", daemon.log()), "one is cut off"
    )
    assert int(users[0]) == NOBODY


@contextlib.contextmanager
def restarted_before_its_members_return(strain, *others):
    workers = [*strain.job.alive, *others]
    for worker in workers:
        worker.freeze()
    strain.daemon.stop()
    strain.daemon = strain.job.daemon = strain.lab.daemon(socket=strain.daemon.socket, restart_grace="50s")
    try:
        yield
    finally:
        for worker in workers:
            worker.thaw()


def test_members_return_to_a_restarted_daemon_that_is_short_of_memory(lab, daemon, strain):
    many = Job(lab, daemon, 8)  # more than there are stacks of ended threads
    with restarted_before_its_members_return(strain, *many.alive):
        make_short(strain)
        strain.daemon.await_rest()  # or it could still free memory below the cap
        strain.cap_memory(0)
    many.daemon = strain.daemon
    many.do("run 5")
    assert "no thread to watch the page" in strain.daemon.log()
    strain.keep_committing()
    strain.job.kill(2)
    strain.keep_committing()
    assert "no longer short of memory" not in strain.daemon.log()


def test_one_who_only_claims_to_return_gets_nothing_of_the_reserve(strain):
    make_short(strain)
    strain.cap_memory(0)
    view_ref = wire.field(1, 12345) + wire.field(2, 1)
    claimant = strain.founder("bystander", more=wire.field(6, view_ref))
    assert "short of memory" in claimant.refusal()


def test_unknown_fields_of_a_waiting_join_are_not_kept(strain):
    padding = wire.field(9, 0) * 450  # each takes 28 times its size once it is unpacked
    view_ref = wire.field(1, 12345) + padding + wire.field(3, padding)
    before = strain.heap_bytes()
    for _ in range(200):
        client = strain.founder("padded", size=2, more=wire.field(6, view_ref) + wire.field(9, view_ref))
        client.receive(wire.WELCOME)
    strain.keep_committing()
    assert strain.heap_bytes() - before < 200 * 20000


def test_unfinished_messages_cannot_use_up_the_memory(daemon, strain):
    clients = [strain.greet()[0] for _ in range(800)]
    strain.cap_memory(0)
    for client in clients:
        client.send(struct.pack("!I", 65536) + bytes(5000))
    await_hangup(*clients)
    assert "ran out of memory, and it held the most" in daemon.log()


def test_a_message_that_unpacks_to_megabytes_is_not_taken_for_malformed(daemon, strain):
    member = strain.member("wordy")
    strain.cap_memory(0)
    member.send(wire.frame(wire.field(99, 0) * 20000 + wire.field(12, wire.field(1, "still here"))))
    wait_until(lambda: "still here" in daemon.log() or "malformed" in daemon.log(), "it has been read")
    assert "malformed" not in daemon.log()


def use_up_threads(strain):
    strain.cap_memory(1)
    answers = (refusal_or(wire.VIEW, strain.founder(f"job{index}")) for index in range(200))
    assert "lacks the memory or the thread" in next(filter(None, answers))


def test_a_join_is_refused_if_its_thread_cannot_start(lab, daemon, strain):
    use_up_threads(strain)
    strain.keep_committing()
    strain.close()
    wait_until(lambda: refusal_or(wire.VIEW, strain.founder("next")) is None, "a join is taken again")


def fill(strain, **who):
    """Connects until it is refused."""
    return next(filter(None, (strain.greet(**who)[1] for _ in itertools.count())))


def test_the_page_of_a_refused_client_is_closed_without_a_thread(daemon, strain):
    strain.cap(RLIMIT_NOFILE, 1024)
    fill(strain, uid=NOBODY)
    use_up_threads(strain)
    strain.keep_committing()
    before = strain.descriptors()
    daemon.freeze()  # so that each page is there before the refusal
    refused = [strain.founder("late", NOBODY) for _ in range(10)]
    daemon.thaw()
    for client in refused:
        assert "at the limit" in client.refusal()
    wait_until(lambda: strain.descriptors() <= before, "their sockets are closed")


def test_a_descriptor_that_found_no_thread_is_closed_once_one_can_start(daemon, strain):
    client, _ = strain.greet()
    use_up_threads(strain)
    passed, kept = map(strain.enter_context, socket.socketpair())
    client.send(wire.join(), passed)
    passed.close()
    assert "must be a memfd" in client.refusal()
    strain.cap(RLIMIT_AS, None)
    kept.settimeout(PATIENCE)
    assert kept.recv(1) == b""


def test_one_user_cannot_take_all_descriptors(lab, daemon, strain):
    strain.cap(RLIMIT_NOFILE, 512)
    assert "this user is at the limit of 192 connections" in fill(strain, uid=NOBODY)
    Job(lab, daemon, 2).finish(1)


def test_pages_that_wait_for_a_join_count_against_their_user(lab, daemon, strain):
    strain.cap(RLIMIT_NOFILE, 512)
    clients = [strain.greet(NOBODY)[0] for _ in range(190)]
    for client in clients:
        with wire.page() as page:
            client.send(wire.status_query(), page)
    await_hangup(*clients)
    wait_until(lambda: not any(map(has_unread_bytes, clients)), "all are read")
    assert "this user is at the limit" in daemon.log()
    Job(lab, daemon, 2).finish(1)


def test_clients_leave_descriptors_for_the_operator_and_the_log(daemon, strain):
    strain.cap(RLIMIT_NOFILE, 128)
    fill(strain, uid=NOBODY)
    assert "no descriptor left for another client" in fill(strain)
    assert "RLIMIT_NOFILE" in daemon.cli("evict", "none", 0).stderr
    daemon.output("undrain", "node-a")
    daemon.output("status")
    assert "no descriptor left" in fill(strain, path=admin_socket(daemon.socket))
    daemon.await_rest()
    strain.job.kill(2)
    strain.keep_committing()
    assert "Too many open files" not in daemon.log()


def test_members_that_a_crowded_daemon_turns_away_come_back_when_there_is_room(strain):
    with restarted_before_its_members_return(strain):
        strain.cap(RLIMIT_NOFILE, 512)
        fill(strain)
    refusals = [f"refused process {worker.pid} " for worker in strain.job.alive]
    wait_until(lambda: any(line in strain.daemon.log() for line in refusals), "a member is turned away")
    strain.close()
    strain.keep_committing()


def test_with_no_descriptor_at_all_it_rests_and_then_catches_up(daemon, strain):
    early, _ = strain.greet()
    strain.cap(RLIMIT_NOFILE, 3)
    waiting = [strain.client(), strain.client(path=admin_socket(daemon.socket))]
    with wire.page() as page:
        early.send(wire.join(), page)
    assert "no descriptor left" in early.refusal()
    strain.keep_committing()
    strain.job.kill(2)
    wait_until(
        lambda: "Too many open files" in daemon.log().replace("for now: Too", ""), "the log has failed"
    )
    daemon.await_rest()
    assert daemon.log().count("cannot accept clients") == 2

    strain.cap(RLIMIT_NOFILE, None)
    strain.keep_committing()
    for client in waiting:
        client.send(wire.hello())
        client.receive(wire.WELCOME)


def lingering_socket(strain):
    """Its last close waits for an hour, or until the end of the test, for a peer that never reads."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        slow = socket.create_connection(server.getsockname())
        strain.enter_context(server.accept()[0])
    slow.setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            slow.send(bytes(1 << 16))
    slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    return slow


@pytest.mark.parametrize("how", ["as the page", "after a page", "unread", "urgent", "with none to spare"])
def test_a_descriptor_that_is_slow_to_close_holds_up_nobody(daemon, strain, how):
    before = strain.threads()
    client, _ = strain.greet()
    daemon.freeze()  # so that the daemon's is the last copy
    with lingering_socket(strain) as slow, wire.page() as page:
        if how == "unread":
            client.send(wire.frame(b"\xff"), page)
        if how == "with none to spare":
            strain.cap(RLIMIT_NOFILE, 3)
        passed = [page.fileno()] * (how == "after a page") + [slow.fileno()]
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack(f"{len(passed)}i", *passed))]
        if how == "urgent":
            client.socket.sendmsg([b"\0"], rights, socket.MSG_OOB)
        else:
            client.socket.sendmsg([wire.join()], rights)
    daemon.thaw()
    expected = {"unread": "malformed", "with none to spare": "no descriptor left"}
    assert expected.get(how, "must be a memfd") in client.refusal()
    await_hangup(client)
    strain.cap(RLIMIT_NOFILE, None)
    strain.keep_committing()
    assert "bystander" in daemon.groups()
    wait_until(lambda: strain.threads() <= before, "the close has been cut short")
