"""A healthy step on one GPU: Batches beside plain DDP, and Steps under FSDP2 beside plain FSDP2.

The model is GPT-2's of 124M parameters, in bfloat16 with fused AdamW. The two jobs take turns, and a sample
is the mean of 16 steps. Each has one rank, so the time of the network is not in it. Under hostcuda the model
is tiny, and the figures mean nothing. Usage: healthy_cost.py [TRIALS]"""

import contextlib
import ctypes
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import healthy, turns
from bench.torch_members.shapes import SHAPES
from harness import transports
from harness.processes import PATIENCE, clean_environment
from test_torch_nccl import what_is_lacking
from torch_job import loader_environment

SHAPE, TIMED_STEPS = ("gpt2", 16) if transports.GPUS else ("rehearsal", 2)
CASES = [("Batches beside DDP", "batches", "ddp", 1.02), ("Steps beside FSDP2", "steps", "fsdp2", 1.01)]


def run_member(system, *arguments):
    from bench.torch_members.healthy_steps import SYSTEMS, Training
    from host_kernels import HostKernels

    if not transports.GPUS:
        ctypes.CDLL(None).hostcuda_attach()
    with contextlib.nullcontext() if transports.GPUS else HostKernels():
        SYSTEMS[system](Training(*arguments))


def stop(process):
    process.terminate()
    process.wait(PATIENCE)


def measure(systems, trials):
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        env = {**transports.environment("socket", 0, folder), **loader_environment()}
        env = clean_environment(TMPDIR=folder, REGROUP_TEST_GPUS=transports.GPUS, **env)
        jobs, processes = [], []
        for system in systems:
            jobs.append(stack.enter_context(turns.Job(folder / system, 1, TIMED_STEPS)))
            arguments = ["nccl", SHAPE, jobs[-1].path, trials, TIMED_STEPS]
            (command,) = healthy.commands_of(system, 1, arguments, module=Path(__file__).stem)
            processes.append(subprocess.Popen(map(str, command), env=env))
            stack.callback(stop, processes[-1])
        samples = turns.take_turns(jobs, trials)
        assert [process.wait(PATIENCE) for process in processes] == [0] * len(processes)
        return samples


def main(trials=15):
    if what_is_lacking():
        print(f"The healthy steps are left out: they need {what_is_lacking()}")
        return
    print(f"Median (worst) of {trials} trials, in ms, with {SHAPES[SHAPE]}\n")
    print("| A healthy step | regroup | Plain | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for title, *systems, target in CASES:
        ours, plain = measure(systems, int(trials))
        cells = " | ".join(f"{statistics.median(each):.2f} ({max(each):.2f})" for each in (ours, plain))
        ratio = statistics.median(ours) / statistics.median(plain)
        print(f"| {title} | {cells} | {ratio:.3f} | {target} |", flush=True)


if __name__ == "__main__":
    (run_member if len(sys.argv) > 2 else main)(*sys.argv[1:])
