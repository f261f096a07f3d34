"""Runs the trials of several systems in turn, so that a change in the machine's load meets them all."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

from bench import isolation, report
from bench.board import POLL_SECONDS, Board
from harness.processes import BUILD, clean_environment

LOGS = BUILD / "bench-logs"


def recovery_ms(board):
    return board.slowest_ms("recovered") if board.has_fault() else None


@dataclass
class System:
    name: str
    title: str
    commands: Callable  # takes the trial's folder and the victim, and gives the commands to run side by side
    finishers: int  # how many members take the step after the fault
    services: Callable = lambda folder: []  # commands that the trial does not wait for
    seconds_max: int = 120
    left_out: str = ""  # why it cannot run here
    sample: Callable = recovery_ms  # reads it from the board of a trial that finished


def positive(text):
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from 1 up")
    return int(text)


def require_isolation():
    if obstacle := isolation.obstacle():
        sys.exit(f"The trials need iproute2, and root or user namespaces: {obstacle}")


def keep_log(log_path, name, what):
    LOGS.mkdir(parents=True, exist_ok=True)
    print(f"{what}: see {shutil.copy(log_path, LOGS / f'{name}.log')}", file=sys.stderr)


def run_trial(system, number, members, env=None):
    """The system's sample, or None if some member had no correct result."""
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as folder:
        board = Board(folder, members)
        commands, services = system.commands(folder, number % members), system.services(folder)
        env = clean_environment(TMPDIR=folder, **(env or {}))
        log_path = Path(folder, "log")

        def finished():
            return len(board.stamps("checked")) == system.finishers

        with (
            log_path.open("w") as log,
            isolation.isolated(commands, services, env, log, system.seconds_max) as trial,
        ):
            while trial.poll() is None and not finished():
                time.sleep(POLL_SECONDS)
        sample = system.sample(board) if finished() else None
        if sample is None:
            when = "after the fault" if board.has_fault() else "before any fault"
            keep_log(log_path, f"{system.name}-{number}", f"{system.name} failed {when}")
        return sample


def in_turn(measures, trials):
    """Calls each function with the trial's number. Gives its results in a list, under the same name."""
    samples = {name: [] for name in measures}
    for number in range(trials):
        for name, measure in measures.items():
            samples[name].append(sample := measure(number))
            outcome = "unfinished" if sample is None else report.number(sample)
            print(f"{number + 1}/{trials} {name}: {outcome}, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
    return samples


def alternate(systems, trials, members, env=None):
    """The results of run_trial, in a list for each system's name."""
    present = [system for system in systems if not system.left_out]
    measures = {system.name: partial(run_trial, system, members=members, env=env) for system in present}
    return {system.name: [] for system in systems} | in_turn(measures, trials)
