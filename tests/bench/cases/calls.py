"""The host's time for one NCCL collective through REGROUP_NCCL, beside NCCL alone.

The peer of the target is a blocking communicator. The other is a non-blocking one, as regroup's are, which is
polled until the call's kernel is on the stream. bench/calls.py has the method."""

from bench import calls


def rows(trials):
    yield from calls.rows_from_c(trials)
