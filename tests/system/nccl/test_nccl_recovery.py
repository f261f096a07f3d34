"""NCCL hangs, fails in the middle of a recovery, cannot connect, or is held up by a CUDA graph."""

import re
import signal

import pytest
from harness import transports
from harness.job import Job, Worker
from harness.nccl_jobs import SHORT_TIMEOUT, aborts_ended, capture, interrupt_by_killing, rebuild_methods
from harness.nccl_traps import Trap, trapped_job
from harness.processes import wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.slow]

GRAPH_REMARK = "a CUDA graph that captured the communicator still exists"
STUCK_REMARK = "a frozen process on this node or a stuck kernel"


@pytest.fixture
def daemon(lab):
    return lab.daemon(silence_timeout="10s")  # stalls and slow aborts are looked for at each heartbeat


def wait_until_all_pass(traps):
    """Waits until each member has reached its trap, and lets it go on."""
    for trap in traps:
        trap.wait()
        trap.release()


# Hangs


def allow_for_connecting(job):
    """A communicator's first collective can take longer than these tests' stall timeout."""
    job.do("busy 600000")


def hang_all_kernels(job):
    allow_for_connecting(job)
    job.do("run 1")
    job.do("hang_next_kernel")
    job.do("begin")


needs_hostcuda = pytest.mark.skipif(transports.GPUS, reason="only hostcuda can make NCCL's kernels hang")


@needs_hostcuda
def test_all_kernels_hang_and_nobody_is_excluded(lab, daemon):
    job = Job(lab, daemon, 3, "p2p", REGROUP_STALL_TIMEOUT="2s")
    hang_all_kernels(job)
    job.do("reduce")
    job[0].send("read")  # it waits in CUDA, and the others in their commit
    job.do("commit", "INTERRUPTED", but=[0])
    assert not job[0].answer()["whole"]
    job[0].do("commit", "INTERRUPTED")
    allow_for_connecting(job)
    assert [step["epoch"] for step in job.finish(3)] == [1, 2, 2]
    assert rebuild_methods(daemon) == ["init"]
    assert job.exclusions() == []


def test_a_member_whose_stream_never_drains_is_the_only_one_out(lab, daemon):
    job = Job(lab, daemon, 3, "socket", REGROUP_STALL_TIMEOUT="2s", REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT)
    allow_for_connecting(job)
    job.do("run 1")
    job.do("begin")
    job[1].do("block_stream")
    job.do("reduce")
    job.do("commit", "INTERRUPTED")
    job.forget(1)
    assert job[1].wait() == -signal.SIGKILL
    allow_for_connecting(job)  # only now, since a long phase holds the rebuild timeout
    job.finish(3)
    assert job.exclusions() == [(1, "rebuild_timeout")]
    assert "its streams to drain" in daemon.events("excluded")[0]["detail"]


# A second death


@pytest.mark.parametrize("point", ["before_shrink", "in_shrink", "after_shrink"])
def test_a_second_member_dies_around_the_shrink(lab, daemon, point):
    job = trapped_job(lab, daemon, 4, "p2p")
    job.do("run 1")
    victim = Trap(job[1], point)
    others = [Trap(job[m], "after_shrink" if point == "after_shrink" else "in_shrink") for m in (0, 2)]
    if point == "in_shrink":  # which cannot end while one member has not entered it
        others.pop().release()
        latecomer = Trap(job[2], "before_shrink")
    interrupt_by_killing(job, 3)
    victim.wait()
    wait_until_all_pass(others)
    job.kill(1)
    if point == "in_shrink":
        job[1].wait()
        latecomer.release()
    assert job.finish(3)[1]["members"] == [0, 2]
    assert job.exclusions() == [(1, "died"), (3, "died")]
    assert rebuild_methods(daemon)[0] == "shrink"


