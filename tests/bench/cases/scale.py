"""Three real voters that serve up to 2,048 stand-in nodes, beside bare servers that do the same rounds.

The voters use TLS and Raft on disk. One process holds all stand-ins. Each speaks the real peer protocol for 8
members, but has no member processes, so a node's own work is left out. The bare servers count the same
messages without decoding them, and for a fault sync one record on two disks.

Votes go through the tree of relays, for which the stand-ins run the daemon's own code over real TLS links. So
the time of a vote has the work of all relays in it, one after another on one core. The bare servers have no
relays. For the coordinator's CPU time, the stand-ins hold their heartbeats back during a vote, since those
cost the same with or without it. The coordinator's own timers go on, and count."""

import math
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench.row import Row
from harness.fleet import BareFleet, Fleet
from harness.lab import open_lab

SIZES = (128, 512, 2048)
RACK = 64
LOSSES_MAX = 5  # trials of a failover, and of a rack's loss
CLUSTERS_MAX = 2  # of each size and system, started in turn; they share the trials
SILENCE_TIMEOUT_S = 3  # the default
REST_S = 3.6  # three rounds of the nodes' reports of progress
STAND_INS = "real voters; light stand-in nodes with 8 members each"
BARE = "bare TLS rounds"


def pause():
    """Until the last trial's reports are through, and to another phase of the heartbeats."""
    time.sleep(random.uniform(0.25, 0.4))


def time_rounds(fleet, trials, samples):
    pause()
    fleet.set_up_tree()
    for _ in range(trials):
        pause()
        samples["vote"].append(fleet.do("vote")["ms"])
        answer = fleet.weigh_vote()
        samples["vote cpu"].append(answer["cpu_ms"])
        samples["vote messages"].append(answer["vote_messages"])
    for _ in range(trials):
        pause()
        answer = fleet.do("fault", random.randrange(fleet.nodes))
        samples["fault"].append(answer["ms"])
    assert answer["epoch"] == 1 + trials and not answer["falsely_departed"], answer
    assert answer["departed"] == (0 if isinstance(fleet, BareFleet) else trials), answer


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def watch_rest(fleet, samples):
    pause()
    pid = fleet.coordinator().pid
    start, used = time.monotonic(), cpu_seconds(pid)
    time.sleep(REST_S)
    samples["cpu"].append(100 * (cpu_seconds(pid) - used) / (time.monotonic() - start))
    samples["memory"].append(resident_mib(pid))


def time_losses(fleet, trials, samples):
    """A lost rack stays lost, so the failovers come first."""
    for _ in range(trials):
        judged = time.monotonic() + SILENCE_TIMEOUT_S + 2  # by when a false exclusion would have come
        samples["failover"].append(fleet.fail_over()["ms"])
        time.sleep(max(1, judged - time.monotonic()))
    last = fleet.do("vote")
    for rack in random.sample(range(fleet.nodes // RACK), trials):
        fleet.set_up_tree()
        pause()
        samples["rack"].append(fleet.do("rack", rack * RACK, RACK)["ms"])
        pause()
        before, last = last, fleet.do("vote")
        samples["epochs"].append(last["epoch"] - before["epoch"])
    samples["false"].append(last["falsely_departed"])


def share(trials, cluster):
    return len(range(cluster, trials, CLUSTERS_MAX))


def measure(nodes, trials):
    """Returns our samples and the bare servers', by kind."""
    ours, bare = defaultdict(list), defaultdict(list)
    for cluster in range(min(trials, CLUSTERS_MAX)):
        for system, samples in ((Fleet, ours), (BareFleet, bare)):
            with open_lab() as lab:
                fleet = system(lab, nodes)
                samples["forming"].append(fleet.forming_ms)
                time_rounds(fleet, share(trials, cluster), samples)
                if nodes == SIZES[-1]:
                    watch_rest(fleet, samples)
                if nodes == SIZES[-1] and system is Fleet:
                    time_losses(fleet, share(min(trials, LOSSES_MAX), cluster), samples)
    return ours, bare


def growth(small, large):
    return [after / before for before, after in zip(small, large, strict=True)]


def rows_of_the_largest(ours, bare):
    def row(title, unit, kind, note, **more):
        note = f"{note}; {len(ours[kind])} trials"
        return Row("scale", f"{title}, {SIZES[-1]:,} nodes", unit, ours[kind], note=note, **more)

    yield row(
        f"Forming a group of {8 * SIZES[-1]:,} ranks",
        "ms",
        "forming",
        "from the first join to the first view at every node",
        limit=2000,
    )
    yield row(
        f"Loss of a rack of {RACK}",
        "ms",
        "rack",
        "includes the 3 s of silence_timeout; a cluster loses up to 3 racks in turn",
    )
    yield row("Epochs for the loss of a rack", "epochs", "epochs", "until a vote has passed", limit=2)
    yield row("Coordinator's failover", "ms", "failover", "from SIGKILL to a vote's release at every node")
    # A limit judges the median, and here no trial may have one.
    title = f"False exclusions in {len(ours['rack'])} failovers and rack losses, {SIZES[-1]:,} nodes"
    yield Row("scale", title, "members", [sum(ours["false"])], limit=0)
    yield row("Coordinator's CPU at rest", "% of a core", "cpu", STAND_INS, peer_title=BARE, peer=bare["cpu"])
    yield row(
        "Coordinator's memory at rest", "MiB", "memory", "resident", peer_title=BARE, peer=bare["memory"]
    )


def rows_of_the_work_for_a_vote(results):
    span = f"growth from {SIZES[0]} to {SIZES[-1]:,} nodes"
    small, large = results[SIZES[0]], results[SIZES[-1]]
    for kind, title, unit in (
        ("vote cpu", "Coordinator's CPU time for one vote", "ms"),
        ("vote messages", "Coordinator's messages for one vote", "messages"),
    ):
        for nodes, (ours, bare) in results.items():
            yield Row(
                "scale", f"{title}, {nodes:,} nodes", unit, ours[kind], BARE, bare[kind], note=STAND_INS
            )
        ours, bare = (growth(small[side][kind], large[side][kind]) for side in (0, 1))
        limit = math.sqrt(SIZES[-1] / SIZES[0])
        yield Row("scale", f"{title}, {span}", "times", ours, BARE, bare, limit=limit, note="the square root")


def rows(trials: int) -> Iterator[Row]:
    results = {nodes: measure(nodes, trials) for nodes in SIZES}
    for kind, title in (("fault", "Fault to the view at every node"), ("vote", "One vote")):
        for nodes, (ours, bare) in results.items():
            yield Row(
                "scale", f"{title}, {nodes:,} nodes", "ms", ours[kind], BARE, bare[kind], 2, note=STAND_INS
            )
        small, large = results[SIZES[0]], results[SIZES[-1]]
        ours, bare = (growth(small[side][kind], large[side][kind]) for side in (0, 1))
        span = f"growth from {SIZES[0]} to {SIZES[-1]:,} nodes"
        yield Row("scale", f"{title}, {span}", "times", ours, BARE, bare, limit=SIZES[-1] / SIZES[0])
    yield from rows_of_the_work_for_a_vote(results)
    yield from rows_of_the_largest(*results[SIZES[-1]])
