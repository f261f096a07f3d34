"""Histories of lost time, for the scripted daemon to tell 'regroup report'."""

import random

from harness.scripted import EXCLUDED, FORMED, NOON_US, RECOVERED, member, page

GROUP_FAILED, REMOVED, LOST_TIME = 6, 9, 13
RULES = {
    None: 0,
    "died": 2,
    "silent": 3,
    "node_lost": 6,
    "hung": 7,
    "gpu_fault": 9,
    "drained": 12,
    "unit": 13,
}
PHASES = ("noticing", "agreeing", "waiting", "rebuilding", "restoring", "repeating")
PAGE_EVENTS = 256
# Markup, the end of each element that holds users' text, a marker of the template, and a terminal's escape.
HOSTILE = """</script></pre><!--<script>alert(1)</script><img src=x onerror="alert(2)">&amp;'@DATA@\033[2J"""


class History:
    """Times are seconds after NOON_US."""

    def __init__(self):
        self.events = []
        self.epochs = {}

    def add(self, kind, at, job="job", uid=1000, more=None):
        head = {1: len(self.events) + 1, 2: NOON_US + round(at * 1e6), 3: kind, 4: uid, 5: job}
        self.events.append({**head, 6: self.epochs.get((uid, job), 1), 7: 70, **(more or {})})

    def form(self, at, job="job", uid=1000):
        self.epochs[uid, job] = 1
        self.add(FORMED, at, job, uid)

    def depart(self, at, nodes, rule="died", evidence="it is gone", job="job", uid=1000):
        """A new epoch, without one member on each of the nodes."""
        self.epochs[uid, job] = self.epochs.get((uid, job), 1) + 1
        kind = REMOVED if rule == "drained" else EXCLUDED
        for number, node in enumerate(nodes):
            self.add(kind, at, job, uid, {9: member(number, node), 10: RULES[rule], 11: evidence})

    def lose(
        self, end, node, rule="died", size=4, job="job", uid=1000, first_epoch=None, kind=None, **phases
    ):
        lost = {number: round(phases.get(name, 0) * 1e6) for number, name in enumerate(PHASES, 1)}
        lost |= {7: size, 8: first_epoch or self.epochs.get((uid, job), 1), 9: 70, 10: RULES[rule], 11: node}
        self.add(LOST_TIME, end, job, uid, {18: {**lost, 12: kind == "planned", 13: kind == "restart"}})

    def outage(
        self,
        start,
        node,
        rule="died",
        size=4,
        job="job",
        uid=1000,
        evidence="it is gone",
        members=1,
        **phases,
    ):
        """All that a daemon records of a departure and the recovery from it."""
        end = start + sum(phases.values())
        self.depart(start + phases.get("noticing", 0), [node] * members, rule, evidence, job, uid)
        self.add(RECOVERED, end, job, uid)
        self.lose(end, node, rule, size, job, uid, kind="planned" if rule == "drained" else None, **phases)

    def pages(self, lost=False):
        total = len(self.events)
        ends = [*range(PAGE_EVENTS, total, PAGE_EVENTS), total]
        return [
            page(self.events[start:end], end, more=end < total, lost=lost and start == 0)
            for start, end in zip([0, *ends], ends, strict=False)
        ]


def fleet(outages, nodes=64, days=7):
    """Several users' jobs on a cluster with three bad nodes, the same each time."""
    draw = random.Random(1)
    jobs = [("llama-70b", 0, 512), ("vision-base", 1, 64), ("reward-model", 2, 32), ("ablation-17", 2, 8)]
    evidence = {
        "died": "its process was killed by SIGSEGV",
        "gpu_fault": "Xid 79 on 0000:3b:00.0: the GPU has fallen off the bus",
        "node_lost": "its daemon has been silent for 3.0 s",
        "hung": "the others waited 10 min in collective 2 of the step; process state D",
        "drained": "new driver",
    }
    history = History()
    for start in sorted(draw.uniform(0, days * 86400) for _ in range(outages)):
        job, uid, size = draw.choice(jobs)
        node, rule = draw.randrange(nodes), draw.choices(list(evidence), [8, 1, 2, 1, 4])[0]
        if draw.random() < 0.3:
            node, rule = draw.choice([(17, "gpu_fault"), (17, "gpu_fault"), (42, "node_lost"), (5, "died")])
        phases = {"agreeing": 0.004, "rebuilding": draw.uniform(2, 9)}
        if rule != "drained":
            phases |= {
                "noticing": {"hung": 600, "node_lost": 3}.get(rule, 0.01),
                "waiting": draw.uniform(0, 200),
            }
            phases |= {"restoring": draw.uniform(5, 40), "repeating": draw.uniform(1, 12)}
        members = 8 if rule == "node_lost" else 1
        history.outage(start, f"gpu-{node:03}", rule, size, job, uid, evidence[rule], members, **phases)
    return history
