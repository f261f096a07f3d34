"""Each mistake gets an error that names its cause, and a group beside it never notices."""

import os
import struct
import subprocess

import pytest
from harness import transports, wire
from harness.job import Job, Worker
from harness.processes import BIN, BUILD, PATIENCE, clean_environment, wait_until

pytestmark = [pytest.mark.uses_nccl, pytest.mark.threads]

VERSION_STAND_IN = BUILD / "tests/libnccl_version.so"


@pytest.fixture
def bystander(lab, daemon):
    job = Job(lab, daemon, 2, name="bystander")
    job.do("run 1")
    yield job
    assert {step["epoch"] for step in job.finish(3)} == {1}


def arrived(daemon, count):
    return len(daemon.groups().get("job", {"members": []})["members"]) == count


def test_no_daemon(lab):
    path = lab.folder / "nobody.sock"
    error = Worker(lab, path, 0, 1).do("join", "UNAVAILABLE")["error"]
    assert f"no daemon answers at {path}" in error and "regroup run" in error


def test_a_duplicate_id_is_refused_while_the_group_forms(lab, daemon, bystander):
    first = Worker(lab, daemon.socket, 0, 2)
    first.send("join")
    wait_until(lambda: arrived(daemon, 1), "the first founder has arrived")
    error = Worker(lab, daemon.socket, 0, 2).do("join", "INVALID")["error"]
    assert f"member id 0 is already taken, by process {first.pid} on node-a" in error
    Worker(lab, daemon.socket, 1, 2).do("join")
    first.answer()


def test_a_running_group_takes_neither_a_duplicate_nor_a_former_member(lab, daemon, bystander):
    job = Job(lab, daemon, 3)
    assert "member id 1 is already taken" in Worker(lab, daemon.socket, 1, 3).do("join", "INVALID")["error"]
    job.kill(2)
    job.do("run 1")
    assert "already running" in Worker(lab, daemon.socket, 2, 3).do("join", "INVALID")["error"]
    job.finish(2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"REGROUP_SIZE": 3}, "disagree on size: 3 against the earlier founders' 2"),
        ({"REGROUP_MIN_SIZE": 2}, "disagree on min_size: 2 against"),
        ({"REGROUP_REBUILD": "init"}, "disagree on rebuild: init against the earlier founders' auto"),
        ({"WORKER_START_STEP": 7}, "disagree on start_step: 7"),
        ({"REGROUP_STALL_TIMEOUT": "1s"}, "disagree on stall_timeout_ms: 1000"),
        ({"REGROUP_REBUILD_TIMEOUT": "1h"}, "disagree on rebuild_timeout_ms: 3600000"),
    ],
)
def test_founders_that_disagree(lab, daemon, bystander, setting, message):
    Worker(lab, daemon.socket, 0, 2).send("join")
    wait_until(lambda: arrived(daemon, 1), "the first founder has arrived")
    assert message in Worker(lab, daemon.socket, 1, 2, **setting).do("join", "INVALID")["error"]


def test_founders_that_never_arrive_are_named(lab, daemon, bystander):
    patient = Worker(lab, daemon.socket, 0, 6)
    patient.send("join")
    wait_until(lambda: arrived(daemon, 1), "the first founder has arrived")
    hasty = Worker(lab, daemon.socket, 4, 6, REGROUP_JOIN_TIMEOUT="1ms")
    for answer in (hasty.do("join", "FAILED"), patient.answer("FAILED")):
        assert "did not form within 1ms: members 1-3,5 of 6 never arrived" in answer["error"]
    assert list(daemon.groups()) == ["bystander"]


