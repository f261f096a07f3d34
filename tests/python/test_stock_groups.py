"""Further process groups under init_process_group, which last from view to view while their ranks stay."""

import functools
import gc
import os
import threading
from datetime import timedelta

import pytest
import regroup
import regroup.torch
import stock
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from harness.processes import wait_until
from members import PythonJob, die, hold, note, own_id
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT, _coalescing_manager
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


@pytest.fixture
def start_fixed(lab, daemon):
    """As `start`, but with PyTorch's default, under which no rank changes."""
    return functools.partial(PythonJob, lab, daemon)


def join():
    return regroup.torch.init_process_group("gloo", stateless=True)


def sum_of_ranks(group=None):
    """Gives a number with a digit 1 for each rank of the group."""
    dist.all_reduce(total := torch.tensor(10 ** dist.get_rank()), group=group)
    return total.item()


def use_stock_calls():
    """Gives the results of many calls, which may be made on plain Gloo too."""
    rank, size = dist.get_rank(), dist.get_world_size()
    own = torch.randn(2 * size, generator=torch.Generator().manual_seed(rank))
    pair, _ = dist.new_subgroups(2)
    results = {"backend": [dist.get_backend(), dist.get_backend(pair), dist.get_backend_config(pair)]}
    results["ranks"] = [dist.get_process_group_ranks(pair), dist.get_rank(pair), pair.name()]
    dist.monitored_barrier(pair)
    dist.all_gather_object(names := [None] * 2, f"rank {rank}", group=pair)
    results["objects"] = names

    ring = [
        dist.P2POp(dist.irecv, passed := torch.empty_like(own), group=pair, group_peer=1 - pair.rank()),
        dist.P2POp(dist.isend, own, group=pair, group_peer=1 - pair.rank()),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    with _coalescing_manager(pair):
        dist.all_reduce(first := own.clone(), group=pair)
        dist.all_reduce(second := own * 2, group=pair)
    pair.allreduce(short := own.clone(), dist.ReduceOp.MAX).wait()
    pair.broadcast(root := own.clone(), root=1).wait()
    dist.all_reduce(unawaited := own.clone(), async_op=True)
    dist.barrier()
    with torch.inference_mode():
        dist.all_reduce(inferred := own.clone(), async_op=True).wait()
        dist.reduce_scatter_tensor(part := torch.empty(2), own, dist.ReduceOp.AVG)

    world = dist.group.WORLD
    mesh = init_device_mesh("cpu", (2, 2))
    sharded = distribute_tensor(own.view(4, 2), mesh, [Shard(0), Shard(1)])
    gathered = torch.empty(2 * size * size)
    torch.ops._c10d_functional.all_gather_into_tensor_out(own, size, world.group_name, out=gathered)
    tensors = [passed, first, second, short, root, unawaited, inferred, part]
    tensors += [
        functional.wait_tensor(gathered),
        functional.all_reduce(own, "sum", world),
        functional.reduce_scatter_tensor(own, "sum", 0, world),
        functional.all_to_all_single(own, None, None, world),
        sharded.redistribute(mesh, [Replicate(), Shard(0)]).to_local(),
        (sharded @ sharded.T).full_tensor(),
    ]
    results["tensors"] = [(tensor + 0).tolist() for tensor in tensors]
    # Last, since PyTorch 2.14 names the next group differently on rank 0, and its own Gloo then hangs.
    if rank != 0:
        results["local"] = sum_of_ranks(dist.new_group([1, 2, 3], use_local_synchronization=True))
    return results


def use_stock_calls_on_both():
    stock.init_plain_gloo()
    plain = use_stock_calls()
    dist.barrier()
    dist.destroy_process_group()
    job = stock.join_with_restarts()
    job.stop_pytorch()
    job.close()
    os.environ.update(REGROUP_NAME="second", TORCH_DIST_INIT_BARRIER="1")
    with join() as group:
        return plain, group.run(lambda _: use_stock_calls())


def test_stock_calls_give_what_they_give_on_plain_gloo(start_fixed):
    for plain, ours in start_fixed(4, use_stock_calls_on_both).results():
        assert ours == plain and len(ours["tensors"]) == 14


def reduce_as_on_nccl():
    def step(view):
        premul = dist._make_nccl_premul_sum(0.5)
        dist.all_reduce(mean := torch.tensor([view.rank + 1, -view.rank - 2]), dist.ReduceOp.AVG)
        dist.all_reduce(half := torch.tensor([view.rank + 1.0]), premul)
        whole = torch.tensor([1.0, 3.0])
        dist.reduce_scatter_tensor(part := torch.empty(1), whole, premul)
        with pytest.raises(regroup.Invalid, match="cannot reduce torch.int64 by PREMUL_SUM"):
            dist.all_reduce(torch.tensor([1]), premul)
        return mean.tolist(), half.item(), part.item(), whole.tolist()

    with join() as group:
        return group.run(step)


def test_gloo_averages_integers_and_premultiplies(start):
    assert start(2, reduce_as_on_nccl).results() == [([1, -2], 1.5, part, [1, 3]) for part in (1, 3)]


def use_old_groups():
    """Rank 2 dies in step 1. It has no part in the message, and its replacement lacks two of the groups."""

    def step(view):
        if view.step == 0:
            dist.new_group()  # which is never used again
        if view.step == 1 and own_id() == 2:
            die()
        message = torch.tensor(view.step + 5)
        if view.rank == 0:
            dist.send(message + 1, 1, early)
        if view.rank == 1:
            dist.recv(message, 0, early)
        if not on_demand and view.rank in (1, 2):
            on_demand.append(dist.new_group([1, 2], use_local_synchronization=True))
        return message.item(), sum_of_ranks(*on_demand) if on_demand else None

    with join() as group:
        early = dist.new_group([0, 1, 2], backend="cpu:gloo")
        early_pair = dist.new_group([0, 2])
        on_demand = []
        results = []
        while group.steps < 3:
            results.append(group.run(step))
        between = dist.new_group([0, 1])
        return results[-2:], group.run(lambda _: [sum_of_ranks(early_pair), sum_of_ranks(between)])


@pytest.mark.filterwarnings("ignore:Running all_reduce")
def test_groups_connect_again_after_a_replacement(start_fixed):
    job = start_fixed(4, use_old_groups)
    job[2].wait()
    job.all[2] = job.start(REGROUP_NEWCOMER=1)
    assert job.results() == [
        ([(6, None), (7, None)], [101, 11]),
        ([(7, 110), (8, 110)], [10, 11]),
        ([(6, 110), (7, 110)], [101, 100]),
        ([(6, None), (7, None)], [1000, 1000]),
    ]


def use_groups_after_ranks_change():
    with join() as group:
        low, high = dist.new_group([0, 1]), dist.new_group([0, 3])
        group.run(lambda _: dist.barrier())
        if own_id() == 2:
            die()
        group.run(lambda _: dist.barrier())
        with group.step():
            if own_id() != 1:
                with pytest.raises(regroup.Invalid, match=r"ranks \[0, 3\] .* rank 3 has become rank 2"):
                    sum_of_ranks(high)
                with pytest.raises(regroup.Invalid, match="rank 3 has become rank 2"):
                    dist.broadcast(torch.ones(1), 0, high)
            total = sum_of_ranks(low) if own_id() < 2 else None
            return dist.get_process_group_ranks(None), total, sum_of_ranks(dist.new_group())


def test_a_group_whose_ranks_have_changed_is_refused_and_the_others_go_on(start):
    results = start(4, use_groups_after_ranks_change).results(but=[2])
    assert results == [([0, 1, 2], total, 111) for total in (11, 11, None)]


def train_with_a_group():
    with regroup.torch.init_process_group("gloo"):
        model = regroup.torch.DistributedDataParallel(torch.nn.Linear(3, 2))
        batches = regroup.torch.Batches(torch.ones(6, 3), 3, model)
        totals = []
        for epoch in batches.epochs(2):
            everyone = dist.new_group()  # which a newcomer makes while it catches up, with its round open
            for inputs in batches:
                if (epoch, batches.number, own_id()) == (0, 1, 1):
                    die()
                model(inputs).sum().backward()
                total = sum_of_ranks(everyone)
                if batches.commit():
                    totals.append(total)
            dist.destroy_process_group(everyone)
        return totals


def test_a_newcomer_to_batches_makes_its_groups_on_the_way(start_fixed):
    job = start_fixed(3, train_with_a_group)
    job[1].wait()
    job.all[1] = job.start(REGROUP_NEWCOMER=1)
    assert job.results() == [[111] * 4, [111] * 3, [111] * 4]


def wait_in_two_groups():
    """Rank 0 starts a collective long before rank 1, and then waits in another group."""

    def step(view):
        first, second = dist.new_group(), dist.new_group()
        total = torch.ones(1)
        if view.rank == 0:
            work = dist.all_reduce(total, group=first, async_op=True)
            note("started", True)
            dist.barrier(second)
            work.wait()
        else:
            hold("late")
            dist.all_reduce(total, group=first)
            dist.barrier(second)
        dist.all_reduce(total, group=second, async_op=True)
        return total

    with join() as group:
        return group.run(step).item()


def test_asynchronous_work_goes_on_by_itself_and_the_commit_waits_for_it(start):
    job = start(2, wait_in_two_groups)
    job[0].wait_for("started")
    job.open("late")
    assert job.results() == [4, 4]


def receive_an_object_from_the_dead():
    from torch.distributed import broadcast_object_list  # a wrapper would not reach this name

    with join() as group:
        group.begin()
        dist.barrier()
        if own_id() == 0:
            die()
        dist.all_reduce(torch.ones(1, dtype=torch.int64))  # which raises nothing
        with pytest.raises(regroup.Interrupted):
            broadcast_object_list(objects := ["mine"], 0, device=torch.device("cpu"))
        with pytest.raises(regroup.Interrupted):
            group.commit()
        return objects


def test_an_object_collective_raises_in_place_of_unpickling_garbage(start):
    assert start(2, receive_an_object_from_the_dead).results(but=[0]) == [["mine"]]


def time_out_in_barriers():
    with join() as group:
        timed = dist.new_group(timeout=timedelta(milliseconds=50))
        with group.step():
            if own_id() == 0:
                with pytest.raises(RuntimeError, match="Timed out"):
                    dist.barrier(timed)
                with pytest.raises(RuntimeError, match="Ranks 1, 2 failed to pass"):
                    dist.monitored_barrier(timeout=timedelta(milliseconds=50), wait_all_ranks=True)
            totals = [sum_of_ranks(), sum_of_ranks(timed)]
        timed.set_timeout(timedelta(minutes=1))
        with group.step() as view:
            dist.barrier(timed)
            dist.monitored_barrier()
        return totals, view.epoch


def test_a_barrier_that_times_out_leaves_its_group_and_its_step_whole(start):
    assert start(3, time_out_in_barriers).results() == [([111, 111], 1)] * 3


class LateWriter(checkpoint.FileSystemWriter):
    def write_data(self, plan, planner):
        if own_id() == 1:
            hold("write")
        return super().write_data(plan, planner)


def save_and_load(folder):
    def state_of(values):
        return {"weights": distribute_tensor(values, init_device_mesh("cpu", (2,)), [Shard(0)])}

    def load(name):
        checkpoint.load(state := state_of(torch.zeros(4)), checkpoint_id=folder / name)
        return state["weights"].full_tensor().tolist()

    with join() as group:
        side = dist.new_group()
        with group.step():
            checkpoint.save(state_of(torch.arange(4.0)), checkpoint_id=folder / "now")
            writer = LateWriter(folder / "later")
            saving = checkpoint.async_save(state_of(torch.ones(4)), storage_writer=writer, process_group=side)
        for _ in range(20):
            group.run(lambda _: dist.barrier())
        note("stepped", saving.done())
        saving.result()  # with no step open
        return group.run(lambda _: [load("now"), load("later")])


def test_checkpoints_are_saved_and_loaded_and_one_in_the_background_holds_up_no_commit(lab, start):
    job = start(2, save_and_load, lab.folder)
    for member in job.all:
        member.wait_for("stepped")
    job.open("write")
    assert job.results() == [[[0, 1, 2, 3], [1, 1, 1, 1]]] * 2
    assert [member.notes("stepped") for member in job.all] == [[False]] * 2


def resources():
    return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))


