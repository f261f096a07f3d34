"""The time to full size and the goodput of bench/torch_cases/, on NCCL. The four ranks may share a GPU."""

import sys

from bench import machine, report, torch_jobs
from bench.row import Row
from bench.torch_cases import full_size, goodput
from bench.trials import require_isolation
from test_torch_nccl import what_is_lacking
from torch_job import on_nccl

PAIRS = [(torch_jobs.BATCHES, torch_jobs.TORCHRUN), (torch_jobs.STEPS, torch_jobs.TORCHRUN_SHARDED)]
KILLS = 2


def to_full_size_ms(system):
    def use(job):
        return [full_size.one_kill(job)[1] for _ in range(KILLS)]

    return torch_jobs.measure(system, full_size.DEVICE_SECONDS, use, on_nccl) or [None]


def steps_per_second(system, interval):
    def use(job):
        job.await_full_steps(5)
        return goodput.steps_per_second(job, interval)

    return torch_jobs.measure(system, goodput.DEVICE_SECONDS, use, on_nccl)


def rows():
    for ours, peer in PAIRS:
        samples, peers_samples = to_full_size_ms(ours), to_full_size_ms(peer)
        yield Row("full_size", f"To full size: {ours.title}", "ms", samples, peer.title, peers_samples, 0.1)

    interval, (ours, peer) = goodput.TARGET_INTERVAL, PAIRS[0]
    plain = steps_per_second(torch_jobs.PLAIN, None)
    speeds = [steps_per_second(system, interval) for system in (ours, peer)]
    lost, peers_lost = ([100 * (1 - speed / plain) if speed and plain else None] for speed in speeds)
    title = goodput.title_of(interval, ours)
    yield Row("goodput", title, "%", lost, peer.title, peers_lost, limit=goodput.TARGET_LOST_PERCENT)


def main():
    if what_is_lacking():
        sys.exit(f"This needs {what_is_lacking()}")
    require_isolation()
    results = {"machine": machine.describe(), "trials": KILLS, "rows": []}
    for row in rows():
        results["rows"].append(report.judge(row))
        print(results["rows"][-1], file=sys.stderr)  # in case the time runs out
    print(report.comparison(results))


if __name__ == "__main__":
    main()
