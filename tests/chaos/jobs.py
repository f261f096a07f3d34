"""The jobs under test, and a launcher that replaces their members and founds them anew."""

import json
import os
import time
from dataclasses import dataclass, field

from harness import transports
from harness.namespaces import INTERFACE
from harness.processes import BIN, Process, clean_environment
from testbed import LIMITS

FINISH_PAUSE = 2  # seconds
RESPAWN_PAUSE = 0.3  # seconds
TAIL_BYTES = 1024


@dataclass
class Kind:
    name: str
    nodes: tuple  # by number: the founders', then the spares'
    size: int
    min_size: int
    pace_us: int  # a step takes one and a half times this, on average
    transport: str = "tcp"
    env: dict = field(default_factory=dict)


# NCCL polls, so it is slow on a busy machine. It gets little to set up, and more time for a collective.
NCCL_ENV = {
    "NCCL_SOCKET_IFNAME": INTERFACE,
    "NCCL_DEBUG": "WARN",
    "NCCL_MAX_NCHANNELS": 1,
    "NCCL_BUFFSIZE": 65536,
    "NCCL_RUNTIME_CONNECT": 0,
    "REGROUP_STALL_TIMEOUT": "8s",
}
TCP_KINDS = [
    Kind("wide", (0, 1, 2, 3, 4, 1), size=5, min_size=2, pace_us=25_000, env={"CHAOS_SPLIT": 1}),
    Kind("dense", (3, 3, 4, 2), size=4, min_size=3, pace_us=25_000, env={"REGROUP_REBUILD": "init"}),
    Kind("local", (4, 2, 1, 0, 3), size=4, min_size=1, pace_us=25_000, env={"CHAOS_LOCAL": 1}),
    Kind("fixed", (2, 0, 4, 1), size=3, min_size=3, pace_us=25_000, env={"CHAOS_RESERVE": 1}),
]
NCCL_KIND = Kind("nccl", (0, 3, 4), size=3, min_size=1, pace_us=100_000, transport="socket", env=NCCL_ENV)


def available_kinds():
    has_nccl = (BIN / "chaos_nccl").exists() and transports.HOSTCUDA.exists()
    return [*TCP_KINDS, NCCL_KIND] if has_nccl else TCP_KINDS


class Member(Process):
    def __init__(self, job, slot, is_founder):
        kind = job.kind
        self.job = job
        self.node = job.testbed.nodes[kind.nodes[slot]]
        self.name = f"{job.name}/{job.started}"
        path = job.folder / str(job.started)
        self.history_path, self.hang_path = path.with_suffix(".history"), path.with_suffix(".hang")
        self.history_path.touch()
        self.ended = None
        self.is_afflicted = False
        place = {"REGROUP_MEMBER": slot, "REGROUP_SIZE": kind.size, "REGROUP_MIN_SIZE": kind.min_size}
        env = {
            **transports.environment(kind.transport, job.started, job.folder),
            **(place if is_founder else {"REGROUP_NEWCOMER": 1}),
            "REGROUP_NAME": job.name,
            "REGROUP_SOCKET": self.node.socket,
            "REGROUP_STALL_TIMEOUT": f"{LIMITS['stall_timeout']}s",
            "REGROUP_REBUILD_TIMEOUT": f"{LIMITS['rebuild_timeout']}s",
            "CHAOS_PACE_US": kind.pace_us,
            "CHAOS_HISTORY": self.history_path,
            "CHAOS_HANG": self.hang_path,
            "CHAOS_FINISH": job.finish_path,
            **kind.env,
        }
        program = BIN / ("chaos_tcp" if kind.transport == "tcp" else "chaos_nccl")
        start = time.time()
        super().__init__(
            [program], path.with_suffix(".log"), clean_environment(**env), preexec_fn=self.node.host.enter
        )
        identity = {"group": job.name, "node": self.node.name, "pid": self.pid, "founder": is_founder}
        job.journal.write("started", process=self.name, start=start, **identity)

    def notice_end(self):
        if not self.ended and self.popen.poll() is not None:
            self.ended = time.time()
            self.job.journal.write("exited", process=self.name, status=self.popen.returncode)
            self.close()

    def latest_record(self):
        with self.history_path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
            lines = file.read().split(b"\n")[:-1]
        return json.loads(lines[-1]) if lines else {}

    def size_of_step_since(self, since):
        """0 unless its latest record is of a step that began since then, and committed."""
        last = self.latest_record()
        is_commit = last.get("kind") == "step" and last["result"] == "REGROUP_OK"
        return last["size"] if is_commit and last["began"] > since else 0


class Job:
    """One group, from its founding to the exit of its last process."""

    def __init__(self, testbed, kind, name):
        self.testbed = testbed
        self.journal = testbed.journal
        self.kind = kind
        self.name = name
        self.folder = testbed.lab.folder / name
        self.folder.mkdir()
        self.finish_path = self.folder / "finish"
        self.is_over = False
        self.holds_a_node = False  # whose newcomers it does without, for up to minutes
        self.started = 0
        self.slots = []
        self.journal.write("founded", group=name, size=kind.size, min_size=kind.min_size)
        for slot in range(len(kind.nodes)):
            self.slots.append(self.start(slot, is_founder=slot < kind.size))

    def start(self, slot, is_founder=False):
        self.started += 1
        return Member(self, slot, is_founder)

    def finish(self):
        self.journal.write("finishing", group=self.name)
        self.finish_path.touch()

    def living(self):
        return [member for member in self.slots if not member.ended]

    def wants_newcomers(self):
        """One that is to finish gets them only if it cannot take its last step without."""
        if self.is_over or not self.finish_path.exists():
            return not self.is_over
        is_overdue = time.time() > self.finish_path.stat().st_mtime + FINISH_PAUSE
        return is_overdue and 0 < len(self.living()) < self.kind.min_size

    def tend(self):
        for slot, member in enumerate(self.slots):
            member.notice_end()
            if self.wants_newcomers() and member.ended and time.time() > member.ended + RESPAWN_PAUSE:
                self.slots[slot] = self.start(slot)

    def has_stepped(self, since):
        return any(member.size_of_step_since(since) for member in self.living())

    def is_well(self, since):
        stepping = sum(member.size_of_step_since(since) == self.kind.size for member in self.living())
        return stepping == self.kind.size and not self.finish_path.exists()


class Launcher:
    """Keeps one job of each kind going."""

    def __init__(self, testbed, kinds):
        self.testbed = testbed
        self.founded = 0
        self.ending = []
        self.jobs = [self.found(kind) for kind in kinds]

    def found(self, kind):
        self.founded += 1
        return Job(self.testbed, kind, f"{kind.name}-{self.founded}")

    def tend(self):
        for job in self.jobs + self.ending:
            job.tend()
        self.ending = [job for job in self.ending if job.living()]

    def see_events(self, events):
        over = {event["group"] for event in events if event["kind"] in ("failed", "ended")}
        holding = {event["group"] for event in events if event.get("rule") in ("unreachable", "degraded")}
        for job in self.jobs:
            job.is_over |= job.name in over
            job.holds_a_node |= job.name in holding

    def finish_those_that_hold_a_node(self, since):
        """Once they have shown that they go on without it."""
        for job in self.jobs:
            if job.holds_a_node and not job.finish_path.exists() and job.has_stepped(since):
                job.finish()

    def replace_those_over(self):
        self.ending += [job for job in self.jobs if job.is_over]
        self.jobs = [self.found(job.kind) if job.is_over else job for job in self.jobs]

    def living(self):
        return [member for job in self.jobs + self.ending for member in job.living()]

    def close(self):
        for member in self.living():
            member.close()
