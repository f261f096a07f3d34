"""From a SIGKILL until a PyTorch job has taken its next step, and its next at full size.

Four members train on Gloo, with a pause of 5 ms in each step in place of a GPU's work. One kills itself
between the forward and the backward pass. The time ends when the slowest member's optimizer has taken the
step. Each job goes through three kills, 100 steps apart, the systems take turns, and all their weights are
checked against those of one process. See torch_jobs.py for the peers' settings."""

import math
import sys
from collections import defaultdict

from bench import torch_jobs as jobs
from bench.row import Row

DEVICE_SECONDS = 0.005
KILLS_PER_JOB, JOBS_MAX = 3, 3
STEPS_BETWEEN_KILLS = 100
SYSTEMS = [
    jobs.BATCHES,
    jobs.TORCHRUN,
    jobs.TORCHRUN_FORKING,
    jobs.STEPS,
    jobs.TORCHRUN_SHARDED,
    jobs.SHRINKING,
    jobs.TORCHFT,
]


def one_kill(job):
    """Milliseconds to the next step, and to the next at full size."""
    job.await_full_steps(STEPS_BETWEEN_KILLS)
    death, fatal_step = job.kill()
    first = job.await_step(lambda step: step.number >= fatal_step, "it does not go on")
    full = job.await_step(
        lambda step: step.number >= fatal_step and len(step.pids) == jobs.MEMBERS, "it stays smaller"
    )
    return (first.seconds - death) * 1000, (full.seconds - death) * 1000


def rows(trials):
    next_ms, full_ms = defaultdict(list), defaultdict(list)
    for _ in range(min(JOBS_MAX, math.ceil(trials / KILLS_PER_JOB))):
        for system in (system for system in SYSTEMS if not system.left_out):
            kills = jobs.measure(
                system, DEVICE_SECONDS, lambda job: [one_kill(job) for _ in range(KILLS_PER_JOB)]
            )
            print(f"{system.name}: {kills}", file=sys.stderr)
            for to_next, to_full in kills or [(None, None)]:
                next_ms[system.name].append(to_next)
                full_ms[system.name].append(to_full)

    def row(title, samples, ours, peer, target=None):
        figures = (samples[ours.name], peer.title, samples[peer.name], target)
        return Row("full_size", title, "ms", *figures, left_out=peer.left_out)

    yield row("To full size, DDP with a respawn", full_ms, jobs.BATCHES, jobs.TORCHRUN, 0.1)
    yield row("To full size, DDP with a respawn", full_ms, jobs.BATCHES, jobs.TORCHRUN_FORKING)
    yield row("To full size, FSDP2 with a spare", full_ms, jobs.STEPS, jobs.TORCHRUN_SHARDED, 0.1)
    yield row("To the survivors' next step, DDP that may shrink", next_ms, jobs.SHRINKING, jobs.TORCHFT)
    yield row("To full size, DDP that may shrink", full_ms, jobs.SHRINKING, jobs.TORCHFT)
