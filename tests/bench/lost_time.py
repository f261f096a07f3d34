"""How far the reported lost time is from the longest pause between two commits that a survivor saw.

Three members take steps of 50 ms. The timeouts are 3 s, and a replacement comes after 3 s. It fails if a
trial is off by more than both 10% and 20 ms.
"""

import argparse
import sys

from harness.lab import open_lab
from harness.outages import FAULTS, STEPS_BEFORE, Outage

COMMITS = {"voted": {}, "local": {"WORKER_LOCAL_PERCENT": 100}}


def trial(fault, options):
    """Gives the reported milliseconds, and of those that the survivors saw, the furthest from them."""
    with open_lab() as lab:
        outage = Outage(lab, timeout=3, step_ms=50, **options)
        fault(outage)
        reported = outage.finish()["lost_ms"]
        pairs = zip(outage.commit_times(STEPS_BEFORE - 1), outage.commit_times(STEPS_BEFORE), strict=True)
        return reported, max(
            ((after - before) * 1000 for before, after in pairs), key=lambda ms: abs(ms - reported)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    misses = 0
    print(f"{'the worst trial of':26}{'reported ms':>12}{'seen ms':>12}{'off by ms':>12}")
    for name in arguments.cases:
        for commits, options in COMMITS.items():
            trials = [trial(FAULTS[name], options) for _ in range(arguments.trials)]
            misses += sum(abs(reported - seen) > max(20, seen / 10) for reported, seen in trials)
            reported, seen = max(trials, key=lambda pair: abs(pair[0] - pair[1]))
            print(
                f"{f'{name}, {commits}':26}{reported:12.1f}{seen:12.1f}{reported - seen:+12.1f}", flush=True
            )
    if misses:
        sys.exit(f"{misses} trials were off by more than 10% and 20 ms")


if __name__ == "__main__":
    main()
