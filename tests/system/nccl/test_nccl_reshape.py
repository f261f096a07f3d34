"""What NCCL itself is asked to do when a group shrinks, grows, splits or copies its state."""

import re
import signal

import pytest
from harness import transports
from harness.job import Job, Worker
from harness.nccl_traps import Trap, trapped_job
from harness.processes import BIN, wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads, pytest.mark.threads_sample]

CHUNK = 16 << 20


@pytest.fixture(autouse=True)
def use_nccl_member(monkeypatch):
    """These tests drive nccl_member, which has more commands for NCCL than the usual worker."""
    monkeypatch.setattr(transports, "program", lambda _: BIN / "nccl_member")


def can_grow():
    return transports.nccl_version() >= (2, 29, 2)


def finish_step(job):
    """The sum shows that all are on one working communicator."""
    job.do("reduce")
    assert {answer["sum"] for answer in job.do("commit")} == {sum(1 << member for member in job.ids())}


def step(job):
    views = job.do("begin")
    finish_step(job)
    return views


def start_newcomer(lab, job, **options):
    """Returns a newcomer that has joined. It asks for a place with its first begin."""
    transports.require(job.transport, len(job.all) + 1)
    options.update(LD_PRELOAD=transports.preload("nccl_traps"), TRAP_FOLDER=lab.folder)
    newcomer = Worker(
        lab,
        job.daemon.socket,
        len(job.all),
        None,
        job.transport,
        REGROUP_NEWCOMER=1,
        REGROUP_MEMBER=None,
        **options,
    )
    newcomer.do("join")
    job.all.append(newcomer)
    return newcomer


def admit(job, newcomer):
    """Leaves every member in the begin of the view that has the newcomer."""
    newcomer.send("begin")
    wait_until(lambda: job.daemon.events("rebuilding"), "the newcomer has a place")
    job.send("begin")
    job.alive.append(newcomer)


def build_functions(worker):
    """The NCCL function that made each of the worker's communicators, in order."""
    return re.findall(r"(ncclComm\w+?)(?:_impl)? comm .* Init COMPLETE", worker.nccl_log())


def shrink_flags(worker):
    return [int(flags) for flags in re.findall(r"shrink flags (\d+)", worker.log())]


def remove_last(job, command):
    """Has rank 0 run a command that shrinks the group by its last member."""
    job[0].do(command)
    wait_until(
        lambda: job.alive[-1].id in [e["member"] for e in job.daemon.events("removed")], "it is removed"
    )
    job.alive.pop().do("begin", "DRAINED")


# Shrinking


@pytest.mark.parametrize(
    ("command", "env", "flags"),
    [("shrink", {}, 0), ("shrink_now", {}, 1), ("shrink", {"NCCL_COMM_SHRINK_SHARE_RESOURCES": 1}, 1)],
    ids=["default", "abort", "sharing"],
)
def test_nccl_gets_the_shrink_mode_and_the_child_outlives_its_parent(lab, daemon, command, env, flags):
    job = trapped_job(lab, daemon, 3, "p2p", **env)
    step(job)
    remove_last(job, command)
    wait_until(lambda: all("reached after_abort" in w.log() for w in job.alive), "the parents are gone")
    assert all(view["shrunk"] for view in step(job))
    assert [shrink_flags(worker) for worker in job.alive] == [[flags]] * 2
    job.end()


def test_priority_and_config_are_inherited_until_a_shrink_overrides_them(lab, daemon):
    job = trapped_job(lab, daemon, 4, "p2p", MEMBER_PRIORITY=-1, REGROUP_MIN_SIZE=1)
    assert {view["priority"] for view in step(job)} == {-1}
    remove_last(job, "shrink")
    assert {view["priority"] for view in step(job)} == {-1}
    remove_last(job, "shrink -2")
    assert {(view["priority"], view["first_priority"]) for view in step(job)} == {(-2, -1)}
    job.kill(0)  # the only one that was given the config
    wait_until(lambda: job.exclusions(), "the death is known")
    assert step(job)[0]["priority"] == -2
    assert re.findall(r"config: maxCTAs (\d+), netName (\w+)", job[1].log()) == [
        (max_ctas, "Socket") for max_ctas in "1122"
    ]
    job.end()


def test_a_priority_beyond_the_devices_range_is_its_greatest(lab, daemon):
    job = Job(lab, daemon, 1, "socket", MEMBER_PRIORITY=-100)
    assert -100 < step(job)[0]["priority"] < 0
    job.end()


# Growing


@pytest.mark.parametrize(("size", "transport"), [(1, "socket"), (3, "p2p")])
def test_a_newcomer_comes_by_a_grow_where_nccl_has_one(lab, daemon, size, transport):
    job = Job(lab, daemon, size, transport, REGROUP_MAX_SIZE=size + 1)
    step(job)
    admit(job, start_newcomer(lab, job))
    assert {view["grown"] for view in job.answers()} == {can_grow()}
    finish_step(job)
    call = "ncclCommGrow" if can_grow() else "ncclCommInitRankConfig"
    assert [build_functions(worker)[-1] for worker in job.alive] == [call] * (size + 1)
    job.end()


