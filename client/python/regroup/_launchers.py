"""Finds out what has started this process, and fills in the options that 'regroup run' would have given."""

from __future__ import annotations

import functools
import logging
import multiprocessing
import os
import secrets
from typing import TYPE_CHECKING

from regroup import _own_daemon, _torchrun
from regroup.errors import Invalid

if TYPE_CHECKING:
    from regroup.options import Options

_logger = logging.getLogger(__name__)

# The rank and the size of the launchers that the library reads too, in its order.
_KNOWN_LAUNCHERS = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}

# How many processes or nodes there are, and which of them this is, by any launcher in common use.
_COUNTS = (
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "PET_NNODES",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_NTASKS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_JOB_NUM_NODES",
    "FLUX_JOB_SIZE",
    "JSM_NAMESPACE_SIZE",
    "HOROVOD_SIZE",
    "AWS_BATCH_JOB_NUM_NODES",
)
_INDICES = (
    *_KNOWN_LAUNCHERS,
    "NODE_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "JOB_COMPLETION_INDEX",
)
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # from here on: a batch script, or the shell of salloc


def missing_options(given: Options) -> Options:
    """Gives the options to lay over the given ones. It may start a daemon, or wait for torchrun's others."""
    if is_alone(given):
        return _options_of_one(given)
    if _has_identity(given):
        return {}
    if _torchrun.has_started_this():
        return _torchrun.missing_options(given)
    if not _size_of(given) and not _library_sees_several():
        raise Invalid(
            f"this process seems to be one of several, since {_sign_of_others()}, so it does not run alone. "
            "Start the job with 'regroup run', or give each process REGROUP_NAME, REGROUP_SIZE and "
            "REGROUP_MEMBER. For a group of one, set REGROUP_SIZE=1"
        )
    return {}


def is_alone(given: Options) -> bool:
    """Whether this process is to be a group of one, which no launcher has set up."""
    if _has_identity(given) or _torchrun.has_started_this():
        return False
    if _size_of(given):
        return _size_of(given) == "1"
    return _sign_of_others() is None


def _has_identity(given: Options) -> bool:
    """As under 'regroup run', which also sets torchrun's variables."""
    if given.get("member", -1) != -1 or given.get("newcomer") or os.environ.get("REGROUP_MEMBER"):
        return True
    return os.environ.get("REGROUP_NEWCOMER", "").lower() not in ("", "0", "false", "no", "off")


def _size_of(given: Options) -> str:
    """As text, since it is for the library to refuse a bad one. Empty if there is none."""
    return str(given.get("size") or os.environ.get("REGROUP_SIZE", ""))


def _library_sees_several() -> bool:
    for rank, size in _KNOWN_LAUNCHERS.items():
        if os.environ.get(rank):
            return os.environ.get(size, "") not in ("", "1") and size in _counts()
    return False


def _sign_of_others() -> str | None:
    """Says what shows that other processes belong to this job, if anything does."""
    counts = _counts()
    for name, value in counts.items():
        if value != "1":
            return f"{name} is {value}"
    for name in _INDICES:
        value = os.environ.get(name, "")
        is_known_to_be_one = bool(counts) or name == "SLURM_PROCID"
        if value and (value != "0" or not is_known_to_be_one):
            return f"{name} is {value}"
    if os.environ.get("LOCAL_RANK", "0") not in ("", "0"):
        return f"LOCAL_RANK is {os.environ['LOCAL_RANK']}"
    if multiprocessing.parent_process() is not None:  # as under torch.multiprocessing.spawn
        return "multiprocessing has started it"
    return None


def _counts() -> dict[str, str]:
    counts = {name: os.environ[name] for name in _COUNTS if os.environ.get(name)}
    # A batch script has the allocation's count of tasks, though it is the only process. A step of one task
    # may be on any one of the allocation's nodes.
    step = os.environ.get("SLURM_STEP_ID", "")
    if step.isdecimal() and int(step) < _SLURM_SPECIAL_STEPS:
        counts.pop("SLURM_JOB_NUM_NODES", None)
    elif os.environ.get("SLURM_JOB_NUM_NODES") == "1":
        counts.pop("SLURM_NTASKS", None)
    return counts


def _options_of_one(given: Options) -> Options:
    options: Options = {"member": 0, "size": 1, "min_size": 1}
    if not given.get("name") and not os.environ.get("REGROUP_NAME"):
        options["name"] = f"alone-{os.getpid()}-{secrets.token_hex(4)}"
    if not given.get("socket") and not os.environ.get("REGROUP_SOCKET"):
        options["socket"] = _own_daemon.socket_of_own()
    if not _size_of(given):
        _say_that_it_is_alone()
    return options


@functools.cache
def _say_that_it_is_alone() -> None:
    """Some launchers, such as ssh in a loop, leave no sign."""
    _logger.warning("regroup: running alone, as a group of one. 'regroup run' starts several members.")
