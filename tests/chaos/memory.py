"""Measures the daemons that are never restarted."""

import os
import re
from pathlib import Path

HISTORY_EVENTS = 16384  # as docs/configuration.md states
ARCHIVE_EVENTS = 256  # likewise
OLD_FAILURES = 32768  # likewise
EVENTS_PER_FILLER_GROUP = 5
FAILURES_PER_FILLER_GROUP = 2
FILLERS = 16  # at once, so that they share the writes to the log

# By default glibc raises this once a large block is freed, and then keeps such blocks: a snapshot would look
# like a leak of megabytes.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def fill_history(testbed):
    """A voter rightly grows until its history is full, which would leave room for a leak to hide in."""
    in_all = (
        HISTORY_EVENTS + ARCHIVE_EVENTS
    ) // EVENTS_PER_FILLER_GROUP + OLD_FAILURES // FAILURES_PER_FILLER_GROUP
    groups = in_all // FILLERS + 1
    for filler in [testbed.start_on_witness("chaos_fill_history", groups) for _ in range(FILLERS)]:
        assert filler.popen.wait() == 0, filler.log()


def sample(testbed):
    for node in testbed.lasting:
        folder = Path(f"/proc/{node.daemon.pid}")
        status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
        maps = (folder / "maps").read_text()
        testbed.journal.write(
            "memory",
            node=node.name,
            sanitized="san.so" in maps,
            kib=int(status["RssAnon"]) + int(status["VmSwap"]),
            descriptors=len(os.listdir(folder / "fd")),
            threads=int(status["Threads"]),
            pages=maps.count("memfd:"),
        )
