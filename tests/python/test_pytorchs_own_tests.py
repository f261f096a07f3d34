"""PyTorch's own tests of torch.distributed, from its installed file, with each as one step on three ranks.

Each runs on plain Gloo first, in the same processes. Whatever passes there on all ranks must pass in a job,
and its step must commit. The ordinary run takes a sample. REGROUP_TEST_ALL_OF_PYTORCHS=1 takes every test.
"""

import contextlib
import importlib.util
import os
import sys
import time
import traceback
import types
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import regroup
import stock
import torch
import torch.distributed as dist
from harness.processes import wait_until
from members import PythonJob, note, own_id

RANKS = 3
TAKES_ALL = os.environ.get("REGROUP_TEST_ALL_OF_PYTORCHS") == "1"
PARTS = 4 if TAKES_ALL else 1
# One or two for each thing that is more than passing a call on to Gloo.
SAMPLE = """
    test_all_gather_object_subgroup test_all_reduce_coalesced_group_sum test_all_reduce_sum_async
    test_all_to_all_single_unequal_split_group test_barrier_timeout_global test_batch_isend_irecv_gloo
    test_ddp_logging_data_cpu test_destroy_group test_get_backend test_monitored_barrier_gloo_subgroup
    test_monitored_barrier_wait_all_ranks test_scatter_checks test_send_recv_any_source_torch_profiler
    test_sparse_all_reduce_sum
"""


def load_suite():
    """Gives PyTorch's module, and a class with its tests."""
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), INIT_METHOD="file://", GLOO_SOCKET_IFNAME="lo")
    if not importlib.util.find_spec("expecttest"):  # of which these tests need only a base class
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase, ACCEPT=False)
    from torch.testing._internal import common_distributed

    # The tests of subgroups skip themselves on so few ranks, though three are enough for them.
    common_distributed.skip_if_small_worldsize = lambda test: test
    from torch.testing._internal.distributed import distributed_test as module

    class Suite(module.TestDistBackend, module.DistributedTest._DistTestBase):
        pass

    return module, Suite


@contextlib.contextmanager
def as_in_a_new_process(module, folder):
    (folder / "barrier").mkdir(parents=True, exist_ok=True)
    (folder / "test_dir").mkdir(exist_ok=True)
    module.Barrier.barrier_id = 0
    module.INIT_METHOD = f"file://{folder}/second-store"
    torch.manual_seed(1234)
    with mock.patch.dict(os.environ, TEMP_DIR=str(folder)), torch.enable_grad():
        yield
    dist.set_debug_level(dist.DebugLevel.OFF)


def wait_for_all_ranks(folder, point):
    (folder / f"{point}.{own_id()}").touch()
    while len(list(folder.glob(f"{point}.*"))) < RANKS:
        time.sleep(0.002)


def run_case(suite, name, folder):
    case = suite(name)
    case.rank = own_id()
    case.file_name = str(folder / "file")
    getattr(case, name)()


def run_on_plain_gloo(suite, name, folder):
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group(
        "gloo", store=store, rank=own_id(), world_size=RANKS, timeout=timedelta(seconds=30)
    )
    wait_for_all_ranks(folder, "started")
    try:
        run_case(suite, name, folder)
        outcome = "passed"
    except (unittest.SkipTest, SystemExit):  # PyTorch skips for want of GPUs or ranks by an exit
        outcome = "skipped"
    except Exception:
        outcome = traceback.format_exc()
    (folder / f"outcome.{own_id()}.{outcome == 'passed'}").touch()
    wait_for_all_ranks(folder, "ended")
    if dist.is_initialized():
        dist.destroy_process_group()
    return outcome


def run_as_a_step(job, suite, name, folder):
    try:
        with job.group.step():
            job.start_pytorch()
            run_case(suite, name, folder)
        outcome = "passed"
    except regroup.Final:
        raise
    except (Exception, SystemExit):
        outcome = traceback.format_exc()
    job.stop_pytorch()
    return outcome


def run_part(part):
    module, suite = load_suite()
    names = [name for name in dir(suite) if name.startswith("test_")] if TAKES_ALL else SAMPLE.split()
    folder = Path(os.environ["MEMBER_NOTES"]).parent
    passing = []
    for name in names[part::PARTS]:
        with as_in_a_new_process(module, folder / "plain" / name):
            note("plain", name, run_on_plain_gloo(suite, name, folder / "plain" / name))
        if len(list((folder / "plain" / name).glob("outcome.*.True"))) == RANKS:
            passing.append(name)

    job = stock.join_with_restarts()
    for name in passing:
        with as_in_a_new_process(module, folder / "job" / name):
            note("job", name, run_as_a_step(job, suite, name, folder / "job" / name))
    job.close()
    return passing, job.group.view.epoch


def wait_while_it_moves(member):
    """The time limit is for one of PyTorch's tests, and not for all of them."""
    while member.process.is_alive():
        size = member.notes_path.stat().st_size
        wait_until(
            lambda size=size: member.notes_path.stat().st_size > size or not member.process.is_alive(),
            "another of PyTorch's tests ends",
        )


@pytest.mark.parametrize("part", range(PARTS))
def test_all_that_passes_on_plain_gloo_passes_as_a_step(lab, daemon, part):
    job = PythonJob(lab, daemon, RANKS, run_part, part, REGROUP_TEST_ALL_OF_PYTORCHS=int(TAKES_ALL))
    wait_while_it_moves(job[0])
    failures = [
        f"{name} on rank {rank}: {outcome}"
        for rank, member in enumerate(job.all)
        for name, outcome in member.notes("job")
        if outcome != "passed"
    ]
    assert not failures, "\n".join(failures)
    passing, last_epoch = job[0].result()
    assert job.results() == [(passing, 1)] * RANKS and last_epoch == 1
    assert [name for name, _ in job[0].notes("job")] == passing
    assert len(passing) > 10 and (TAKES_ALL or passing == SAMPLE.split())

    outcomes = [(name, outcome) for member in job.all for name, outcome in member.notes("plain")]
    failing = {name for name, outcome in outcomes if outcome not in ("passed", "skipped")}
    total = len(job[0].notes("plain"))
    print(f"\nOf {total} tests, {len(passing)} pass on both, and {total - len(passing) - len(failing)} skip.")
    print(f"On plain Gloo these fail: {sorted(failing)}")
