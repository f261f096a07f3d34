"""Lets several running jobs take their steps in turn, so that a change in the machine's speed meets them all.

A difference of one percent between two jobs is lost in the noise if each has a run of its own. Here all are
alive at once, and all but one are asleep. A turn is one step that warms the caches, and then the timed
ones."""

import contextlib
import socket
import struct
import time
from pathlib import Path

SECONDS = struct.Struct("d")
PATIENCE_SECONDS = 120


def step_count(turns, timed_steps):
    """What a member's loop must have. One turn warms up, and one more step ends the last turn."""
    return (1 + turns) * (1 + timed_steps) + 1


class Clock:
    """A member's side. `settle` waits for the work that the member has queued, as on a GPU."""

    def __init__(self, path, timed_steps, settle=lambda: None):
        self._timed_steps, self._settle = timed_steps, settle
        self._steps = 0
        self._started = None
        self._driver = socket.socket(socket.AF_UNIX)
        self._driver.connect(str(path))

    def begin_step(self):
        place = self._steps % (1 + self._timed_steps)
        self._steps += 1
        if place == 0:
            if self._started is not None:
                self._settle()
                self._driver.sendall(SECONDS.pack(time.perf_counter() - self._started))
            if not self._driver.recv(1):
                raise SystemExit("the driver of the turns has gone")
        elif place == 1:
            self._settle()
            self._started = time.perf_counter()


class Job(contextlib.ExitStack):
    """The driver's side. Give `path` to each member's Clock."""

    def __init__(self, path, size, timed_steps):
        super().__init__()
        self.path = Path(path)
        self._size, self._timed_steps = size, timed_steps
        self._members = []
        self._listener = self.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        self._listener.settimeout(PATIENCE_SECONDS)

    def wait_for_members(self):
        while len(self._members) < self._size:
            self._members.append(self.enter_context(self._listener.accept()[0]))
            self._members[-1].settimeout(PATIENCE_SECONDS)

    def let_go_on(self):
        for member in self._members:
            member.sendall(b"g")

    def take_turn(self):
        """Gives the slowest member's mean step, in milliseconds."""
        self.let_go_on()
        answers = [member.recv(SECONDS.size, socket.MSG_WAITALL) for member in self._members]
        if not all(answers):
            raise ConnectionError(f"a member of {self.path.name} has ended")
        return 1000 * max(SECONDS.unpack(answer)[0] for answer in answers) / self._timed_steps


def take_turns(jobs, turns):
    """Gives a list of steps for each job. Every other round goes backwards, so that none is always first."""
    for job in jobs:
        job.wait_for_members()
    for job in jobs:
        job.take_turn()
    samples = {job: [] for job in jobs}
    for number in range(turns):
        for job in reversed(jobs) if number % 2 else jobs:
            samples[job].append(job.take_turn())
    for job in jobs:
        job.let_go_on()
    return list(samples.values())
