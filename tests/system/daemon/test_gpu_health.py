"""Real daemons and members, with a stand-in for NVML (stand_ins/nvml.c)."""

import json
import os
from pathlib import Path

import pytest
from harness import wire
from harness.job import Job, Worker
from harness.processes import BUILD, wait_until

pytestmark = [pytest.mark.threads, pytest.mark.threads_sample]

GPUS = ["0000:3a:00.0", "0000:3b:00.0", "0000:3c:00.0"]
HEALTHY, LOST, NEEDS_RESET = 0, 15, 16


@pytest.fixture
def nvml(lab, monkeypatch):
    """Gives the daemons the stand-in, and returns the function that feeds it."""
    path = lab.folder / "nvml"
    os.mkfifo(path)
    monkeypatch.setenv("NVML_SCRIPT", str(path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "tests/nvml"), prepend=":")
    with open(path, "r+b", buffering=0) as script:
        yield lambda what, gpu=0, number=0: script.write(f"{what} {gpu} {number}\n".encode())


class GpuJob(Job):
    """Member m uses GPUS[gpus[m]]."""

    def __init__(self, lab, daemon, gpus, **options):
        self.gpus = gpus
        super().__init__(lab, daemon, len(gpus), **options)

    def start_worker(self, lab, member, size, options):
        return super().start_worker(lab, member, size, {**options, "WORKER_GPU": GPUS[self.gpus[member]]})


def marks(daemon):
    (node,) = json.loads(daemon.output("nodes", "--json"))["nodes"]
    return {mark["gpu"]: mark["evidence"] for mark in node["failed_gpus"]}


def wait_for_mark(daemon, gpu):
    return wait_until(lambda: marks(daemon).get(GPUS[gpu]), f"GPU {gpu} is marked")


def wait_for_log(daemon, text):
    wait_until(lambda: text in daemon.log(), f"the daemon logs '{text}'")


def test_a_fatal_xid_excludes_every_member_on_the_gpu(lab, nvml):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 1, 1, 2])
    other = GpuJob(lab, daemon, [1, 0], name="other")
    job.do("run 2")
    job.wait_in_collective_for(1, 2)
    nvml("xid", 1, 79)
    job.forget(1, 2)
    job.expect_interruption()
    job.finish(4)
    # It may see the fence before its library has read the view.
    assert job[1].do("commit", None)["result"] in ("REGROUP_INTERRUPTED", "REGROUP_EXCLUDED")
    assert "Xid 79" in str(job[1].do("begin", "EXCLUDED"))
    wait_until(lambda: len(daemon.events("excluded")) == 3, "the other group has lost its member too")
    other.forget(0)
    other.finish(2)
    assert job.exclusions() == [(0, "gpu_fault"), (1, "gpu_fault"), (2, "gpu_fault")]
    assert marks(daemon) == {GPUS[1]: "Xid 79, it fell off the bus"}


def test_ecc_errors_and_lost_gpus_are_faults(lab, nvml):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 1, 2, 0], REGROUP_MIN_SIZE=2)
    nvml("ecc_event", 1)
    assert wait_for_mark(daemon, 1) == "an uncorrectable ECC error"
    nvml("condition", 2, LOST)
    assert wait_for_mark(daemon, 2) == "the driver has lost it"
    job.forget(1, 2)
    job.finish(2)
    assert job.exclusions() == [(1, "gpu_fault"), (2, "gpu_fault")]
    nvml("ecc_count", 0, 3)
    assert "rose from 2 to 3" in wait_for_mark(daemon, 0)


def test_an_applications_own_faults_are_only_logged(lab, nvml):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 0])
    for xid in [13, 31, 43, 45, 999] + [13] * 100:
        nvml("xid", 0, xid)
    nvml("xid", 1, 48)  # after which all of those have been judged
    wait_for_mark(daemon, 1)
    assert job.finish(2)[-1]["epoch"] == 1
    assert list(marks(daemon)) == [GPUS[1]]
    for xid in (13, 31, 43, 45):
        assert f"GPU {GPUS[0]} reports Xid {xid}, which usually comes from an application" in daemon.log()
    assert daemon.log().count("reports Xid") == 10


def test_a_mark_outlasts_a_restart_and_refuses_founders_until_it_is_cleared(lab, nvml):
    daemon = lab.daemon()
    nvml("xid", 1, 95)
    wait_for_mark(daemon, 1)
    daemon.kill()
    daemon = lab.daemon(socket=daemon.socket)

    refusal = Worker(lab, daemon.socket, 0, 1, WORKER_GPU=GPUS[1]).do("join", "INVALID")
    assert "Xid 95" in str(refusal) and f"regroup gpu clear node-a {GPUS[1]}" in str(refusal)
    GpuJob(lab, daemon, [0]).finish(1)

    with wire.Client(daemon) as client:
        client.send(wire.hello() + wire.frame(wire.field(10, wire.field(5, wire.field(1, "node-a")))))
        assert "only on the admin socket" in client.refusal()
    for words, error in [
        (["node-a", GPUS[0]], f"no marked GPU at {GPUS[0]}"),
        (["node-b"], "node-b has no marked GPU"),
        (["node-a", "1"], "PCI address"),
    ]:
        done = daemon.cli("gpu", "clear", *words)
        assert done.returncode != 0 and error in done.stderr
    assert list(marks(daemon)) == [GPUS[1]]

    daemon.output("gpu", "clear", "node-a", "00000000:3B:00.0")
    assert marks(daemon) == {}
    GpuJob(lab, daemon, [1], name="again").finish(1)


