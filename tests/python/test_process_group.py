"""torch.distributed's own functions, on the default group that regroup keeps."""

import os
import signal
import threading

import pytest
import regroup
import regroup.torch
import torch
import torch.distributed as dist
from harness.processes import wait_until
from members import PythonJob, die, hold, note, own_id
from regroup.torch.communicator import Request
from regroup.torch.gloo_group import GlooGroup, GroupReaper
from regroup.torch.gloo_operations import Collective
from regroup.torch.gloo_rendezvous import RendezvousStore
from regroup.torch.job import get_job


def use_every_collective(view):
    """Gives the group's size, and for each collective whether its result was right."""
    rank, size = dist.get_rank(), dist.get_world_size()
    assert (rank, size) == (view.rank, view.size)
    own = torch.tensor([rank + 1.0])
    everyone = [other + 1.0 for other in range(size)]
    total = sum(everyone)
    results = []

    def expect(tensor, values):
        results.append(tensor.flatten().tolist() == values)

    dist.all_reduce(summed := own.clone())
    expect(summed, [total])
    work = dist.all_reduce(highest := own.clone(), dist.ReduceOp.MAX, async_op=True)
    expect(work.get_future().wait()[0], [size])
    expect(highest, [size])
    dist.broadcast(last := own.clone(), size - 1)
    expect(last, [size])
    dist.reduce(reduced := own.clone(), 0)
    results.append(rank != 0 or reduced.item() == total)
    dist.all_gather(parts := [torch.zeros(1) for _ in range(size)], own)
    expect(torch.cat(parts), everyone)
    dist.all_gather_into_tensor(whole := torch.zeros(size), own)
    expect(whole, everyone)
    dist.reduce_scatter_tensor(part := torch.zeros(1), own.repeat(size))
    expect(part, [total])
    dist.all_to_all_single(exchanged := torch.zeros(size), own.repeat(size))
    expect(exchanged, everyone)
    dist.scatter(dealt := torch.zeros(1), parts if rank == 0 else None, 0)
    expect(dealt, [rank + 1])
    gathered = [torch.zeros(1) for _ in range(size)]
    dist.gather(own, gathered if rank == 0 else None, 0)
    results.append(rank != 0 or torch.cat(gathered).tolist() == everyone)
    receiving = dist.irecv(passed := torch.zeros(1), (rank - 1) % size)
    dist.send(own, (rank + 1) % size)
    receiving.wait()
    expect(passed, [(rank - 1) % size + 1])
    sending = dist.isend(own, (rank + 1) % size, tag=1)
    results.append(dist.recv(passed, tag=1) == (rank - 1) % size)
    sending.wait()
    ring = [
        dist.P2POp(dist.irecv, passed.zero_(), (rank - 1) % size),
        dist.P2POp(dist.isend, own, (rank + 1) % size),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    expect(passed, [(rank - 1) % size + 1])
    dist.all_gather_object(names := [None] * size, f"rank {rank}")
    results.append(names == [f"rank {r}" for r in range(size)])
    dist.barrier()
    return size, results


def use_everything_around_a_kill():
    def step(view):
        if own_id() == 0 and view.step == 1:
            die()
        return use_every_collective(view)

    with regroup.torch.init_process_group("gloo") as group:
        world = dist.group.WORLD
        before = dist.get_rank(), dist.get_world_size()
        return before, group.run(step), group.run(step), dist.group.WORLD is world


def test_every_collective_works_before_and_after_rank_0_dies(start):
    right = [True] * 15
    expected = [((member, 4), (4, right), (3, right), True) for member in (1, 2, 3)]
    assert start(4, use_everything_around_a_kill).results(but=[0]) == expected


def leave_work_behind():
    """Member 1 comes late to an allreduce that member 0 has given up, on links that are never closed."""
    GlooGroup.close_links = lambda group: None
    with regroup.torch.init_process_group("gloo") as group:
        group.begin()
        old = get_job().communicator.group
        tensor = torch.ones(4)
        if own_id() == 0:
            work = dist.all_reduce(tensor, async_op=True)
            wait_until(lambda: work.is_completed() or work.operation.started, "the headers have come")
            note("started", True)
        else:
            GroupReaper.adopt(old)
            late = Collective(old, Request("allreduce", ([tensor], dist.AllreduceOptions())), None)
            old.queued.clear()
            old.call("allgather", [list(late._headers)], [late._own_header]).wait()
            hold("break")
            group.report_broken("a test")
        with pytest.raises(regroup.Interrupted):
            group.commit()
        group.run(lambda _: dist.barrier())
        if own_id() == 1:
            old.call("allreduce", [tensor]).wait()
        else:
            work.operation.started.raise_if_failed()
            work.wait()
        group.run(lambda _: dist.barrier())
        return tensor.tolist()


def test_an_operation_that_was_left_behind_never_writes_to_the_program(start):
    job = start(2, leave_work_behind)
    job[0].wait_for("started")
    job.open("break")
    assert job.results() == [[1] * 4, [2] * 4]


def forget_to_wait():
    with regroup.torch.init_process_group("gloo") as group:
        total = torch.ones(1)
        group.run(lambda _: dist.all_reduce(total, async_op=True))
        return total.item()


def test_the_commit_waits_for_asynchronous_work(start):
    assert start(2, forget_to_wait).results() == [2, 2]


def leave_a_batch_open():
    with regroup.torch.init_process_group("gloo") as group:
        group.begin()
        dist.group.WORLD._start_coalescing(torch.device("cpu"))
        dist.all_reduce(torch.ones(1))
        with pytest.raises(regroup.Interrupted, match="never ended"):
            group.commit()
        return group.run(count_members)


def test_a_step_whose_coalesced_calls_never_started_does_not_commit(start):
    assert start(1, leave_a_batch_open).results() == [1]


def count_members(view):
    dist.all_reduce(total := torch.ones(1))
    return total.item()


def fail_during_the_rebuild(moment, sent):
    """Member 3 dies, and then member 0, which the others wait for in the store or on their sockets."""
    store_set = RendezvousStore.set

    def set_and_fail(store, key, value):
        if moment == "published":
            store_set(store, key, value)
        die(sent)

    with regroup.torch.init_process_group("gloo") as group:
        if own_id() == 0:
            RendezvousStore.set = set_and_fail
        group.run(count_members)
        if own_id() == 3:
            die()
        return group.run(count_members)


@pytest.mark.parametrize(
    ("moment", "sent"),
    [("before", signal.SIGKILL), ("published", signal.SIGKILL), ("published", signal.SIGSTOP)],
)
def test_a_second_failure_cancels_the_rebuild(lab, moment, sent):
    daemon = lab.daemon(silence_timeout="2s" if sent == signal.SIGSTOP else "50s", kill_excluded="false")
    job = PythonJob(lab, daemon, 4, fail_during_the_rebuild, moment, sent, REGROUP_MIN_SIZE=2)
    assert job.results(but=[0, 3]) == [2, 2]


def hang_before_a_collective():
    def step(view):
        if own_id() == 2:
            hold("never")
        return count_members(view)

    with regroup.torch.init_process_group("gloo", stall_timeout=2) as group:
        return group.run(step)


def test_only_the_member_that_hangs_is_blamed(start):
    job = start(3, hang_before_a_collective)
    assert job.results(but=[2]) == [2, 2]
    assert job.exclusions() == [(2, "hung")]


def rebuild_often():
    def resources():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    def step(view):
        if own_id() == 0 and view.epoch == view.step > 0:
            group.report_broken("a test")
        return count_members(view)

    with regroup.torch.init_process_group("gloo") as group:
        group.run(step)
        before = resources()
        while group.steps < 12:
            group.run(step)
        wait_until(lambda: all(map(int.__le__, resources(), before)), "the old groups are freed")
        return group.run(lambda view: view.epoch, advance=False), threading.active_count() < 4


def test_old_groups_are_freed(start):
    assert start(3, rebuild_often).results() == [(12, True)] * 3


def misuse():
    with pytest.raises(regroup.Invalid, match="init_process_group first"):
        regroup.torch.get_group()
    with pytest.raises(regroup.Invalid, match="'mpi'"):
        regroup.torch.init_process_group("mpi")
    group = regroup.torch.init_process_group("gloo")
    with pytest.raises(regroup.Invalid, match="already"):
        regroup.torch.init_process_group("gloo")
    with pytest.raises(regroup.Invalid, match="allreduce was called outside a step"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(regroup.Invalid, match="no group on NCCL"):
        dist.new_group([0], backend="nccl")
    with pytest.raises(regroup.Invalid, match="a str has no state_dict"):
        regroup.torch.protect("text")
    with pytest.raises((ValueError, RuntimeError), match="root rank"):
        group.run(lambda _: dist.broadcast(torch.ones(1), 5))
    total = group.run(count_members)
    dist.destroy_process_group()
    return total


def test_misuse_gets_a_clear_error(start):
    job = start(1, misuse)
    assert job.results() == [1]
    assert len(job.daemon.events("left")) == 1


def run_without_state(stateless):
    def step(view):
        if view.step == 1:
            hold("join")
        return count_members(view), view.epoch

    with regroup.torch.init_process_group("gloo", max_size=2, stateless=stateless) as group:
        note("size", dist.get_world_size())
        while True:
            size, view_epoch = group.run(step)
            if view_epoch > 1:
                return size


@pytest.mark.parametrize(("stateless", "final_size", "exit_code"), [(True, 2, 0), (False, 1, 1)])
def test_a_newcomer_needs_state_or_a_stateless_group(start, stateless, final_size, exit_code):
    job = start(1, run_without_state, stateless)
    newcomer = job.admit_at("join")
    assert job[0].result() == final_size
    assert newcomer.wait() == exit_code and newcomer.notes("size") == [2]
    assert stateless or "has named no state" in newcomer.log()