def test_a_founder_that_dies_early_can_be_replaced(lab, daemon):
    early = Worker(lab, daemon.socket, 0, 2)
    early.send("join")
    wait_until(lambda: arrived(daemon, 1), "it has arrived")
    early.kill()
    wait_until(lambda: arrived(daemon, 0), "it is forgotten")
    Job(lab, daemon, 2).finish(1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"REGROUP_SIZE": None}, "options.size is not set, nor is REGROUP_SIZE"),
        ({"REGROUP_MEMBER": None}, "options.member is not set"),
        ({"REGROUP_NAME": None}, "options.name is not set"),
        ({"REGROUP_SIZE": "four"}, "REGROUP_SIZE is 'four'"),
        ({"REGROUP_SIZE": 70000}, "size is 70000, and must be from 1 to 65536"),
        ({"REGROUP_MEMBER": 2}, "member is 2, and must be from 0 to 1"),
        ({"REGROUP_MIN_SIZE": 3}, "min_size is 3, and must be from 1 to 2"),
        ({"REGROUP_NAME": "a b\x1b"}, "name 'a b?' must be"),
        ({"REGROUP_NAME": "n" * 129}, "must be 1 to 128"),
        ({"REGROUP_STALL_TIMEOUT": "30"}, "REGROUP_STALL_TIMEOUT is '30', and must be a duration"),
        ({"REGROUP_REBUILD": "fast"}, "must be auto, shrink or init"),
    ],
)
def test_bad_options(lab, daemon, env, message):
    assert message in Worker(lab, daemon.socket, 0, 2, **env).do("join", "INVALID")["error"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (wire.frame(b"\xff\xff\xff"), "a message of 3 bytes is malformed"),
        (struct.pack("!I", 65537), "a message of 65537 bytes is over the limit of 65536"),
        (b"GET / HTTP/1.1\r\n\r\n", "over the limit"),
        (wire.status_query(), "the first message must be a hello"),
        (wire.hello(2, 3), "versions 2 to 3 and this daemon version 1"),
        (wire.hello() + wire.frame(wire.field(10, wire.field(1, b"\x80\0\0"))), "7 bytes is malformed"),
        (wire.hello() + wire.frame(b""), "unknown, or out of turn"),
        (wire.hello() + wire.prepared(1, 1), "unknown, or out of turn"),
        (wire.hello() + wire.frame(wire.field(2, b"")), "the join has no settings"),
        (wire.hello() + wire.join(size=0), "size is 0"),
        (wire.hello() + wire.join(), "no shared page came with the join"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_messages(daemon, bystander, data, message):
    with wire.Client(daemon) as client:
        client.send(data)
        assert message in client.refusal()
    assert message in daemon.log()


@pytest.mark.parametrize(
    ("flaw", "message"),
    [({"seals": 0}, "sealed"), ({"size": 8192}, "4096 bytes"), ({"version": 9}, "not of version 1")],
)
def test_bad_pages(daemon, bystander, flaw, message):
    with wire.Client(daemon) as client, wire.page(**flaw) as page:
        client.send(wire.hello() + wire.join(), page)
        assert message in client.refusal()


def test_a_newer_client_and_a_message_in_single_bytes_are_served(daemon):
    with wire.Client(daemon) as client:
        for byte in wire.hello(1, 5) + wire.status_query():
            client.send(bytes([byte]))
        assert client.receive(wire.WELCOME) and client.receive(wire.ANSWER)


@pytest.mark.parametrize(
    ("offence", "evidence"),
    [("vote", "it voted out of turn"), ("garbage", "malformed"), ("page", "page was overwritten")],
)
def test_a_member_that_breaks_the_protocol_is_excluded(lab, daemon, bystander, offence, evidence):
    honest = Worker(lab, daemon.socket, 0, 2)
    honest.send("join", "run 2")
    with wire.Client(daemon) as client, wire.page() as page:
        client.send(wire.hello() + wire.join("job", member=1, size=2), page)
        client.receive(wire.VIEW)
        if offence == "page":
            os.pwrite(page.fileno(), b"\xff" * 16, 128)
        data = {
            "vote": wire.prepared(1, 9),
            "garbage": wire.frame(b"\xff"),
            "page": wire.rebuild_request(1, "\x1b"),
        }
        client.send(data[offence])
        honest.answer(), honest.answer()
    (event,) = daemon.events("excluded")
    assert (event["member"], event["rule"]) == (1, "protocol") and evidence in event["detail"]
    assert "\x1b" not in daemon.log()


@pytest.mark.parametrize(
    ("env", "result", "message"),
    [
        (
            {"REGROUP_NCCL_LIBRARY": "/missing/libnccl.so.2"},
            "FAILED",
            "install NCCL 2.26.2 or later, and put",
        ),
        (
            {"REGROUP_NCCL_LIBRARY": VERSION_STAND_IN, "FAKE_NCCL_VERSION": 22501},
            "FAILED",
            "NCCL 2.25.1 is too old to recover with: install 2.26.2 or later",
        ),
        ({"NCCL_COMM_ID": "127.0.0.1:1"}, "INVALID", "unset it"),
        ({"NCCL_COMM_BLOCKING": 1}, "INVALID", "unset it"),
    ],
)
def test_an_nccl_that_cannot_be_used(lab, daemon, env, result, message):
    if "REGROUP_NCCL_LIBRARY" not in env:
        transports.require("socket", 1)
    worker = Worker(lab, daemon.socket, 0, 1, WORKER_ASK_FOR_NCCL=1, **env)
    assert message in worker.do("join", result)["error"]


@pytest.mark.parametrize(
    ("env", "message"),
    [({"WORKER_DEVICE": None}, "call cudaSetDevice"), ({"WORKER_MAX_CTAS": 0}, "NCCL_CONFIG_INITIALIZER")],
)
def test_a_cuda_program_that_is_not_ready(lab, daemon, env, message):
    transports.require("socket", 1)
    assert message in Worker(lab, daemon.socket, 0, 1, "socket", **env).do("join", "INVALID")["error"]


def regroupd(*arguments):
    command = [BIN / "regroupd", *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "silence_timeout=3",
            "silence_timeout is '3', and must be a duration from 100ms to 1h, with its unit",
        ),
        ("silence_timeout=99ms", "from 100ms"),
        ("silence=3s", "no setting 'silence'; did you mean silence_timeout?"),
        ("kill_excluded", "KEY=VALUE"),
        ("socket=" + "s" * 102, "at most 101 bytes"),
        ("voters=a=x:1,a=y:1", "all different"),
        ("voters=a", "NAME=HOST:PORT"),
        ("listen=::1:7000", "IPv6 address in brackets"),
        ("listen=127.0.0.1:7000", "voters is not"),
    ],
)
def test_bad_daemon_settings(setting, message):
    done = regroupd("--check-config", "--set", setting)
    assert done.returncode == 2 and message in done.stderr


def test_a_daemon_takes_over_only_a_dead_daemons_socket(lab, daemon):
    done = regroupd("--socket", daemon.socket)
    assert done.returncode == 1 and "another regroupd already serves" in done.stderr
    assert daemon.groups() == {}
    daemon.kill()
    assert lab.daemon(socket=daemon.socket).groups() == {}


def test_a_daemon_does_not_replace_a_file(lab):
    precious = lab.folder / "precious"
    precious.write_text("kept")
    done = regroupd("--socket", precious)
    assert done.returncode == 1 and "is not a socket" in done.stderr
    assert precious.read_text() == "kept"


@pytest.mark.parametrize("number", [7, 99], ids=["lost tasks", "unknown field"])
def test_a_tasks_note_has_a_bound(daemon, number):
    def tell(size):
        note = wire.field(1, 8) + wire.field(number, bytes(size))
        return wire.frame(wire.field(10, wire.field(9, wire.field(1, "job") + wire.field(2, note))))

    with wire.Client(daemon) as client:
        client.send(wire.hello() + tell(2000))
        client.receive(wire.ANSWER)
        client.send(tell(60000))
        assert "at most 4096 bytes" in client.refusal()
    assert len(daemon.events("task")) == 1