def test_the_maker_of_the_unique_id_dies_during_the_init(lab, daemon):
    job = trapped_job(lab, daemon, 4, "socket", REGROUP_REBUILD="init")
    job.do("run 1")
    maker, others = Trap(job[0], "before_init"), [Trap(job[m], "in_init") for m in (1, 2)]
    interrupt_by_killing(job, 3)
    maker.wait()
    wait_until_all_pass(others)
    job.kill(0)
    assert job.finish(3)[1]["members"] == [1, 2]
    assert job.exclusions() == [(0, "died"), (3, "died")]
    assert all(worker.nccl_builds() == ["init", "init"] for worker in job.alive)


def test_a_member_dies_while_the_others_are_in_progress_on_the_rebuilt_communicator(lab, daemon):
    job = trapped_job(lab, daemon, 4, "p2p")
    job.do("run 1")
    interrupt_by_killing(job, 3)
    job.do("begin")
    others = [Trap(job[m], "in_progress") for m in (0, 2)]
    job.send("reduce", but=[1])
    wait_until_all_pass(others)
    job.kill(1)
    job.answers("INTERRUPTED")
    job.do("commit", "INTERRUPTED")
    assert job.finish(3)[1]["members"] == [0, 2]
    assert job.exclusions() == [(1, "died"), (3, "died")]


def test_a_member_dies_while_the_others_are_inside_an_nccl_group(lab, daemon):
    job = Job(lab, daemon, 3, "p2p")
    job.do("run 1")
    job.do("begin")
    job.do("group_start")
    job.do("reduce")
    job.kill(1)
    wait_until(lambda: all("Abort START" in worker.nccl_log() for worker in job.alive), "they abort")
    job.do("reduce", "INTERRUPTED")
    assert not any(aborts_ended(worker) for worker in job.alive)
    job.do("group_end", "INTERRUPTED")
    job.do("commit", "INTERRUPTED")
    job.finish(3)
    assert job.exclusions() == [(1, "died")]


# Aborts that do not end

# Without cuMem host memory, NCCL's proxy outlasts an abort until its neighbours have hung up.
PROXY_WAITS = {"NCCL_CUMEM_ENABLE": 1, "NCCL_CUMEM_HOST_ENABLE": 0}


def test_a_frozen_member_blocks_its_neighbours_abort_and_the_group_goes_on(lab):
    daemon = lab.daemon(silence_timeout="2s", kill_excluded="false")
    options = {
        "REGROUP_REBUILD_TIMEOUT": SHORT_TIMEOUT,
        "REGROUP_REBUILD": "init",
        "REGROUP_WAIT_FOR_ABORT": "true",
    }
    job = Job(lab, daemon, 3, "p2p", **options, **PROXY_WAITS)
    job.do("run 1")
    job.wait_in_collective_for(1)
    job[1].freeze()
    job.forget(1)
    job.expect_interruption()
    job.do("run 2")
    wait_until(lambda: STUCK_REMARK in daemon.log(), "the log names the cause")
    assert not all(aborts_ended(worker) for worker in job.alive)
    job[1].kill()
    wait_until(lambda: all(aborts_ended(worker) for worker in job.alive), "the aborts have ended")
    job.finish(3)
    assert job.exclusions() == [(1, "silent")]


def test_a_member_whose_abort_is_slow_but_within_the_limit_stays(lab, daemon):
    job = Job(lab, daemon, 3, "socket", REGROUP_REBUILD="init")
    job.do("run 1")
    job[1].do("block_stream")
    interrupt_by_killing(job, 2)
    wait_until(lambda: STUCK_REMARK in daemon.log(), "the abort has been called slow")
    assert not aborts_ended(job[1]) and not daemon.events("recovered")
    job[1].do("unblock_stream")
    assert job.finish(3)[1]["members"] == [0, 1]
    assert rebuild_methods(daemon) == ["init"]
    assert daemon.log().count(STUCK_REMARK) == 1


