"""Sharded training under `main` on NCCL. It must end bitwise as its own run with no failure does."""

import signal

import pytest
from harness import transports
from harness.processes import wait_until
from test_torch_nccl import pytorch  # noqa: F401
from torch_job import Job

pytestmark = [pytest.mark.gpu_suite]

KILLS = [[2, "forward", [0]], [4, "backward", [3]], [6, "copy", [1]], [8, "top", [0, 2]]]


@pytest.fixture
def transport():
    return "p2p" if transports.can_run("p2p", 4) else "socket"


def run_job(lab, transport, kind, plan, min_size=4, copy_every=1):
    """Gives the members that have ended well. A member that is killed is replaced on its GPU."""
    mode = {"kind": kind, "plan": plan, "folder": str(lab.folder), "copy_every": copy_every}
    env = {"REGROUP_MIN_SIZE": min_size, "REGROUP_NAME": f"job{len(plan)}"}
    job = Job(lab, lab.daemon(silence_timeout="20s"), transport, "train_sharded", env=env, mode=mode)
    devices = {member: device for device, member in enumerate(job.all)}

    def has_changed():
        ended = [member for member in job.alive if member.process.exitcode is not None]
        for member in ended:
            assert member.process.exitcode in (0, -signal.SIGKILL), member.log()
            job.alive.remove(member)
            if member.process.exitcode != 0 and min_size == 4:
                devices[job.start(devices[member], {"REGROUP_NEWCOMER": 1}, mode=mode)] = devices[member]
        return ended

    def steps_begun():
        return sum(len(member.history("began")) for member in job.all)

    while job.alive:
        before = steps_begun()
        wait_until(lambda: has_changed() or steps_begun() > before, "the job goes on")  # noqa: B023
    return [member for member in job.all if member.process.exitcode == 0], job


def digests_of(members):
    return {each["rank"]: each["digest"] for member in members for each in member.history("digest")}


@pytest.mark.parametrize("kind", ["fsdp2", "hsdp"])
def test_it_ends_as_with_no_failure(lab, transport, kind):
    expected = digests_of(run_job(lab, transport, kind, [])[0])
    survivors, job = run_job(lab, transport, kind, KILLS)
    assert len(expected) == 4 and digests_of(survivors) == expected
    assert [rule for _, rule in job.exclusions()] == ["died"] * 5
    assert not any("parameters outside an optimizer" in member.log() for member in job.all)


def test_by_default_most_short_steps_make_no_copy_from_a_gpu(lab, transport):
    expected = digests_of(run_job(lab, transport, "fsdp2", [])[0])
    survivors, job = run_job(lab, transport, "fsdp2", [[7, "backward", [2]]], copy_every=None)
    assert digests_of(survivors) == expected
    assert [each["resumed"] for each in job[0].history("resumed")] == [0, 1]


def test_it_goes_on_with_three_ranks_and_the_same_state(lab, transport):
    survivors, _ = run_job(lab, transport, "fsdp2", [[4, "backward", [1]]], min_size=3)
    for member in survivors:
        repeated = [(each["size"], each["whole"]) for each in member.history("whole") if each["step"] == 3]
        assert repeated == [(4, repeated[0][1]), (3, repeated[0][1])]


def test_parameters_that_the_script_changes_by_hand_tear_no_copy(lab, transport):
    expected = digests_of(run_job(lab, transport, "clamped", [])[0])
    survivors, _ = run_job(lab, transport, "clamped", [[4, "backward", [3]]])
    assert digests_of(survivors) == expected
