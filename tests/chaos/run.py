"""Runs jobs on a real cluster under a seeded stream of faults, and checks what came of it. Needs root."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import checker
import storms
from jobs import available_kinds
from testbed import obstacle

REPORT_EVERY = 100  # faults


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2000, help="how many (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="default: a random one")
    parser.add_argument("--daemon", default="regroupd", help="a variant to run, such as regroupd_no_fence")
    parser.add_argument("--keep", action="store_true", help="keep the folder even if all is well")
    parser.add_argument(
        "--check", type=Path, metavar="FOLDER", help="only check the folder of an earlier run"
    )
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    return arguments


def progress_printer():
    start, printed = time.monotonic(), 0

    def report(done):
        nonlocal printed
        if done // REPORT_EVERY > printed // REPORT_EVERY:
            print(f"{done} faults in {time.monotonic() - start:.0f} s", flush=True)
        printed = done

    return report


def judge(folder):
    verdict = checker.check(folder)
    print(*verdict.summary, *(f"VIOLATION {violation}" for violation in verdict.violations), sep="\n")
    return not verdict.violations


def main():
    arguments = parse_arguments()
    if arguments.check:
        return 0 if judge(arguments.check) else 1
    if obstacle():
        sys.exit(f"the chaos run {obstacle()}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    folder = Path(tempfile.mkdtemp(prefix="regroup-chaos-"))
    print(f"seed {arguments.seed}, in {folder}", flush=True)
    storms.run(
        folder, arguments.seed, arguments.faults, available_kinds(), arguments.daemon, progress_printer()
    )
    if not judge(folder):
        sys.exit(f"FAILED with --seed {arguments.seed}; the histories and logs are in {folder}")
    if not arguments.keep:
        shutil.rmtree(folder)
    print("No violation.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
