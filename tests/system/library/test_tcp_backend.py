"""The TCP backend's calls, made by real members under a real daemon."""

import contextlib
import functools
import itertools
import math
import os
import random
import socket
import struct
from pathlib import Path

import pytest
from harness.processes import PATIENCE, wait_until
from harness.tcp_group import (
    F32,
    F64,
    FAILED,
    FORMATS,
    I8,
    I32,
    INTERRUPTED,
    INVALID,
    MAX,
    OK,
    OPS,
    PERIOD,
    PROD,
    RING,
    SUM,
    TIME_WAIT,
    U8,
    U32,
    Group,
    endpoint,
    noise,
    pack,
    tcp_table,
    tile,
    width,
)

pytestmark = [pytest.mark.threads]

SIZES = [1, 2, 3, 4, 5, 7, 8]
SEGMENT = 256 << 10
BEYOND_BUFFERS = 48 << 20  # more than the sockets between two ranks hold


@pytest.fixture
def start(lab, daemon):
    return functools.partial(Group, lab, daemon)


@pytest.mark.parametrize("size", SIZES)
def test_collectives_give_the_right_values(start, size):
    group = start(size)
    for kind, op in itertools.product(FORMATS, OPS):
        group.check_allreduce(PERIOD + 2, kind, op)
    for count, in_place in itertools.product([0, 1, size + 1], [False, True]):
        group.check_allreduce(count, in_place=in_place)
        group.check_allgather(count, I32, in_place)
    for kind in FORMATS:
        group.check_allgather(3, kind)
        group.check_broadcast(3, kind, kind % size)
    for root in range(size):
        group.check_broadcast(root, F64, root)
    group.run("barrier")
    group.finish()


