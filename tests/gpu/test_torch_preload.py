"""CUDA and NCCL in members that 'regroup run' has forked after importing PyTorch."""

import os
import signal
import sys

import pytest
from bench.journal import Journals, whole_steps
from harness import transports
from harness.processes import wait_until
from test_torch_nccl import pytorch  # noqa: F401
from torch_job import on_nccl

pytestmark = [pytest.mark.gpu_suite]


def test_a_forked_replacement_trains_on_its_gpu(lab, run):
    from bench import torch_jobs  # which imports PyTorch, and so comes after the fixture that looks for it

    transports.require("socket", 2)
    program = [sys.executable, *torch_jobs.program("batches", lab.folder, 0.01, "ddp")]
    job = run(2, program, "--json", **on_nccl(lab.folder))
    journals = Journals(lab.folder)

    def await_step_with(pid):
        wait_until(lambda: any(pid in step.pids for step in whole_steps(journals.read())), "it takes a step")

    victim = job.member_pid(1)
    await_step_with(victim)
    os.kill(victim, signal.SIGKILL)
    await_step_with(job.expect(type="admitted")["pid"])
    assert [notice for notice in job.seen(type="notice") if "imports" in notice["text"]] == []
    assert job.processes("regroup-preload")
    entries = journals.read()
    last = list(whole_steps(entries))[-1]
    assert len({entry.row_sum for entry in entries if entry.step == last.number}) == 1


def test_nothing_is_forked_after_an_import_that_starts_cuda(lab, run):
    (lab.folder / "site-packages").mkdir()
    (lab.folder / "site-packages/eager.py").write_text("import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)")
    stand_in = "import os, random\npid = os.getpid()\ndefault_generator = random"
    (lab.folder / "site-packages/torch.py").write_text(stand_in)
    (lab.folder / "train.py").write_text("import eager, os, torch\nprint(torch.pid == os.getpid())")
    env = on_nccl(lab.folder) | {"PYTHONPATH": lab.folder / "site-packages"}
    assert run(1, [sys.executable, "train.py"], "--preload", "eager", **env).finish(0) == ["[0] True"]
