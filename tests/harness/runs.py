"""A real 'regroup run' under a test's control."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from harness.processes import BIN, Process, clean_environment, wait_until

MEMBER = BIN / "cli_member"
PRIVATE = ["--private", "--set", "silence_timeout=50s"]
STUBBORN = "trap 'echo got it' INT TERM HUP QUIT USR1 USR2; echo ready; while :; do sleep 9 & wait $!; done"


def shell(script):
    return ["sh", "-c", f"id=$REGROUP_MEMBER; member='{MEMBER}'; {script}"]


def process_state(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "gone"


def is_gone(pid):
    return process_state(pid) in ("gone", "Z")


class Run(Process):
    """A 'regroup run' with a TMPDIR of its own, which also marks every process that it starts."""

    def __init__(self, lab, size, program, options, wrapper, regroup, env):
        log = lab.log_path("regroup")
        self.folder = log.with_suffix(".tmp")
        self.folder.mkdir()
        self.records = []
        command = [*wrapper, regroup, "run", "-n", size, *options, "--", *program]
        env = clean_environment(**{"TMPDIR": self.folder, "CLI_TEST_MARK": self.folder, **env})
        super().__init__(command, log, env, start_new_session=True, cwd=lab.folder)

    def processes(self, name=None):
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # any of them may end meanwhile
                is_ours = (
                    f"CLI_TEST_MARK={self.folder}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes()
                )
                if is_ours and name in (None, Path(f"/proc/{pid}/comm").read_text().strip()):
                    found.append(int(pid))
        return found

    def leftovers(self):
        return self.processes() + list(self.folder.iterdir())

    def seen(self, **fields):
        return [record for record in self.records if record.items() >= fields.items()]

    def expect(self, count=1, **fields):
        """Reads --json output until that many records have these fields, and returns the last."""
        while len(self.seen(**fields)) < count:
            line = self.line()
            assert line is not None, f"no {fields} in {self.records}\n{self.log()}"
            self.records.append(json.loads(line))
        return self.seen(**fields)[-1]

    def member_pid(self, member):
        return self.expect(type="started", member=member)["pid"]

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        """Returns once the whole task is gone. The signal hits only its guard, and until the supervisor has
        noticed that, it goes on and tells the other tasks what its members do."""
        super().kill()
        self.wait()
        wait_until(lambda: not self.processes(), "the killed task's processes are gone")

    def finish(self, code):
        """Returns the rest of its output."""
        lines = list(iter(self.line, None))
        assert self.wait() == code, f"{lines[-20:]}\n{self.log()}"
        assert self.leftovers() == []
        return lines

    def summary(self, code):
        summary = self.expect(type="summary")
        assert (summary["code"], summary["ok"]) == (code, code == 0), self.records
        assert (self.finish(code), self.log()) == ([], "")
        return summary

    def close(self):
        super().close()
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture(name="run")
def run_fixture(lab):
    def start(size, program, *options, daemon=PRIVATE, wrapper=(), regroup=BIN / "regroup", **env):
        return lab.adopt(Run(lab, size, program, [*daemon, *options], wrapper, regroup, env))

    return start


@pytest.fixture(name="running")
def running_fixture(run):
    """A job with --json whose members have all joined."""

    def start(size, *options, program=(MEMBER,), **keywords):
        job = run(size, program, "--json", *options, **keywords)
        job.expect(size, text="joined")
        return job

    return start
