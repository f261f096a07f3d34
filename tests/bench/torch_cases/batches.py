"""A healthy step with Batches, beside plain DDP with gradient_as_bucket_view and static_graph.

Two members train a language model with fused AdamW on Gloo, each on one thread. The two jobs take turns, and
a sample is the mean of 16 steps, so that each has one of the steps in which Batches compares the
parameters."""

import statistics

from bench.healthy import steps_on_gloo
from bench.row import Row
from bench.torch_members.shapes import SHAPES

MEMBERS, TIMED_STEPS = 2, 16
TURNS_MAX = {"small": 30, "medium": 9}


def rows(trials):
    for shape, turns_max in TURNS_MAX.items():
        ours, plain = steps_on_gloo(["batches", "ddp"], MEMBERS, shape, min(trials, turns_max), TIMED_STEPS)
        added = statistics.median(ours) - statistics.median(plain)
        title = f"A step with Batches, {SHAPES[shape]}"
        yield Row("batches", title, "ms", ours, "Plain DDP", plain, 1.02, note=f"It adds {added:.2f} ms.")
