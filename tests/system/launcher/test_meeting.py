"""Nodes that find each other through one address, on hosts that are network namespaces."""

import os
import signal
import sys

import pytest
from harness.cluster import PATIENT, Cluster
from harness.launch_lines import PRINT_VARIABLES, Launch, in_namespace, on_node, parse_variables, pick
from harness.processes import wait_until
from harness.runs import MEMBER
from harness.sites import CALM, GPUS, HASTY, Site, await_joined

CALM_WORDS = " ".join(CALM)
SCRIPT = """
import os, sys
print(*(os.environ[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")), *sys.argv[1:])
"""
C10D = "--nproc-per-node=2 --max-restarts=3 --rdzv-id=4711 --rdzv-backend=c10d --rdzv-endpoint=gpu01"
STATIC = "--nproc_per_node=2 --nnodes=2 --node_rank={node} --master_addr=192.0.2.1 --master_port=1234"
PREFIXED = "--nnodes 2 --nproc-per-node 8 --tee 3 --log-line-prefix-template '${{hostname}}:${{rank}}: '"


def slurm_task(node, nodes):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": f"gpu[01-0{nodes}]"}
    return {**step, "SLURM_STEP_NUM_TASKS": nodes, "SLURM_PROCID": node, "SLURM_NODEID": node}


@pytest.mark.parametrize(
    "line, nodes, each",
    [
        ("--standalone --nnodes=1 --nproc-per-node=2", 1, 2),
        ("--rdzv-backend=c10d --rdzv-endpoint=localhost:0 --nnodes=1 --nproc-per-node=2", 1, 2),
        ("--rdzv-backend=c10d --rdzv-endpoint=localhost:29401 --nnodes=1 --nproc-per-node=2", 1, 2),
        ("--numa-binding=node --nproc-per-node=8", 1, 8),
        (f"--nnodes=2 {C10D}:29400", 2, 2),
        (f"--nnodes=1:4 {C10D}", 4, 2),
        (STATIC, 2, 2),
        (PREFIXED, 2, 8),  # which names no address, and so needs srun
    ],
    ids=["standalone", "free port", "own port", "numa", "fixed", "elastic", "static", "prefixed"],
)
def test_the_lines_of_torchruns_documentation(lab, line, nodes, each):
    site = Site(lab, nodes)
    (lab.folder / "train.py").write_text(SCRIPT)
    tasks = []
    for node in range(nodes):
        env = {"PYTHON_EXEC": sys.executable, **(slurm_task(node, nodes) if line == PREFIXED else {})}
        words = f"{line.format(node=node)} train.py --nnodes 9"
        tasks.append(on_node(site, node, words, name=GPUS[node], **env))
    size = nodes * each
    printed = [text for task in tasks for text in task.end()]
    assert printed == [f"{rank} {size} {rank % each} --nnodes 9" for rank in range(size)]


def test_a_first_node_that_comes_back_does_not_start_alone_however_short_the_last_call(lab):
    """The job goes on without its only voter, as one with shared daemons can too."""
    site = Site(lab, 2)
    line = "--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint gpu01"
    program = ["sh", "-c", "echo running; exec sleep 999"]
    first, second = (on_node(site, node, line, *program, name=GPUS[node]) for node in range(2))
    second.expect(text="running")
    site.power_off(0, first)
    site.network.heal()
    again = on_node(site, 0, f"{line} --rdzv-conf last_call_timeout=0", "echo", "twice", name="gpu01")
    again.await_log("it still runs on gpu02")
    again.signal(signal.SIGINT)
    again.refusal(128 + signal.SIGINT)