def test_an_interrupted_call_returns_only_once_it_cannot_launch(lab, daemon):
    """A later kernel would write into memory that the program has put back."""
    job = trapped_job(lab, daemon, 3, "socket", REGROUP_REBUILD="init")
    job.do("begin")
    aborting, connecting = Trap(job[1], "before_abort"), Trap(job[1], "in_progress")
    job[1].send("reduce")
    wait_until_all_pass([connecting])
    job.kill(2)
    aborting.wait()
    job[0].do("commit", "INTERRUPTED")
    wait_until(lambda: aborts_ended(job[0]), "the other survivor has freed its communicator")
    assert not job[1].has_output()
    aborting.release()
    job[1].answer("INTERRUPTED")
    job[1].do("commit", "INTERRUPTED")
    job.finish(2)


@pytest.mark.parametrize("waits", ["in a call that connects", "in CUDA"])
def test_survivors_are_released_while_their_group_waits_for_newcomers(lab, daemon, waits):
    job = trapped_job(lab, daemon, 3, "p2p", REGROUP_MIN_SIZE=3, REGROUP_STATELESS=1)
    if waits == "in CUDA":
        job.do("run 1")
        job.wait_in_collective_for(2)
        job.send("read", but=[2])
    else:
        job.do("begin")
        connecting = [Trap(job[m], "in_progress") for m in (0, 1)]
        job.send("reduce", but=[2])
        wait_until_all_pass(connecting)
    job.kill(2)
    job.answers("OK" if waits == "in CUDA" else "INTERRUPTED")
    job.do("commit", "INTERRUPTED")
    assert not daemon.events("failed") and not daemon.events("recovered")


def test_an_abort_that_has_begun_is_finished_by_a_member_that_loses_its_daemon(lab, daemon):
    job = Job(
        lab,
        daemon,
        2,
        "socket",
        REGROUP_MIN_SIZE=2,
        REGROUP_STATELESS=1,
        REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT,
    )
    job.do("run 1")
    job.kill(1)
    wait_until(lambda: "Abort START" in job[0].nccl_log(), "the survivor aborts")
    daemon.kill()
    job.do("begin", "UNAVAILABLE")
    job.do("leave", None)
    assert aborts_ended(job[0])


def test_a_member_whose_call_no_abort_can_end_goes_alone(lab, daemon):
    job = trapped_job(lab, daemon, 3, "p2p", REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT, REGROUP_MIN_SIZE=1)
    job.do("begin")
    Trap(job[1], "before_abort")
    connecting = Trap(job[1], "in_progress")
    job[1].send("reduce")
    wait_until_all_pass([connecting])
    job.kill(2)
    job.forget(1)
    job.do("commit", "INTERRUPTED")
    job.finish(2)
    assert job.exclusions() == [(1, "rebuild_timeout"), (2, "died")]
    assert "come out of a collective" in daemon.events("excluded")[1]["detail"]


@pytest.mark.parametrize("rebuild", ["shrink", "init"])
def test_view_ending_holds_up_the_freeing_but_not_the_abort(lab, daemon, rebuild):
    job = Job(lab, daemon, 3, "p2p", WORKER_VIEW_ENDING=1, REGROUP_REBUILD=rebuild)
    job.do("run 1")
    job.do("hold_view_ending")
    job.wait_in_collective_for(2)
    job.kill(2)
    assert not any(answer["whole"] for answer in job.do("read"))
    job.do("await_view_ending")
    assert not any(aborts_ended(worker) for worker in job.alive)
    job.do("release_view_ending")
    job.do("commit", "INTERRUPTED")
    job.finish(3)


# No connection


def test_a_first_collective_that_fails_again_and_again_blames_nobody(lab, daemon):
    job = Job(lab, daemon, 2, "socket", LD_PRELOAD=transports.preload("no_route"), NO_ROUTE="collective")
    for answer in job.do("run 1", "FAILED"):
        assert "3 rebuilds in a row did not help" in answer["error"]
        assert "NCCL_SOCKET_IFNAME): the first call failed" in answer["error"]
    assert rebuild_methods(daemon) == ["init"] * 3
    assert job.exclusions() == []


