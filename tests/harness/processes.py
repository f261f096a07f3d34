"""Real processes for the system tests: started, watched by condition, and ended by their id."""

import collections
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("REGROUP_BUILD", ROOT / "build")).resolve()
BIN = BUILD / "bin"
# Seconds. Reached only when a test is about to fail.
PATIENCE = int(os.environ.get("REGROUP_TEST_PATIENCE", 60))


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return value


def clean_environment(**extra):
    """Without anything that could point a program at a daemon or a job outside the test."""
    foreign = ("REGROUP_", "SLURM_", "OMPI_", "PMI_", "TORCHELASTIC_", "RANK", "WORLD_SIZE")
    foreign += ("KUBERNETES_", "JOB_COMPLETION_INDEX")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**kept, **{name: str(value) for name, value in extra.items()}}


class Process:
    """Takes lines on its input and gives lines on its output. Its errors go to a file."""

    def __init__(self, command, log, env, **popen):
        self.log_path = log
        self.pending = b""
        with open(log, "wb") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.popen = subprocess.Popen([str(word) for word in command], env=env, **pipes, **popen)
        self.pid = self.popen.pid

    def log(self):
        return self.log_path.read_text(errors="replace")

    def send(self, *lines):
        os.write(self.popen.stdin.fileno(), "".join(f"{line}\n" for line in lines).encode())

    def has_output(self):
        return bool(self.pending or select.select([self.popen.stdout], [], [], 0)[0])

    def line(self):
        """The next line of output, or None at its end."""
        while b"\n" not in self.pending:
            ready = select.select([self.popen.stdout], [], [], PATIENCE)[0]
            assert ready, f"{self.log_path.name} printed nothing more:\n{self.log()}"
            more = os.read(self.popen.stdout.fileno(), 1 << 16)
            if not more:
                return None
            self.pending += more
        line, self.pending = self.pending.split(b"\n", 1)
        return line.decode()

    def wait(self):
        return self.popen.wait(PATIENCE)

    def kill(self):
        """Only sends the signal, so that several members can die at once."""
        self.popen.kill()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT)

    def is_frozen(self):
        return bool(os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOWAIT | os.WNOHANG))

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    def close(self):
        self.popen.kill()
        self.wait()
        self.popen.stdin.close()
        self.popen.stdout.close()


def admin_socket(socket):
    return Path(f"{Path(socket).parent}-{Path(socket).name}.admin")


class Daemon(Process):
    def __init__(self, program, socket, log, settings, node="node-a", arguments=(), under=(), **popen):
        self.socket = socket
        command = [*under, BIN / program, "--socket", socket, "--node", node, *arguments]
        for key, value in settings.items():
            command += ["--set", f"{key}={value}"]
        super().__init__(command, log, clean_environment(), **popen)
        wait_until(lambda: "listening on" in self.log() or self.popen.poll() is not None, "regroupd listens")
        assert self.popen.poll() is None, self.log()
        # GCC 12's ThreadSanitizer loses a signal that comes just before a thread first blocks.
        if "--voters" not in arguments:  # where the answer would wait for the other daemons
            self.cli("status")

    def kill(self):
        """Returns once it is dead, and so has let go of its socket and its ports."""
        super().kill()
        self.wait()

    def await_rest(self):
        """A loop that spins is never asleep. Load only makes the wait for one that rests longer."""
        seen = collections.deque(maxlen=20)

        def has_slept_throughout():
            seen.append(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[0])
            return seen.count("S") == seen.maxlen

        wait_until(has_slept_throughout, "the daemon rests")

    def cli(self, *words):
        env = clean_environment(REGROUP_SOCKET=self.socket)
        command = [BIN / "regroup", *map(str, words)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)

    def output(self, *words):
        done = self.cli(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def groups(self):
        return {group["name"]: group for group in json.loads(self.output("status", "--json"))["groups"]}

    def events(self, kind=None):
        events = [json.loads(line) for line in self.output("events", "--json").splitlines()]
        return [event for event in events if kind in (None, event["kind"])]

    def stop(self):
        self.thaw()
        self.popen.terminate()
        return self.wait()
