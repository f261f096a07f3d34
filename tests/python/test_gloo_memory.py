"""Gloo's memory is used again only once no operation can write to it, and its threads preempt nobody."""

import os
import weakref
from contextlib import suppress

import torch
import torch.distributed as dist
from members import die, own_id
from regroup.torch import Batches, DistributedDataParallel, init_process_group
from regroup.torch.job import get_job

KEPT_FLOATS, TOO_MANY_FLOATS = 1 << 16, (8 << 20) + 1


def overlap_collectives():
    group = init_process_group("gloo")
    wrong = []
    for step, count in enumerate([KEPT_FLOATS] * 3 + [TOO_MANY_FLOATS]):
        with group.step() as view, torch.inference_mode(step == 0):
            sums = [torch.full([count], float(step + index)) for index in range(2)]
            whole = torch.zeros(count // 2 * 2, dtype=torch.int32)
            own = torch.full([count // 2], step + view.rank, dtype=torch.int32)
            works = [dist.all_reduce(each, async_op=True) for each in sums]
            for work in [*works, dist.all_gather_into_tensor(whole, own, async_op=True)]:
                work.wait()
        expected = [2 * step, 2 * step + 2, step, step + 1]
        wrong += [
            bool((each != value).any())
            for each, value in zip([*sums, *whole.chunk(2)], expected, strict=True)
        ]
    return any(wrong)


def test_collectives_that_are_under_way_together_share_no_memory(start):
    assert start(2, overlap_collectives).results() == [False, False]


def note_what_gloo_reduces():
    init_process_group("gloo")
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    allreduce, reduced = model.process_group.allreduce, []

    def keep_and_reduce(tensors, options):
        if tensors[0].is_floating_point():
            reduced.append(tensors[0])
        return allreduce(tensors, options)

    model.process_group.allreduce = keep_and_reduce
    batches = Batches(torch.ones(6, 2), 2, model)
    for _ in batches.epochs(1):
        for batch in batches:
            model(batch).sum().backward()
            if (own_id(), batches.number) == (1, 1):  # only now has the other surely begun this batch
                die()
            batches.commit()
    addresses = [tensor.data_ptr() for tensor in reduced]
    return [addresses.index(address) for address in addresses]


def test_gradients_are_reduced_in_the_same_memory_until_a_failure(start):
    assert start(2, note_what_gloo_reduces)[0].result() == [0, 0, 2, 2]


def count_buffers_of_a_leaked_group():
    group = init_process_group("gloo")
    group.run(lambda _: dist.all_reduce(torch.ones(KEPT_FLOATS)))
    gloo = get_job().communicator
    leaked = gloo.group  # as by an operation that never ends
    buffers = [weakref.ref(buffer) for buffer in leaked.buffer_pool._free]
    gloo.stop()
    return len(buffers), sum(buffer() is not None for buffer in buffers)


def test_a_group_that_cannot_be_freed_keeps_no_spare_buffers(start):
    assert start(1, count_buffers_of_a_leaked_group).results() == [(1, 0)]


def read_policies():
    group = init_process_group("gloo")
    group.run(lambda _: dist.barrier(dist.new_group()))
    policies = {}
    for thread in os.listdir("/proc/self/task"):
        with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/self/task/{thread}/comm") as name:
            if "gloo" in name.read():
                policies[thread] = os.sched_getscheduler(int(thread))
    return os.sched_getscheduler(0), list(policies.values()).count(os.SCHED_BATCH)


def test_only_gloos_threads_are_batch_threads(start):
    threads_of_two_groups = 6
    assert start(1, read_policies).results() == [(os.SCHED_OTHER, threads_of_two_groups)]
