"""A job with checkpoints, all of whose members are killed at given moments.

Usage: killed_job.py LOOP FOLDER MOMENTS

Each moment is [where, step, rank], and happens once: when that rank is there, at that step or a later one.
"""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from harness.checkpointed_jobs import SCRIPTS
from regroup.torch.checkpoint import folder, part
from torch.optim.optimizer import register_optimizer_step_post_hook

LOOP, FOLDER, MOMENTS = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
present_step = 0


def reach(where):
    """Any member may be the one that publishes."""
    for number, (place, step, rank) in enumerate(MOMENTS):
        if (FOLDER / f"happened.{number}").exists():
            continue
        is_this_member = rank == dist.get_rank() or where in ("publishing", "removing")
        if place == where and (present_step >= step or where == "reading") and is_this_member:
            with contextlib.suppress(FileExistsError):
                (FOLDER / f"happened.{number}").touch(exist_ok=False)
                kill_all()
        return


def kill_all():
    others = [int(path.read_text()) for path in FOLDER.glob("pid.*")]
    others.remove(os.getpid())
    for sent in signal.SIGSTOP, signal.SIGKILL:  # so that none hears of another's death
        for pid in others:
            os.kill(pid, sent)
    os.kill(os.getpid(), signal.SIGKILL)


def reach_before(owner, name, where, condition=lambda *_: True):
    function = getattr(owner, name)

    def wrapper(*arguments):
        if condition(*arguments):
            reach(where)
        return function(*arguments)

    setattr(owner, name, wrapper)


def at_top(step, model):
    global present_step
    if present_step == 0:
        model.register_forward_hook(lambda *_: reach("forward"))
        if dist.get_rank() == 0:
            print("starts at", step)
    present_step = max(step, 1)
    reach("top")


reach_before(part._ItemWriter, "save", "writing", lambda writer, _: writer._file.tell() > 4000)
reach_before(folder, "_sync_folder", "publishing", lambda path: path.name == "parts")
reach_before(folder.Unfinished, "remove", "removing", lambda doomed: (doomed.path / "regroup.json").exists())
reach_before(part, "_read_item", "reading")
register_optimizer_step_post_hook(lambda *_: reach("optimizer"))

(FOLDER / f"pid.{os.environ['LOCAL_RANK']}").write_text(str(os.getpid()))
options = {"checkpoint_dir": FOLDER / "out", "checkpoint_every": 3, "checkpoints_kept": 2} if MOMENTS else {}
print("result", *SCRIPTS[LOOP](at_top, width=2503, **options))
