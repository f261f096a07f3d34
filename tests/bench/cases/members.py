"""A SIGKILL among 1,000 real member processes, beside the same among 100.

The method is that of kill.py: all loop on a voted allreduce on the TCP backend, and the time ends when the
slowest survivor has committed a correct sum. All are on one daemon and share this machine's cores. So equal
work for each member gives a ratio of 10, or more where 1,000 processes no longer fit the caches."""

from functools import partial

from bench import machine, systems
from bench.row import Row
from bench.trials import System, in_turn, run_trial
from harness.processes import BIN

FEW, MANY = 100, 1000
TITLE = f"SIGKILL, TCP backend, {MANY:,} members on one daemon"
NEEDED_MIB = 2048
SECONDS_MAX = 60


def system(size):
    """One shell starts them all, since a command for each would not fit into a command line."""

    def commands(folder, victim):
        member = systems.as_member(folder, 0, size, [])
        program = [BIN / "bench_regroup", folder, *systems.fault()(victim)]
        loop = f'for ((id = 0; id < {size}; id++)); do REGROUP_MEMBER=$id "$@" & done; wait'
        return [[*member, "bash", "-c", loop, "bash", *program]]

    return System(f"members-{size}", "", commands, size - 1, systems.one_daemon, SECONDS_MAX)


def rows(trials):
    if machine.available_mib() < NEEDED_MIB:
        yield Row("members", TITLE, "ms", [], left_out="too little memory is free")
        return
    measures = {size: partial(run_trial, system(size), members=size) for size in (FEW, MANY)}
    samples = in_turn(measures, trials)
    yield Row("members", TITLE, "ms", samples[MANY], f"{FEW} members", samples[FEW], 15)
