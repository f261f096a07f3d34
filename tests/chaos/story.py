"""The records of a small, correct run, for tests to doctor.

Members 0 to 2 commit step 0. Member 2 is paused in step 1, and is excluded. The newcomer 3 takes its place,
and steps 1 and 2 are committed in epoch 2. Then all leave. Process job/N has the id N.
Before all that, the voter n2 loses its log, and is added again under a new id.
"""

import json
from datetime import datetime, timezone

LIMITS = {"silence_timeout": 1, "restart_grace": 2, "stall_timeout": 2, "rebuild_timeout": 15}
VIEWS = {1: [0, 1, 2], 2: [0, 1, 3]}
NODES = ["n0", "n1", "n3", "n4"]
OK = "REGROUP_OK"


def record(kind, time, **fields):
    return {"kind": kind, "time": time, **fields}


def find(records, **wanted):
    return next(found for found in records if wanted.items() <= found.items())


class Story:
    def __init__(self):
        self.histories = [[] for _ in NODES]
        self.events = []
        self.journal = [
            record("run", 0, limits=LIMITS, voters=3, history_is_full=True),
            record("elected", 0, node="n0", term=2),
            record("founded", 0, group="job", size=3, min_size=3),
            record("fault", 11.5, fault="pause_member", start=10, process="job/2"),
            record("healed", 11.5),
            record("calm", 12.5),
            record("finishing", 12.6, group="job"),
            record("finished", 15),
        ]
        for member, node in enumerate(NODES):
            process = {"process": f"job/{member}", "group": "job", "node": node, "pid": 100 + member}
            self.journal.append(record("started", 8, start=8, founder=member < 3, **process))
            self.journal.append(record("exited", 14.5, status=-9 if member == 2 else 0, **process))
        usage = {"sanitized": False, "kib": 8000, "descriptors": 27, "threads": 5, "pages": 3}
        self.journal += [record("memory", time, node="n0", **usage) for time in range(8)]
        self.tell_voters()
        self.tell_events()
        self.tell_histories()

    def store(self, time, index, ids):
        """Each of these voters stores the list of them."""
        voters = {"position": [2, index], "voters": list(ids.items()), "standbys": []}
        for node, id in ids.items():
            self.journal.append(
                record("stored", time, node=node, id=id, cluster=7, term=2, voted_for=10, **voters)
            )

    def tell_voters(self):
        self.store(0, 1, {"n0": 10, "n1": 11, "n2": 12})
        self.journal.append(record("wiped", 1, node="n2", role="voter"))
        self.store(4, 2, {"n0": 10, "n1": 11})
        self.store(5, 4, {"n0": 10, "n1": 11, "n2": 22})

    def event(self, kind, time, epoch, member=None, **fields):
        if member is not None:
            fields.update(member=member, node=NODES[member], pid=100 + member)
        self.events.append(record(kind, time, group="job", epoch=epoch, **fields))

    def tell_events(self):
        limit = {"limit": "silence_timeout", "limit_ms": 1000}
        self.event("formed", 8.5, 1)
        self.event("excluded", 11.1, 2, member=2, rule="silent", detail="no heartbeat", **limit)
        self.event("joined", 11.1, 2, member=3)
        for member in VIEWS[2]:
            self.event("left", 14, 3, member=member, rule="left", detail="it called regroup_leave")
        self.event("ended", 14, 3)

    def tell_histories(self):
        self.add(VIEWS[1], "view", 8.6, epoch=1, members=VIEWS[1])
        state = self.step(9, epoch=1, step=0, state=0)
        self.step(10.5, epoch=1, step=1, state=state, result="REGROUP_INTERRUPTED", but=2)
        self.add([0, 1], "abort", 11.2, epoch=1)
        self.add(VIEWS[2], "view", 11.3, epoch=2, members=VIEWS[2])
        self.add([3], "receive", 11.4, epoch=2)
        state = self.step(12, epoch=2, step=1, state=state)
        self.step(13, epoch=2, step=2, state=state)

    def add(self, ids, kind, time, **fields):
        for member in ids:
            self.histories[member].append(record(kind, time, id=member, **fields))

    def step(self, began, result=OK, but=None, **fields):
        """Returns the state after it."""
        ids = VIEWS[fields["epoch"]]
        total = sum((member + 1) ** 2 * 1000003 + fields["step"] * 1009 + fields["epoch"] for member in ids)
        fields.update(began=began, called=began + 0.1, size=3, local=0, sum=total, whole=1, result=result)
        self.add([member for member in ids if member != but], "step", began + 0.2, **fields)
        return fields["state"] * 31 + total

    def write(self, folder):
        for sequence, event in enumerate(self.events, 1):
            time = datetime.fromtimestamp(event["time"], timezone.utc)
            event.update(sequence=sequence, time=time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
        files = {f"job/{member}.history": history for member, history in enumerate(self.histories)}
        files["journal"] = [*self.journal, record("events", 15, node="n4", events=self.events)]
        (folder / "job").mkdir()
        for name, records in files.items():
            (folder / name).write_text("".join(f"{json.dumps(each)}\n" for each in records))
