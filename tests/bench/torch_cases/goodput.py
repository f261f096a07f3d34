"""The share of a PyTorch job's time that does not train, at several rates of failure.

Four members train on Gloo, with a pause of 200 ms in each step in place of a GPU's work. A victim dies at the
end of that pause, so its whole step is lost. Each job goes through all the rates, the lowest first.

Goodput is the work done, over what plain DDP does in the same time with no checkpoints and no failures. A
step counts once however often it ran, and for three quarters if three members shared it. All weights are
checked against those of one process. The state is tiny, so no system pays for moving it, nor torchrun for its
checkpoint after every step. See torch_jobs.py for the peers' settings. The trials' number is not used."""

import sys
import time

from bench import torch_jobs as jobs
from bench.row import Row

DEVICE_SECONDS = 0.2
QUIET_SECONDS = 10
KILLS = {None: 0, 60: 1, 30: 2, 10: 3}  # by the seconds between them
TARGET_INTERVAL, TARGET_LOST_PERCENT = 30, 5
PAIRS = [
    (jobs.BATCHES, jobs.TORCHRUN),
    (jobs.BATCHES, jobs.TORCHRUN_FORKING),
    (jobs.BATCHES, jobs.TORCHFT),
    (jobs.STEPS, None),
]


def sleep_until(seconds):
    time.sleep(max(0, seconds - time.monotonic()))


def steps_per_second(job, interval):
    """From the end of one step at full size to that of another, so that no part of a step is lost."""
    first = job.await_full_steps(1)
    for kill in range(KILLS[interval]):
        sleep_until(first.seconds + kill * interval)
        job.kill()
    end = first.seconds + (KILLS[interval] * interval if interval else QUIET_SECONDS)
    sleep_until(end)
    last = job.await_step(lambda step: step.seconds >= end, "it does not go on")
    sizes = {step.number: len(step.pids) for step in job.steps() if first.number < step.number <= last.number}
    # A step that a victim took and did not live to note was at full size.
    shares = [sizes.get(number, jobs.MEMBERS) for number in range(first.number + 1, last.number + 1)]
    return sum(shares) / jobs.MEMBERS / (last.seconds - first.seconds)


def speeds(system, intervals):
    def use(job):
        job.await_full_steps(5)
        return {interval: steps_per_second(job, interval) for interval in intervals}

    measured = jobs.measure(system, DEVICE_SECONDS, use)
    print(f"{system.name}: steps per second {measured}", file=sys.stderr)
    return measured


def title_of(interval, system):
    rate = f"a kill every {interval} s" if interval else "no kills"
    return f"Time that does not train, {rate}: {system.title}"


def rows(trials):
    plain = speeds(jobs.PLAIN, [None])[None]
    systems = {system.name: system for pair in PAIRS for system in pair if system and not system.left_out}
    measured = {name: speeds(system, KILLS) for name, system in systems.items()}

    def lost_percent(system, interval):
        if system is None or system.left_out:
            return []
        return [measured[system.name] and 100 * (1 - measured[system.name][interval] / plain)]

    for interval in KILLS:
        for ours, peer in PAIRS:
            yield Row(
                "goodput",
                title_of(interval, ours),
                "%",
                lost_percent(ours, interval),
                peer.title if peer else "",
                lost_percent(peer, interval),
                limit=TARGET_LOST_PERCENT if interval == TARGET_INTERVAL else None,
                left_out=peer.left_out if peer else "",
            )