def test_a_program_that_never_joins_starts_again_without_the_node_at_which_it_met(lab):
    site = Site(lab, 3)
    line = f"--nnodes 2:3 --max-restarts 1 --rdzv-backend c10d --rdzv-endpoint gpu01 {' '.join(HASTY)}"
    script = """echo $TORCHELASTIC_RESTART_COUNT: $RANK of $WORLD_SIZE at $MASTER_ADDR
        [ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 999"""
    tasks = [on_node(site, node, line, "sh", "-c", script, name=GPUS[node]) for node in range(3)]
    for rank, task in enumerate(tasks):
        task.expect(text=f"0: {rank} of 3 at 192.0.2.1")
    site.power_off(0, tasks[0])
    os.kill(tasks[1].member_pid(1), signal.SIGKILL)  # as its collective would fail
    for rank, task in enumerate(tasks[1:]):
        assert f"1: {rank} of 2 at 192.0.2.2" in task.end()


def test_tasks_share_machines_whose_names_are_the_same_and_do_not_resolve(lab):
    """The first machine's tasks meet over loopback, and must still be reached from the second."""
    site = Site(lab, 2)
    program = ["sh", "-c", f"{PRINT_VARIABLES[-1]}; exec {MEMBER}"]
    tasks = []
    for rank, (node, address) in enumerate([(0, "localhost"), (1, "gpu01"), (0, "box"), (1, "192.0.2.1")]):
        env = {"PET_NNODES": 4, "PET_NODE_RANK": rank, "PET_MASTER_ADDR": address}
        stale = {"RANK": rank, "WORLD_SIZE": 32, "REGROUP_KEY": "5a" * 32}
        tasks.append(on_node(site, node, "", *program, name="box", **env, **stale))
    await_joined(tasks)
    tasks[0].signal(signal.SIGUSR1)
    members = [parse_variables(task.end()[0]) for task in tasks]
    names = [
        "RANK",
        "WORLD_SIZE",
        "LOCAL_RANK",
        "LOCAL_WORLD_SIZE",
        "GROUP_RANK",
        "MASTER_ADDR",
        "REGROUP_KEY",
    ]
    assert pick(members, *names) == [f"{rank} 4 0 1 {rank} 192.0.2.1 unset" for rank in range(4)]
    assert len(set(pick(members, "MASTER_PORT", "REGROUP_NAME"))) == 1


def test_under_srun_the_ranks_are_slurms_whichever_node_has_the_address(lab):
    site = Site(lab, 3)
    line = "--nnodes 3 --nproc_per_node 1 --rdzv_id 9 --rdzv_backend c10d --rdzv_endpoint 192.0.2.2:29500"
    tasks = [on_node(site, node, line, *PRINT_VARIABLES, **slurm_task(node, 3)) for node in range(3)]
    members = [variables for task in tasks for variables in task.variables()]
    assert pick(members, "RANK", "MASTER_ADDR") == [f"{rank} 192.0.2.1" for rank in range(3)]


def test_a_meeting_over_ipv6_and_an_address_of_the_users_choice(lab):
    site = Site(lab, 2)
    for number, host in enumerate(site.hosts, 1):
        if not os.path.exists(f"/proc/{host.pid}/net/if_inet6"):
            pytest.skip("needs IPv6")
        host.ip(f"address add 2001:db8::{number}/64 dev eth0 nodad")
    line = "--nnodes 2 --rdzv-endpoint [2001:db8::1]:7000"
    for extra, address in [("", "2001:db8::1"), ("--local-addr 192.0.2.1", "192.0.2.1")]:
        tasks = [
            on_node(site, 0, f"{line} {extra}", *PRINT_VARIABLES),
            on_node(site, 1, line, *PRINT_VARIABLES),
        ]
        assert [pick(task.variables(), "MASTER_ADDR") for task in tasks] == [[address]] * 2


@pytest.mark.parametrize("are_joined", [True, False])
def test_the_default_daemons_serve_the_job_only_if_they_are_one_cluster(lab, are_joined):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    site = Site(lab, 2, cluster.network)
    as_default = 'mount -t tmpfs run /run && mkdir /run/regroup && ln -s "$0" /run/regroup/regroup.sock'
    tasks = []
    for node in range(2):
        socket = cluster.nodes[node].socket if are_joined else lab.daemon().socket
        wrapper = [*in_namespace(site, node, f"n{node}"), "sh", "-c", f'{as_default} && exec "$@"', socket]
        tasks.append(Launch(lab, "--nnodes 2 --rdzv-endpoint gpu01", MEMBER, wrapper=wrapper, daemon=()))
    await_joined(tasks)
    assert [task.expect(type="job")["private"] for task in tasks] == [not are_joined] * 2
    tasks[0].signal(signal.SIGUSR1)
    assert [task.end() for task in tasks] == [["joined"]] * 2