def destroy_groups():
    with join() as group:
        with group.step():
            dist.barrier()
            before = resources()
            for _ in range(5):
                everyone = dist.new_group()
                dist.all_reduce(total := torch.ones(1 << 18), group=everyone, async_op=True)
                dist.destroy_process_group(everyone)
            wait_until(lambda: all(map(int.__le__, resources(), before)), "the groups are freed")
            with pytest.raises(regroup.Invalid, match="has been destroyed"):
                everyone.allreduce([total])
        return total.unique().tolist(), group.view.epoch


def test_destroying_a_subgroup_frees_it_and_fails_no_step(start):
    assert start(3, destroy_groups).results() == [([3], 1)] * 3


def restart_often():
    def call():
        mesh = init_device_mesh("cpu", (2, 2))
        weights = distribute_tensor(torch.ones(512, 512), mesh, [Shard(0), Replicate()])
        functional.all_reduce(weights.to_local(), "sum", mesh.get_group(1))  # which nobody waits for
        dist.irecv(torch.empty(1 << 18), group=mesh.get_group(0))
        if dist.get_rank() == job.group.view.epoch % 4:
            job.group.report_broken("a test")
        while True:
            (weights + 1).full_tensor()

    def measure():
        def has_settled():
            return all(
                thread.name == "MainThread" or "Dummy" in thread.name for thread in threading.enumerate()
            )

        job.group.run(lambda _: None)
        wait_until(has_settled, "the old groups are freed")
        gc.collect()
        with open("/proc/self/statm") as file:
            megabytes = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        return *resources(), len(gc.get_objects()), megabytes

    job = stock.join_with_restarts()
    measures = []
    for count in (3, 2, 50):  # the first measure fills some of Python's caches itself
        for _ in range(count):
            with pytest.raises(regroup.Interrupted), job.group.step():
                job.start_pytorch()
                call()
            job.stop_pytorch()
            job.group.run(lambda _: None)  # since the daemons give up on a group that only fails
        measures.append(measure())
    job.close()
    return [late - early for early, late in zip(*measures[1:], strict=True)]


