"""Scripts under the real torchrun."""

import re
import sys

import pytest
from harness.machine import machine_fixture  # noqa: F401
from harness.processes import ROOT, wait_until

NOTICE = "under torchrun this job cannot survive the loss of a process or a node"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]

# In the first start rank 1 dies after a step, while rank 0 rests.
DIES_ONCE = """
import array, os, signal, time, regroup
is_first = not os.path.exists("died")
with regroup.join() as group:
    total = array.array("i", [1])
    group.run(lambda view: regroup.tcp.allreduce(view, total))
    if is_first:
        if group.view.rank == 1:
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)
os.write(1, f"rank {os.environ['RANK']} counted {total[0]}\\n".encode())
"""


@pytest.fixture
def torchrun(lab, machine):
    (lab.folder / "dies_once.py").write_text(DIES_ONCE)
    return lambda *words, **env: machine.spawn(*TORCHRUN, *words, OMP_NUM_THREADS=1, **env)


def finish(*agents):
    lines = [line for agent in agents for line in iter(agent.line, None)]
    assert [agent.wait() for agent in agents] == [0] * len(agents)
    return sorted(lines)


def test_one_node_needs_no_daemon_and_forms_a_group_again_after_a_restart(machine, torchrun):
    agent = torchrun("--nproc-per-node=2", "--max-restarts=1", "dies_once.py")
    assert finish(agent) == ["rank 0 counted 2", "rank 1 counted 2"]
    assert agent.log().count(NOTICE) == 1
    wait_until(lambda: machine.leftovers() == [], "nothing is left")


def test_two_nodes_whose_counts_of_restarts_differ_form_a_group_again(machine, torchrun):
    daemon = machine.start_default_daemon()
    meeting = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--max-restarts=1"]
    agents = [torchrun(*meeting, "dies_once.py") for _ in range(2)]
    assert finish(*agents) == ["rank 0 counted 2", "rank 1 counted 2"]
    names = re.findall(r"formed group=(\S+)", daemon.log())
    assert len(set(names)) == 2, daemon.log()


def test_the_example_trains_on_a_running_daemon(machine, torchrun):
    daemon = machine.start_default_daemon()
    agent = torchrun("--nproc-per-node=2", "--master-port=29500", ROOT / "examples/train_torch.py")
    assert "".join(finish(agent)).count("with 2 members") == 10
    assert agent.log().count(NOTICE) == 1
    assert "formed" in daemon.log()


def test_several_nodes_without_daemons_are_told_what_to_do(machine):
    variables = {"TORCHELASTIC_RUN_ID": "job", "RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}
    worker = machine.spawn(sys.executable, "-c", "import regroup; regroup.join()", **variables)
    assert worker.wait() == 1
    assert re.search("Unavailable: .* several nodes needs a running cluster.* 'regroup run'", worker.log())
