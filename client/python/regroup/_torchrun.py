"""The daemon and the group's name for a script that torchrun has started."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import re
import secrets
import socket
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from regroup import _own_daemon
from regroup.errors import Failed, Unavailable

if TYPE_CHECKING:
    from torch.distributed import Store

    from regroup.options import Options

_logger = logging.getLogger(__name__)

_DEFAULT_SOCKET = "/run/regroup/regroup.sock"
_NAMING_SECONDS = 300  # as the default of join_timeout
_NAMING_PAUSE_SECONDS = 0.02
_RUN_ID_BYTES_MAX = 64

# Rank 0 may be the one that serves a store, which must last until the others have had their answers.
_stores: list[Store] = []


def has_started_this() -> bool:
    return all(os.environ.get(name) for name in ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"))


def missing_options(given: Options) -> Options:
    """The library itself reads the rank and the size."""
    _say_what_is_not_survived()
    is_on_one_node = os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]
    options: Options = {}
    if not given.get("socket") and not os.environ.get("REGROUP_SOCKET") and not _default_daemon_listens():
        if not is_on_one_node:
            raise Unavailable(
                "under torchrun, a job on several nodes needs a running cluster of regroupd, and none "
                f"answers at {_DEFAULT_SOCKET}. Put 'regroup run' in the place of 'torchrun', and the job "
                "starts daemons of its own"
            )
        options["socket"] = _own_daemon.socket_of_shared(_key_of_this_start())
    if not given.get("name") and not os.environ.get("REGROUP_NAME"):
        run_id = re.sub(r"[^\w.:@+/=-]", "_", os.environ["TORCHELASTIC_RUN_ID"], flags=re.ASCII)
        start = _key_of_this_start() if is_on_one_node else _agree_on_a_key(given.get("join_timeout"))
        options["name"] = f"{run_id[:_RUN_ID_BYTES_MAX]}.{start}"
    # No newcomer will come. Survivors that hear of the failure at once can save before torchrun kills them.
    if not given.get("newcomer_timeout") and not os.environ.get("REGROUP_NEWCOMER_TIMEOUT"):
        options["newcomer_timeout"] = 1
    return options


@functools.cache
def _say_what_is_not_survived() -> None:
    if os.environ["RANK"] == "0" and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
        _logger.warning(
            "regroup: under torchrun this job cannot survive the loss of a process or a node, since torchrun "
            "then ends all the others, and all since the last checkpoint is lost. Put 'regroup run' in the "
            "place of 'torchrun' to go on through such a loss."
        )


def _default_daemon_listens() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(5)
        try:
            probe.connect(_DEFAULT_SOCKET)
        except (BlockingIOError, TimeoutError):  # its backlog is full
            return True
        except OSError:
            return False
    return True


def _key_of_this_start() -> str:
    """Is the same for the workers of one agent, and differs between jobs and between restarts."""
    names = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT")
    parts = [os.environ.get(name, "") for name in names]
    # This file is in a folder for each worker, inside one that the agent has named at random.
    parts.append(os.path.dirname(os.path.dirname(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))))
    parts.append(str(os.geteuid()))
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def _agree_on_a_key(join_timeout: float | None) -> str:
    """Has rank 0 draw a key for this start, and hands it round through torchrun's store.

    The variables would not do: each agent counts its own restarts, and none counts a change of nodes. The
    store outlives a restart with its entries, so each worker takes a new ticket, and reads only its answer.
    """
    import torch.distributed as dist  # only here, since the rest of the package works without PyTorch

    seconds = join_timeout or _NAMING_SECONDS
    try:
        whole_store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=seconds)))
        _stores.append(whole_store)
        store = dist.PrefixStore("regroup", whole_store)
        if rank == 0:
            return _answer_tickets(store, size - 1, time.monotonic() + seconds)
        ticket = store.add("tickets", 1)
        key = store.get(f"answer/{ticket}").decode()
        store.add(f"readers/{key}", 1)
    except (RuntimeError, ValueError) as error:
        raise Failed(f"torchrun's workers did not meet at its store: {error}") from error
    return key


def _answer_tickets(store: Store, others: int, deadline: float) -> str:
    key = secrets.token_hex(8)
    answered = store.add("answered", 0)
    while (readers := store.add(f"readers/{key}", 0)) < others:
        if time.monotonic() > deadline:
            raise Failed(f"only {readers + 1} of torchrun's {others + 1} workers came to join the group")
        tickets = store.add("tickets", 0)
        for ticket in range(answered + 1, tickets + 1):
            store.set(f"answer/{ticket}", key)
        answered = store.add("answered", tickets - answered)
        time.sleep(_NAMING_PAUSE_SECONDS)
    return key
