"""Survivors that are blocked in CUDA, or capturing, or out of memory, when a recovery comes."""

import pytest
from harness import transports
from harness.processes import wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl]

SIZE, VICTIM = 3, 2


@pytest.fixture
def daemon(lab):
    return lab.daemon(silence_timeout="10s", stall_notice="100ms")


def start(lab, daemon, transport, mode, **options):
    """Starts the members. The modes are those of tests/programs/members/stuck.cu."""
    transports.require(transport, SIZE)
    command = [transports.cuda_program("stuck"), mode]
    job = {"REGROUP_SOCKET": daemon.socket, "REGROUP_NAME": "job", "REGROUP_SIZE": SIZE, **options}
    return [
        lab.spawn(command, **transports.environment(transport, m, lab.folder), **job, REGROUP_MEMBER=m)
        for m in range(SIZE)
    ]


def kill_once_awaited(daemon, victim):
    """Kills the victim once the others are seen to wait for it.

    That takes two heartbeats, in which the library has probed each survivor's device.
    """

    def all_others_wait():
        stall = daemon.groups()["job"].get("stall")
        if not stall:
            return False
        expected = SIZE - 1 if VICTIM in stall["awaited"] else SIZE
        return stall["waiting"] == expected

    wait_until(victim.is_frozen, "the victim has frozen")
    wait_until(lambda: all_others_wait() or daemon.events("excluded"), "the others wait for it")
    victim.kill()


def finish(members):
    """Returns the last line, on which all must agree. Each member has checked every sum that it committed."""
    (last_line,) = {member.line() for member in members}
    for member in members:
        assert member.wait() == 0, member.log()
    return last_line


def excluded(daemon):
    return [event["member"] for event in daemon.events("excluded")]


@pytest.mark.parametrize("transport", ["p2p", "socket"])
@pytest.mark.parametrize("mode", ["sync", "memcpy", "free", "lazy", "launches", "graph"])
def test_survivors_that_are_blocked_outside_the_library_recover(lab, daemon, transport, mode):
    *survivors, victim = start(lab, daemon, transport, mode)
    kill_once_awaited(daemon, victim)
    # Over sockets a neighbour may see the death first, and then cannot shrink.
    allowed = ["size 2, shrunk"]
    if transport == "socket":
        allowed.append("size 2, afresh")
    assert finish(survivors) in allowed
    assert excluded(daemon) == [VICTIM]


@pytest.mark.parametrize("transport", ["socket", "p2p"])
@pytest.mark.parametrize("mode", ["full-queue", "thread", "group", "graphs"])
def test_survivors_that_are_blocked_inside_the_library_recover(lab, daemon, transport, mode):
    *survivors, victim = start(lab, daemon, transport, mode)
    kill_once_awaited(daemon, victim)
    assert finish(survivors).startswith("size 2")
    assert excluded(daemon) == [VICTIM]


@pytest.mark.parametrize("transport", ["socket", "p2p"])
def test_calls_behind_a_stuck_one_are_held_back_but_not_refused(lab, daemon, transport):
    """A recovery waits for each queued kernel. The bound holds at any speed of the machine."""
    *survivors, victim = start(lab, daemon, transport, "calls")
    assert [member.line() for member in survivors] == ["past the limit"] * 2
    victim.kill()
    for member in survivors:
        calls, seconds = map(float, member.line().split())
        assert seconds >= 0.05 * min(calls - 128, 256)
    assert finish(survivors).startswith("size 2")
    assert excluded(daemon) == [VICTIM]


@pytest.mark.parametrize("transport", ["socket", "p2p"])
@pytest.mark.parametrize("mode", ["capture-global", "capture-local"])
def test_a_capture_that_begins_just_after_a_recovery_is_not_spoilt(lab, daemon, transport, mode):
    *survivors, victim = start(lab, daemon, transport, mode)
    kill_once_awaited(daemon, victim)
    assert finish(survivors).startswith("size 2")
    assert excluded(daemon) == [VICTIM]


@pytest.mark.fills_the_gpu
@pytest.mark.parametrize("transport", ["socket", "p2p"])
def test_a_rebuild_succeeds_on_a_full_gpu(lab, daemon, transport):
    assert finish(start(lab, daemon, transport, "oom")) == "size 3, afresh"
    assert len(daemon.events("rebuilding")) == 1 and not excluded(daemon)


@pytest.mark.fills_the_gpu
def test_a_shrink_that_finds_no_memory_is_followed_by_an_init(lab, daemon):
    if 0 < transports.GPUS < SIZE:
        pytest.skip("on a shared GPU the victim's death frees memory")
    *survivors, victim = start(lab, daemon, "p2p", "oom-and-death")
    kill_once_awaited(daemon, victim)
    assert finish(survivors) == "size 2, afresh"
    assert [event["method"] for event in daemon.events("rebuilding")] == ["shrink", "init"]


def test_a_fault_on_the_device_is_found_while_the_program_is_elsewhere(lab, daemon):
    *survivors, _ = start(lab, daemon, "socket", "fault")
    assert finish(survivors).startswith("size 2")
    (event,) = daemon.events("excluded")
    assert (event["member"], event["rule"]) == (VICTIM, "gave_up") and "CUDA error 7" in event["detail"]
