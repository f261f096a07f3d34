"""Promise 5, and that whoever had to go was the victim of a fault: its own, long enough, and recent."""

from .records import DEPARTURES, INTERRUPTED, OK, clock
from .voters import in_office

DAEMON_DOWN = ("stop_daemon", "kill_daemon", "crash_node", "wipe_node")
LIMIT_NAMES = {
    "silent": ("silence_timeout", "restart_grace"),
    "node_lost": ("silence_timeout", "restart_grace"),
    "hung": ("stall_timeout",),
    "rebuild_timeout": ("rebuild_timeout",),
}

# The shares of a limit that a fault must last to be blamed.
PAUSE_SHARE = 0.8  # the last heartbeat was up to a tenth of the limit old, and the next takes as long
LINK_SHARE = 0.5  # TCP takes a while to resume, as docs/reference/failures.md says
RESTART_SHARE = 0.7  # the new daemon must start and dial, and its members reconnect
SEVERE_LOSS = 30  # percent; with less, TCP's retries get through in time
LINK_MEMORY = 10  # timeouts for which a link's faults count against it
SYN_RETRY = 1  # seconds
TCP_RETRY = 0.2  # seconds: the shortest pause before a packet is sent again
# Seconds from the end of a fault to a view that it caused. The fence may wait for another node meanwhile.
AFTERMATH = 2


def evidence(run, group):
    for event in group.events:
        if event["kind"] not in DEPARTURES:
            continue
        rule, limit = event.get("rule"), event.get("limit")
        if not rule or not event.get("detail"):
            yield f"no rule or no evidence in {event}"
        elif rule in LIMIT_NAMES and (
            limit not in LIMIT_NAMES[rule] or event["limit_ms"] != 1000 * run.limits[limit]
        ):
            yield f"a wrong limit in {event}"


def overlap(spell, start, end):
    return max(0, min(spell["time"], end) - max(spell["start"], start))


def kills(run, process):
    return [
        fault
        for fault in run.faults
        if (fault["fault"] == "kill_member" and fault["process"] == process.name)
        or process.name in fault.get("processes", ())
    ]


def coordinators(run, start, end):
    elections = sorted(run.of("elected"), key=lambda election: election["term"])
    before = [election["node"] for election in elections if election["time"] <= start]
    return {*before[-1:], *(election["node"] for election in elections if start < election["time"] <= end)}


def cuts_off(run, fault, node, leaders):
    """A coordinator that loses all its links is itself the one cut off, and may blame nobody else."""
    if fault["percent"] < SEVERE_LOSS:
        return False
    links = {frozenset(link) for link in fault["links"]}
    if fault["fault"] in ("cut_link", "lose_packets"):
        return any({node, leader} in links or (node == leader and is_hub(node, links)) for leader in leaders)
    return any(
        2 * sum({node, voter} in links for voter in voters) > len(voters)
        for voters in in_office(run, fault["start"], fault["time"])
    )


def is_hub(node, links):
    return all(node in link for link in links)


def touches(fault, node):
    is_on_daemon = fault["fault"] in (*DAEMON_DOWN, "pause_daemon") and fault["node"] == node
    return is_on_daemon or any(node in link for link in fault.get("links", ()))


def due_grace(run, group, event):
    """A death that no daemon could report shows only as errors. Those end the grace of each daemon of the
    group that is down, since they do not tell whose members are gone: see docs/reference/failures.md."""
    for member in group.views.get(event["epoch"] - 1, ()):
        process = group.members[member]
        for kill in kills(run, process):
            if any(touches(f, process.node) and overlap(f, kill["start"], event["time"]) for f in run.faults):
                return run.limits[event.get("limit", "restart_grace")]
    return run.limits["restart_grace"]


def harm_time(run, fault, rule, process, leaders, grace):
    """The seconds for which this fault must last to explain that rule, or None if it never does."""
    kind, limits = fault["fault"], run.limits
    hits_it, hits_its_node = fault.get("process") == process.name, fault.get("node") == process.node
    if rule == "silent" and hits_it and kind == "pause_member":
        return PAUSE_SHARE * limits["silence_timeout"]
    if rule == "hung" and hits_it and kind in ("hang_member", "pause_member"):
        return PAUSE_SHARE * limits["stall_timeout"]
    if rule == "node_lost" and hits_its_node and kind == "pause_daemon":
        return PAUSE_SHARE * limits["silence_timeout"]
    if rule == "node_lost" and hits_its_node and kind in DAEMON_DOWN:
        return RESTART_SHARE * grace
    if rule == "node_lost" and "links" in fault and cuts_off(run, fault, process.node, leaders):
        return LINK_SHARE * limits["silence_timeout"]
    return None


def redial_delay(run, fault, leaders):
    """A daemon that starts while its link to the coordinator is cut stays away until TCP tries again."""
    if fault["fault"] not in DAEMON_DOWN:
        return 0
    for cut in run.faults:
        if "links" in cut and cut["percent"] >= SEVERE_LOSS and cut["start"] <= fault["time"] <= cut["time"]:
            links = [set(link) for link in cut["links"]]
            if any({fault["node"], leader} in links for leader in leaders):
                return SYN_RETRY
    return 0


def lost_retry_delay(run, fault, node):
    """TCP doubles its pause with each retry. So if a cut has cost it one, and the link then still loses
    packets, a single further loss keeps it silent for as long again as the cut and its aftermath."""
    if fault.get("percent", 0) < SEVERE_LOSS or fault["time"] - fault["start"] < TCP_RETRY:
        return 0
    resumed_by = fault["time"] + LINK_SHARE * run.limits["silence_timeout"]
    later = link_faults(run, node, fault["time"], resumed_by)
    return fault["time"] - fault["start"] + TCP_RETRY if any(f["percent"] < 100 for f in later) else 0


