"""The file in which each process of a PyTorch job notes its steps, and how the benchmark has one die."""

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    pid: int
    seconds: float  # CLOCK_MONOTONIC, right after the optimizer's step
    step: int
    size: int  # how many members shared the step
    row: int  # of the first layer's weights
    row_sum: float


class Journal:
    """A member's side."""

    def __init__(self, folder):
        self.folder, self.pid = Path(folder), os.getpid()
        self.file = os.open(self.folder / f"steps.{self.pid}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, step, size, row, row_sum):
        os.write(self.file, f"{time.monotonic()} {step} {size} {row} {row_sum}\n".encode())

    def die_if_asked(self):
        if (self.folder / f"die.{self.pid}").exists():
            (self.folder / f"died.{self.pid}").write_text(f"{time.monotonic()}\n")
            signal.raise_signal(signal.SIGKILL)


class Journals:
    """The benchmark's side."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._latest = {}
        self._bytes_read = {}

    def read(self):
        """Gives the entries so far, in the order of their times. Of a step that a process has repeated, only
        the last counts: on NCCL, an interrupted one runs to its end on garbage."""
        for path in self.folder.glob("steps.*"):
            with path.open("rb") as file:
                file.seek(self._bytes_read.get(path, 0))
                whole_lines = [line for line in file if line.endswith(b"\n")]
            self._bytes_read[path] = self._bytes_read.get(path, 0) + sum(map(len, whole_lines))
            for seconds, step, size, row, row_sum in map(bytes.split, whole_lines):
                pid = int(path.suffix[1:])
                entry = Entry(pid, float(seconds), int(step), int(size), int(row), float(row_sum))
                self._latest[pid, entry.step] = entry
        return sorted(self._latest.values(), key=lambda entry: entry.seconds)

    def ask_to_die(self, pid):
        (self.folder / f"die.{pid}").touch()

    def time_of_death(self, pid):
        """None until it has died."""
        path = self.folder / f"died.{pid}"
        text = path.read_text() if path.exists() else ""
        return float(text) if text.endswith("\n") else None


class Step(NamedTuple):
    number: int
    seconds: float  # when the slowest member had taken it
    pids: list


def whole_steps(entries):
    """The steps that as many processes have noted as shared them."""
    takers = {}
    for entry in entries:
        pids = takers.setdefault((entry.step, entry.size), [])
        pids.append(entry.pid)
        if len(pids) == entry.size:
            yield Step(entry.step, entry.seconds, takers.pop((entry.step, entry.size)))
