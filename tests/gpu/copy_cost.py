"""What the copies of `Steps` add to a healthy step on one GPU. Run it under `regroup run -n 1`.

A network of 256 million parameters with AdamW has 3 GB of state in 192 tensors. Each figure is the median of
15 steps after 5 that warm up. One rank has no buddy, so the time of the network is not in it.
"""

import statistics
import time

import regroup.torch
import torch
from torch import nn

WIDTH, LAYERS, ROWS, WARMUP_STEPS, STEPS = 2000, 64, 65536, 5, 15


@regroup.torch.main("nccl")
def measure():
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    inputs = torch.randn(ROWS, WIDTH, device="cuda")

    def median_step(numbers):
        times = [time.perf_counter()]
        for _ in numbers:
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
            times.append(time.perf_counter())
        steps = [later - earlier for earlier, later in zip(times, times[1:], strict=False)]
        return 1000 * statistics.median(steps[WARMUP_STEPS:])

    count = WARMUP_STEPS + STEPS
    plain = median_step(range(count))
    steps = regroup.torch.Steps(model, optimizer, copy_every=1)
    overlapped = median_step(steps.until(count))
    steps._copier._overlaps = False
    waiting = median_step(steps.until(2 * count))
    print(
        f"a step takes {plain:.1f} ms, {overlapped:.1f} ms under Steps, and {waiting:.1f} ms with no overlap"
    )


measure()
