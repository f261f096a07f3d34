"""Programs that never import regroup, under 'regroup run' with torchrun's options, and under torchrun."""

import sys

from harness.launch_lines import PRINT_VARIABLES, Launch, in_namespace, on_node, parse_variables
from harness.processes import Process, clean_environment
from harness.sites import Site

STOCK = """
import os, sys, torch
import torch.distributed as dist

dist.init_process_group("gloo")
assert dist.is_torchelastic_launched()
total = torch.tensor(int(sys.argv[1]) + dist.get_rank())
dist.all_reduce(total)
print("sum", total.item())
dist.destroy_process_group()
"""


def sums(task):
    # The Gloo of PyTorch 2.10 prints a line as it connects.
    return [line for line in task.end() if "[Gloo]" not in line]


def test_two_stock_jobs_on_one_node_stay_apart(lab):
    (lab.folder / "train.py").write_text(STOCK)
    env = {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    jobs = [Launch(lab, f"--nproc-per-node 2 train.py {base}", **env) for base in (10, 20)]
    assert [sums(job) for job in jobs] == [["sum 21"] * 2, ["sum 41"] * 2]


def test_a_stock_job_on_two_nodes(lab):
    site = Site(lab, 2)
    (lab.folder / "train.py").write_text(STOCK)
    line = "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint gpu01 -m train 10"
    env = {"PYTHON_EXEC": sys.executable, "GLOO_SOCKET_IFNAME": "eth0"}
    tasks = [on_node(site, node, line, **env) for node in range(2)]
    assert [sums(task) for task in tasks] == [["sum 21"]] * 2


def test_members_have_the_variables_of_torchruns_workers(lab):
    site = Site(lab, 2)

    def line(node):
        words = f"--nnodes 2 --nproc-per-node 2 --node-rank {node} --master-addr 192.0.2.1 --rdzv-id 7"
        return [*words.split(), "--max-restarts", "3", *PRINT_VARIABLES]

    def torchrun(node):
        words = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--redirects=1",
            f"--log-dir={lab.folder}/{node}",
        ]
        command = [*in_namespace(site, node, f"gpu0{node + 1}"), *words, *line(node)]
        return lab.adopt(Process(command, lab.log_path("torchrun"), outside))

    outside = {"PATH": clean_environment()["PATH"], "LC_ALL": "C"}
    for agent in [torchrun(0), torchrun(1)]:
        assert agent.wait() == 0, agent.log()
    workers = [parse_variables(path.read_text()) for path in sorted(lab.folder.glob("[01]/**/stdout.log"))]
    tasks = [on_node(site, node, line(node)) for node in range(2)]
    members = [variables for task in tasks for variables in task.variables()]

    # These are of torchrun's agent: its store, its file for a traceback, and its signals.
    differing = {"MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE"}
    differing |= {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE"}
    of_the_shell = {"PWD", "SHLVL", "_", *outside}
    assert len(workers) == 4
    for worker, member in zip(workers, members, strict=True):
        expected = {name: worker[name] for name in worker.keys() - differing - of_the_shell}
        assert len(expected) >= 15
        assert {name: member.get(name) for name in expected} == expected
