"""Measures regroup beside its peers, and prints a table with the ratios.

Each file in cases/ and torch_cases/ has a function rows(trials), which measures and yields a Row at a time.
Those in torch_cases/ need PyTorch. A case may have a file in both."""

import argparse
import importlib
import itertools
import json
import sys
import time
import traceback
from pathlib import Path

from bench import machine, report
from bench.trials import positive, require_isolation

HERE = Path(__file__).resolve().parent
ORDER = ("kill", "large", "daemons", "nccl", "silence", "vote", "local", "scale", "idle")
FOLDERS = ("cases", "torch_cases")


def case_names(folders=FOLDERS):
    found = {path.stem for folder in folders for path in (HERE / folder).glob("*.py")}
    return [name for name in ORDER if name in found] + sorted(found - set(ORDER))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--cases", nargs="+", choices=case_names(), default=case_names(), help="(default: all)"
    )
    parser.add_argument("--only", choices=FOLDERS, help="leave out the other folder")
    parser.add_argument("--trials", type=positive, default=15, help="of each system (default: 15)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures and every sample")
    arguments = parser.parse_args()
    if arguments.json and (arguments.json.is_dir() or not arguments.json.parent.is_dir()):
        parser.error(f"cannot write {arguments.json}")
    return arguments


def measure(folder, name, trials, figures):
    """Adds the case's rows to figures. False if it broke, which must not cost the others theirs."""
    start = time.monotonic()
    try:
        for row in importlib.import_module(f"bench.{folder}.{name}").rows(trials):
            figures.append(report.judge(row))
    except Exception:
        traceback.print_exc()
        return False
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return True


def main():
    arguments = parse_arguments()
    require_isolation()
    results = {"machine": machine.describe(), "trials": arguments.trials, "rows": []}
    failed = set()
    folders = [arguments.only] if arguments.only else FOLDERS
    for name, folder in itertools.product(dict.fromkeys(arguments.cases), folders):
        if name in case_names([folder]) and not measure(folder, name, arguments.trials, results["rows"]):
            failed.add(name)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.comparison(results))
    failed |= {row["case"] for row in results["rows"] if None in row["ours"]["samples"]}
    if failed:
        sys.exit(f"Not every trial of regroup finished, in: {', '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
