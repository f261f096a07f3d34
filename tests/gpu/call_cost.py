"""The host's time for one NCCL collective, from C and from Python. bench/calls.py has the method."""

import sys

from bench import calls, machine, report

TRIALS = 3  # a trial takes seconds where the two ranks take turns on one GPU

if __name__ == "__main__":
    rows = [*calls.rows_from_c(TRIALS), *calls.rows_from_python(TRIALS, sys.executable)]
    judged = [report.judge(row) for row in rows]
    print(report.comparison({"machine": machine.describe(), "trials": TRIALS, "rows": judged}))
