"""Runs an unchanged script, whose members die in training, in an evaluation and in a save.

Usage: with_kills.py SCRIPT

Each kill happens once, in its turn, and leaves a file in the present folder.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

KILLS = [("training", 1), ("evaluation", 2), ("saving", 0), ("training", 0)]
updates = 0  # in this process


def reach(where):
    for number, (place, rank) in enumerate(KILLS):
        mark = Path(f"killed-{number}")
        if mark.exists():
            continue
        if place == where and rank == dist.get_rank():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return


def after_update(*_):
    global updates
    updates += 1
    if updates > 3:
        reach("training")


def before_forward(module, _):
    if not module.training and updates > 0:
        reach("evaluation")


def save_and_die(*arguments, **keywords):
    stock_save(*arguments, **keywords)
    reach("saving")


if __name__ == "__main__":
    register_optimizer_step_post_hook(after_update)
    torch.nn.modules.module.register_module_forward_pre_hook(before_forward)
    stock_save, torch.save = torch.save, save_and_die
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
