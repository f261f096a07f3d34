"""What is left of a failure after a flood of routine events. unit/test_old_failures.c has the bounds."""

import contextlib
import json

from harness import wire
from harness.job import Job

FLOOD = 16384 + 256  # as docs/configuration.md states
CLIENTS = 128  # at once, so that they share the writes to the log


def flood(daemon):
    note = wire.frame(wire.field(10, wire.field(9, wire.field(1, "noise") + wire.field(2, wire.field(1, 1)))))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(wire.Client(daemon)) for _ in range(CLIENTS)]
        for client in clients:
            client.send(wire.hello())
        for _ in range(FLOOD // CLIENTS):
            for client in clients:
                client.send(note)
            for client in clients:
                client.receive(wire.ANSWER)


def test_exclusions_outlast_a_flood_and_a_restart(lab, daemon):
    for name, victim in (("job", 1), ("job", 2), ("going", 1)):
        job = Job(lab, daemon, 3, name=name)
        job.kill(victim)
        job.do("run 1")
        if name == "job":
            job.end()
    flood(daemon)
    assert [gone["member"] for gone in daemon.groups()["going"]["departures"]] == [1]
    job.end()
    daemon.stop()
    daemon = lab.daemon(socket=daemon.socket)

    done = daemon.cli("events", "--group", "job", "--json")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["kind"], each["member"]) for each in events if each["kind"] != "lost_time"] == [
        ("excluded", 1),
        ("excluded", 2),
    ]
    assert done.stderr.count("some events may be missing") == 1
    why = json.loads(daemon.output("why", "job", "2", "--json"))
    assert (why["outcome"], why["with"], why["recovery"]["state"]) == ("excluded", [], "forgotten")
    # That member was excluded from the earlier group of the name.
    assert json.loads(daemon.cli("why", "job", "1", "--json").stdout)["outcome"] == "forgotten"