def test_a_cleared_gpu_is_marked_again_only_while_it_is_broken(lab, nvml):
    daemon = lab.daemon()
    nvml("condition", 1, NEEDS_RESET)
    assert "needs a reset" in wait_for_mark(daemon, 1)
    daemon.output("gpu", "clear", "node-a")
    nvml("condition", 0, HEALTHY)  # brings the next poll forward
    wait_for_mark(daemon, 1)

    nvml("condition", 1, HEALTHY)
    nvml("xid", 2, 79)  # after which no report of the old condition is on its way
    wait_for_mark(daemon, 2)
    daemon.output("gpu", "clear", "node-a", GPUS[1])
    job = GpuJob(lab, daemon, [1, 1])
    assert job.finish(2)[-1]["epoch"] == 1
    assert list(marks(daemon)) == [GPUS[2]]


def test_a_member_that_reconnects_after_the_fault_is_excluded(lab, nvml):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 1])
    job[1].freeze()
    assert daemon.stop() == 0
    job.daemon = daemon = lab.daemon(socket=daemon.socket, restart_grace="50s")
    nvml("xid", 1, 119)
    wait_for_mark(daemon, 1)
    job[1].thaw()
    assert wait_until(job.exclusions, "it is excluded") == [(1, "gpu_fault")]
    job.forget(1)
    job.finish(2)


@pytest.mark.parametrize("place", ["dlopen", "init", "wait"])
def test_a_blocked_nvml_holds_up_neither_a_recovery_nor_the_exit(lab, nvml, monkeypatch, place):
    monkeypatch.setenv("NVML_BLOCK", place)
    nvml("block")
    daemon = lab.daemon()
    wait_for_log(daemon, "the stand-in NVML blocks")
    job = GpuJob(lab, daemon, [0, 1])
    job.kill(1)
    job.finish(2)
    assert job.exclusions() == [(1, "died")]
    assert daemon.stop() == 0


def test_the_log_says_that_nvml_is_stuck(lab, nvml, monkeypatch):
    monkeypatch.setenv("NVML_BLOCK", "init")
    wait_for_log(lab.daemon(silence_timeout="100ms"), "NVML seems stuck")


def test_the_watch_can_be_turned_off(lab, nvml):
    off, on = lab.daemon(watch_gpus="false"), lab.daemon()
    wait_for_log(on, "watching 3 of 3 GPUs")
    assert "libnvidia-ml" in Path(f"/proc/{on.pid}/maps").read_text()
    assert "libnvidia-ml" not in Path(f"/proc/{off.pid}/maps").read_text()


NO_ACTION, RESET, REBOOT, DRAIN_P2P, DRAIN_AND_RESET = range(5)


@pytest.fixture(params=[1, 3], ids=["narrow", "wide"])
def new_driver(request, nvml, monkeypatch):
    """One that gives recovery actions, as either type of value."""
    monkeypatch.setenv("NVML_ACTION_TYPE", str(request.param))
    return nvml


def test_a_recovery_action_is_seen_by_its_event_with_an_xid_or_by_the_poll(lab, new_driver):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 1])
    new_driver("quiet_action", 1, REBOOT)
    new_driver("action_event", 1)
    assert wait_for_mark(daemon, 1) == "the driver asks for a reboot of the node"
    job.forget(1)
    job.finish(2)
    assert job.exclusions() == [(1, "gpu_fault")]
    new_driver("quiet_action", 2, RESET)
    new_driver("xid", 2, 74)
    assert wait_for_mark(daemon, 2) == "the driver asks for a reset of the GPU, after Xid 74"
    new_driver("action", 0, DRAIN_P2P)
    assert "peer-to-peer" in wait_for_mark(daemon, 0)
    assert "drops an event" not in daemon.log()


def test_a_contained_ecc_error_is_only_logged_and_one_that_needs_a_reset_is_a_fault(lab, new_driver):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 0])
    for sign in [("ecc_event", 0), ("xid", 0, 48), ("ecc_count", 0, 3), ("quiet_action", 1, RESET)]:
        new_driver(*sign)
    new_driver("ecc_event", 1)  # after which all of those have been judged
    assert wait_for_mark(daemon, 1) == "an uncorrectable ECC error"
    assert job.finish(2)[-1]["epoch"] == 1 and list(marks(daemon)) == [GPUS[1]]
    wait_until(lambda: daemon.log().count("the driver has contained it") == 3, "the log has all three")


def test_a_gpu_that_is_to_be_drained_keeps_its_members_and_takes_no_more(lab, new_driver):
    daemon = lab.daemon()
    job = GpuJob(lab, daemon, [0, 1])
    new_driver("action", 1, DRAIN_AND_RESET)
    assert "once its present work is done" in wait_for_mark(daemon, 1)
    Worker(lab, daemon.socket, 0, 1, name="other", WORKER_GPU=GPUS[1]).do("join", "INVALID")
    job.do("run 2")
    assert job.exclusions() == []

    new_driver("quiet_action", 1, NO_ACTION)
    new_driver("xid", 1, 79)
    assert wait_until(job.exclusions, "a real fault still counts") == [(1, "gpu_fault")]
    assert "Xid 79" in daemon.events("excluded")[0]["detail"]
    daemon.output("gpu", "clear", "node-a")
    GpuJob(lab, daemon, [1], name="again").finish(1)
