"""Sending 2 GiB of state to a newcomer, beside a bare TCP send of as many bytes over the same link.

The link is loopback, whose speed is that of two cores that do nothing but copy. The bare send goes into
memory that has been touched before. Our time is the newcomer's whole sync, with its connections, its waits
for the holder and its page faults. With transfers the state is one buffer. With Batches it is a language
model and its AdamW, and with Steps the two copies of 1 GiB that a rank keeps. 1.25 times as long is 0.8 times
the speed.

A virtual machine may give its free memory back to the host. The first newcomer then waits seconds for its
pages, which shows as the worst case."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from bench import isolation, systems
from bench.healthy import ENVIRONMENT
from bench.row import Row
from bench.trials import keep_log
from harness.processes import clean_environment

TITLES = {"transfers": "transfers", "batches": "Batches", "steps": "Steps"}
TRIALS_MAX, SECONDS_MAX = 7, 300


def measure(system, trials):
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as folder:
        results, log_path = Path(folder, "results"), Path(folder, "log")
        command = [sys.executable, "-m", "bench.torch_members.newcomers", system, trials, results]
        job = {"REGROUP_SOCKET": systems.socket(folder, 0), "REGROUP_NAME": "bench"}
        env = clean_environment(TMPDIR=folder, **job, **ENVIRONMENT)
        with (
            log_path.open("w") as log,
            isolation.isolated([command], systems.one_daemon(folder), env, log, SECONDS_MAX) as trial,
        ):
            trial.wait()
        if not results.exists():
            keep_log(log_path, f"newcomer-{system}", "a job failed")
        return json.loads(results.read_text())


def rows(trials):
    for system, title in TITLES.items():
        samples = measure(system, min(trials, TRIALS_MAX))
        ours, bare, first_step = ([each[name] for each in samples] for name in ("sync", "bare", "first step"))
        note = f"Its first step begins {statistics.median(first_step):.0f} ms after the start of the sync."
        yield Row(
            "newcomer", f"2 GiB to a newcomer, with {title}", "ms", ours, "A bare send", bare, 1.25, note=note
        )
