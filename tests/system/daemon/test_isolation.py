"""One daemon serves users who do not trust each other, and members in containers."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import wire
from harness.job import Job, Worker
from harness.processes import BIN, PATIENCE, admin_socket
from harness.users import NAMELESS, NOBODY, Stranger

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a second user and namespaces")


def check_that_the_group_is_hidden(user, name):
    """It looks the same as a group that never was."""
    for words in (["status", "G"], ["why", "G", "2"], ["evict", "G", "0"], ["evict", "G", "0", "--now"]):
        real, made_up = (user.cli(*(word.replace("G", group) for word in words)) for group in (name, "none"))
        assert (real.returncode, real.stdout) == (1, ""), words
        assert real.stderr == made_up.stderr.replace("none", name)
    for words in (["status"], ["events"], ["events", "--group", name], ["nodes"]):
        done = user.cli(*words, "--json")
        assert done.returncode == 0 and name not in done.stdout, words


def test_users_neither_see_nor_change_each_others_groups(lab, daemon):
    stranger = Stranger(lab, daemon)
    neighbour = Stranger(lab, daemon, NAMELESS)
    room = {"REGROUP_MAX_SIZE": 4, "REGROUP_STATELESS": 1}
    ours = Job(lab, daemon, 3, name="of-neighbour", **room, **neighbour.worker_options)
    theirs = Job(lab, daemon, 3, name="of-nobody", **room, **stranger.worker_options)
    for job in (ours, theirs):
        job.kill(2)
        job.do("run 1")

    for owner, other, name in [(neighbour, stranger, "of-neighbour"), (stranger, neighbour, "of-nobody")]:
        assert [group["name"] for group in json.loads(owner.cli("status", "--json").stdout)["groups"]] == [
            name
        ]
        assert owner.cli("why", name, "2").returncode == 0
        check_that_the_group_is_hidden(other, name)
    assert stranger.cli("why", "nobody/of-nobody", "2").returncode == 0
    for words in (["status", "nobody/of-nobody"], ["why", "nobody/of-nobody", "2"]):
        assert neighbour.cli(*words).returncode == 1
    assert neighbour.cli("events", "--group", "nobody/of-nobody").stdout == ""

    newcomer = {"REGROUP_NEWCOMER": 1, "REGROUP_STATELESS": 1, "REGROUP_JOIN_TIMEOUT": "100ms"}
    for name, options in [("of-neighbour", stranger.worker_options), ("of-nobody", {})]:
        worker = Worker(lab, daemon.socket, 3, None, name=name, **newcomer, **options)
        assert f"no group named {name} formed" in worker.do("join", "FAILED")["error"]

    for job in (ours, theirs):
        assert [step["epoch"] for step in job.finish(3)] == [2] * 3


def test_an_admin_sees_every_users_groups_and_changes_only_their_own(lab, daemon):
    jobs = [Job(lab, daemon, 3, **Stranger(lab, daemon, uid).worker_options) for uid in (NAMELESS, NOBODY)]
    for job, victim in zip(jobs, (1, 2)):
        job.kill(victim)
        job.do("run 1")

    def owners(*words):
        groups = json.loads(daemon.output("status", "--json", *words))["groups"]
        return [
            (each["uid"], each["user"], [gone["member"] for gone in each["departures"]]) for each in groups
        ]

    assert owners() == owners("job") == [(NAMELESS, str(NAMELESS), [1]), (NOBODY, "nobody", [2])]
    assert owners("nobody/job") == owners(f"{NOBODY}/job") == [(NOBODY, "nobody", [2])]
    assert "\nnobody/job: running\n" in daemon.output("status")
    assert [(event["uid"], event["member"]) for event in daemon.events("excluded")] == [
        (NAMELESS, 1),
        (NOBODY, 2),
    ]
    lines = daemon.output("events", "--group", "nobody/job").splitlines()
    assert lines and all("  nobody/job, epoch " in line for line in lines)
    assert '"nobody/job"' in daemon.output("events", "--trace")
    assert json.loads(daemon.output("nodes", "--json"))["nodes"][0]["members"] == 4

    unclear = daemon.cli("why", "job", "2")
    assert unclear.returncode == 1 and f"name one of: {NAMELESS}/job, nobody/job" in unclear.stderr
    assert "was excluded from nobody/job" in daemon.output("why", "nobody/job", "2")
    why = json.loads(daemon.output("why", f"{NAMELESS}/job", "2", "--json"))
    assert (why["group"], why["uid"], why["outcome"]) == ("job", NAMELESS, "in")
    for name in ("job", "nobody/job"):
        assert daemon.cli("evict", name, "0", "--now").returncode == 1

    # Root's own job of that name hears of no other, even through the admin socket.
    script = 'printf "join\\nrun 1\\nleave\\n" | "$0"'
    program = ["--name", "job", "-n", 1, "--json", "--", "sh", "-c", script, BIN / "worker_tcp"]
    for socket in (daemon.socket, admin_socket(daemon.socket)):
        records = map(json.loads, daemon.output("run", "--socket", socket, *program).splitlines())
        assert {record["uid"] for record in records if record["type"] == "event"} == {0}
    own = daemon.cli("why", "job", "0")
    assert "left job by itself" in own.stdout and "and not about" in own.stderr
    for job in jobs:
        assert [step["epoch"] for step in job.finish(3)] == [2] * 3


def test_only_the_admin_socket_shows_other_users_groups(lab, daemon):
    """So root in a container sees only root's, and so does a command of the first release."""
    Job(lab, daemon, 1, name="of-nobody", **Stranger(lab, daemon).worker_options)
    for socket, asks_for_all, is_shown in [
        (daemon.socket, True, False),
        (admin_socket(daemon.socket), False, False),
        (admin_socket(daemon.socket), True, True),
    ]:
        for status_or_events in (1, 2):
            with wire.Client(SimpleNamespace(socket=socket)) as root:
                query = wire.field(status_or_events, wire.field(40, b"") if asks_for_all else b"")
                root.send(wire.hello() + wire.frame(wire.field(10, query)))
                assert (b"of-nobody" in root.receive(wire.ANSWER)) == is_shown


