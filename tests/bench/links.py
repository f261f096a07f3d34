"""What a bad link costs a job at default settings.

Three voters serve four other nodes, with a member on each. The members take steps as fast as the tests'
worker does. A speed is a share of that in the five seconds before the fault.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

from harness.cluster import Cluster, ClusterJob
from harness.lab import Lab
from harness.processes import wait_until

WINDOW, BACK, MINUTE = 5, 0.8, 60  # seconds, a share of the speed, seconds


class Trial:
    def __init__(self, lab, transport):
        self.lab = lab
        self.cluster = Cluster(lab, {}, voters=3, plain=4)
        self.cluster.witness = self.cluster.plain[1]
        self.job = ClusterJob(self.cluster, self.cluster.plain, transport, REGROUP_MIN_SIZE=1)
        self.job.run_freely()
        self.first, self.last = self.job.nodes[0].host, self.job.nodes[-1].host
        self.healthy_speed = self.speed(WINDOW)

    def steps(self):
        return self.job[1].history_path.read_bytes().count(b"\n")

    def speed(self, seconds):
        steps, start = self.steps(), time.monotonic()
        time.sleep(seconds)
        return (self.steps() - steps) / (time.monotonic() - start)

    def seconds_until_back(self):
        """To the start of the first window at speed."""
        start = time.monotonic()
        while (waited := time.monotonic() - start) < MINUTE:
            if (share := self.speed(WINDOW) / self.healthy_speed) >= BACK:
                return f"at {share:.0%} of its speed after {waited:.0f} s"
        return f"still at {share:.0%} of its speed after a minute"


def cut(trial, ways):
    start = time.monotonic()
    for deaf, other in [(trial.first, trial.last), (trial.last, trial.first)][:ways]:
        deaf.drop(f"ip saddr {other.address}")
    wait_until(trial.job.exclusions, "somebody is excluded")
    trial.job.forget(3)
    trial.job.wait_for_progress()
    return f"steps again after {time.monotonic() - start:.1f} s"


def flap(trial):
    with trial.cluster.network.flapping(trial.last):
        return trial.seconds_until_back()


def lossy_coordinator(trial):
    trial.cluster.by_role()[0].host.drop("numgen random mod 100 < 10")
    return trial.seconds_until_back()


def every_link_poor(trial):
    trial.cluster.network.spoil_every_link(trial.lab, loss=0.01, jitter_ms=20)
    return f"{trial.speed(2 * MINUTE):.1f} steps a second for two minutes"


CASES = {
    "cut-both-ways-tcp": ("tcp", lambda trial: cut(trial, 2)),
    "cut-one-way-tcp": ("tcp", lambda trial: cut(trial, 1)),
    "cut-both-ways-nccl": ("socket", lambda trial: cut(trial, 2)),
    "cut-one-way-nccl": ("socket", lambda trial: cut(trial, 1)),
    "flapping-node": ("tcp", flap),
    "lossy-coordinator": ("tcp", lossy_coordinator),
    "every-link-poor": ("tcp", every_link_poor),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    for name in parser.parse_args().cases:
        transport, fault = CASES[name]
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lab(Path(folder))) as lab:
            trial = Trial(lab, transport)
            print(f"{name}: {fault(trial)}; excluded: {trial.job.exclusions() or 'nobody'}", flush=True)


if __name__ == "__main__":
    main()