def test_a_node_that_differs_is_told_how_and_the_meeting_goes_on(lab):
    site = Site(lab, 2)
    line = "--nnodes 2 --rdzv-endpoint gpu01 --rdzv-id a"
    host = on_node(site, 0, line, "true")
    for change, env, reason in [
        (
            "",
            {"HOME": lab.folder},
            f"its secret, from {lab.folder}/.regroup/key, is not that of the meeting's",
        ),
        ("--rdzv-id b", {}, "it has --rdzv-id b, and the meeting's host has --rdzv-id a"),
        ("--nnodes 1:2", {}, "it has --nnodes 1:2, and the meeting's host has --nnodes 2"),
        (
            "--nproc-per-node 2",
            {},
            "it has --nproc-per-node 2, and the meeting's host has --nproc-per-node 1",
        ),
        ("--spares 1", {}, "it has --spares 1, and the meeting's host has no --spares"),
    ]:
        guest = on_node(site, 1, f"{line} {change}", "true", **env)
        assert f"this node has no place at gpu01:29400: {reason}" in guest.refusal(3)
        host.await_log(f"turned away the node at 192.0.2.2: {reason if change else 'its secret is not'}")
    assert on_node(site, 1, line, "true").end() == host.end() == []


def test_each_side_says_what_it_has_waited_for(lab):
    site = Site(lab, 2)
    line = "--nnodes 4 --master-addr gpu01 --node-rank"

    def complaint(node, words):
        return on_node(site, node, words, "true", name=GPUS[node]).refusal(3)

    absent = "waited 50ms in vain at gpu01:29500: no task of the job answers there (Connection refused)"
    assert absent in complaint(1, f"{line} 1 --start-timeout 50ms")
    assert "but not --node-rank 1-3" in complaint(0, f"{line} 0 --rdzv-conf timeout=0")
    host = on_node(site, 0, f"{line} 0", "true", name="gpu01")
    host.await_log("waiting at gpu01:29500: 1 of 4 nodes has come (gpu01), but not --node-rank 1-3")
    assert "it has --node-rank 0, and so has the meeting's host" in complaint(0, f"{line} 0")
    guest = on_node(site, 1, f"{line} 2", "true", name="gpu02")
    host.await_log("2 of 4 nodes have come (gpu01, gpu02), but not --node-rank 1,3")
    for task, number in [(guest, signal.SIGINT), (host, signal.SIGTERM)]:
        task.signal(number)
        task.refusal(128 + number)


def test_any_task_may_die_and_come_again_before_the_start(lab):
    site = Site(lab, 3)

    def start(node):
        line = f"--nnodes 3 --master-addr gpu01 --node-rank {node}"
        return on_node(site, node, line, *PRINT_VARIABLES)

    host, guest = start(0), start(1)
    host.await_log("2 of 3")
    host.kill()
    host = start(0)
    host.await_log("2 of 3")
    guest.freeze()  # so that its connection stays, as that of a dead machine does
    successor = start(1)
    host.await_log("has come later with the same --node-rank 1")
    guest.thaw()
    assert "has come later" in guest.refusal(3)
    assert [pick(task.variables(), "RANK") for task in (host, successor, start(2))] == [["0"], ["1"], ["2"]]


