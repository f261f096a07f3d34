"""Judges a run from its folder alone. It imports nothing from the product or from the harness."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from . import blame, commits, growth, progress, views, voters
from .records import Run

GROUP_RULES = {
    "one history": views.one_history,
    "fence before abort": commits.fence_before_abort,
    "no corrupt commit": commits.no_corrupt_commit,
    "all or none": commits.all_or_none,
    "unbroken state": commits.unbroken_state,
    "ranks stay": views.ranks_stay,
    "out is out": views.out_is_out,
    "blame needs evidence": blame.evidence,
    "no healthy member excluded": blame.departures,
    "no unexplained end": blame.ends,
    "no call waits for ever": progress.calls_return,
    "no stuck job": progress.job_goes_on,
    "no needless failure": progress.failure_is_forced,
}
RUN_RULES = {
    "one history": views.one_event_log,
    "no stuck job": progress.run_completes,
    "one cluster": voters.one_cluster,
    "no forgotten vote": voters.no_forgotten_vote,
    "voters at full strength": voters.full_strength,
    "no growth": growth.no_growth,
}


class Violation(NamedTuple):
    rule: str
    text: str

    def __str__(self):
        return f"{self.rule}: {self.text}"


@dataclass
class Verdict:
    violations: list
    summary: list  # lines for people
    counts: Counter


def describe(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"


def check(folder):
    run = Run(folder)
    violations = [Violation(name, text) for name, rule in RUN_RULES.items() for text in rule(run)]
    counts, departures = Counter(faults=len(run.faults)), Counter()
    for group in run.groups():
        for name, rule in GROUP_RULES.items():
            violations += [Violation(name, f"{group.name}: {text}") for text in rule(run, group)]
        counts.update(groups=1, views=len(group.views), commits=len(group.commits))
        counts["groups that lost their state"] += bool(group.failure)
        counts["exclusions that only CPU starvation explains"] += blame.count_starved_out(run, group)
        departures.update(event["rule"] for event in group.departures.values())
    spells = run.starvation + run.of("queued")
    longest = max((spell["time"] - spell["start"] for spell in spells), default=0)
    summary = [
        f"faults: {describe(Counter(fault['fault'] for fault in run.faults))}",
        f"checked: {describe(counts)}",
        f"departures: {describe(departures)}",
        f"elections won: {describe(Counter(election['node'] for election in run.of('elected')))}",
        voters.summary(run),
        f"logs lost: {describe(voters.count_wipes(run))}",
        f"CPU starvation: {len(spells)} spells, the longest {longest:.2f} s",
        *growth.summary(run),
    ]
    return Verdict(violations, summary, counts)
