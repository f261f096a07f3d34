"""Promises 1 and 4: one view for each epoch, and no way back in."""

from collections import Counter

from .records import OK


def one_event_log(run):
    """The nodes take turns to be asked, and their answers overlap."""
    for answer in run.of("events"):
        for event in answer["events"]:
            if event != run.events[event["sequence"]]:
                yield f"{answer['node']} told of {event}, and another of {run.events[event['sequence']]}"
    # Of the earliest groups that filled the history, the daemons rightly keep only the failures.
    filled = max(
        (number for number, event in run.events.items() if event["group"].startswith("fill-")), default=0
    )
    numbers = [number for number in run.events if number >= filled]
    if numbers and len(numbers) != max(numbers) - min(numbers) + 1:
        yield "the events have a gap"


def skips_an_epoch(group):
    """A group that waits for newcomers may be fenced for one that then goes. That view has no event."""
    epochs = list(group.views)
    return epochs[:1] not in ([], [1]) or any(
        later != epoch + 1 and not 0 < len(group.views[epoch]) < group.min_size
        for epoch, later in zip(epochs, epochs[1:])
    )


def one_history(run, group):
    epochs = [event["epoch"] for event in group.events if event["kind"] != "recovered"]
    if epochs != sorted(epochs) or skips_an_epoch(group):
        yield "the epochs of its events do not count up from 1"
    seen = {}
    for process in group.processes:
        views = process.of("view")
        for view in views:
            epoch, members = view["epoch"], view["members"]
            told = f"{process.name} was member {view['id']} of {members} in epoch {epoch}"
            if members != seen.setdefault(epoch, members):
                yield f"{told}, and another saw {seen[epoch]}"
            elif sorted(members) != sorted(group.views.get(epoch, ())) or view["id"] != process.id:
                yield f"{told}, but by the events member {process.id} of {group.views.get(epoch)}"
        for old, new in zip(views, views[1:]):
            order = [member for member in old["members"] if member in new["members"]]
            if new["epoch"] <= old["epoch"] or order != [m for m in new["members"] if m in order]:
                yield f"{process.name} went from {old} to {new}"


def ranks_stay(run, group):
    """In a group that cannot shrink, each process has one rank for life: the one that it was promised."""
    if group.min_size < group.size:
        return
    for process in group.processes:
        places = {(view["members"].index(view["id"]), len(view["members"])) for view in process.of("view")}
        places |= {(promise["rank"], promise["size"]) for promise in process.of("reserved")}
        places |= {(process.id, group.size)} if process.is_founder else set()
        if len(places) > 1:
            yield f"{process.name} had the ranks and sizes {sorted(places)}"


def out_is_out(run, group):
    joins = Counter(event["member"] for event in group.events if event["kind"] == "joined")
    for member, count in joins.items():
        if count > 1 or member < group.size:
            yield f"id {member} was given out twice"
    for member, event in group.departures.items():
        process = group.members[member]
        if process.id != member:
            continue  # a spare that never heard of its place got another, and one_history holds it to that id
        for record in process.of("view") + process.commits():
            if record["epoch"] >= event["epoch"]:
                yield f"{process.name} was out from epoch {event['epoch']}, yet recorded {record}"
    for process in group.processes:
        yield from newcomer_gets_state(process)
        results = [step["result"] for step in process.of("step")]
        if "REGROUP_EXCLUDED" in results and OK in results[results.index("REGROUP_EXCLUDED") :]:
            yield f"{process.name} committed after it was told that it is out"


def newcomer_gets_state(process):
    first = next((record for record in process.records if record["kind"] in ("receive", "step")), None)
    if not process.is_founder and first and first["kind"] == "step":
        yield f"the newcomer {process.name} began a step without receiving the state"