@pytest.mark.parametrize(
    ("member", "fault"),
    [(0, "interface"), (1, "interface"), (1, "init"), (1, "refuse")],
)
def test_a_group_that_cannot_connect_is_pointed_to_the_interface(lab, daemon, member, fault):
    transports.require("socket", 2)
    if fault == "interface":
        broken = {"NCCL_SOCKET_IFNAME": "=absent0"}
    else:
        broken = {"LD_PRELOAD": transports.preload("no_route"), "NO_ROUTE": fault}
    # Only refusals make an init that never ends.
    timeout = "30s"
    if fault == "refuse":
        timeout = "5s" if transports.GPUS else "1s"
    workers = [
        Worker(
            lab,
            daemon.socket,
            m,
            2,
            "socket",
            REGROUP_REBUILD_TIMEOUT=timeout,
            **(broken if m == member else {}),
        )
        for m in range(2)
    ]
    for worker in workers:
        worker.send("join")
    for worker in workers:
        assert "check NCCL_SOCKET_IFNAME" in worker.answer("FAILED")["error"]
    assert daemon.events("excluded") == []


# CUDA graphs

# On one node, NCCL can make an abort wait for a neighbour's. With this transport it does not.
AS_ON_SEPARATE_NODES = "socket"


@pytest.mark.parametrize(("transport", "rebuild"), [("p2p", "shrink"), ("socket", "init")])
def test_view_ending_lets_the_application_drop_its_graph(lab, daemon, transport, rebuild):
    job = Job(lab, daemon, 3, transport, WORKER_VIEW_ENDING=1, REGROUP_REBUILD=rebuild)
    capture(job)
    job.do("run 3")
    interrupt_by_killing(job, 1)
    wait_until(lambda: all(aborts_ended(worker) for worker in job.alive), "the aborts have ended")
    capture(job)
    assert [step["size"] for step in job.finish(5)] == [3, 3, 3, 2, 2]
    assert "ncclCommAbort" not in daemon.log()


@pytest.mark.parametrize("waits_in", ["commit", "step"])
def test_a_graph_that_is_not_dropped_is_named_in_the_log(lab, daemon, waits_in):
    # A shrink over sockets may fail, which would leave a second communicator to abort.
    job = Job(
        lab, daemon, 3, AS_ON_SEPARATE_NODES, REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT, REGROUP_REBUILD="init"
    )
    capture(job)
    interrupt_by_killing(job, 1)
    job[0].do("keep_graph")
    job[2].do("drop_graph")
    job.do("run 2")
    job.wait_in_collective_for(2)
    if waits_in == "commit":
        job[0].send("commit")
    wait_until(lambda: GRAPH_REMARK in daemon.log(), "the log names the cause")
    assert "options.view_ending" in daemon.log() and not aborts_ended(job[0])
    job[2].do("reduce")
    job.send("commit", but=[0] if waits_in == "commit" else [])
    job.answers()
    job.do("run 4")
    job.check_history(4)
    assert daemon.log().count(GRAPH_REMARK) == 1
    assert job.exclusions() == [(1, "died")]


@pytest.mark.parametrize("new_graph_has_run", [False, True])
def test_a_stale_graph_is_refused_whatever_was_captured_since(lab, daemon, new_graph_has_run):
    if transports.GPUS and not new_graph_has_run:
        pytest.skip("the stale graph runs once, which on a GPU may fault")
    job = Job(
        lab, daemon, 3, AS_ON_SEPARATE_NODES, REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT, REGROUP_REBUILD="init"
    )
    capture(job)
    interrupt_by_killing(job, 1)
    job.do("keep_graph")
    job.do("begin")
    job.do("capture")
    if new_graph_has_run:
        job.do("reduce")
        before = job[0].do("read")
    assert "an earlier epoch" in job[0].do("launch_kept_graph", "INVALID")["error"]
    if new_graph_has_run:
        assert job[0].do("read") == before and before["whole"]
    job[0].do("commit", "INVALID")
    job[2].do("commit", "INTERRUPTED")
    job.do("drop_graph")
    job.finish(3)


