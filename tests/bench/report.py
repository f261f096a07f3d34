"""The figures of a benchmark, judged and as a table."""

import math
import statistics


def spread(samples):
    finished = [sample for sample in samples if sample is not None]
    return {
        "median": statistics.median(finished) if finished else None,
        "worst": max(finished, default=None),
        "finished": len(finished),
        "samples": list(samples),
    }


def fastest_first(samples):
    """The names of these lists of samples, by median. Those that have none come last."""
    medians = {name: spread(values)["median"] for name, values in samples.items()}
    return sorted(samples, key=lambda name: math.inf if medians[name] is None else medians[name])


def ratio_of(median, base):
    return median / base if median is not None and base else None


def is_met(row, ours, ratio):
    """None where there is no target, or no figure to hold against it."""
    pairs = ((ratio, row.target_ratio), (ours["median"], row.limit))
    bounds = [(figure, most) for figure, most in pairs if most is not None]
    if not bounds:
        return None
    if None in row.ours or any(figure is not None and figure > most for figure, most in bounds):
        return False
    return None if any(figure is None for figure, _ in bounds) else True


def judge(row):
    """A Row with its figures worked out, as the JSON holds it."""
    ours, peer = spread(row.ours), spread(row.peer)
    ratio = ratio_of(ours["median"], peer["median"])
    return {**vars(row), "ours": ours, "peer": peer, "ratio": ratio, "met": is_met(row, ours, ratio)}


def number(value):
    """Three significant digits or all of the whole part, and never an exponent."""
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(float(f'{value:.3g}')))))}f}"


def spread_cell(figures, unit):
    count, finished = len(figures["samples"]), figures["finished"]
    if not finished:
        return f"none of {count} finished" if count else ""
    worst = f" ({number(figures['worst'])})" if count > 1 else ""
    unfinished = f", {finished} of {count} finished" if finished < count else ""
    return f"{number(figures['median'])}{worst} {unit}{unfinished}"


def target_cell(row):
    ratio = [] if row["target_ratio"] is None else [f"{row['target_ratio']:g} x"]
    limit = [] if row["limit"] is None else [f"{number(row['limit'])} {row['unit']}"]
    verdict = {True: ": met", False: ": **missed**", None: ""}[row["met"]]
    return " and ".join(ratio + limit) + verdict


def comparison(results):
    """The table for what compare.py writes as JSON, in Markdown."""
    heading = "{cores} cores of {processor}, {memory_gib} GiB, Linux {kernel}".format(**results["machine"])
    lines = [
        f"Median (worst) of {results['trials']} trials on {heading}",
        "",
        "| Case | regroup | Peer | Peer's figure | Ratio | Target, at most |",
        "|---|---|---|---|---|---|",
    ]
    notes = {}
    for row in results["rows"]:
        mark = f" [{notes.setdefault(row['note'], len(notes) + 1)}]" if row["note"] else ""
        left_out = " ".join(row["left_out"].split())
        cells = [
            row["title"] + mark,
            spread_cell(row["ours"], row["unit"]),
            row["peer_title"],
            f"left out: {left_out}" if left_out else spread_cell(row["peer"], row["unit"]),
            "" if row["ratio"] is None else number(row["ratio"]),
            target_cell(row),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    footnotes = [f"{index}. {note}" for note, index in notes.items()]
    return "\n".join(lines + ([""] if notes else []) + footnotes)
