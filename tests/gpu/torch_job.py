"""Starts and watches the members of test_torch_nccl.py. Most are forked from a process that has imported
PyTorch, which saves each several seconds."""

import functools
import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

from harness import transports
from harness.processes import BUILD, PATIENCE, clean_environment, wait_until

HERE = Path(__file__).parent
FORKS = multiprocessing.get_context("forkserver")


@functools.cache
def _driver_folder():
    return tempfile.TemporaryDirectory(prefix="regroup-test-")


@functools.cache
def _bundled_libraries_but_cuda():
    """regroup needs the others, which the GPU machine may lack."""
    folder = Path(_driver_folder().name) / "lib"
    folder.mkdir()
    for library in (BUILD / "lib").iterdir():
        if not library.name.startswith("libcudart"):
            (folder / library.name).symlink_to(library)
    return str(folder)


def loader_environment():
    """What must be set before the interpreter starts."""
    env = {"PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, sys.path)])}
    # The bundle's CUDA runtime must not take the place of PyTorch's own. Its NCCL does, if it has one.
    folders = [
        _bundled_libraries_but_cuda() if Path(folder).resolve() == BUILD / "lib" else folder
        for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":")
        if folder
    ]
    nccl = os.environ.get("REGROUP_TEST_NCCL_LIBRARY", "")
    if transports.GPUS:
        return {**env, "LD_LIBRARY_PATH": ":".join(folders), "LD_PRELOAD": nccl}
    driver = Path(_driver_folder().name) / "libcuda.so.1"  # which PyTorch opens by that name
    if not driver.exists():
        driver.symlink_to(transports.HOSTCUDA)
    return {
        **env,
        "LD_PRELOAD": f"{transports.HOSTCUDA} {nccl}",
        "LD_LIBRARY_PATH": ":".join([str(driver.parent), *folders]),
        "PYTHONWARNINGS": "ignore::UserWarning:torch.cuda",  # the double has no compute capability
    }


def on_nccl(folder):
    """The environment in which the members of bench/torch_jobs.py train on a GPU."""
    return {**transports.environment("socket", 0, folder), **loader_environment(), "BENCH_BACKEND": "nccl"}


def _member_main(env, log, scenario, options, whole_interpreter):
    os.environ.clear()
    os.environ.update(env)
    with open(log, "a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    if whole_interpreter:
        os.execv(sys.executable, [sys.executable, HERE / "torch_member.py", scenario, json.dumps(options)])
    import torch_member

    torch_member.main(scenario, options)


class Member:
    def __init__(self, lab, env, scenario, whole_interpreter=False, **options):
        """A forked member skips the interpreter's exit."""
        self.folder = lab.folder
        self.log_path = lab.log_path("member")
        self.log_path.touch()
        self.history_path = self.log_path.with_suffix(".history")
        self.history_path.touch()
        env = clean_environment(**{**env, **loader_environment()})
        options["history"] = str(self.history_path)
        self.process = FORKS.Process(
            target=_member_main, args=(env, self.log_path, scenario, options, whole_interpreter)
        )
        FORKS.set_forkserver_preload(["torch_member"])
        with mock.patch.dict(os.environ, loader_environment()):
            self.process.start()
        self.pid = self.process.pid
        lab.adopt(self)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def history(self, having):
        """Gives the records that the member has written so far and that have this key."""
        lines = self.history_path.read_text().split("\n")[:-1]
        return [facts for facts in map(json.loads, lines) if having in facts]

    def nccl_log(self):
        path = self.folder / f"nccl.{self.pid}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def nccl_builds(self, stage="COMPLETE"):
        """The calls that made this member's communicators, as NCCL's own log tells."""
        lines = [line for line in self.nccl_log().splitlines() if f"Init {stage}" in line]
        return ["shrink" if "ncclCommShrink" in line else "init" for line in lines]

    def wait_for(self, condition, what):
        def holds():
            assert self.process.is_alive(), f"it ended with {self.process.exitcode}:\n{self.log()}"
            return condition()

        wait_until(holds, what)

    def wait_for_trap(self):
        self.wait_for(lambda: "\nState:\tT" in Path(f"/proc/{self.pid}/status").read_text(), "it is trapped")

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()

    def wait(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def close(self):
        self.kill()
        self.wait()


class Job:
    """The members of one group, each of which runs the function that `scenario` names."""

    def __init__(self, lab, daemon, transport, scenario, size=4, traps=None, env=None, **options):
        """traps gives single members the points in their script at which to freeze, by id."""
        transports.require(transport, size)
        self.lab, self.daemon, self.transport, self.scenario = lab, daemon, transport, scenario
        self.env = {
            "REGROUP_SOCKET": daemon.socket,
            "REGROUP_NAME": "job",
            "REGROUP_MIN_SIZE": 1,
            **(env or {}),
        }
        self.all, self.alive = [], []
        for member in range(size):
            founder = {"REGROUP_SIZE": size, "REGROUP_MEMBER": member}
            self.start(member, founder, traps=(traps or {}).get(member, []), **options)

    def __getitem__(self, member):
        return self.all[member]

    def start(self, device, env, **options):
        env = {**transports.environment(self.transport, device, self.lab.folder), **self.env, **env}
        member = Member(self.lab, env, self.scenario, **options)
        self.all.append(member)
        self.alive.append(member)
        return member

    def kill(self, member):
        self[member].kill()
        self.alive.remove(self[member])

    def wait_for_others(self, member, condition, what):
        for other in self.alive:
            if other is not self[member]:
                other.wait_for(lambda: condition(other), what)  # noqa: B023

    def finish(self):
        for member in self.alive:
            assert member.wait() == 0, member.log()

    def exclusions(self):
        return sorted((event["member"], event["rule"]) for event in self.daemon.events("excluded"))
