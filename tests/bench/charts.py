"""Draws goodput.svg, recovery.svg and scale.svg from the JSON of compare.py."""

import argparse
import json
import math
import re
import sys
from html import escape
from pathlib import Path

from bench.report import number

WIDTH = 720
OURS, PEER, INK, FAINT, GRID = "#0b62c4", "#c2570c", "#1f2328", "#59636e", "#e1e4e8"
RECOVERY_CASES = ("kill", "large", "nccl", "silence")
SCALE_TITLES = ("Fault to the view at every node", "One vote")
GOODPUT_TITLE = r"Time that does not train, (?:no kills|a kill every (\d+) s): (.*)"
MS_PER_UNIT = {"us": 0.001, "ms": 1, "s": 1000}


class LogAxis:
    """Maps low to the pixel start, and high to end."""

    def __init__(self, low, high, start, end):
        self.low, self.high, self.start, self.end = low, high, start, end

    def __call__(self, value):
        span = math.log(self.high / self.low)
        share = math.log(value / self.low) / span if span else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def decades(values):
    """The powers of ten that enclose the values."""
    first, last = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return [10**power for power in range(first, last + 1)]


def tick_label(ms):
    return f"{ms / 1000:g} s" if ms >= 1000 else f"{ms:g} ms"


def median_ms(row, side):
    """None for what a logarithmic axis of time cannot show."""
    median = row[side]["median"]
    return median * MS_PER_UNIT[row["unit"]] if median and median > 0 and row["unit"] in MS_PER_UNIT else None


def text(x, y, words, colour=INK, anchor="start", more=""):
    words = escape(words.replace("`", ""))
    return f'<text x="{x:g}" y="{y:g}" fill="{colour}" text-anchor="{anchor}"{more}>{words}</text>'


def line(points, colour, width=1):
    places = " ".join(f"{x:g},{y:g}" for x, y in points)
    return f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def mark(x, y, colour):
    """The shapes differ too, for those who cannot tell the colours apart."""
    if colour == OURS:
        return f'<circle cx="{x:g}" cy="{y:g}" r="4.5" fill="{colour}"/>'
    return f'<rect x="{x - 4:g}" y="{y - 4:g}" width="8" height="8" fill="{colour}"/>'


def document(heading, peer_name, height, parts):
    legend = [mark(470, 20, OURS), text(480, 24, "regroup"), mark(550, 20, PEER), text(560, 24, peer_name)]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" '
            'font-family="Helvetica, Arial, sans-serif" font-size="12" role="img">',
            f"<title>{escape(heading)}</title>",
            f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
            text(16, 24, heading, more=' font-size="14" font-weight="bold"'),
            *legend,
            *parts,
            "</svg>\n",
        ]
    )


def recovery_chart(rows):
    rows = [row for row in rows if row["case"] in RECOVERY_CASES]
    pairs = [(row, median_ms(row, "ours"), median_ms(row, "peer")) for row in rows]
    pairs = [pair for pair in pairs if None not in pair]
    if not pairs:
        return None
    top, pitch = 42, 40
    bottom = top + pitch * len(pairs)
    ticks = decades([ms for _, *both in pairs for ms in both])
    x = LogAxis(ticks[0], ticks[-1], 410, WIDTH - 40)
    parts = []
    for tick in ticks:
        parts += [line([(x(tick), top), (x(tick), bottom)], GRID)]
        parts += [text(x(tick), bottom + 16, tick_label(tick), FAINT, "middle")]
    for index, (row, ours, peer) in enumerate(pairs):
        y = top + pitch * index + pitch // 2
        parts += [text(16, y - 2, row["title"]), text(16, y + 12, f"beside {row['peer_title']}", FAINT)]
        parts += [line([(x(ours), y), (x(peer), y)], FAINT), mark(x(peer), y, PEER), mark(x(ours), y, OURS)]
        ends = sorted([(ours, OURS), (peer, PEER)])
        for (ms, colour), (shift, anchor) in zip(ends, [(-9, "end"), (9, "start")]):
            parts += [text(x(ms) + shift, y + 4, number(ms), colour, anchor)]
    return document("Time to recover: medians in ms, on a log scale", "peer", bottom + 28, parts)


def series(rows, title, side):
    """Pairs of a node count and milliseconds."""
    found = [(re.fullmatch(rf"{title}, ([\d,]+) nodes", row["title"]), median_ms(row, side)) for row in rows]
    return sorted((int(match[1].replace(",", "")), ms) for match, ms in found if match and ms)


