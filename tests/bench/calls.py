"""The host's time for one NCCL collective, for the cases of the benchmark and for the GPU suite.

Each system has two ranks, since NCCL takes a short cut for one. A rank is a process that answers two commands
with a number each:

    enqueue   Makes CALLS allreduces of 1 KiB in a row, and gives the microseconds for each.
    finish    Waits for the device, commits if it is under regroup, and gives the result: the higher rank.

Rank 0 enqueues while rank 1 sleeps, so its kernels wait, and neither they nor another rank take its cores. A
sample is the median of BURSTS such figures of rank 0. The systems take turns."""

import statistics
import subprocess
from functools import partial
from pathlib import Path

from bench.row import Row
from bench.trials import in_turn
from gpu.torch_job import loader_environment
from harness import transports
from harness.lab import open_lab
from harness.processes import BIN, BUILD

SIZE, CALLS, BURSTS = 2, 50, 9
TARGET_RATIO = 1.2
TITLE = "The host's time for an NCCL allreduce"
TORCH_MEMBER = Path(__file__).parent / "torch_members/calls.py"


def obstacle():
    if not (BIN / "bench_nccl_calls").exists() or not (transports.GPUS or transports.HOSTCUDA.exists()):
        return "needs the CUDA toolkit and NCCL, and a GPU or x86-64"
    return ""


def transport():
    return "p2p" if transports.can_run("p2p", SIZE) else "socket"


def start_ranks(lab, daemon, system, program, env):
    folder = lab.folder / system
    folder.mkdir()
    job = {"REGROUP_SOCKET": daemon.socket, "REGROUP_NAME": system, "REGROUP_SIZE": SIZE}
    ranks = []
    for rank in range(SIZE):
        own = transports.environment(transport(), rank, folder) | job | env
        own |= {"REGROUP_MEMBER": rank, "NCCL_DEBUG": "WARN"}
        ranks.append(lab.spawn([*program, system, folder, rank, CALLS], **own))
    return ranks


def ask(ranks, command):
    for rank in ranks:
        rank.send(command)
    answers = [rank.line() for rank in ranks]
    assert None not in answers, "".join(rank.log() for rank in ranks)
    return [float(answer) for answer in answers]


def finish(ranks):
    results = ask(ranks, "finish")
    assert results == [SIZE - 1] * SIZE, f"the allreduce gave {results}"


def burst_us(ranks):
    (each_us,) = ask(ranks[:1], "enqueue")
    ask(ranks[1:], "enqueue")
    finish(ranks)
    return each_us


def sample_us(ranks, number):
    return statistics.median(burst_us(ranks) for _ in range(BURSTS))


def measure(program, systems, trials, env=None):
    """Gives each system's samples, under its name."""
    with open_lab() as lab:
        daemon = lab.daemon()
        measures = {}
        for system in systems:
            ranks = start_ranks(lab, daemon, system, program, env or {})
            ask(ranks, "enqueue")  # on both at once, since the first call connects them
            finish(ranks)
            measures[system] = partial(sample_us, ranks)
        return in_turn(measures, trials)


def row(title, ours, peer_title, peer, target_ratio=None):
    where = "on a GPU" if transports.GPUS else "under the CUDA double: host code alone, with no driver"
    note = f"Two ranks of NCCL over {transport()}, {where}."
    return Row("calls", f"{TITLE}, {title}", "us", ours, peer_title, peer, target_ratio, note=note)


def rows_from_c(trials):
    if reason := obstacle():
        yield Row("calls", f"{TITLE}, from C", "us", [], left_out=reason)
        return
    samples = measure([BIN / "bench_nccl_calls"], ["regroup", "blocking", "nonblocking"], trials)
    ours = partial(row, "from C", samples["regroup"])
    yield ours("a blocking communicator", samples["blocking"], TARGET_RATIO)
    yield ours("a non-blocking communicator", samples["nonblocking"])


def torch_obstacle(python):
    asks = [python, "-c", "import sys, torch; sys.exit(not torch.version.cuda)"]
    if not Path(python).exists() or subprocess.run(asks, capture_output=True).returncode != 0:
        return f"needs PyTorch's CUDA build in {python}"
    return ""


def rows_from_python(trials, python):
    if reason := obstacle() or torch_obstacle(python):
        yield Row("calls", f"{TITLE}, from Python", "us", [], left_out=reason)
        return
    env = loader_environment() | {"PYTHONPATH": BUILD / "python"}  # this process may have another PyTorch
    samples = measure([python, TORCH_MEMBER], ["regroup", "blocking", "nonblocking"], trials, env)
    ours = partial(row, "from Python", samples["regroup"])
    yield ours("ProcessGroupNCCL", samples["blocking"], TARGET_RATIO)
    yield ours("ProcessGroupNCCL, non-blocking", samples["nonblocking"])
