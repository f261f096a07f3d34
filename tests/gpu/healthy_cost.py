"""A healthy step on one GPU: Batches beside plain DDP, and Steps under FSDP2 beside plain FSDP2.

The model is GPT-2's of 124M parameters, in bfloat16 with fused AdamW. The jobs take turns, and a sample is
the mean step of a turn. A turn of Steps lasts two seconds and begins with a copy, so it has at least its
share of those. Each job has one rank, so the time of the network is not in it. Under hostcuda the model is
tiny, and the figures mean nothing. Usage: healthy_cost.py [TRIALS]"""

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

TITLES = {
    "batches": "Batches beside DDP",
    "steps": "Steps beside FSDP2",
    "steps_copying_each": "The same with copy_every=1",
}
# Each has a shape, the steps of a turn, and the systems with the plain one first.
CASES = [
    ("gpt2", 16, ["ddp", "batches"]),
    ("gpt2", 40, ["fsdp2", "steps", "steps_copying_each"]),
    ("gpt2, long steps", 16, ["ddp", "batches"]),
    ("gpt2, long steps", 20, ["fsdp2", "steps"]),
]
if not transports.GPUS:
    CASES = [("rehearsal", 2, systems) for *_, systems in CASES[:2]]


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


def measure(shape, timed_steps, systems, trials):
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        env = {**transports.environment("socket", 0, folder), **loader_environment()}
        env = clean_environment(TMPDIR=folder, REGROUP_TEST_GPUS=transports.GPUS, **env)
        jobs, processes = [], []
        for system in systems:
            jobs.append(stack.enter_context(turns.Job(folder / system, 1, timed_steps)))
            arguments = ["nccl", shape, jobs[-1].path, trials, timed_steps]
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
    print(f"Median (worst) of {trials} trials, in ms, with {SHAPES[CASES[0][0]]}\n")
    print("| A healthy step | Sequences | regroup | Plain | Ratio |\n|---|---|---|---|---|", flush=True)
    for shape, timed_steps, systems in CASES:
        plain, *others = measure(shape, timed_steps, systems, int(trials))
        for system, ours in zip(systems[1:], others, strict=True):
            cells = " | ".join(f"{statistics.median(each):.2f} ({max(each):.2f})" for each in (ours, plain))
            ratio = statistics.median(ours) / statistics.median(plain)
            print(f"| {TITLES[system]} | {SHAPES[shape].sequences} | {cells} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    (run_member if len(sys.argv) > 2 else main)(*sys.argv[1:])
