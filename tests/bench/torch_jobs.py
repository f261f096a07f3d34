"""PyTorch jobs of four members on Gloo, under regroup, torchrun and torchft, whose members can be killed.

Each peer is tuned for a quick recovery as far as its options go."""

import contextlib
import importlib.util
import math
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from bench import isolation
from bench.journal import Journals, whole_steps
from bench.torch_members import task
from bench.trials import keep_log
from harness.processes import BIN, BUILD, ROOT, clean_environment

MEMBERS = 4
JOB_SECONDS_MAX = 600
WAIT_SECONDS_MAX = 90
POLL_SECONDS = 0.05
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": 1,
    "PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests'}",
    "PYTHONDONTWRITEBYTECODE": "",  # a restart must not pay for compiling PyTorch's modules
    "TORCHFT_LIGHTHOUSE": "http://localhost:29510",
}


@dataclass
class TorchSystem:
    name: str
    title: str
    commands: Callable  # takes the folder and a step's pause in seconds, and gives those to run side by side
    left_out: str = ""


def program(name, folder, device_seconds, kind):
    return [Path(task.__file__).with_name(f"with_{name}.py"), folder, device_seconds, kind]


def regroup(name, title, loop, *options):
    launcher = [BIN / "regroup", "run", "--private", "-n", MEMBERS, *options, "--", sys.executable]
    return TorchSystem(name, title, lambda *arguments: [[*launcher, *program(loop, *arguments, loop)]])


def torchrun(name, title, kind, *options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={MEMBERS}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--local-addr=127.0.0.1"]
    launcher += ["--max-restarts=1000", "--monitor-interval=0.01", *options]
    return TorchSystem(name, title, lambda *arguments: [[*launcher, *program("torchrun", *arguments, kind)]])


def torchft_commands(folder, device_seconds):
    """A shell starts a dead replica again, sooner than the torchrun of torchft's own examples would."""
    lighthouse = [Path(sys.executable).with_name("torchft_lighthouse"), f"--min_replicas={MEMBERS - 1}"]
    lighthouse += ["--heartbeat_timeout_ms=300", "--quorum_tick_ms=10"]
    again = ["bash", "-c", 'while true; do "$@"; done', "bash", sys.executable]
    member = program("torchft", folder, device_seconds, "ddp")
    return [lighthouse, *([*again, *member, replica, 0.3] for replica in range(MEMBERS))]


BATCHES = regroup("batches", "regroup, DDP", "batches")
SHRINKING = regroup("shrinking", "regroup, DDP that may shrink", "batches", "--min-size=3", "--respawn")
STEPS = regroup("steps", "regroup, FSDP2 with a spare", "steps", "--spares=1")
PLAIN = torchrun("plain", "Plain DDP", "plain")
TORCHRUN = torchrun("torchrun", "torchrun", "ddp")
TORCHRUN_SHARDED = torchrun("torchrun-fsdp2", "torchrun", "fsdp2")
# Its workers are then forks of the agent, which has imported PyTorch. Its manual does not offer that for
# speed.
FORKS = ("--run-path", "--start-method=fork")
TORCHRUN_FORKING = torchrun("torchrun-forking", "torchrun, forking its workers", "ddp", *FORKS)
TORCHFT = TorchSystem("torchft", "torchft, timeouts of 0.3 s", torchft_commands)
TORCHFT.left_out = "" if importlib.util.find_spec("torchft") else "torchft is not installed"


class Stuck(Exception):
    """The job has ended, or has not come to what was awaited."""


class Job:
    def __init__(self, folder, log_path, holder):
        self.journals, self.holder = Journals(folder), holder
        self.log_path = log_path
        self.kills = 0

    def steps(self):
        return list(whole_steps(self.journals.read()))

    def wait_for(self, find, what):
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        while (found := find()) is None:
            if self.holder.poll() is not None or time.monotonic() > deadline:
                raise Stuck(what)
            time.sleep(POLL_SECONDS)
        return found

    def await_step(self, is_wanted, what):
        return self.wait_for(lambda: next(filter(is_wanted, self.steps()), None), what)

    def await_full_steps(self, count):
        """Gives the last of so many further steps at full size."""
        now = time.monotonic()

        def find():
            full = [step for step in self.steps() if step.seconds > now and len(step.pids) == MEMBERS]
            return full[-1] if len(full) >= count else None

        return self.wait_for(find, "it does not train at full size")

    def kill(self):
        """Gives the time of death, and the step that it came in. The victim is another each time."""
        pids = sorted(self.await_full_steps(1).pids)
        victim = pids[self.kills % MEMBERS]
        self.kills += 1
        self.journals.ask_to_die(victim)
        seconds = self.wait_for(lambda: self.journals.time_of_death(victim), "the victim does not die")
        return seconds, 1 + max(entry.step for entry in self.journals.read() if entry.pid == victim)

    def lost_times(self):
        """regroup's own account of each failure so far, by phase."""
        return re.findall(r"(?m)^regroup: \S+ (lost .*\))", self.log_path.read_text(errors="replace"))

    def check_results(self):
        """Those of every whole step."""
        entries = self.journals.read()
        right = task.row_sums_alone(1 + max(entry.step for entry in entries))
        takers = {(step.number, pid) for step in whole_steps(entries) for pid in step.pids}
        for entry in entries:
            is_right = math.isclose(entry.row_sum, right[entry.step][entry.row], abs_tol=1e-4)
            if (entry.step, entry.pid) in takers and not is_right:
                raise Stuck(f"it has wrong weights after step {entry.step}")


def measure(system, device_seconds, use, environment_for=lambda folder: {}):
    """Calls use with the running job, and gives its result. None if the job got stuck, or trained wrongly."""
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as folder, contextlib.ExitStack() as running:
        log_path = Path(folder, "log")
        env = clean_environment(TMPDIR=folder, **ENVIRONMENT | environment_for(Path(folder)))
        log = running.enter_context(log_path.open("w"))
        commands = system.commands(folder, device_seconds)
        holder = running.enter_context(isolation.isolated(commands, [], env, log, JOB_SECONDS_MAX))
        job = Job(folder, log_path, holder)
        try:
            result = use(job)
            running.close()
            job.check_results()
        except Stuck as error:
            keep_log(log_path, system.name, f"{system.name} failed: {error}")
            return None
        return result