def weight_of_faults(run, group, process, event, with_starvation):
    """1 or more if, together, the faults on this member or its node explain that a time limit ran out."""
    end = event["time"]
    start = end - event.get("limit_ms", 0) / 1000 - AFTERMATH
    leaders, weight = coordinators(run, start, end), 0
    grace = due_grace(run, group, event)
    for fault in run.faults:
        lasted = overlap(fault, start, end)
        if lasted and (needed := harm_time(run, fault, event["rule"], process, leaders, grace)):
            delay = redial_delay(run, fault, leaders) + lost_retry_delay(run, fault, process.node)
            weight += (lasted + delay) / needed
    if with_starvation:
        own = [s for s in run.of("queued") if event["rule"] == "node_lost" and s["node"] == process.node]
        longest = max((overlap(spell, start, end) for spell in run.starvation + own), default=0)
        weight += longest / (PAUSE_SHARE * event.get("limit_ms", float("inf")) / 1000)
    return weight


def was_drained(run, process, time):
    return any(
        fault["fault"] == "drain_node"
        and fault["node"] == process.node
        and fault["start"] <= time <= fault["time"] + AFTERMATH
        for fault in run.faults
    )


def link_faults(run, node, start, end):
    return [
        fault
        for fault in run.faults
        if overlap(fault, start, end) and any(node in link for link in fault.get("links", ()))
    ]


def was_cut_from_another(run, process, time):
    """Probes fail in two rounds, which begin a timeout apart."""
    timeout = run.limits["silence_timeout"]
    start = time - 4 * timeout - AFTERMATH
    faults = link_faults(run, process.node, start, time)
    return sum(overlap(fault, start, time) for fault in faults if fault["percent"] >= SEVERE_LOSS) >= timeout


def had_a_bad_link(run, process, time):
    start = time - LINK_MEMORY * run.limits["silence_timeout"] - AFTERMATH
    faults = link_faults(run, process.node, start, time)
    return any(fault["percent"] < 100 for fault in faults) or len(faults) >= 2


def is_explained(run, group, event, with_starvation):
    process, rule = group.members[event["member"]], event.get("rule")
    if rule == "died":
        return any(kill["start"] <= event["time"] for kill in kills(run, process))
    if rule == "drained":
        return was_drained(run, process, event["time"])
    if rule == "unreachable":
        return was_cut_from_another(run, process, event["time"])
    if rule == "degraded":
        return had_a_bad_link(run, process, event["time"])
    if rule in ("left", "ended"):
        return has_finished(run, group, event["time"])
    return weight_of_faults(run, group, process, event, with_starvation) >= 1


def has_finished(run, group, time):
    return any(record["group"] == group.name and record["time"] <= time for record in run.of("finishing"))


def departures(run, group):
    for member, event in group.departures.items():
        if not is_explained(run, group, event, with_starvation=True):
            process = group.members[member]
            yield (
                f"no fault explains that {process.name} on {process.node} was put out as {event.get('rule')} "
                f"at {clock(event['time'])}: {event.get('detail')}"
            )


def count_starved_out(run, group):
    return sum(
        is_explained(run, group, event, True) and not is_explained(run, group, event, False)
        for event in group.departures.values()
    )


def may_have_lost_its_rank(run, process, record):
    """A reservation goes to another while its holder's node is out of touch."""
    if process.of("view") or not process.of("reserved"):
        return False
    since = process.of("reserved")[0]["time"]
    return any(overlap(spell, since, record["time"]) for spell in run.faults + run.starvation)


def result_is_explained(run, group, process, record):
    result, departure = record["result"], group.departures.get(process.id)
    is_out = departure and departure["time"] <= record["time"]
    is_over = group.end and group.end["time"] <= record["time"]
    if result == "REGROUP_EXCLUDED":
        return is_out or is_over
    if result == "REGROUP_DRAINED":
        if is_out and (departure["rule"] == "drained" or process.of("view")):
            return departure["rule"] == "drained"
        # One that lost its place before it heard of it waits on as a spare.
        return was_drained(run, process, record["time"])
    if result == "REGROUP_UNAVAILABLE" and record.get("call") == "join":
        downs = [fault for fault in run.faults if fault["fault"] in DAEMON_DOWN]
        return any(
            down["node"] == process.node and overlap(down, record["called"], record["time"]) for down in downs
        )
    if result == "REGROUP_FAILED":
        return (is_over and group.failure) or may_have_lost_its_rank(run, process, record)
    return result == "REGROUP_ENDED" and (is_over or is_out)


def ends(run, group):
    """No process is told to stop, or is ended, without a cause. A sanitizer's report gives a status too."""
    for process in group.processes:
        final = next((r for r in process.records if r.get("result", OK) not in (OK, INTERRUPTED)), None)
        if final and not result_is_explained(run, group, process, final):
            yield f"{process.name} on {process.node} got {final['result']} at {clock(final['time'])}"
        status = process.exit["status"] if process.exit else 0
        rule = group.departures.get(process.id, {}).get("rule")
        may_be_killed = rule in ("silent", "hung", "rebuild_timeout") or kills(run, process)
        if status != 0 and not (status == -9 and may_be_killed):
            yield f"{process.name} ended with status {status} at {clock(process.exit['time'])}"
