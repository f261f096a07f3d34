"""Hosts, as network namespaces, on each of which a test starts a 'regroup run'."""

import contextlib
import json
import os
import signal
import subprocess

from harness.namespaces import Network
from harness.processes import BIN, PATIENCE, wait_until
from harness.runs import Run

GPUS = ["gpu01", "gpu02", "gpu03", "gpu07"]
HASTY = ["--set", "silence_timeout=2s", "--set", "restart_grace=1s"]
# With one voter there is no election to wait for.
CALM = ["--set", "silence_timeout=50s"]


class Site:
    """Hosts that share a home folder. As on Debian, a host's own name is a loopback address there."""

    def __init__(self, lab, size, network=None):
        self.lab = lab
        self.network = network or Network(lab, size)
        self.hosts = self.network.hosts
        self.home = lab.folder / "home"
        self.home.mkdir()
        for own in self.hosts:
            addresses = ["127.0.1.1" if host is own else host.address for host in self.hosts]
            lines = [f"{address} {name}\n" for address, name in zip(addresses, GPUS, strict=False)]
            lines += [f"{address} node{number}\n" for number, address in enumerate(addresses)]
            (lab.folder / f"hosts.{own.port}").write_text("".join(lines))

    def start(self, node, size, program, *options, daemon=("--private",), **env):
        host = self.hosts[node]
        wrapper = ["nsenter", "--net", "--target", host.pid, "unshare", "--mount", "sh", "-c"]
        wrapper += ['mount --bind "$0" /etc/hosts && exec "$@"', self.lab.folder / f"hosts.{host.port}"]
        options = ["--json", *daemon, *options]
        env = {"HOME": self.home, **env}
        return self.lab.adopt(Run(self.lab, size, program, options, wrapper, BIN / "regroup", env))

    def start_on_hosts(self, node, size, program, *options, **keywords):
        hosts = ["--hosts", f"gpu[01-0{len(self.hosts)}]", "--node-rank", node]
        return self.start(node, size, program, *hosts, *options, **keywords)

    def power_off(self, node, task):
        self.network.unplug(self.hosts[node])
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in task.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


def await_joined(tasks, each=1):
    for task in tasks:
        task.expect(each, text="joined")


def ask_daemon(task, command):
    """The answer of the task's daemon, or None."""
    words = [BIN / "regroup", command, "--json", "--socket", task.expect(type="job")["socket"]]
    answer = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    return json.loads(answer.stdout) if answer.returncode == 0 else None


def await_first_step(task):
    """By then every member has said whether the group takes newcomers."""
    wait_until(lambda: ask_daemon(task, "status")["groups"][0]["step"] > 0, "a step has committed")
