"""What docs/operations.md promises of lost voters, judged by what each node stored."""

from collections import Counter, defaultdict

from .records import clock


def one_cluster(run):
    first = {}
    for stored in run.of("stored"):
        if stored["cluster"] and first.setdefault(stored["cluster"], stored) is stored and len(first) > 1:
            yield f"{stored['node']} was in a second cluster at {clock(stored['time'])}"
    winners = {}
    for election in run.of("elected"):
        winner = winners.setdefault(election["term"], election["node"])
        if winner != election["node"]:
            yield f"{winner} and {election['node']} both led in term {election['term']}"


def lives(run):
    """What each node stored, by its name and the count of its wipes until then."""
    found = defaultdict(list)
    for stored in run.of("stored"):
        wipes = sum(w["node"] == stored["node"] and w["time"] < stored["time"] for w in run.of("wiped"))
        found[stored["node"], wipes].append(stored)
    return found


def no_forgotten_vote(run):
    """An id lasts no longer than its log, and votes only if the cluster has taken it in."""
    admitted = {id for stored in run.of("stored") for _, id in stored["voters"] + stored["standbys"]}
    used = set()
    for (node, _), records in lives(run).items():
        ids = {stored["id"] for stored in records}
        if ids & used:
            yield f"{node} had an old id after it lost its log, at {clock(records[0]['time'])}"
        used |= ids
        for stored in records:
            if stored["voted_for"] and stored["id"] not in admitted:
                yield f"{node} voted in term {stored['term']} under an id that was never added"
        for old, new in zip(records, records[1:]):
            changed_its_vote = new["term"] == old["term"] and old["voted_for"] not in (0, new["voted_for"])
            if new["term"] < old["term"] or changed_its_vote:
                yield f"{node} forgot its term {old['term']} or its vote in it, at {clock(new['time'])}"


def latest_list(logs):
    return max(logs.values(), key=lambda stored: stored["position"])["voters"]


def full_strength(run):
    """At each calm, the latest list has as many voters as the first, and each has stored it under its id."""
    for calm in run.of("calm"):
        logs = {stored["node"]: stored for stored in run.of("stored") if stored["time"] <= calm["time"]}
        voters = latest_list(logs)
        ready = [node for node, id in voters if (logs[node]["id"], logs[node]["voters"]) == (id, voters)]
        if not len(ready) == len(voters) == run.settings["voters"]:
            yield f"at {clock(calm['time'])} the voters were {voters}, of which {ready} had the log"


def in_office(run, start, end):
    """Each set of names that was the latest list of voters at some moment of this time."""
    lists, logs = [], {}
    for stored in run.of("stored"):
        logs[stored["node"]] = stored
        if stored["time"] <= end and (names := {node for node, _ in latest_list(logs)}):
            lists = [*lists, names] if stored["time"] > start else [names]
    return lists


def summary(run):
    lists = in_office(run, 0, float("inf"))
    removals = sum(len(old - new) for old, new in zip(lists, lists[1:]))
    return f"voters: {removals} removed, and never fewer than {min(map(len, lists))}"


def count_wipes(run):
    return Counter(f"on {wipe['node']} as {wipe['role']}" for wipe in run.of("wiped"))