def test_a_graph_whose_calls_were_skipped_is_refused(lab, daemon):
    job = Job(lab, daemon, 2, AS_ON_SEPARATE_NODES)
    job.do("begin")
    job[0].do("report_broken")
    job[0].do("capture", "INTERRUPTED")
    job[0].do("keep_graph")
    job.do("commit", "INTERRUPTED")
    job.do("begin")
    job.do("capture")
    assert "holds no NCCL call" in job[0].do("launch_kept_graph", "INVALID")["error"]


def test_a_graph_of_an_earlier_epoch_is_not_launched(lab, daemon):
    job = Job(lab, daemon, 3, "p2p", REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT)
    capture(job)
    interrupt_by_killing(job, 1)
    job.do("begin")
    assert "capture the graph again" in job[0].do("reduce", "INVALID")["error"]
    job.do("commit", None)
    job.do("drop_graph")
    job.finish(3)


def test_a_member_that_keeps_a_graph_from_every_epoch_goes_alone(lab, daemon):
    job = Job(lab, daemon, 2, AS_ON_SEPARATE_NODES, REGROUP_REBUILD_TIMEOUT=SHORT_TIMEOUT)
    for _ in range(7):
        capture(job)
        job[0].do("drop_graph")
        job[1].do("keep_graph")
        job.do("begin")
        job[0].do("misuse", "INVALID")
        job.do("commit", None)
    job.forget(1)
    job.finish(8)
    assert job.exclusions() == [(1, "gave_up")]
    assert GRAPH_REMARK in daemon.events("excluded")[0]["detail"]


# CUDA errors


def test_misuse_of_cuda_fails_the_step_and_excludes_nobody(lab, daemon):
    job = Job(lab, daemon, 2, "socket", WORKER_VIEW_ENDING=1)
    capture(job)
    job.do("begin")
    assert "launching a graph failed" in job[0].do("launch_no_graph", "INVALID")["error"]
    job.do("commit", None)

    capture(job)
    job.do("begin")
    job[0].do("group_start")
    assert "inside an NCCL group" in job[0].do("reduce", "INVALID")["error"]
    job[0].do("group_end", None)
    job.do("commit", None)

    job.do("run 3")
    job.do("begin")
    job.do("reduce")
    job.do("read")
    job[0].do("begin_capture")
    assert "still capturing" in job[0].do("commit", "INVALID")["error"]
    job[0].do("end_capture")
    job[1].do("commit", "INTERRUPTED")
    job.finish(4)
    assert job.exclusions() == []


def test_a_sticky_error_is_reported_in_place_of_the_nccl_error_that_it_causes(lab, daemon):
    fault = lab.folder / "fault"
    job = Job(lab, daemon, 2, "socket", LD_PRELOAD=transports.preload("cuda_fault"), CUDA_FAULT_FILE=fault)
    job.do("run 1")
    job.do("begin")
    job[1].do("group_start")  # which keeps the library's own thread from finding the fault first
    fault.with_name(f"fault.{job[1].pid}").touch()
    assert "CUDA error 700" in job[1].do("reduce", None)["error"]
    job[1].do("group_end", None)
    job.forget(1)
    wait_until(job.exclusions, "it is out")  # or the other's empty step would commit
    job.do("commit", "INTERRUPTED")
    job.finish(3)
    assert job.exclusions() == [(1, "gave_up")]
    assert "CUDA error 700" in daemon.events("excluded")[0]["detail"]


def test_the_backend_gives_the_pci_address_of_its_gpu(lab, daemon):
    job = Job(lab, daemon, 2, "socket")
    job.do("print_gpu")
    expected = "[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}" if transports.GPUS else "0000:e1:00"
    assert re.search(rf"^gpu {expected}\.0$", job[1].log(), re.MULTILINE)