def test_memory_threads_and_descriptors_stay_flat_over_50_restarts(start_fixed):
    """A restart that leaked its tensors would add 2 MB."""
    for descriptors, threads, objects, megabytes in start_fixed(4, restart_often).results():
        assert descriptors <= 0 and threads <= 0 and objects < 50 and megabytes < 25


def lose_member_1(group):
    with pytest.raises(regroup.Interrupted), group.step():
        dist.barrier()  # so that no survivor's begin gives the next view already
        if own_id() == 1:
            die()
        dist.barrier()


def shrink_default_group(flags, is_planned):
    with join() as group:
        world, other = dist.group.WORLD, dist.new_group()
        if own_id() == 1 and is_planned:
            with pytest.raises(regroup.Drained):  # which may come before it has heard of its first commit
                group.run(lambda _: dist.barrier())
                group.run(lambda _: dist.barrier())
            return None
        group.run(lambda _: dist.barrier())
        if not is_planned:
            lose_member_1(group)
        shrunk = dist.shrink_group([1], shrink_flags=flags)
        assert shrunk is dist.group.WORLD is world
        with pytest.raises(ValueError, match="not initialized in the world group map"):
            dist.get_backend(other)
        numbers = dist.get_rank(), dist.get_world_size(), dist.get_process_group_ranks(shrunk)
        ends = dist.new_group([0, 2])
        with group.step():
            return numbers, sum_of_ranks(shrunk), sum_of_ranks(ends) if dist.get_rank() != 1 else None


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT])
@pytest.mark.parametrize("is_planned", [True, False], ids=["by plan", "after a death"])
def test_shrink_group_on_the_default_group(start, flags, is_planned):
    results = start(4, shrink_default_group, flags, is_planned).results(but=[1])
    assert results == [((rank, 3, [0, 1, 2]), 111, [101, None, 101][rank]) for rank in range(3)]


