"""Promises 2 and 3: what was committed is right, is agreed, and was not touched by an abort."""

from collections import defaultdict

from .records import INTERRUPTED, OK, clock


def right_sum(ids, step):
    return sum((member + 1) ** 2 * 1000003 + step["step"] * 1009 + step["epoch"] for member in ids)


def state_after(step):
    return (step["state"] * 31 + step["sum"]) % 2**64


def name(process, step):
    return f"{process.name} committed step {step['step']} in epoch {step['epoch']} at {clock(step['time'])}"


def fence_before_abort(run, group):
    """An abort comes after a later view, and no survivor's commit that starts after it succeeds."""
    first_abort = {}
    for process in group.processes:
        for abort in process.of("abort"):
            epoch = abort["epoch"]
            first_abort[epoch] = min(abort["time"], first_abort.get(epoch, abort["time"]))
            if abort["time"] < group.decided.get(epoch + 1, float("inf")):
                yield f"{process.name} aborted epoch {epoch} at {clock(abort['time'])}, before a later view"
    for process, step in group.commits:
        is_late = step["called"] > first_abort.get(step["epoch"], float("inf"))
        if is_late and group.survives(process, step["epoch"]):
            yield f"{name(process, step)}, by a call made after an abort"


def no_corrupt_commit(run, group):
    for process, step in group.commits:
        if not step["whole"] or step["sum"] != right_sum(group.views.get(step["epoch"], ()), step):
            yield f"{name(process, step)} with a wrong sum"


def all_or_none(run, group):
    """Of voted steps. A member that was killed or is out may not have learned the outcome."""
    epochs = defaultdict(set)
    for _, step in group.commits:
        if not step["local"]:
            epochs[step["step"]].add(step["epoch"])
    for number, committed_in in epochs.items():
        if len(committed_in) > 1 and not is_local(group):
            yield f"step {number} was committed in epochs {sorted(committed_in)}"
    for process in group.processes:
        for step in process.of("step"):
            others_did = step["epoch"] in epochs.get(step["step"], ())
            if step["result"] == INTERRUPTED and others_did and group.survives(process, step["epoch"]):
                yield f"others committed step {step['step']} in epoch {step['epoch']}, but not {process.name}"


def is_local(group):
    return any(step["local"] for _, step in group.commits)


def unbroken_state(run, group):
    """Each step starts from what the one before left, on all members alike."""
    reached, used = {(0, 0)}, {}
    reached.update((step["step"] + 1, state_after(step)) for _, step in group.commits)
    for process, step in group.commits:
        if (step["step"], step["state"]) not in reached:
            yield f"{name(process, step)} from a state that nobody had reached"
        elif step["state"] != used.setdefault((step["epoch"], step["step"]), step["state"]):
            yield f"{name(process, step)} from another state than the others"
    may_fall_behind = is_local(group)
    for process in group.processes:
        yield from own_steps_follow(process, may_fall_behind)


def own_steps_follow(process, may_fall_behind):
    due, has_stepped = (0, 0), False
    for record in process.records:
        if record["kind"] == "receive":
            if has_stepped and not may_fall_behind:
                yield f"{process.name} held the state, and was sent it in epoch {record['epoch']}"
            due = None
        elif record["kind"] == "step":
            found, has_stepped = (record["step"], record["state"]), True
            if due and found != due:
                yield f"{process.name} began (step, state) {found} at {clock(record['began'])}, not {due}"
            due = (record["step"] + 1, state_after(record)) if record["result"] == OK else found