def scale_panel(title, curves, left, ticks):
    top, bottom, right = 70, 250, left + 270
    counts = sorted({nodes for curve in curves.values() for nodes, _ in curve})
    x, y = LogAxis(counts[0], counts[-1], left + 24, right - 24), LogAxis(ticks[0], ticks[-1], bottom, top)
    parts = [text((left + right) / 2, top - 14, title, anchor="middle")]
    for tick in ticks:
        parts += [line([(left, y(tick)), (right, y(tick))], GRID)]
        parts += [text(left - 6, y(tick) + 4, tick_label(tick), FAINT, "end")]
    parts += [text(x(nodes), bottom + 18, f"{nodes:,}", FAINT, "middle") for nodes in counts]
    parts += [text((left + right) / 2, bottom + 34, "stand-in nodes", FAINT, "middle")]
    for colour, curve in curves.items():
        points = [(x(nodes), y(ms)) for nodes, ms in curve]
        parts += [line(points, colour, 2), *(mark(*point, colour) for point in points)]
    ends = sorted(((curve[-1], colour) for colour, curve in curves.items() if curve), reverse=True)
    for ((nodes, ms), colour), shift in zip(ends, [-9, 18]):
        parts += [text(x(nodes), y(ms) + shift, number(ms), colour, "middle")]
    return parts


def scale_chart(rows):
    rows = [row for row in rows if row["case"] == "scale"]
    panels = {
        title: {PEER: series(rows, title, "peer"), OURS: series(rows, title, "ours")}
        for title in SCALE_TITLES
    }
    panels = {title: curves for title, curves in panels.items() if curves[OURS]}
    if not panels:
        return None
    ticks = decades([ms for curves in panels.values() for curve in curves.values() for _, ms in curve])
    parts = []
    for index, (title, curves) in enumerate(panels.items()):
        parts += scale_panel(title, curves, 70 + 355 * index, ticks)
    return document("Time at scale: medians in ms, on log scales", "bare message rounds", 296, parts)


def goodput_curves(rows):
    """For each colour and system's name, pairs of failures in a minute and goodput in percent."""
    curves = {}
    for row in rows:
        if match := re.fullmatch(GOODPUT_TITLE, row["title"]):
            rate = 60 / int(match[1]) if match[1] else 0
            for side, key in (("ours", (OURS, match[2])), ("peer", (PEER, row["peer_title"]))):
                if row[side]["median"] is not None:
                    curves.setdefault(key, {})[rate] = 100 - row[side]["median"]
    return {key: sorted(curve.items()) for key, curve in curves.items()}


def goodput_chart(rows):
    curves = goodput_curves(rows)
    if not curves:
        return None
    top, bottom, left, right = 50, 300, 60, 470
    rates = sorted({rate for curve in curves.values() for rate, _ in curve})
    lowest = min(90, 10 * math.floor(min(share for curve in curves.values() for _, share in curve) / 10))

    def x(rate):
        return round(left + 16 + rate / (rates[-1] or 1) * (right - left - 16), 1)

    def y(share):
        return round(bottom - (share - lowest) / (100 - lowest) * (bottom - top), 1)

    parts = []
    for share in range(lowest, 101, 10):
        parts += [line([(left, y(share)), (right, y(share))], GRID)]
        parts += [text(left - 6, y(share) + 4, f"{share}%", FAINT, "end")]
    for rate in rates:
        parts += [text(x(rate), bottom + 18, f"{60 / rate:g} s" if rate else "never", FAINT, "middle")]
    parts += [text((left + right) / 2, bottom + 36, "a kill every", FAINT, "middle")]
    label_y = 0
    for (colour, name), curve in sorted(curves.items(), key=lambda item: -item[1][-1][1]):
        points = [(x(rate), y(share)) for rate, share in curve]
        label_y = max(points[-1][1] + 4, label_y + 15)  # so that no two overlap
        parts += [line(points, colour, 2), *(mark(*point, colour) for point in points)]
        parts += [text(right + 12, label_y, f"{curve[-1][1]:.0f}%  {name}", colour)]
    return document("Goodput against the rate of failures", "peers", bottom + 48, parts)


CHARTS = {"goodput.svg": goodput_chart, "recovery.svg": recovery_chart, "scale.svg": scale_chart}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="as written by compare.py --json")
    parser.add_argument("folder", type=Path, help="for the charts")
    arguments = parser.parse_args()
    try:
        rows = json.loads(arguments.json.read_text())["rows"]
        for name, draw in CHARTS.items():
            if chart := draw(rows):
                (arguments.folder / name).write_text(chart)
            else:
                print(f"{name} is left out: {arguments.json} has no rows for it", file=sys.stderr)
    except OSError as error:
        sys.exit(str(error))
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{arguments.json} is not from compare.py: {error!r}")


if __name__ == "__main__":
    main()
