"""Reads a run's journal, and its members' histories one group at a time."""

import json
from collections import defaultdict
from datetime import datetime, timezone

OK, INTERRUPTED = "REGROUP_OK", "REGROUP_INTERRUPTED"
DEPARTURES = ("left", "excluded", "removed")


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]  # a kill can tear the last


def seconds(text):
    return datetime.fromisoformat(text.rstrip("Z")).replace(tzinfo=timezone.utc).timestamp()


def clock(time):
    """As the daemons' logs write it."""
    return datetime.fromtimestamp(time, timezone.utc).strftime("%H:%M:%S.%f")[:-3]


class Run:
    def __init__(self, folder):
        self.folder = folder
        self.journal = defaultdict(list)
        for record in read_lines(folder / "journal"):
            self.journal[record["kind"]].append(record)
        self.settings = self.of("run")[0]
        self.limits = self.settings["limits"]
        self.faults, self.starvation = self.of("fault"), self.of("starved")
        self.exits = {record["process"]: record for record in self.of("exited")}
        self.events = {event["sequence"]: event for answer in self.of("events") for event in answer["events"]}

    def of(self, kind):
        return self.journal[kind]

    def groups(self):
        events, starts = defaultdict(list), defaultdict(list)
        for _, event in sorted(self.events.items()):
            if event["kind"] not in ("waiting", "lost_time"):  # which change nothing
                events[event["group"]].append({**event, "time": seconds(event["time"])})
        for start in self.of("started"):
            starts[start["group"]].append(start)
        for founding in self.of("founded"):
            name = founding["group"]
            yield Group(founding, events[name], [Process(self, start) for start in starts[name]])


class Process:
    def __init__(self, run, start):
        self.name, self.node, self.pid = start["process"], start["node"], start["pid"]
        self.start, self.is_founder = start["start"], start["founder"]
        self.exit = run.exits.get(self.name)
        self.records = read_lines(run.folder / f"{self.name}.history")
        self.id = None  # until the events give it a place

    def of(self, kind):
        return [record for record in self.records if record["kind"] == kind]

    def commits(self):
        return [step for step in self.of("step") if step["result"] == OK]


class Group:
    """views holds the ids of each epoch as the daemons' events tell them, and decided their times."""

    def __init__(self, founding, events, processes):
        self.name, self.founded, self.size = founding["group"], founding["time"], founding["size"]
        self.min_size = founding["min_size"]
        self.events, self.processes = events, processes
        self.views, self.decided, self.departures = {}, {}, {}
        self.members = dict(enumerate(processes[: self.size]))
        self.replay()
        for member, process in self.members.items():
            process.id = member
        self.commits = [(process, step) for process in processes for step in process.commits()]
        self.end = next((event for event in events if event["kind"] in ("ended", "failed")), None)
        self.failure = self.end if self.end and self.end["kind"] == "failed" else None

    def replay(self):
        ids = set(self.members)
        for event in self.events:
            if event["kind"] == "joined":
                ids = ids | {event["member"]}
                self.members.setdefault(event["member"], self.process_of(event))
            elif event["kind"] in DEPARTURES:
                ids = ids - {event["member"]}
                self.departures.setdefault(event["member"], event)
            if event["kind"] != "recovered":
                self.views[event["epoch"]] = ids
                self.decided.setdefault(event["epoch"], event["time"])

    def process_of(self, event):
        """The kernel uses a pid again."""
        same = [process for process in self.processes if process.pid == event["pid"]]
        return [process for process in same if process.start <= event["time"]][-1]

    def survives(self, process, epoch):
        return process.id in self.views.get(epoch + 1, self.views.get(epoch, ()))
