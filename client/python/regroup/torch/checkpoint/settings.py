"""The keywords for checkpoints that `Steps` and `Batches` share."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from regroup.errors import Invalid

KEPT_BY_DEFAULT = 3

_ACCEPT_VARIABLE = "REGROUP_ACCEPT_CHANGES_AT"
_NAMES_BY_TYPE = {nn.Module: "model", Optimizer: "optimizer", LRScheduler: "scheduler", DataLoader: "loader"}


class Settings(NamedTuple):
    folder: Path
    every: int | None  # steps; None goes by the clock
    kept: int | None  # None keeps all

    def find_difference(self, groups: "Settings") -> str | None:
        """Compares one member's settings with those that the job has."""
        if self == groups:
            return None
        return (
            "the checkpoints must be the same on all members, and after each failure, so leave the time and "
            f"the rank out of the folder's name: there is {groups}, and also {self}"
        )

    def __str__(self) -> str:
        return (
            f"checkpoint_dir={self.folder} with checkpoint_every={self.every}, checkpoints_kept={self.kept}"
        )


def read_settings(
    folder: str | os.PathLike[str] | None, every: int | None, kept: int | None
) -> Settings | None:
    """Gives None for a job with no checkpoints."""
    for name, number in ("checkpoint_every", every), ("checkpoints_kept", kept):
        if number is not None and (type(number) is not int or number < 1):
            raise Invalid(f"{name} is {number!r}, and must be a whole number from 1 on")
    if folder is None:
        if every is not None:
            raise Invalid("checkpoint_every needs a checkpoint_dir")
        return None
    if not isinstance(folder, str | os.PathLike) or not folder or "://" in str(folder):
        raise Invalid(f"checkpoint_dir is {folder!r}, and must be the path of a folder that all nodes mount")
    return Settings(Path(folder).expanduser().absolute(), every, kept)


def stock_names_of(objects: Sequence[object]) -> list[str]:
    """Gives the key under which `torch.distributed.checkpoint` finds each: `model`, `model_2`, `state`."""
    counts: Counter[str] = Counter()
    names = []
    for item in objects:
        known = (name for kind, name in _NAMES_BY_TYPE.items() if isinstance(item, kind))
        name = next(known, type(item).__name__.lower())
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return names


def accepts_changes_at(step: int) -> bool:
    """It names a step, so that it excuses nothing at a later restart of the same job."""
    return os.environ.get(_ACCEPT_VARIABLE, "").strip() == str(step)


def describe_changed_step(step: int, finding: str) -> str:
    return (
        f"the job cannot resume from its checkpoint of step {step}, since that step has changed: {finding}. "
        f"If you have changed the script on purpose, run it with {_ACCEPT_VARIABLE}={step}"
    )
