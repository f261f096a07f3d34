"""Jobs of tests/programs/members/round, which uses the store, transfers and listed subgroups."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from harness import transports
from harness.job import Job
from harness.processes import BIN, wait_until

NO_ADVANCE, LOCAL = 1, 2  # the flags of a commit


def use_round_workers(monkeypatch):
    """Has every Job of this test start that program in place of the usual worker."""

    def program(transport):
        return BIN / ("worker_round_tcp" if transport == "tcp" else "worker_round_nccl")

    monkeypatch.setattr(transports, "program", program)


def start_round(lab, daemon, size, transport="tcp", **options):
    """Gives a job that goes on with any number of members, in its first round."""
    job = Job(lab, daemon, size, transport, REGROUP_MIN_SIZE=1, **options)
    job.do("begin")
    return job


def start_daemon(lab):
    """One that soon shows who waits, and yet takes no pause of a busy machine for silence."""
    return lab.daemon(silence_timeout="10s", stall_notice="100ms")


def next_round(job, result="OK"):
    """Gives the answers to the commit."""
    answers = job.do("commit", result)
    job.do("begin")
    return answers


def finish(job):
    answers = job.do("commit")
    job.end()
    return answers


def sums_of(answers):
    return [answer["sums"] for answer in answers]


def open_subgroup(job, number, ranks):
    """Has the members with these ranks open it, and gives their answers in the same order."""
    workers = [job.alive[rank] for rank in ranks]
    for worker in workers:
        worker.send(f"open {number} {' '.join(map(str, ranks))}")
    return [worker.answer() for worker in workers]


def recover_from_a_report(job):
    """Has the group rebuild with all its members, and leaves it in the next view's first round."""
    job.alive[0].do("break")
    next_round(job, "INTERRUPTED")


def wait_until_waiting(job, *members):
    """Until the daemon shows that these wait for others."""

    def waiting():
        shown = job.daemon.groups()["job"]["members"]
        return {member["id"] for member in shown if member.get("doing") == "collective"}

    wait_until(lambda: waiting() >= set(members), f"members {members} wait")


def sockets_of(pid):
    targets = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            targets.append(os.readlink(entry))
    return {target for target in targets if target.startswith("socket:")}


class Usage(NamedTuple):
    threads: int
    descriptors: int
    heap: int  # in bytes; 0 under a sanitizer, which checks for leaks itself


def usage_of(worker):
    counts = [len(os.listdir(f"/proc/{worker.pid}/{kind}")) for kind in ("task", "fd")]
    return Usage(*counts, worker.do("usage")["heap"])


def check_flat(worker, before, heap_slack):
    """It waits, since a library thread may still be closing what the last view had."""

    def is_flat():
        now = usage_of(worker)
        return now.threads <= before.threads and now.descriptors <= before.descriptors and now

    assert wait_until(is_flat, f"member {worker.id} is back at {before}").heap <= before.heap + heap_slack
