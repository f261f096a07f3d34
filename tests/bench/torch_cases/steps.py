"""What Steps adds to a healthy step under FSDP2, beside a bare copy and send of the same bytes.

Two members train a language model with fused AdamW on Gloo, each on one thread. The job under Steps, a plain
one and the bare copy take turns. A sample is the mean of 4 steps, less that of the plain job's next turn."""

import statistics

from bench.healthy import steps_on_gloo
from bench.row import Row
from bench.torch_members.shapes import SHAPES

MEMBERS, TIMED_STEPS, TURNS_MAX = 2, 4, 20


def rows(trials):
    for shape in ("small", "medium"):
        turns = min(trials, TURNS_MAX)
        ours, plain, bare = steps_on_gloo(["steps", "fsdp2", "bare"], MEMBERS, shape, turns, TIMED_STEPS)
        added = [with_steps - without for with_steps, without in zip(ours, plain, strict=True)]
        title = f"What Steps adds to a step of FSDP2, {SHAPES[shape]}"
        note = f"A plain step takes {statistics.median(plain):.1f} ms."
        yield Row("steps", title, "ms", added, "A bare copy and send", bare, 1, note=note)