@pytest.mark.parametrize("size", SIZES)
def test_large_collectives_give_the_right_values(start, size):
    group = start(size)
    group.check_allreduce(size * RING // 4 - 1, I32, MAX)  # the tree's largest
    group.check_allreduce(size * RING // 4, F32, PROD, in_place=True)  # the ring's smallest
    group.check_allreduce(size * SEGMENT // 8 + size // 2, F64)  # only some blocks have a second segment
    for root in {0, size // 2, size - 1}:
        group.check_broadcast(size * RING + 3, U8, root)
    group.check_allgather(RING // 4 - 1, U32)
    group.check_allgather(RING + 1, I8, in_place=True)
    group.finish()


def test_the_ring_reduces_every_type_and_op(start):
    group = start(3)
    for kind, op in itertools.product(FORMATS, OPS):
        group.check_allreduce(3 * RING // width(kind) + 2, kind, op)


def test_a_tree_of_three_levels(start):
    group = start(22)
    group.check_allreduce(3)
    group.check_allgather(3, I32)
    group.check_broadcast(3, I32, 21)


def test_empty_buffers_may_be_null(start):
    group = start(3)
    group.run("allreduce", "null", "null", 0, F32, SUM)
    group.run("allgather", "null", "null", 0, F32)
    group.run("broadcast", "null", 0, F32, 1)
    for rank, member in enumerate(group):
        member.tell("sendrecv", "null", 0, (rank + 1) % 3, "null", 0, (rank - 1) % 3, F32)
    group.finish()


@pytest.mark.parametrize("kind", [F32, F64])
def test_rounding_is_the_same_on_every_rank_and_every_time(start, kind):
    group = start(7)
    chance = random.Random(1)
    inputs = [[chance.uniform(1, 2) * 10 ** chance.randint(-3, 3) for _ in range(PERIOD)] for _ in group]
    for count in (PERIOD, 7 * RING // width(kind) + 3):
        for member, values in zip(group, inputs):
            member.fill("in", count * width(kind), pack(kind, values))
            member.fill("out", count * width(kind))
        outputs = set()
        for order in (group, group[::-1]):
            for member in order:
                member.tell("allreduce", "in", "out", count, kind, SUM)
            outputs |= {member.output() for member in group}
        assert len(outputs) == 1
        sums = struct.unpack_from(f"{PERIOD}{FORMATS[kind]}", outputs.pop())
        assert sums == pytest.approx([math.fsum(column) for column in zip(*inputs)], rel=1e-6)


def test_a_nan_on_any_rank_wins(start):
    group = start(3)
    for kind, op in itertools.product([F32, F64], OPS):
        for rank, member in enumerate(group):
            member.fill("out", 3 * width(kind), pack(kind, [math.nan if i == rank else 1 for i in range(3)]))
        group.run("allreduce", "out", "out", 3, kind, op)
        assert all(map(math.isnan, struct.unpack(f"3{FORMATS[kind]}", group[1].output())))


def test_a_barrier_waits_for_the_last_rank(start):
    group = start(5)
    group.lose(4)  # so that there are no links yet
    for member in group[:3]:
        member.tell("barrier")
    wait_until(lambda: len(group[0].sockets()) == 3, "rank 0 has heard from ranks 1 and 2")
    group.pop().process.kill()
    assert [member.answer()[0] for member in group] == [INTERRUPTED] * 3


def test_short_and_interrupted_system_calls_lose_nothing(start):
    group = start(5)
    group.lose(1)  # so that the hellos are cut up too
    group.run("dribble", 1)
    group.check_allreduce(PERIOD)
    group.check_allgather(9, U8)
    group.check_shift(200, in_place=True)
    group.run("dribble", 0)
    group.finish()


def test_both_ranks_may_send_first_and_a_collective_may_pass_their_messages(start):
    group = start(2)
    for rank, member in enumerate(group):
        for number in range(4):
            member.fill("in", 1000, noise(f"{rank} {number}"))
            member.tell("send", "in", 1000, U8, 1 - rank)
    group.check_allreduce(3)
    for (rank, member), number in itertools.product(enumerate(group), range(4)):
        member.fill("out", 1000)
        member.tell("recv", "out", 1000, U8, 1 - rank)
        member.expect(tile(noise(f"{1 - rank} {number}"), 1000))
    group.finish()


@pytest.mark.parametrize("size", [1, 2, 3])
def test_sendrecv_shifts_around_a_ring(start, size):
    group = start(size)
    for length, in_place in itertools.product([1, 5 << 20], [False, True]):
        group.check_shift(length, in_place)
    group.finish()


def test_leaving_without_a_later_view_does_not_reset_what_was_sent(start, daemon):
    group = start(2, REGROUP_REBUILD_TIMEOUT="5s")  # which ends the wait for the daemon
    ports = {member.listener()[1] for member in group}
    group[0].fill("in", 1000)
    group[0].tell("send", "in", 1000, U8, 1)
    group[0].done()
    daemon.kill()
    group[0].process.send("leave")
    assert group[0].process.wait() == 0
    unread = [int(row[4].split(":")[1], 16) for row in tcp_table() if endpoint(row[1])[1] in ports]
    assert max(unread) > 1000


TRANSFERS = {
    "allreduce": ("allreduce", "out", "out", 1 << 20, F64, SUM),
    "broadcast": ("broadcast", "out", 1 << 20, F64, 0),
    "allgather": ("allgather", "out", "out", 1 << 18, F64),
}


def freeze_in_the_middle(group, call):
    """Returns rank 2, which has stopped after receiving a part of the data."""
    for member in group:
        member.fill("out", 8 << 20, b"\0")
    group[2].tell("freeze_after", 1 << 20)
    group.tell(*call)
    victim = group.pop(2).process
    wait_until(lambda: os.waitid(os.P_PID, victim.pid, os.WSTOPPED | os.WNOWAIT | os.WNOHANG), "it freezes")
    return victim


def check_recovery(group):
    results = [member.answer()[0] for member in group]
    assert results[2] == INTERRUPTED  # those before the victim in the ring may have finished
    assert set(results) <= {OK, INTERRUPTED}
    group.repeat_step()
    group.check_every_lane()
    group.finish()


@pytest.mark.parametrize("name", TRANSFERS)
def test_a_kill_interrupts_a_large_transfer(start, name):
    group = start(4)
    freeze_in_the_middle(group, TRANSFERS[name]).kill()
    check_recovery(group)


def test_a_frozen_peer_interrupts_a_large_transfer(lab):
    group = Group(lab, lab.daemon(silence_timeout="1500ms"), 4)
    freeze_in_the_middle(group, TRANSFERS["allreduce"])
    check_recovery(group)


def test_a_wait_for_a_peer_that_never_connected_is_interrupted(start):
    group = start(3)
    group[0].tell("sendrecv", "null", 0, 1, "null", 0, 2, U8)
    assert group[1].ask("recv", "null", 0, U8, 0)[0] == OK  # so rank 0 is inside its call
    group.pop().process.kill()
    assert group[0].answer()[0] == INTERRUPTED


def test_a_blocked_send_is_interrupted_and_never_reaches_the_next_view(start):
    group = start(3)
    group[0].fill("in", BEYOND_BUFFERS)
    group[0].done()
    before = len(group[0].sockets())
    group[0].tell("send", "in", BEYOND_BUFFERS, U8, 1)
    wait_until(lambda: len(group[0].sockets()) > before, "it connects")
    group.pop().process.kill()
    assert group[0].answer()[0] == INTERRUPTED
    group.repeat_step()
    group.check_every_lane()
    group.finish()


@pytest.mark.parametrize("rebuild", ["shrink", "init"])
def test_recoveries_keep_the_listeners_and_leave_no_sockets_behind(start, rebuild):
    group = start(6, REGROUP_REBUILD=rebuild)
    listeners = [member.listener() for member in group]

    def waiting():
        return {(row[1], row[2]) for row in tcp_table() if row[3] == TIME_WAIT}

    earlier = waiting()
    for rank in (0, 2, 3, 1):
        group.check_every_lane()
        group.lose(rank)
        listeners.pop(rank)
        assert group.shrunk == (rebuild == "shrink")
        assert [member.listener() for member in group] == listeners
    group.check_every_lane()
    # The listener, the tree's link, and two each for the ring and for messages.
    assert [len(set(member.sockets())) for member in group] == [6, 6]
    assert not [ends for ends in waiting() - earlier if set(map(endpoint, ends)) & set(listeners)]


def test_sockets_are_on_loopback_and_closed_on_exec(start):
    group = start(3)
    group.check_every_lane()
    for member in group:
        assert member.listener()[0] == "127.0.0.1"
        for descriptor, address, _ in member.sockets():
            flags = Path(f"/proc/{member.process.pid}/fdinfo/{descriptor}").read_text().split()[3]
            assert address[0] == "127.0.0.1"
            assert int(flags, 8) & os.O_CLOEXEC and int(flags, 8) & os.O_NONBLOCK


def test_ipv6(start):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    group = start(5, TEST_HOST="::1")
    group.check_every_lane()
    assert {member.listener()[0] for member in group} == {"::1"}


def message_from_rank_1(token, data):
    """A hello for the lane of send and recv, then one message of step 0."""
    return (
        struct.pack("=III16s16x", 0x72675401, 1, 2, token)
        + struct.pack("=QQIIII", 0, len(data), 5, U8, 0, 0)
        + data
    )


@pytest.fixture
def visit():
    with contextlib.ExitStack() as opened:

        def connect(address, data):
            connection = opened.enter_context(socket.create_connection(address, PATIENCE))
            connection.sendall(data)
            return connection

        yield connect


def test_the_token_is_what_lets_a_connection_in(start, visit):
    """Shows that the strangers below lack nothing else."""
    group = start(2)
    visit(group[0].listener(), message_from_rank_1(group.token, b"fake"))
    group[0].fill("out", 4)
    group[0].tell("recv", "out", 4, U8, 1)
    assert group[0].output() == b"fake"


def test_strangers_neither_get_in_nor_keep_peers_out(start, visit):
    group = start(4)
    old_token, address = group.token, group[0].listener()
    group.lose(3)
    nearly = group.token[:-1] + bytes([group.token[-1] ^ 1])
    refused = [
        visit(address, message_from_rank_1(token, b"fake")) for token in (old_token, nearly, bytes(16))
    ]
    refused.append(visit(address, b"GET / HTTP/1.0\r\n" * 10))
    for unfinished in [b"", b"\x01T"] * 100:
        visit(address, unfinished)
    group[1].fill("in", 4, b"real")
    group[1].tell("send", "in", 4, U8, 0)
    group[1].done()
    for _ in range(100):
        visit(address, b"\x01")
    group[0].fill("out", 4)
    group[0].tell("recv", "out", 4, U8, 1)
    assert group[0].output() == b"real"
    group.check_every_lane()
    for connection in refused:
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
    assert len(set(group[0].sockets())) <= 64 + 7
    group.finish()


MISMATCHES = [
    (
        ("allreduce", "in", "out", 4, F32, SUM),
        ("allreduce", "in", "out", 5, F32, SUM),
        "allreduce(5 F32, SUM)",
    ),
    (
        ("allreduce", "in", "out", 4, F32, SUM),
        ("allreduce", "in", "out", 4, I32, SUM),
        "allreduce(4 I32, SUM)",
    ),
    (
        ("allreduce", "in", "out", 4, F32, SUM),
        ("allreduce", "in", "out", 4, F32, MAX),
        "allreduce(4 F32, MAX)",
    ),
    (("allreduce", "in", "out", 1 << 20, U8, SUM), ("allreduce", "in", "out", 0, U8, SUM), "(0 U8, SUM)"),
    (("allgather", "in", "out", 4, U8), ("barrier",), "barrier()"),
    (("broadcast", "out", 4, U8, 0), ("broadcast", "out", 4, U8, 2), "broadcast(4 U8, root 2)"),  # two roots
    (("broadcast", "out", 4, U8, 2), ("broadcast", "out", 4, U8, 0), "broadcast(4 U8, root 0)"),  # none
    (("broadcast", "out", 1 << 20, U8, 0), ("allgather", "in", "out", 1 << 18, U8), "allgather(262144 U8)"),
]


@pytest.mark.parametrize(("usual", "odd", "words"), MISMATCHES, ids=[case[2] for case in MISMATCHES])
def test_a_collective_that_differs_on_one_rank_succeeds_on_none(start, usual, odd, words):
    group = start(3)
    for member, call in zip(group, (usual, usual, odd)):
        member.fill("in", 1 << 20)
        member.fill("out", 1 << 20)
        member.tell(*call)
    answers = [member.answer() for member in group]
    # A peer's header and the daemon's finding race to each rank, so only the ending has one wording.
    assert OK not in [result for result, _ in answers]
    for member in group:
        member.tell("commit")
    assert OK not in [member.answer()[0] for member in group]
    for member in group:
        result, text = member.ask("begin")
        assert result == FAILED
        assert "do not match" in text and "2 called" in text and words in text


@pytest.mark.parametrize(("count", "kind", "step"), [(3, I32, 0), (5, I32, 0), (4, F32, 0), (4, I32, 1)])
def test_a_receive_must_match_its_message(start, count, kind, step):
    group = start(2)
    group[0].fill("in", 16)
    group[0].tell("send", "in", 4, I32, 1)
    if step:
        group.run("commit")
        group.begin()
    group[1].fill("out", 4 * count)
    result, text = group[1].ask("recv", "out", count, kind, 0)
    assert result == INVALID
    assert f"rank 1 expected {count} " in text and f"step {step}, but rank 0 sent 4 I32 in step 0" in text


BAD_CALLS = [
    (("allreduce", "null", "out", 1, F32, SUM), "in is NULL"),
    (("allreduce", "in", "null", 1, F32, SUM), "out is NULL"),
    (("allreduce", "in", "out", 1, 0, SUM), "type 0"),
    (("allreduce", "in", "out", 1, SUM, F32), "type 64"),
    (("allreduce", "in", "out", 1, F32, 68), "op 68"),
    (("allreduce", "in", "out", 1 << 61, F64, SUM), f"count {1 << 61}"),
    (("allreduce", "out", "out+4", 2, F32, SUM), "overlap"),
    (("allgather", "in", "out", 1 << 62, U8), f"count {1 << 62} is more than out"),
    (("allgather", "null", "out", 1, U8), "in is NULL"),
    (("broadcast", "null", 1, U8, 0), "buffer is NULL"),
    (("broadcast", "out", 1, U8, 2), "root is 2"),
    (("broadcast", "out", 1, U8, -1), "root is -1"),
    (("send", "in", 1, U8, 2), "to is 2"),
    (("send", "in", 1, U8, 0), "to is 0, which is this rank"),
    (("send", "in", 1, -1, 1), "type -1"),
    (("recv", "out", 1, U8, -1), "from is -1"),
    (("recv", "null", 1, U8, 1), "out is NULL"),
    (("sendrecv", "in", 1, 0, "out", 1, 1, U8), "to is 0, which is this rank"),
    (("sendrecv", "out+1", 2, 1, "out", 2, 1, U8), "overlap"),
    (("sendrecv", "in", 1, 0, "out", 2, 0, U8), "expected 2 U8"),
    (("sendrecv", "in", 1, 0, "null", 1, 0, U8), "out is NULL"),
]


@pytest.mark.parametrize(
    ("call", "words"), BAD_CALLS, ids=[f"{call[0]} {words}" for call, words in BAD_CALLS]
)
def test_a_bad_argument_is_named_and_fails_the_step(start, call, words):
    member = start(2)[0]
    member.fill("in", 16)
    member.fill("out", 16)
    result, text = member.ask(*call)
    assert result == INVALID and words in text
    assert member.ask("commit")[0] != OK


def test_a_call_needs_a_view_and_an_open_step(start):
    group = start(1)
    assert group[0].ask("barrier_without_view")[0] == INVALID
    group.run("commit")
    assert group[0].ask("barrier")[0] == INVALID
