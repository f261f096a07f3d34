"""Usage: starvation.py JOURNAL_FOLDER. Notes each spell in which the machine did not run this process, until
its input ends. A daemon or a member may have been held up as long.

The kernel favours a process that mostly sleeps, as this one does. One with work to do may wait far longer, so
the event loop of each daemon is watched too. Each line of the input names a node and its daemon's pid.
"""

import os
import re
import select
import sys
import time
from pathlib import Path

from journal import Journal

NAP, NOTABLE = 0.02, 0.1  # seconds


class EventLoop:
    """Notes for how long it waited for a core between two sleeps. The time in which it ran does not count."""

    def __init__(self, journal, node, pid):
        self.journal, self.node, self.folder = journal, node, Path(f"/proc/{pid}")
        self.sleeps, self.first_wait, self.latest_wait, self.seen = None, 0, 0, 0

    def look(self):
        try:
            wait = int((self.folder / "schedstat").read_text().split()[1]) / 1e9
            sleeps = re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", (self.folder / "status").read_text())[1]
        except (FileNotFoundError, ProcessLookupError):
            wait, sleeps = 0, None
        if sleeps != self.sleeps:
            if (waited := self.latest_wait - self.first_wait) > NOTABLE:
                self.journal.write("queued", node=self.node, start=self.seen - waited, time=self.seen)
            self.sleeps, self.first_wait = sleeps, wait
        self.latest_wait, self.seen = wait, time.time()


def main():
    journal, loops = Journal(Path(sys.argv[1])), {}
    woke = time.time()
    while True:
        if select.select([sys.stdin], [], [], NAP)[0]:
            if not (lines := os.read(sys.stdin.fileno(), 1 << 16).decode().splitlines()):
                return
            loops.update((node, EventLoop(journal, node, pid)) for node, pid in map(str.split, lines))
        for loop in loops.values():
            loop.look()
        slept, woke = woke, time.time()
        if woke - slept > NOTABLE:
            journal.write("starved", start=slept)


if __name__ == "__main__":
    main()
