"""Starts the jobs whose healthy steps are compared, and has them take turns. The GPU suite uses it too."""

import contextlib
import sys
import tempfile
from pathlib import Path

from bench import isolation, turns
from bench.trials import keep_log
from harness.processes import BIN, BUILD, ROOT, clean_environment

SECONDS_MAX = 600
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": 1,
    "PYTHONPATH": f"{BUILD / 'python'}:{ROOT / 'tests'}",
}


def commands_of(system, size, arguments, module=None):
    """Those that make one job. `arguments` are the member's, after its system."""
    module = module or f"bench.torch_members.{'bare_copy' if system == 'bare' else 'healthy_steps'}"
    member = [sys.executable, "-m", module, system, *arguments]
    if system.startswith(("batches", "steps")):
        return [[BIN / "regroup", "run", "--private", "-n", size, "--max-restarts", 0, "--", *member]]
    places = [[f"RANK={rank}", f"LOCAL_RANK={rank}", f"WORLD_SIZE={size}"] for rank in range(size)]
    return [["env", *place, *member] for place in places]


def steps_on_gloo(systems, size, shape, turn_count, timed_steps):
    """Gives for each system the mean step of each turn, in milliseconds."""
    with tempfile.TemporaryDirectory(prefix="regroup-bench-") as folder, contextlib.ExitStack() as stack:
        jobs, commands = [], []
        for system in systems:
            jobs.append(stack.enter_context(turns.Job(Path(folder, system), size, timed_steps)))
            commands += commands_of(system, size, ["gloo", shape, jobs[-1].path, turn_count, timed_steps])
        log_path = Path(folder, "log")
        log = stack.enter_context(log_path.open("w"))
        env = clean_environment(TMPDIR=folder, **ENVIRONMENT)
        stack.enter_context(isolation.isolated(commands, [], env, log, SECONDS_MAX))
        try:
            return turns.take_turns(jobs, turn_count)
        except OSError:
            keep_log(log_path, f"{systems[0]}-{shape}", "a job failed")
            raise