def test_the_job_does_not_start_with_a_task_that_has_not_answered(lab):
    site = Site(lab, 3)
    line = "--nnodes 3 --rdzv-endpoint gpu01"
    host, frozen = (on_node(site, node, line, "true") for node in range(2))
    host.await_log("2 of 3")
    frozen.freeze()
    third = on_node(site, 2, line, "true")
    host.await_log("and some do not answer")
    frozen.kill()
    assert [task.end() for task in (host, third, on_node(site, 1, line, "true"))] == [[]] * 3


def test_the_last_call_starts_a_smaller_job_and_a_late_node_waits_only_for_the_next(lab):
    site = Site(lab, 3)
    line = (
        f"--nnodes 2:3 --nproc-per-node 2 --rdzv-endpoint gpu01 --rdzv-conf last_call_timeout=0 {CALM_WORDS}"
    )
    program = ["sh", "-c", f"echo $WORLD_SIZE $REGROUP_MIN_SIZE; exec {MEMBER}"]
    tasks = [on_node(site, node, line, *program) for node in range(2)]
    await_joined(tasks, 2)
    for node, change, reason in [
        (2, "", "the job has started already"),
        (0, "", "the job has started already"),
        (2, "--rdzv-id b", "another job runs there"),
    ]:
        late = on_node(site, node, f"{line} {change} --start-timeout 0s", *program)
        assert f"this node has no place at gpu01:29400: {reason}" in late.refusal(3)

    early = on_node(site, 2, line, "echo", "next")
    early.await_log("the job has started already")
    tasks[0].signal(signal.SIGUSR1)
    assert [task.end() for task in tasks] == [["4 4", "joined"] * 2] * 2
    assert on_node(site, 0, line, "echo", "next").end() == early.end() == ["next"] * 2


def test_a_task_that_was_late_does_not_do_the_job_again_alone(lab):
    site = Site(lab, 1)
    line = "--nnodes 1:2 --rdzv-endpoint localhost --rdzv-conf last_call_timeout=0"
    first = on_node(site, 0, line, MEMBER)
    await_joined([first])
    late = on_node(site, 0, line, MEMBER)
    late.await_log("the job has started already")
    first.signal(signal.SIGUSR1)
    first.end()
    late.await_log("1 of 2 nodes has come")
    assert "which is enough" not in late.log()
    late.signal(signal.SIGINT)
    late.refusal(128 + signal.SIGINT)


STRAY_CLIENTS = """
import socket, sys
held = [socket.create_connection(("192.0.2.1", 29400)) for _ in range(300)]
print("oldest ended:", held[0].recv(1) == b"", flush=True)
held[-1].sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
while held[-1].recv(100):
    pass
print("request ended", flush=True)
sys.stdin.read()
"""


def test_connections_that_are_no_tasks_are_bounded_and_keep_no_task_out(lab):
    site = Site(lab, 2)
    line = "--nnodes 2 --rdzv-endpoint gpu01"
    host = on_node(site, 0, line, "true")
    wait_until(lambda: ":29400" in site.hosts[0].run("ss", "-ltn"), "the host listens")
    strays = lab.spawn(
        ["nsenter", "--net", "--target", site.hosts[1].pid, sys.executable, "-c", STRAY_CLIENTS]
    )
    assert (strays.line(), strays.line()) == ("oldest ended: True", "request ended")
    assert 200 < len(os.listdir(f"/proc/{host.pid}/fd")) < 280
    assert on_node(site, 1, line, "true").end() == host.end() == []


OTHER_SERVER = """
import socket
server = socket.create_server(("", 29400))
print("ready", flush=True)
while True:
    server.accept()[0].close()
"""


def test_a_port_that_another_program_has_is_named(lab):
    site = Site(lab, 2)
    server = lab.spawn(
        ["nsenter", "--net", "--target", site.hosts[0].pid, sys.executable, "-c", OTHER_SERVER]
    )
    assert server.line() == "ready"
    line = "--nnodes 2 --rdzv-endpoint gpu01 --start-timeout 0s"
    assert "another program has that port" in on_node(site, 0, line, "true").refusal(3)
    assert "what listens there is not 'regroup run'" in on_node(site, 1, line, "true").refusal(3)
