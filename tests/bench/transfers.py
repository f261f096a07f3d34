"""Measures transfers over loopback: two members send each other 1 GiB in each round.

Usage: REGROUP_BUILD=build PYTHONPATH=tests:build/python build/torch/bin/python tests/bench/transfers.py
"""

import statistics
import subprocess
import sys
import time

import regroup
from harness.processes import BIN, clean_environment

BYTES, ROUNDS = 1 << 30, 6


def measure():
    sent, received = bytearray(b"x") * BYTES, bytearray(BYTES)
    seconds = []
    with regroup.join() as group:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            with group.step() as view:
                regroup.transfer.send(view, sent, 1 - view.rank)
                regroup.transfer.receive(view, received, 1 - view.rank)
            seconds.append(time.perf_counter() - began)
    assert received == sent
    # The first round connects, and touches the receiver's pages.
    print(f"{BYTES / statistics.median(seconds[1:]) / 1e9:.2f} GB/s each way at once")


if __name__ == "__main__":
    if sys.argv[1:] == ["member"]:
        measure()
    else:
        command = [BIN / "regroup", "run", "--private", "-n", "2", "--", sys.executable, __file__, "member"]
        subprocess.run(command, env=clean_environment(), check=True)
