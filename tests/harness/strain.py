"""A daemon under caps, clients that strain it, and a healthy job beside them."""

import contextlib
import fcntl
import os
import re
import resource
import select
import socket
import termios
import threading
import time
from pathlib import Path

import pytest

from harness import wire
from harness.job import Job
from harness.processes import PATIENCE, admin_socket, wait_until

MIB = 1 << 20
NOBODY = 65534
VALUE = 6  # the field of ToClient
EVENTS_QUERY, NODES_QUERY = (wire.frame(wire.field(10, wire.field(kind, b""))) for kind in (2, 3))


def item(kind, key, value=b""):
    return wire.frame(wire.field(kind, wire.field(1, 1) + wire.field(2, key) + wire.field(3, value)))


def put(key, value=b"v" * 1024):
    return item(7, key, value)


def get(key):
    return item(8, key)


class Strain(contextlib.ExitStack):
    """Its clients last until the end of the test, or until close()."""

    def __init__(self, lab, daemon):
        super().__init__()
        self.lab, self.daemon = lab, daemon
        self.job = Job(lab, daemon, 3, name="bystander")
        self.steps = 0
        self.keep_committing()

    def keep_committing(self):
        self.steps += 5
        self.job.do(f"run {self.steps}")

    def finish(self):
        """The bystander has lost only those whom the test killed."""
        self.close()
        history = self.job.finish(self.steps + 5)
        assert history[-1]["epoch"] == 1 + len(self.job.all) - len(self.job.alive)

    def is_sanitized(self):
        maps = Path(f"/proc/{self.daemon.pid}/maps").read_text()
        return any(name in maps for name in ("libasan", "libtsan"))

    def cap(self, kind, limit):
        """None lifts it."""
        hard = resource.prlimit(self.daemon.pid, kind)[1]
        resource.prlimit(self.daemon.pid, kind, (hard if limit is None else limit, hard))

    def cap_memory(self, more_mib):
        """At what the daemon has now, and this much more."""
        if self.is_sanitized():
            pytest.skip("a sanitizer maps its heap in advance, so RLIMIT_AS fails no allocation but its own")
        pages = int(Path(f"/proc/{self.daemon.pid}/statm").read_text().split()[0])
        self.cap(resource.RLIMIT_AS, pages * resource.getpagesize() + int(more_mib * MIB))

    def threads(self):
        return len(os.listdir(f"/proc/{self.daemon.pid}/task"))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.daemon.pid}/fd"))

    def heap_bytes(self):
        """As far as it has been written to."""
        if self.is_sanitized():
            pytest.skip("a sanitizer has a heap of its own, and holds on to what was freed")
        heap = Path(f"/proc/{self.daemon.pid}/smaps").read_text().partition("[heap]")[2]
        return int(re.search(r"Rss: +(\d+)", heap)[1]) * 1024

    def client(self, uid=None, path=None):
        client = self.enter_context(wire.Client())
        if uid is not None:
            if os.geteuid() != 0:
                pytest.skip("needs root, to act as other users")
            self.lab.folder.chmod(0o755)
            os.seteuid(uid)
        try:
            client.socket.connect(str(path or self.daemon.socket))
        finally:
            os.seteuid(os.getuid())
        return client

    def greet(self, uid=None, path=None):
        """Returns the client, and the daemon's refusal or None."""
        client = self.client(uid, path)
        with contextlib.suppress(BrokenPipeError):
            client.send(wire.hello())
        return client, refusal_or(wire.WELCOME, client)

    def founder(self, name, uid=None, **join):
        client = self.client(uid)
        with wire.page() as page:
            client.send(wire.hello() + wire.join(name, **join), page)
        return client

    def member(self, name, uid=None):
        """Of a group of its own."""
        client = self.founder(name, uid)
        client.receive(wire.VIEW)
        return client

    def flood(self, client, data):
        """Sends it over and over, and reads nothing, until either side ends the connection."""

        def send():
            with contextlib.suppress(OSError):
                while True:
                    client.socket.sendall(data)

        thread = threading.Thread(target=send)
        thread.start()
        self.callback(thread.join)
        self.callback(client.socket.shutdown, socket.SHUT_RDWR)

    def make_history(self, uid=None):
        """Enough that each answer to an events query has about 90 KB."""
        threads = self.threads()
        for _ in range(90):
            with self.member("n" * 128, uid) as member:
                member.send(wire.give_up("why " * 125))
                member.receive(wire.VIEW)
            # The daemon would keep the stacks of threads that pile up, and could use them under any cap.
            wait_until(lambda: self.threads() <= threads, "the member's threads have ended")

    def hoard(self, *clients, answers=None):
        """They ask for the history and read none of it: so many times, or until one is cut off."""
        sentinel, _ = self.greet(path=admin_socket(self.daemon.socket))

        def are_answered():
            """Queries are answered in the order in which they are read."""
            were_read = not any(map(has_unread_bytes, clients))
            with contextlib.suppress(ConnectionError):
                sentinel.send(NODES_QUERY)
                refusal_or(wire.ANSWER, sentinel)
            return were_read

        for _ in range(answers or 1000):
            for client in clients:
                try:
                    client.send(EVENTS_QUERY)
                except ConnectionError:
                    return
            deadline = time.monotonic() + PATIENCE
            while not are_answered():
                assert time.monotonic() < deadline, "the daemon reads no more queries"
        assert answers, "none was cut off"


def has_unread_bytes(client):
    return any(fcntl.ioctl(client.socket, termios.TIOCOUTQ, bytes(4)))


def refusal_or(kind, client):
    """Reads up to a refusal, whose text it returns, or to a message of this kind."""
    while True:
        body = client.reader.read(int.from_bytes(client.reader.read(4), "big"))
        if not body:
            raise ConnectionResetError("the daemon hung up without a word")
        if body[0] >> 3 in (kind, wire.REFUSAL):
            return None if body[0] >> 3 == kind else body.decode(errors="replace")


def await_hangup(*clients):
    """Of any one of them."""
    poll = select.poll()
    for client in clients:
        poll.register(client.socket, select.POLLRDHUP)
    assert poll.poll(PATIENCE * 1000), "the daemon kept the connection"


@pytest.fixture(name="strain")
def strain_fixture(lab, daemon):
    with Strain(lab, daemon) as strain:
        yield strain
        strain.finish()
