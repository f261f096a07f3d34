"""The units, and the daemon's side of systemd's protocols against sockets of the test's own.

tests/packages boots the real systemd."""

import contextlib
import fcntl
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import wire
from harness.job import Job
from harness.processes import BIN, PATIENCE, ROOT, Daemon, admin_socket, wait_until

pytestmark = [pytest.mark.threads]

UNITS = ROOT / "deploy/systemd"
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


@needs_systemd
def test_the_units_are_valid(tmp_path):
    for unit in UNITS.iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/bin/regroupd", f"{BIN}/regroupd"))
    done = run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", *tmp_path.iterdir())
    assert (done.returncode, done.stderr) == (0, "")


@needs_systemd
def test_the_service_is_confined():
    done = run("systemd-analyze", "security", "--offline=true", "--threshold=25", UNITS / "regroupd.service")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def bind(lab):
    with contextlib.ExitStack() as sockets:

        def bound(name, kind):
            made = sockets.enter_context(socket.socket(socket.AF_UNIX, kind))
            made.settimeout(PATIENCE)
            made.bind(str(lab.folder / name))
            if kind == socket.SOCK_STREAM:
                made.listen()
            return made

        yield bound


def write_script(lab, body):
    script = lab.log_path("script").with_suffix(".sh")
    script.write_text(f"#!/bin/bash -e\n{body}\n")
    script.chmod(0o755)
    return script


@pytest.fixture
def manager(lab, bind):
    """Holds the two sockets as systemd does, and passes them with the admin's first."""
    listening = [bind(name, socket.SOCK_STREAM) for name in (admin_socket(lab.folder / "sock"), "sock")]
    fds = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, 10) for one in listening]
    script = write_script(
        lab, f'LISTEN_PID=$$ LISTEN_FDS=2 exec "{BIN}/regroupd" "$@" 3<&{fds[0]} 4<&{fds[1]}'
    )
    path = lab.folder / "sock"

    def start():
        log = lab.log_path("regroupd")
        return lab.adopt(Daemon(script, path, log, {"silence_timeout": "50s"}, pass_fds=fds))

    def pending():
        """Linux lists a connection that waits to be accepted under the listener's path."""
        listed = Path("/proc/net/unix").read_text()
        return sum(listed.count(f" {each}\n") - 1 for each in (path, admin_socket(path)))

    yield SimpleNamespace(socket=path, script=script, fds=fds, start=start, pending=pending)
    for fd in fds:
        os.close(fd)


def test_it_says_ready_alive_and_stopping(lab, bind):
    notices = bind("notify", socket.SOCK_DGRAM)
    command = [BIN / "regroupd", "--socket", lab.folder / "sock"]
    daemon = lab.spawn(command, NOTIFY_SOCKET=lab.folder / "notify", WATCHDOG_USEC=40000)
    assert notices.recv(99) == b"READY=1"
    status = lab.spawn([BIN / "regroup", "status", "--socket", lab.folder / "sock"])

    def has_status_ended():
        assert notices.recv(99) == b"WATCHDOG=1"  # sd_notify blocks once ten notices lie unread
        return status.popen.poll() is not None

    wait_until(has_status_ended, "the status is answered")
    assert status.wait() == 0
    assert [notices.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
    daemon.popen.terminate()
    while (notice := notices.recv(99)) == b"WATCHDOG=1":
        pass
    assert notice == b"STOPPING=1" and daemon.wait() == 0


def test_members_and_commands_wait_at_the_socket_for_the_next_daemon(lab, manager):
    job = Job(lab, manager.start(), 3)
    job.do("run 2")
    assert job.daemon.stop() == 0
    job.send("run 4")
    status = lab.spawn([BIN / "regroup", "status", "--json"], REGROUP_SOCKET=manager.socket)
    wait_until(lambda: manager.pending() == 4, "all have connected to no daemon")
    job.daemon = manager.start()
    job.answers()
    assert status.wait() == 0, status.log()
    assert job.daemon.cli("undrain", "node-a").returncode == 0  # the admin socket is the right one

    job.daemon.kill()
    wait_until(lambda: manager.pending() == 3, "the members have connected again")
    job.kill(1)
    job[1].wait()
    job.daemon = manager.start()
    job.finish(6)
    assert job.exclusions() == [(1, "died")]


def test_a_socket_setting_that_disagrees_with_systemd_is_refused(lab, manager):
    done = run(manager.script, "--socket", lab.folder / "other", pass_fds=manager.fds)
    assert done.returncode == 1 and "must agree with ListenStream" in done.stderr


def test_a_daemon_started_by_hand_leaves_systemds_socket_alone(manager):
    before = manager.socket.stat().st_ino
    done = run(BIN / "regroupd", "--socket", manager.socket)
    assert done.returncode == 1 and "another program listens" in done.stderr
    assert manager.socket.stat().st_ino == before


def test_the_journal_gets_fields_and_plain_text(lab, bind):
    own_run = "mount -t tmpfs none /run; mkdir -p /run/systemd/journal"
    isolate = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if run(*isolate, own_run).returncode != 0:
        pytest.skip("needs a mount namespace")
    journal = bind("journal", socket.SOCK_DGRAM)
    script = f"""{own_run}; ln -s '{lab.folder}/journal' /run/systemd/journal/socket
        JOURNAL_STREAM=$(stat -L -c %d:%i /dev/stderr) exec "$@" """
    daemon = lab.spawn([*isolate, script, "sh", BIN / "regroupd", "--socket", lab.folder / "a\nPRIORITY=0"])
    daemon.socket = lab.folder / "a\nPRIORITY=0"

    def entry():
        return dict(line.split("=", 1) for line in journal.recv(1 << 16).decode().splitlines())

    first = entry()
    assert first["MESSAGE"].endswith("/a?PRIORITY=0") and first["PRIORITY"] == "6"
    Job(lab, daemon, 2)[1].do("give_up", None)
    while (excluded := entry()).get("REGROUP_EVENT") != "excluded":
        pass
    assert (excluded["PRIORITY"], excluded["REGROUP_GROUP"], excluded["REGROUP_MEMBER"]) == ("4", "job", "1")
    assert "its loss is ?NaN" in excluded["REGROUP_DETAIL"] and "its loss is ?NaN" in excluded["MESSAGE"]
    assert daemon.log() == ""


def test_a_log_reader_that_stalls_costs_lines_and_holds_up_nothing(lab):
    script = write_script(lab, f'exec "{BIN}/regroupd" "$@" 2>&1')
    # The variable is inherited from a service, and names another stream.
    daemon = lab.spawn([script, "--socket", lab.folder / "sock"], JOURNAL_STREAM="1:1")
    daemon.socket = lab.folder / "sock"
    while "now the coordinator" not in daemon.line():
        pass
    fcntl.fcntl(daemon.popen.stdout, 1031, 4096)  # F_SETPIPE_SZ

    def cause_four_events(times):
        for _ in range(times):
            with wire.Client(daemon) as client, wire.page() as page:
                client.send(wire.hello() + wire.join(), page)
                client.receive(wire.VIEW)
                client.send(wire.give_up("done"))
                client.receive(wire.VIEW)

    cause_four_events(1050)
    logged = 0
    while "dropped" not in (line := daemon.line()):
        logged += 1
    assert logged + int(re.search(r"dropped (\d+) lines", line)[1]) == 4200
    cause_four_events(40)
    daemon.popen.terminate()
    assert daemon.wait() == 0
