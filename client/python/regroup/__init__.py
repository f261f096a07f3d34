"""Keeps a job running when its members fail.

This package is a typed layer over the C API. Start with `join`, which returns a `Group`. The collectives of
the default backend are in `regroup.tcp`, and `regroup.backend` is for writing another backend. For PyTorch,
see `regroup.torch`.

Example:
    import numpy
    import regroup

    weights = numpy.zeros(8)

    def gradient(view):
        total = numpy.full(8, float(len(view.share(64))))
        regroup.tcp.allreduce(view, total)
        return total

    with regroup.join() as group:
        group.protect(weights)
        while group.steps < 100:
            weights += group.run(gradient)  # which runs again until it commits

Signals:
    Every call releases the GIL, and signal handlers run within 50 ms while the call waits. If a handler
    raises there, as Ctrl-C's does, the wait ends and the member is out, since the outcome of a commit would
    be unknown. A handler cannot call `Group.leave`: raise, or set a flag. Only the last part of `leave`, at
    most 10 s, runs no handlers.

The GIL:
    Heartbeats and NCCL's abort never need the GIL. Callbacks and a backend that is written in Python do, so
    a member that never releases the GIL delays a rebuild, and is excluded at `rebuild_timeout`.

Logging:
    The package logs to the loggers under "regroup", and installs no handler. A recovery, a rollback and a
    newcomer's catching up each give an INFO record, which `logging.basicConfig(level=logging.INFO)` shows.
"""

from regroup import store, subgroups, tcp, transfer
from regroup._native import VERSION
from regroup.errors import Drained, Ended, Error, Excluded, Failed, Final, Interrupted, Invalid, Unavailable
from regroup.group import Group, Subgroup
from regroup.options import Options, join
from regroup.view import Departure, Holders, Member, Sync, View

__version__ = VERSION
__all__ = [
    "Departure",
    "Drained",
    "Ended",
    "Error",
    "Excluded",
    "Failed",
    "Final",
    "Group",
    "Holders",
    "Interrupted",
    "Invalid",
    "Member",
    "Options",
    "Subgroup",
    "Sync",
    "Unavailable",
    "View",
    "join",
    "store",
    "subgroups",
    "tcp",
    "transfer",
]