def shrink_subgroups():
    """Rank 3 is left out by plan, with a collective under way that it never joins. Then rank 1 dies."""
    with join() as group:
        upper, before, after = dist.new_group([1, 2, 3]), dist.new_group(), dist.new_group()
        results = []
        with group.step():
            if own_id() in (1, 2):
                abandoned = dist.all_reduce(torch.ones(1), group=upper, async_op=True)
                upper = dist.shrink_group([2], upper, SHRINK_ABORT)
                with pytest.raises(RuntimeError, match="destroyed before its allreduce"):
                    abandoned.wait()
                results.append((dist.get_process_group_ranks(upper), sum_of_ranks(upper)))
        lose_member_1(group)
        before = dist.shrink_group([1], before, SHRINK_ABORT)  # before the next view, and then in it
        with group.step():
            after = dist.shrink_group([1], after)
            for shrunk in (before, after):
                results.append((dist.get_process_group_ranks(shrunk), sum_of_ranks(shrunk)))
        return results


def test_shrink_group_on_subgroups(start):
    after_death = [([0, 1, 2], 111)] * 2
    assert start(4, shrink_subgroups).results(but=[1]) == [
        after_death,
        [([1, 2], 110), *after_death],
        after_death,
    ]


def shrink_wrongly():
    def expect(error, words, ranks, **keywords):
        with pytest.raises(error, match=words):
            dist.shrink_group(ranks, **keywords)

    with join() as group:
        other = [1 - own_id()]
        expect(RuntimeError, "only between two steps", other)
        group.run(lambda _: expect(RuntimeError, "only between two steps", other))
        expect(RuntimeError, "min_size", other)
        expect(RuntimeError, "is in the exclusion list", [own_id()])
        expect(ValueError, "cannot be empty", [])
        expect(ValueError, "out of bounds", [2])
        expect(ValueError, "Duplicate", other * 2)
        expect(ValueError, "Cannot exclude all", [0, 1])
        expect(ValueError, "Invalid shrink_flags", other, shrink_flags=7)
        total = group.run(lambda _: sum_of_ranks())
        dist.destroy_process_group()

    os.environ.update(REGROUP_NAME="second")
    job = stock.join_with_restarts()
    stock.call_until_committed(job, lambda: expect(RuntimeError, "would shrink again", other))
    job.close()
    return total


def test_a_wrong_shrink_changes_nothing(start_fixed):
    assert start_fixed(2, shrink_wrongly).results() == [11, 11]
