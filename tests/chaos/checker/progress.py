"""Promise 6, and that jobs go on."""

from .records import clock

# Seconds for which a call may go on with no fault about. Well below rebuild_timeout, so that a recovery that
# only this last resort ends is a violation too.
CALM_WAIT_MAX = 10


def run_completes(run):
    for record in run.of("stuck"):
        yield f"at {clock(record['time'])}, {record['what']}"
    for record in run.of("daemon_crashed"):
        yield f"the daemon of {record['node']} ended with status {record['status']}"
    if not run.of("finished"):
        yield "the run did not reach its end"


def calm_seconds(run, start, end):
    """The longest part of this time without a fault or starvation."""
    longest = 0
    for spell in sorted(run.faults + run.starvation, key=lambda spell: spell["start"]):
        if spell["start"] < end and spell["time"] > start:
            longest, start = max(longest, spell["start"] - start), spell["time"]
    return max(longest, end - start)


def silences(group, process):
    """The times between its records, but for a spare's wait for a place."""
    joined = [event for event in group.events if event["kind"] == "joined" and event["member"] == process.id]
    needed = process.start if process.is_founder else (joined[0] if joined else group.end or {}).get("time")
    if needed is None:
        return []
    times = [record["time"] for record in process.records + [process.exit] if record]
    times = [max(needed, process.start), *(time for time in times if time > needed)]
    return zip(times, times[1:])


def calls_return(run, group):
    for process in group.processes:
        if not process.exit:
            yield f"{process.name} never ended; its last record is {process.records[-1:]}"
        for start, end in silences(group, process):
            if end - start > CALM_WAIT_MAX and calm_seconds(run, start, end) > CALM_WAIT_MAX:
                yield f"{process.name} waited from {clock(start)} to {clock(end)}"


def job_goes_on(run, group):
    """Between each healing and the next storm, a group commits a new step at its full size, or is over."""
    for healed, calm in zip(run.of("healed"), run.of("calm")):
        start, end = healed["time"], calm["time"]
        if group.founded > end or (group.end and group.end["time"] < end):
            continue
        if not any(start < step["began"] < end and step["size"] == group.size for _, step in group.commits):
            yield f"it committed nothing at its full size after the healing at {clock(start)}"
    if not group.end:
        yield "it never ended"


def holds_state(process):
    marks = [record["kind"] for record in process.records if record["kind"] in ("receive", "step")]
    return marks[-1] == "step" if marks else process.is_founder


def failure_is_forced(run, group):
    """These groups wait for newcomers below min_size, so only the loss of every holder may end one."""
    if not group.failure:
        return
    left = [group.members[member] for member in group.views[group.failure["epoch"]]]
    holders = [process.name for process in left if holds_state(process)]
    if holders or not group.failure["detail"].startswith("no member"):
        yield f"it failed at {clock(group.failure['time'])} with holders {holders}: {group.failure['detail']}"
