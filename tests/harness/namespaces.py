"""A network and disks of a test's own. Each namespace is anonymous and held by a process that ends with
its input, so nothing is left even if the test is killed."""

import contextlib
import ctypes
import errno
import functools
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNET = 0x40000000
INTERFACE = "eth0"


@functools.cache
def obstacle():
    if not all(shutil.which(tool) for tool in ("unshare", "ip", "ss")):
        return "needs unshare and iproute2"
    probe = "ip link add type bridge && ip link add type veth && mount -t tmpfs probe /tmp"
    tried = subprocess.run(["unshare", "--net", "--mount", "sh", "-c", probe], capture_output=True, text=True)
    return tried.returncode and f"needs the privilege to make namespaces: {tried.stderr.strip()}"


def hold(lab, kind, setup, *arguments):
    if obstacle():
        pytest.skip(obstacle())
    holder = lab.spawn(["unshare", kind, "sh", "-c", f"{setup} && echo ready && exec cat", "sh", *arguments])
    assert holder.line() == "ready", holder.log()
    return holder.pid


class Namespace:
    def __init__(self, lab):
        self.pid = hold(lab, "--net", "ip link set lo up")

    def enter(self):
        """For a child, before it runs its program."""
        if LIBC.setns(os.open(f"/proc/{self.pid}/ns/net", os.O_RDONLY), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "setns")

    def run(self, *command, text=""):
        done = subprocess.run(command, input=text, preexec_fn=self.enter, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", text="".join(f"{command}\n" for command in commands))


class Host(Namespace):
    def __init__(self, lab, switch, number):
        super().__init__(lab)
        self.port = f"port{number}"
        self.address = f"192.0.2.{number}"
        switch.ip(
            f"link add {self.port} type veth peer name {INTERFACE} netns {self.pid}",
            f"link set {self.port} master main up",
        )
        self.ip(f"address add {self.address}/24 dev {INTERFACE}", f"link set {INTERFACE} up")

    def drop(self, match, verdict="drop"):
        """Adds a rule of nftables for the packets that come in."""
        rules = "add table inet faults\nadd chain inet faults input { type filter hook input priority 0; }\n"
        self.run(
            "nft", "-f", "-", text=f"{rules}add rule inet faults input iifname {INTERFACE} {match} {verdict}"
        )

    def drop_nothing(self):
        self.run("nft", "flush", "ruleset")

    def listening_addresses(self, pid):
        sockets = self.run("ss", "--listening", "--tcp", "--numeric", "--processes").splitlines()
        return {line.split()[3].rpartition(":")[0] for line in sockets if f"pid={pid}," in line}


class Network:
    """Hosts on a bridge. A fault only drops packets: no interface goes down and no socket is closed."""

    def __init__(self, lab, size):
        self.switch = Namespace(lab)
        self.switch.ip("link add main up type bridge", "link add island up type bridge")
        self.hosts = [Host(lab, self.switch, number) for number in range(1, size + 1)]

    def unplug(self, *hosts):
        self.switch.ip(*(f"link set {host.port} nomaster" for host in hosts))

    def split_off(self, *hosts):
        """These reach each other, and nobody else."""
        self.switch.ip(*(f"link set {host.port} master island" for host in hosts))

    def heal(self):
        self.switch.ip(*(f"link set {host.port} master main" for host in self.hosts))

    @contextlib.contextmanager
    def flapping(self, host):
        """Down for a second, and up for as long."""
        over = threading.Event()

        def flap():
            while not over.is_set():
                self.unplug(host)
                over.wait(1)
                self.heal()
                over.wait(1)

        thread = threading.Thread(target=flap)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def spoil_every_link(self, lab, loss, jitter_ms):
        """Puts a program in the bridge's place, since not every kernel has netem."""
        ports = [host.port for host in self.hosts]
        command = [sys.executable, Path(__file__).with_name("bad_switch.py"), loss, jitter_ms, *ports]
        switch = lab.spawn(["nsenter", "--net", "--target", self.switch.pid, *command])
        assert switch.line() == "ready", switch.log()
        self.unplug(*self.hosts)


class SmallDisk:
    def __init__(self, lab, mount_point):
        mount_point.mkdir()
        pid = hold(lab, "--mount", 'mount -t tmpfs -o size=1m small "$1"', mount_point)
        self.path = Path(f"/proc/{pid}/root{mount_point}")

    def fill(self):
        with pytest.raises(OSError) as full:
            (self.path / "filler").write_bytes(bytes(2 << 20))
        assert full.value.errno == errno.ENOSPC

    def make_room(self):
        (self.path / "filler").unlink()
