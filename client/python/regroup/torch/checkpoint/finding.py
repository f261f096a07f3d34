"""How the members of a job that starts check their folder, and agree on its newest whole checkpoint."""

import logging
import math
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist

from regroup.errors import Invalid
from regroup.group import Group
from regroup.torch.checkpoint.folder import Damaged, Folder, Summary, Unfinished
from regroup.torch.checkpoint.settings import Settings
from regroup.torch.checkpoint.writer import DISK_SECONDS_MAX

Loaded = TypeVar("Loaded")

_logger = logging.getLogger(__name__)


class Unusable(Exception):
    """The job must not start on this folder. All members raise it together."""


class _Offer(NamedTuple):
    """What one member tells the others. They go by rank 0's."""

    settings: Settings
    token: str  # of an empty unfinished checkpoint, by which the others know the folder
    steps: list[int]
    problem: str | None


def load_newest(
    group: Group,
    settings: Settings,
    loop: str,
    read: Callable[[Path, Summary], Loaded],
    *,
    from_step: int = 0,
) -> Loaded | None:
    """All members call it in an open round, while no checkpoint is being written.

    Args:
        group: Which is told that this may take long.
        settings: Their folder is made if it is missing.
        loop: The class that wants the checkpoint.
        read: Reads this member's share of one checkpoint, or raises Damaged. Between them, the members must
            read every part.
        from_step: Older checkpoints are passed over.

    Returns:
        What `read` gave for the chosen checkpoint, or None if there is none.
    """
    folder = Folder(settings.folder)
    with group.busy("reading a checkpoint", DISK_SECONDS_MAX):
        for step in _check_folder(settings):
            if step < from_step:
                break
            loaded, damage, refusal = None, None, None
            try:
                summary = folder.read_summary(step)
                if summary.loop in {"Steps", "Batches"} - {loop}:
                    raise Invalid(f"{folder.path_of(step)} was written by {summary.loop}, and not by {loop}")
                loaded = read(folder.path_of(step), summary)
            except Damaged as error:
                damage = str(error)
            except Invalid as error:
                refusal = str(error)
            damages, refusals = zip(*_gather((damage, refusal)), strict=True)
            _require_none(refusals)
            if not any(damages):
                if dist.get_rank() == 0:
                    # A warning, since a job that resumes by mistake must not do so unseen.
                    _logger.warning("resuming from the checkpoint %s", folder.path_of(step))
                return loaded
            if dist.get_rank() == 0:
                _skip(folder, step, next(filter(None, damages)))
    if dist.get_rank() == 0 and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0":
        _logger.warning(
            "the job starts again at step %d, since %s has no later checkpoint", from_step, folder.path
        )
    return None


def require_folder(settings: Settings) -> None:
    """For a newcomer to a running job, whose founders have made the folder."""
    if not settings.folder.is_dir():
        raise Invalid(f"checkpoint_dir {settings.folder} is missing here: all nodes must mount it")


def _check_folder(settings: Settings) -> list[int]:
    """Gives the steps of its checkpoints. In a folder that is not shared, none would ever be whole."""
    folder = Folder(settings.folder)
    token = secrets.token_hex(8)
    steps = []
    problem = None
    if dist.get_rank() == 0:
        try:
            folder.remove_unfinished(before_step=math.inf)
            steps = folder.steps()
            Unfinished(folder, 0, token).make()
        except OSError as error:
            problem = f"checkpoint_dir {folder.path} cannot be written: {error}"
    offer: _Offer = _gather(_Offer(settings, token, steps, problem))[0]
    _require_none([offer.problem])

    probe = Unfinished(folder, 0, offer.token)
    try:
        (probe.parts / str(dist.get_rank())).touch()
    except FileNotFoundError:
        problem = (
            f"checkpoint_dir must be one folder that all members share, and rank {dist.get_rank()} does not "
            f"see in {folder.path} what rank 0 has written there"
        )
    except OSError as error:
        problem = f"checkpoint_dir {folder.path} cannot be written by rank {dist.get_rank()}: {error}"
    problems = _gather(settings.find_difference(offer.settings) or problem)
    if dist.get_rank() == 0:
        probe.remove()
    _require_none(problems)
    return offer.steps


def _skip(folder: Folder, step: int, damage: str) -> None:
    message = f"skipping the damaged checkpoint {folder.path_of(step)}: {damage}"
    if folder.is_ours(step):
        with suppress(OSError):
            message += f". It is kept as {folder.set_aside(step).name}"
    _logger.warning("%s", message)


def _gather(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _require_none(problems: Any) -> None:
    for problem in filter(None, problems):
        raise Unusable(problem)