@pytest.mark.parametrize("victim", [1, 2], ids=["member", "newcomer"])
def test_one_dies_while_the_others_wait_for_it_in_a_grow(lab, daemon, victim):
    job = trapped_job(lab, daemon, 2, "p2p", REGROUP_MAX_SIZE=3)
    step(job)
    newcomer = start_newcomer(lab, job)
    call = "grow" if can_grow() else "init"
    traps = [Trap(w, f"before_{call}" if w.id == victim else f"in_{call}") for w in job.all]
    admit(job, newcomer)
    for trap in traps:
        trap.wait()
        if trap.worker.id != victim:
            trap.release()
    job.kill(victim)
    assert {view["size"] for view in job.answers()} == {2}
    finish_step(job)
    wait_until(lambda: job[0].log().count("reached after_abort") == 2, "parent and child are aborted")
    wait_until(lambda: "Abort COMPLETE" in job[0].nccl_log(), "the parent has been freed")
    job.end()


def test_the_last_rank_dies_before_the_id_for_a_grow_is_sent_to_it(lab, daemon):
    """NCCL would go on trying to reach it for a minute, on the calling thread."""
    job = trapped_job(lab, daemon, 2, "p2p", REGROUP_MAX_SIZE=3)
    step(job)
    newcomer = start_newcomer(lab, job)
    trap = Trap(job[0], "before_grow_id" if can_grow() else "before_init")
    admit(job, newcomer)
    trap.wait()
    job.kill(1)
    trap.release()
    assert {view["size"] for view in job.answers()} == {2}
    finish_step(job)
    assert "reached before_grow\n" not in newcomer.log()
    wait_until(lambda: "Abort COMPLETE" in job[0].nccl_log(), "the parent has been freed")
    job.end()


# Copying the state


@pytest.mark.parametrize(
    ("held", "received", "size"),
    [("dh", "hd", CHUNK + 5), ("dhpm", "dpmh", 3)],
    ids=["large", "each kind"],
)
def test_state_moves_between_any_kinds_of_memory(lab, daemon, held, received, size):
    job = Job(lab, daemon, 1, "socket", REGROUP_MAX_SIZE=2, MEMBER_MEMORY=held, MEMBER_BYTES=size)
    step(job)
    job.do("update")
    newcomer = start_newcomer(lab, job, MEMBER_MEMORY=received, MEMBER_BYTES=size)
    assert not any(newcomer.do("compare")["updated"])
    admit(job, newcomer)
    job.answers()
    assert [answer["updated"] for answer in job.do("compare")] == [[True] * len(held)] * 2
    finish_step(job)
    job.end()


def test_a_copy_waits_for_a_queued_update_but_not_beyond_the_receivers_death(lab, daemon):
    if transports.GPUS:
        pytest.skip("a real driver holds up a grow while a free waits for the update")
    state = {"MEMBER_MEMORY": "d", "MEMBER_BYTES": 1000}
    # The update outlasts two rebuilds, and holds up their frees.
    beside_the_frees = {"REGROUP_WAIT_FOR_ABORT": "false", "HOSTCUDA_NO_DRIVER_LOCK": 1}
    job = trapped_job(lab, daemon, 1, "p2p", REGROUP_MAX_SIZE=2, **state, **beside_the_frees)
    step(job)
    holder = job[0]
    holder.do("update 1")
    admit(job, start_newcomer(lab, job, **state))
    wait_until(lambda: "reached device_wait" in holder.log(), "the holder waits for its device")
    job.kill(1)
    assert holder.answer()["size"] == 1
    finish_step(job)

    second = start_newcomer(lab, job, **state)
    second.send("begin")
    wait_until(lambda: "reached in_" in second.log(), "the second newcomer has a place")
    holder.send("begin")
    wait_until(lambda: "reached device_wait" in second.log(), "the copy has begun")
    holder.popen.send_signal(signal.SIGUSR1)
    job.alive.append(second)
    job.answers()
    assert second.do("compare")["updated"] == [True]
    finish_step(job)
    job.end()


# Subgroups


def split_job(lab, daemon):
    job = Job(lab, daemon, 4, "p2p")
    job.do("split")
    return job


def step_in_splits(job):
    job.do("begin")
    job.do("reduce_in_splits")
    job.do("reduce 1")
    return [(answer["pair"], answer["place"]) for answer in job.do("commit")]


def test_one_nccl_group_spans_two_subgroups_and_all_get_unstuck(lab, daemon):
    job = split_job(lab, daemon)
    assert step_in_splits(job) == [(3, 5), (3, 10), (12, 5), (12, 10)]
    job.do("begin")
    job.do("reduce_in_splits", but=[3])
    job.do("reduce 1", but=[3])  # member 2 has it behind its pair's stuck kernel, on the same stream
    job.kill(3)
    job.do("commit", "INTERRUPTED")
    sums = step_in_splits(job)
    assert (sums[0], sums[1][0], sums[2][1]) == ((3, 5), 3, 5)
    assert all(build_functions(worker).count("ncclCommShrink") == 1 for worker in job.alive)
    job.end()


def test_a_member_dies_while_one_nccl_group_connects_two_subgroups(lab, daemon):
    job = split_job(lab, daemon)
    job.do("begin")
    job.send("reduce_in_splits", but=[3])
    wait_until(lambda: all("via P2P" in job[m].nccl_log() for m in (1, 2)), "its neighbours are connecting")
    job.kill(3)
    job.answers(None)
    job.do("commit", "INTERRUPTED")
    assert step_in_splits(job)[0] == (3, 5)
    assert all(build_functions(worker).count("ncclCommShrink") == 1 for worker in job.alive)
    assert job.exclusions() == [(3, "died")]
    job.end()


def test_one_nccl_group_cannot_span_two_regroup_groups(lab, daemon):
    job = Job(lab, daemon, 1, "socket")
    job.do("begin")
    assert "two regroup groups" in job[0].do("reduce_in_two_groups", "INVALID")["refusal"]
