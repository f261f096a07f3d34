"""PyTorch's own kinds of parallelism give the same bits as on plain Gloo, also after a failure."""

import os
import weakref

import pytest
import regroup
import stock
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from members import PythonJob, die, own_id


def train_on_plain_gloo_and_through_failures(kinds):
    """Rank 1 fails each kind's first forward pass, and then a backward pass."""
    results = {}
    stock.init_plain_gloo()
    for kind in kinds:
        results[kind] = {"plain": stock.train(kind)}
    dist.barrier()
    dist.destroy_process_group()

    job = stock.join_with_restarts()
    job.stop_pytorch()
    broken_epochs = set()
    for kind in kinds:
        traps = ["forward", "backward"] if own_id() == 1 else []
        parameters = weakref.WeakValueDictionary()

        def reach(point, model, traps=traps, parameters=parameters):
            parameters.update({id(each): each for each in model.parameters()})
            if traps and traps[0] == point and job.group.view.epoch not in broken_epochs:
                del traps[0]
                broken_epochs.add(job.group.view.epoch)
                job.group.report_broken("a test")

        digest, errors = stock.call_until_committed(job, stock.train, kind, reach)
        results[kind] |= {"digest": digest, "errors": errors, "parameters left": len(parameters)}
    job.close()
    return results


def check_results(job):
    for results in job.results():
        for kind, result in results.items():
            plain = result.pop("plain")
            expected = {"digest": plain, "errors": [regroup.Interrupted] * 2, "parameters left": 0}
            assert result == expected, kind


@pytest.mark.parametrize("kinds", ["ddp zero pipeline", "fsdp hsdp tensor", "aot_eager"])
def test_each_kind_ends_as_on_plain_gloo_after_two_failures(lab, daemon, kinds):
    check_results(PythonJob(lab, daemon, 4, train_on_plain_gloo_and_through_failures, kinds.split()))


def train_through_a_kill(kind):
    def reach(point, model):
        if own_id() == 0 and point == "backward":
            die()

    job = stock.join_with_restarts()
    digest, _ = stock.call_until_committed(job, stock.train, kind, reach)
    again, errors = stock.call_until_committed(job, stock.train, kind)
    job.close()
    return job.size, digest == again, errors


@pytest.mark.parametrize(("min_size", "final_size"), [(4, 4), (3, 3)], ids=["replaced", "smaller"])
def test_fsdp_starts_again_after_a_kill(lab, daemon, min_size, final_size):
    job = PythonJob(lab, daemon, 4, train_through_a_kill, "fsdp", REGROUP_MIN_SIZE=min_size)
    job[0].wait()
    if final_size == 4:
        job.all.append(job.start(REGROUP_NEWCOMER=1))
    assert job.results(but=[0]) == [(final_size, True, [])] * final_size


def use_compiled_collectives(backend):
    def function(x, group):
        dist.all_reduce(total := x * 2)
        dist.all_gather_into_tensor(whole := x.new_empty(2 * len(x)), total + x, group=group)
        return functional.reduce_scatter_tensor(whole.sin(), "sum", 0, group) + dist.get_rank(group)

    own = torch.randn(4, generator=torch.Generator().manual_seed(dist.get_rank()))
    return torch.compile(function, backend=backend, fullgraph=True)(own, dist.new_group()).tolist()


def train_on_uneven_inputs():
    """The reducer keeps the work of a collective, of which only its C++ half would be left."""
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    with model.join(divide_by_initial_world_size=False):
        for _ in range(1 + dist.get_rank()):
            model(torch.ones(1, 2)).sum().backward()
    return model.module.weight.grad.tolist()


def call_on_both(function, *arguments):
    """In the job it is called twice, so that it meets what its first groups have left."""
    stock.init_plain_gloo()
    plain = function(*arguments)
    dist.barrier()
    dist.destroy_process_group()
    job = stock.join_with_restarts()
    job.stop_pytorch()
    results = [stock.call_until_committed(job, function, *arguments)[0] for _ in range(2)]
    job.close()
    return plain, results


# Inductor compiles C++, which takes a minute with nothing in its cache.
TAKES_ALL = os.environ.get("REGROUP_TEST_ALL_OF_PYTORCHS") == "1"
CALLS = {"aot_eager": [use_compiled_collectives, "aot_eager"], "join": [train_on_uneven_inputs]}
if TAKES_ALL:
    CALLS["inductor"] = [use_compiled_collectives, "inductor"]


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_what_it_gives_on_plain_gloo(lab, daemon, name):
    for plain, results in PythonJob(lab, daemon, 2, call_on_both, *CALLS[name]).results():
        assert results == [plain] * 2
