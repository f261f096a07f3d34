"""The record of an exchange: one JSON object to a line, in the order in which a relay saw things happen.

Each line says which side it is "from", and on which "link". It then has one of:

    message   as the release's schema decodes it; encoding it again gives the very bytes that were sent
    page      the fields of a member's page that this side has changed
    link_is   "open" or "closed"
    command   what the application of the member with this name was told, or "kill"
    answer    what that application got
"""

import json

# Differ from run to run, but must be used consistently within one.
CHANCE = {"ticket", "group", "token", "cluster", "pid", "value", "boot", "sender", "receiver", "id"}
# Times, and words for people.
FREE = {
    *("time_us", "view_time_us", "timing", "silent_ms", "positions", "median_lead_us", "heartbeat_ms"),
    *("evidence", "detail", "reason", "key_file", "address", "newest_version"),
}


def save(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def load(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def is_by_chance(name, value):
    if name == "group":  # a number in views, and a name in events
        return isinstance(value, int)
    if name in ("id", "value"):  # a voter's, not a member's; an item's bytes, not the item
        return isinstance(value, str)
    return name in CHANCE


def is_free(name, value):
    return name in FREE or (name == "release" and isinstance(value, str))


def without_later_events(page):
    """A client skips the kinds of event that its schema does not name. Here they may only come last."""
    events = page.get("events", [])
    known = [event for event in events if isinstance(event["kind"], str)]
    return {**page, "events": known, "next": page.get("next", 0) - (len(events) - len(known))}


def match(recorded, seen, bindings):
    """Whether they say the same. Notes in bindings what this run has for each of the record's chances."""
    if isinstance(recorded, dict) and isinstance(recorded.get("events"), list):
        seen = without_later_events(seen)
    if isinstance(recorded, list):
        return len(recorded) == len(seen) and all(match(*pair, bindings) for pair in zip(recorded, seen))
    if not isinstance(recorded, dict):
        return recorded == seen
    names = [{name for name, value in side.items() if not is_free(name, value)} for side in (recorded, seen)]
    if names[0] != names[1]:
        return False
    if recorded.get("rule") == "RULE_LEFT":
        names[0].discard("epoch")  # a member may leave before it has installed the latest view
    for name in names[0]:
        old, new = recorded[name], seen[name]
        if is_by_chance(name, old):
            if bindings.setdefault(key_of(name, old), new) != new:
                return False
        elif not match(old, new, bindings):
            return False
    return True


def key_of(name, value):
    return value if isinstance(value, str) else (name, value)


def rebind(recorded, bindings):
    if isinstance(recorded, list):
        return [rebind(item, bindings) for item in recorded]
    if not isinstance(recorded, dict):
        return recorded
    return {
        name: bindings.get(key_of(name, value), value)
        if is_by_chance(name, value)
        else rebind(value, bindings)
        for name, value in recorded.items()
    }


def with_addresses(recorded, ports):
    """Puts each voter at its port of this run. The recorded one may belong to anybody by now."""
    if isinstance(recorded, list):
        return [with_addresses(item, ports) for item in recorded]
    if not isinstance(recorded, dict):
        return recorded
    moved = {"address": f"127.0.0.1:{ports[recorded['name']]}"} if "address" in recorded else {}
    return {**{name: with_addresses(value, ports) for name, value in recorded.items()}, **moved}
