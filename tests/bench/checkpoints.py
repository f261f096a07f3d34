"""Measures what a checkpoint of 1 GiB adds to its step, under each loop, beside stock PyTorch's saves.

The model has 90 million parameters, and with AdamW's moments 1 GiB of state. Each member computes on one
thread, and nothing sleeps. Every fourth step takes a checkpoint, which is synced to the disk. Its step is the
slower of two: the one that copies the state, and the next, in which it is written. Both are compared with the
two steps after them. The whole cost is what the first three take beyond the fourth.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.processes import BIN, BUILD, clean_environment

WIDTH, LAYERS, BATCH, EVERY = 2048, 22, 512, 4
KINDS = ("Steps", "Batches", "dcp.async_save", "dcp.save")


def member(kind, folder, trials):
    import regroup.torch
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    stop = EVERY * (trials + 2) + 1  # the first period has no checkpoint, and the second makes its buffer
    options = {"checkpoint_dir": folder, "checkpoint_every": EVERY}
    tops = []

    def build(wrap):
        layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)]
        for layer in layers:
            torch.nn.init.normal_(layer.weight, std=WIDTH**-0.5)  # so that no value becomes denormal
        model = wrap(torch.nn.Sequential(*layers))
        return model, torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def compute(model):
        model(torch.randn(BATCH, WIDTH)).square().mean().backward()

    def update(optimizer):
        optimizer.step()
        optimizer.zero_grad()
        tops.append(time.perf_counter())

    @regroup.torch.main("gloo")
    def with_steps():
        model, optimizer = build(torch.nn.parallel.DistributedDataParallel)
        for _ in regroup.torch.Steps(model, optimizer, **options).until(stop):
            compute(model)
            update(optimizer)
        return dist.get_rank()

    def with_batches():
        regroup.torch.init_process_group("gloo")
        model, optimizer = build(regroup.torch.DistributedDataParallel)
        batches = regroup.torch.Batches(range(8 * stop), 8, model, optimizer, **options)
        for _ in batches.epochs(1):
            for _ in batches:
                compute(model)
                if batches.commit():
                    update(optimizer)
        return dist.get_rank()

    def with_stock_pytorch():
        dist.init_process_group("gloo")
        savers = dist.new_group()
        model, optimizer = build(torch.nn.parallel.DistributedDataParallel)
        saving = None
        for step in range(stop):
            if step % EVERY == 0 and step > 0:
                if kind == "dcp.async_save" and saving is not None:
                    saving.result()
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                save = dcp.save if kind == "dcp.save" else dcp.async_save
                saving = save(state, checkpoint_id=Path(folder, str(step // EVERY % 3)), process_group=savers)
            compute(model)
            update(optimizer)
        if kind == "dcp.async_save":
            saving.result()
        return dist.get_rank()

    if {"Steps": with_steps, "Batches": with_batches}.get(kind, with_stock_pytorch)() == 0:
        seconds = [tops[step] - tops[step - 1] for step in range(2 * EVERY, stop - 1)]
        print("seconds", json.dumps([seconds[at : at + EVERY] for at in range(0, len(seconds), EVERY)]))


def measure(kind, size, arguments):
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        script = [sys.executable, "-B", __file__, "member", kind, folder, str(arguments.trials)]
        command = [BIN / "regroup", "run", "--private", "-n", str(size), "--max-restarts", "0", "--", *script]
        python_path = f"{BUILD / 'python'}:{Path(__file__).parents[1]}"
        env = clean_environment(OMP_NUM_THREADS=1, PYTHONPATH=python_path, REGROUP_BUILD=BUILD)
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    periods = json.loads(done.stdout.partition("seconds")[2].splitlines()[0])
    plain = statistics.median(seconds for period in periods for seconds in period[2:])
    added = [
        statistics.median(period[at] / statistics.mean(period[2:]) - 1 for period in periods) for at in (0, 1)
    ]
    whole = statistics.median(sum(period[:3]) - 3 * period[3] for period in periods)
    print(
        f"| {kind} | {size} | {plain:.2f} s | {added[0]:+.1%} | {added[1]:+.1%} | {whole:.2f} s |", flush=True
    )


if __name__ == "__main__" and sys.argv[1:2] == ["member"]:
    member(sys.argv[2], sys.argv[3], int(sys.argv[4]))
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=7)
    parser.add_argument("--folder", default=BUILD, help="on the disk that is to be measured")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 2])
    parsed = parser.parse_args()
    print("| | Members | A plain step | The step that copies | The next step | Whole cost |")
    print("|---|---|---|---|---|---|")
    for size in parsed.sizes:
        for kind in parsed.kinds:
            measure(kind, size, parsed)
