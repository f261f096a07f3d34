"""The time to full size and the goodput of bench/torch_cases/, on NCCL. The four ranks may share a GPU."""

import sys

from bench import machine, report, torch_jobs
from bench.row import Row
from bench.torch_cases import full_size, goodput
from bench.trials import require_isolation
from test_torch_nccl import what_is_lacking
from torch_job import on_nccl

PAIRS = [(torch_jobs.BATCHES, torch_jobs.TORCHRUN), (torch_jobs.STEPS, torch_jobs.TORCHRUN_SHARDED)]
KILLS_BY_DEFAULT = 2


def to_full_size_ms(system, kills, environment_for=on_nccl):
    def use(job):
        samples = [full_size.one_kill(job)[1] for _ in range(kills)]
        job.await_full_steps(full_size.STEPS_BETWEEN_KILLS)  # the last failure's account follows its steps
        for account in job.lost_times():
            print(f"{system.name}: {account}", file=sys.stderr)
        return samples

    return torch_jobs.measure(system, full_size.DEVICE_SECONDS, use, environment_for) or [None]


def without_wait_for_abort(folder):
    return {**on_nccl(folder), "REGROUP_WAIT_FOR_ABORT": "false"}


def steps_per_second(system, interval):
    def use(job):
        job.await_full_steps(5)
        return goodput.steps_per_second(job, interval)

    return torch_jobs.measure(system, goodput.DEVICE_SECONDS, use, on_nccl)


def rows(kills):
    for ours, peer in PAIRS:
        samples, peers_samples = to_full_size_ms(ours, kills), to_full_size_ms(peer, kills)
        yield Row("full_size", f"To full size: {ours.title}", "ms", samples, peer.title, peers_samples, 0.1)
        samples = to_full_size_ms(ours, kills, without_wait_for_abort)
        yield Row("full_size", "The same with wait_for_abort off", "ms", samples, peer.title, peers_samples)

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
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else KILLS_BY_DEFAULT
    results = {"machine": machine.describe(), "trials": kills, "rows": []}
    for row in rows(kills):
        results["rows"].append(report.judge(row))
        print(results["rows"][-1], file=sys.stderr)  # in case the time runs out
    print(report.comparison(results))


if __name__ == "__main__":
    main()
