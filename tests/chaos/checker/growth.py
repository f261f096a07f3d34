"""The daemons that were never restarted must not grow.

Use goes up and down with the log and the members that a node has, so the least of a late stretch of the run
is compared with the least of an early one. The first is left out: buffers still find their size in it.
"""

STRETCHES = 4
ALLOWED = {"kib": 256, "descriptors": 4, "threads": 2, "pages": 2}
KIB_PER_EVENT = 1  # while the history is still filling, for the event and its entry in the log


def measure(run):
    """Yields (node, quantity, early, late, allowed)."""
    for node in sorted({sample["node"] for sample in run.of("memory")}):
        samples = [sample for sample in run.of("memory") if sample["node"] == node]
        length = len(samples) // STRETCHES
        if length == 0:
            continue
        stretches = samples[length : 2 * length], samples[-length:]
        for quantity, allowed in ALLOWED.items():
            if quantity == "kib" and samples[0]["sanitized"]:
                continue  # a sanitizer holds freed memory back, and looks for leaks itself
            if quantity == "kib" and not run.settings["history_is_full"]:
                allowed += KIB_PER_EVENT * len(run.events)
            early, late = (min(sample[quantity] for sample in stretch) for stretch in stretches)
            yield node, quantity, early, late, allowed


def no_growth(run):
    for node, quantity, early, late, allowed in measure(run):
        if late > early + allowed:
            yield f"the {quantity} of {node} went from {early} to {late}, by more than {allowed}"


def summary(run):
    changes = {}
    for node, quantity, early, late, _ in measure(run):
        changes.setdefault(node, []).append(f"{quantity} {early} to {late}")
    return [f"daemon {node}: {', '.join(parts)}" for node, parts in changes.items()]