def test_only_the_admin_socket_drains_a_node(lab, daemon):
    job = Job(lab, daemon, 2)
    with wire.Client(daemon) as root:
        root.send(wire.hello() + wire.frame(wire.field(10, wire.field(7, wire.field(1, "node-a")))))
        assert "only on the admin socket" in root.refusal()
    done = Stranger(lab, daemon).cli("drain", "node-a")
    assert done.returncode == 3 and "admin socket" in done.stderr
    assert {step["epoch"] for step in job.finish(2)} == {1}


def test_members_in_pid_namespaces_of_their_own_are_tracked_and_recovered(lab):
    contain = "unshare --pid --fork --kill-child"
    if subprocess.run([*contain.split(), "true"], capture_output=True, timeout=PATIENCE).returncode != 0:
        pytest.skip("needs a PID namespace")
    container = lab.folder / "container"
    container.write_text(f"#!/bin/sh\nexec {contain} '{BIN}/worker_tcp'\n")
    container.chmod(0o755)
    # LeakSanitizer cannot find the threads of a process whose /proc belongs to another namespace.
    job = Job(
        lab,
        lab.daemon(silence_timeout="2s"),
        4,
        popen={"executable": container},
        ASAN_OPTIONS="detect_leaks=0",
    )
    job.do("run 1")
    pids = [member["pid"] for member in job.daemon.groups()["job"]["members"]]
    for pid, worker in zip(pids, job.all):
        status = Path(f"/proc/{pid}/status").read_text()
        assert f"PPid:\t{worker.pid}\n" in status and f"\t{pid}\t1\n" in status

    for member, blow in [(1, signal.SIGKILL), (2, signal.SIGSTOP)]:
        os.kill(pids[member], blow)
        job.forget(member)
        job.do(f"run {member + 1}")
        assert job[member].wait() != 0  # the daemon has killed the frozen one
    job.finish(4)
    assert job.exclusions() == [(1, "died"), (2, "silent")]
