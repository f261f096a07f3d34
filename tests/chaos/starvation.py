"""Usage: starvation.py JOURNAL_FOLDER. Notes each spell in which the machine did not run this process, until
its input ends. A daemon or a member may have been held up as long."""

import select
import sys
import time
from pathlib import Path

from journal import Journal

NAP, NOTABLE = 0.02, 0.1  # seconds

if __name__ == "__main__":
    journal = Journal(Path(sys.argv[1]))
    woke = time.time()
    while not select.select([sys.stdin], [], [], NAP)[0]:
        slept, woke = woke, time.time()
        if woke - slept > NOTABLE:
            journal.write("starved", start=slept)
