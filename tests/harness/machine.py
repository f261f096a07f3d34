"""A machine of a test's own, for programs that look for a daemon at the default socket."""

import contextlib
import os
import signal

import pytest

from harness.namespaces import hold
from harness.processes import BIN, BUILD, Process, clean_environment, wait_until

SETUP = 'ip link set lo up && mount -t tmpfs run /run && mount --bind "$1" /etc/hosts'


class Machine:
    """Has only a loopback network, an empty /run, and a TMPDIR that shows what a program leaves behind."""

    def __init__(self, lab):
        self.lab = lab
        self.temporary = lab.folder / "tmp"
        self.temporary.mkdir()
        hosts = lab.folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
        self.pid = hold(lab, "-mn", SETUP, hosts)

    def command(self, *words):
        return ["nsenter", "--net", "--mount", "--target", self.pid, f"--wdns={self.lab.folder}", *words]

    def spawn(self, *words, **env):
        """In a session of its own, as a job of an interactive shell has its own process group."""
        env = clean_environment(TMPDIR=self.temporary, PYTHONPATH=BUILD / "python", **env)
        log = self.lab.log_path(words[0])
        return self.lab.adopt(Process(self.command(*words), log, env, start_new_session=True))

    def start_default_daemon(self):
        daemon = self.spawn(BIN / "regroupd", "--set", "silence_timeout=50s")
        wait_until(lambda: "listening on" in daemon.log(), "regroupd listens")
        return daemon

    def processes(self):
        own = os.readlink(f"/proc/{self.pid}/ns/net")
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):  # any of them may end meanwhile, and a zombie has no namespace
                if pid != self.pid and os.readlink(f"/proc/{pid}/ns/net") == own:
                    found.append(pid)
        return found

    def leftovers(self):
        return self.processes() + list(self.temporary.glob("regroup*"))


@pytest.fixture(name="machine")
def machine_fixture(lab):
    machine = Machine(lab)
    yield machine
    for pid in machine.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
