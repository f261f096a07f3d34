"""Daemons on loopback that share a list of voters and a key."""

import contextlib
import json
import secrets
import socket
import subprocess

from harness.ports import reserve_port
from harness.processes import BIN, PATIENCE, Daemon, clean_environment, wait_until

OLD, NEW, OTHER = (secrets.token_hex(32) for _ in range(3))


class Network:
    """Starts daemons that share a list of voters."""

    def __init__(self, lab, voters="a", host="127.0.0.1"):
        self.lab = lab
        self.ports = {name: reserve_port() for name in voters}
        self.addresses = {name: f"{host}:{port}" for name, port in self.ports.items()}

    def arguments(self, name, keys, listen=None):
        words = ["--voters", ",".join(f"{voter}={address}" for voter, address in self.addresses.items())]
        if listen := listen or self.addresses.get(name):
            words += ["--listen", listen, "--state-dir", self.lab.folder / f"{name}.state"]
        if keys:
            path = self.lab.log_path(name).with_suffix(".key")
            path.touch(0o600)
            path.write_text("\n".join(keys))
            words += ["--key-file", path]
        return words

    def start(self, name, keys=(OLD,), listen=None, silence_timeout="1s", arguments=(), **popen):
        log = self.lab.log_path(name)
        settings = {"silence_timeout": silence_timeout}
        words = [*self.arguments(name, keys, listen), *arguments]
        return self.lab.adopt(
            Daemon("regroupd", log.with_suffix(".sock"), log, settings, name, words, **popen)
        )

    def refusal_to_start(self, name, keys):
        command = [BIN / "regroupd", "--socket", self.lab.folder / "refused.sock", "--node", name]
        command += self.arguments(name, keys)
        done = subprocess.run(
            command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode in (1, 2), done.stderr
        return done.stderr

    def connect(self, source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", self.ports["a"]), PATIENCE, (source, 0))


def picture(daemon):
    """The term, and each node's state and role."""
    report = json.loads(daemon.output("nodes", "--json"))
    nodes = {node["name"]: (node["state"], node["voter"], node["coordinator"]) for node in report["nodes"]}
    return report["term"], nodes


def await_up(daemon, names):
    def up():
        return {name for name, (state, *_) in picture(daemon)[1].items() if state == "up"}

    wait_until(lambda: up() == set(names), f"exactly {names} are up")


def await_log(daemon, text):
    wait_until(lambda: text in daemon.log(), f"{daemon.log_path.name} says '{text}'")


def await_hangup(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(4096):
            pass
