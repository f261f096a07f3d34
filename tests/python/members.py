"""Members that run a test's function in real processes, forked from one that has imported PyTorch already.

A member tells its test what it does with `note`, and waits for the test with `hold`. Both go through files.
"""

import faulthandler
import gc
import multiprocessing
import os
import pickle
import signal
import time
from pathlib import Path

from harness.processes import PATIENCE, clean_environment, wait_until
from harness.runs import process_state

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["regroup.torch", "torch._dynamo", "numpy", "pytest"]
    + [f"torch.distributed.{name}" for name in ("checkpoint", "fsdp", "optim", "pipelining")]
)
# Before the first import of PyTorch, so that no thread pool exists at a fork.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"


def note(*values):
    """In a member: tells the test, in a way that outlasts a kill."""
    with open(os.environ["MEMBER_NOTES"], "ab", buffering=0) as notes:
        notes.write(pickle.dumps(values))


def hold(gate):
    """In a member: waits until the test opens this gate."""
    note("held", gate)
    while not (Path(os.environ["MEMBER_NOTES"]).parent / gate).exists():
        time.sleep(0.005)


def own_id():
    """In a member: its id as a founder, or None for a newcomer."""
    if "REGROUP_MEMBER" not in os.environ:
        return None
    return int(os.environ["REGROUP_MEMBER"])


def die(sent=signal.SIGKILL):
    """In a member: sends itself the signal."""
    os.kill(os.getpid(), sent)


def member_main(log, env, function, arguments):
    gc.freeze()  # or each collection would copy the pages of all that was imported before the fork
    os.setpgid(0, 0)  # so that its DataLoader's workers can be ended with it
    with open(log, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.set_start_method("fork", force=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.enable()
    faulthandler.register(signal.SIGQUIT)
    note("returned", function(*arguments))


class Member:
    """One process, which runs function(*arguments)."""

    def __init__(self, lab, env, function, arguments):
        self.log_path = lab.log_path(function.__name__)
        self.log_path.touch()
        self.notes_path = self.log_path.with_suffix(".notes")
        self.notes_path.touch()
        env = clean_environment(MEMBER_NOTES=self.notes_path, **env)
        self.process = CONTEXT.Process(target=member_main, args=(self.log_path, env, function, arguments))
        self.process.start()
        self.pid = self.process.pid
        lab.adopt(self)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def has_only_sleeping_helpers(self):
        """Whether no thread but its first has work to do, such as a message that has woken it."""
        helpers = [int(each) for each in os.listdir(f"/proc/{self.pid}/task") if int(each) != self.pid]
        return all(process_state(thread) in ("S", "gone") for thread in helpers)

    def notes(self, kind):
        """Gives what followed `kind` in each note so far: one value, or a tuple of several."""
        found = []
        with open(self.notes_path, "rb") as notes:
            while True:
                try:
                    first, *rest = pickle.load(notes)
                except (EOFError, pickle.UnpicklingError):
                    return found
                if first == kind:
                    found.append(rest[0] if len(rest) == 1 else tuple(rest))

    def wait_for(self, kind, value=None):
        """Waits for a note of this kind, and with this value if one is given."""

        def has_come():
            is_alive = self.process.is_alive()
            found = [each for each in self.notes(kind) if value in (None, each)]
            assert found or is_alive, self.log()
            return found

        return wait_until(has_come, f"a member notes {kind} {value}")[0]

    def is_asleep(self):
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"

    def send(self, sent):
        os.kill(self.pid, sent)

    def wait(self):
        self.process.join(PATIENCE)
        if self.process.exitcode is None:
            self.send(signal.SIGQUIT)  # which puts its stacks into the log
            self.process.join(1)
        assert self.process.exitcode is not None, f"it did not end:\n{self.log()}"
        return self.process.exitcode

    def result(self):
        """Waits for a clean exit, and gives what the function returned."""
        assert self.wait() == 0, self.log()
        (returned,) = self.notes("returned")
        return returned

    def close(self):
        self.process.kill()
        self.wait()
        try:
            os.killpg(self.pid, signal.SIGKILL)
        except ProcessLookupError:
            return


class PythonJob:
    """The founders of a group, each of which runs function(*arguments)."""

    def __init__(self, lab, daemon, size, function, *arguments, **env):
        self.lab, self.daemon, self.function, self.arguments = lab, daemon, function, arguments
        self.env = {"REGROUP_SOCKET": daemon.socket, "REGROUP_NAME": "job", **env}
        self.all = [self.start(REGROUP_SIZE=size, REGROUP_MEMBER=member) for member in range(size)]

    def __getitem__(self, member):
        return self.all[member]

    def start(self, function=None, *arguments, **env):
        """Starts another process, which runs the founders' function unless it is given its own."""
        if function is None:
            function, arguments = self.function, self.arguments
        return Member(self.lab, {**self.env, **env}, function, arguments)

    def but(self, *members):
        """Gives all the processes except those at these indices."""
        return [each for member, each in enumerate(self.all) if member not in members]

    def results(self, but=()):
        return [member.result() for member in self.but(*but)]

    def open(self, gate):
        """Lets every member go on that holds, or comes to hold, at this gate."""
        (self.lab.folder / gate).touch()

    def ready_spares(self):
        """One with a reserved rank is listed while it still makes its state, and the group does not wait."""
        return [spare for spare in self.daemon.groups()["job"]["spares"] if spare.get("ready", True)]

    def admit_at(self, gate, *function, holders=None):
        """Starts a newcomer while the others are held in a step, and lets it in at that step's end."""
        for holder in holders or self.all:
            holder.wait_for("held", gate)
        newcomer = self.start(*function, REGROUP_NEWCOMER=1)

        def is_waiting():
            assert newcomer.process.is_alive(), newcomer.log()
            return self.ready_spares()

        wait_until(is_waiting, "the newcomer waits for a place")
        # The daemon has now asked the members to stop at the step's end. But a step can commit while the
        # library's thread has yet to read that, and the newcomer would then come a step later.
        self.daemon.groups()  # by whose answer the request has been sent
        for holder in holders or self.all:
            wait_until(holder.has_only_sleeping_helpers, "a member has heard of the newcomer")
        self.open(gate)
        self.all.append(newcomer)
        return newcomer

    def exclusions(self):
        return sorted((event["member"], event["rule"]) for event in self.daemon.events("excluded"))
