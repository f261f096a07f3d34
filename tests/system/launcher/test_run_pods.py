"""regroup run with the names and variables of a pod. `deploy/bootstrap kubernetes` has real ones."""

import os
import signal

import pytest
from harness.launch_lines import PRINT_VARIABLES, on_node, pick
from harness.processes import BIN
from harness.runs import MEMBER, shell
from harness.sites import CALM, HASTY, Site, await_first_step, await_joined

STOPPED = 128 + signal.SIGTERM


class Pods(Site):
    def __init__(self, lab, names, subdomain="train"):
        super().__init__(lab, len(names))
        self.names = names
        lines = ""
        for host, name in zip(self.hosts, names, strict=True):
            full = f"{name}.{subdomain}.default.svc.cluster.local {name}.{subdomain}" if subdomain else ""
            lines += f"{host.address} {full} {name}\n"
        for host in self.hosts:
            (lab.folder / f"hosts.{host.port}").write_text(lines)

    def move(self, node, address):
        """The other pods go on finding its name at the old address, as in a cache."""
        host = self.hosts[node]
        host.ip("address flush dev eth0", f"address add {address}/24 dev eth0")
        names = self.lab.folder / f"hosts.{host.port}"
        names.write_text(names.read_text().replace(f"{host.address} ", f"{address} "))

    def run(self, node, line, *program, **env):
        return on_node(self, node, line, *program, name=self.names[node], KUBERNETES_SERVICE_HOST="x", **env)


def indexed(node):
    return {"JOB_COMPLETION_INDEX": node, "PET_NNODES": 2}


def trainer(node):
    return {**indexed(node), "PET_NODE_RANK": node, "PET_MASTER_ADDR": "train-node-0-0.train"}


def pytorchjob(node):
    master = {"MASTER_ADDR": "train-master-0", "PET_MASTER_ADDR": "train-master-0", "PET_MASTER_PORT": 23456}
    return {"PET_NNODES": 2, "PET_NODE_RANK": node, "RANK": node, "WORLD_SIZE": 4, **master}


@pytest.mark.parametrize(
    ("names", "subdomain", "variables"),
    [
        (["job-0", "job-1"], "train", indexed),
        (["train-workers-1-0", "train-workers-1-1"], "train", indexed),
        (["train-node-0-0", "train-node-0-1"], "train", trainer),
        (["train-master-0", "train-worker-0"], None, pytorchjob),
    ],
    ids=["indexed", "jobset", "trainer", "pytorchjob"],
)
def test_pods_meet_with_no_address_given_and_are_known_by_name(lab, names, subdomain, variables):
    pods = Pods(lab, names, subdomain)
    tasks = [
        pods.run(node, CALM, *PRINT_VARIABLES, PET_NPROC_PER_NODE=2, **variables(node)) for node in (0, 1)
    ]
    first = f"{names[0]}.{subdomain}" if subdomain else names[0]
    members = [member for task in tasks for member in task.variables()]
    assert pick(members, "RANK", "WORLD_SIZE", "MASTER_ADDR") == [f"{rank} 4 {first}" for rank in range(4)]


@pytest.mark.parametrize(
    ("name", "subdomain", "index", "cause"),
    [
        ("job-2", "train", 2, "give --nnodes the Job's completions"),
        ("job-1", "train", "one", "JOB_COMPLETION_INDEX is 'one'"),
        ("gpu11", "train", 1, "as with hostNetwork"),
        ("job-1", None, 1, "has no subdomain"),
    ],
)
def test_a_pod_that_cannot_find_the_others_says_why(lab, name, subdomain, index, cause):
    assert cause in Pods(lab, [name], subdomain).run(0, "", "true", **indexed(index)).refusal(2)


def test_without_nnodes_each_pod_is_a_job_of_its_own(lab):
    task = Pods(lab, ["job-1"]).run(0, "-n 1", "sh", "-c", "echo $WORLD_SIZE", JOB_COMPLETION_INDEX=1)
    assert task.end() == ["1"]


def start_job(lab, size, line, *program, **env):
    pods = Pods(lab, [f"job-{node}" for node in range(size)])

    def start(node):
        words = f"--nnodes {size} {line} {' '.join(HASTY if size > 2 else CALM)}"
        return pods.run(node, words, *program, JOB_COMPLETION_INDEX=node, **env)

    return pods, start, [start(node) for node in range(size)]


def test_evicted_pods_drain_and_a_group_that_cannot_shrink_waits_for_their_replacements(lab):
    steps = 300
    program = [BIN / "cli_resumer", steps, "[ -e finish ] || sleep 0.3"]
    pods, start, tasks = start_job(lab, 3, "--min-size 3", *program)
    await_joined(tasks)
    await_first_step(tasks[0])
    for node in (1, 2):  # the second needs the first one's replacement as a voter
        tasks[node].signal(signal.SIGTERM)
        tasks[node].end(STOPPED)
        tasks[0].expect(kind="removed", rule="drained", member=node)
        pods.move(node, f"192.0.2.7{node}")
        tasks[node] = start(node)
        epoch = tasks[node].expect(kind="joined", member=2 + node)["epoch"]
        tasks[node].expect(kind="recovered", epoch=epoch)
    (lab.folder / "finish").touch()
    for task in tasks:
        assert task.end()[-1] == f"the sum is {sum(range(steps))}"
        assert not task.seen(kind="excluded") and not task.seen(type="restart")


@pytest.mark.parametrize(("signalled", "cause"), [((0, 1), "most of the job's pods"), ((0,), "no quorum")])
def test_members_get_a_sigterm_that_the_job_cannot_outlive(lab, signalled, cause):
    program = shell('trap "echo saved; exit" TERM; "$member" & while :; do sleep 9 & wait $!; done')
    *_, tasks = start_job(lab, 2, "--min-size 1 --grace 3s", *program)
    await_joined(tasks)
    for node in signalled:
        tasks[node].signal(signal.SIGTERM)
    for node in signalled:
        tasks[node].expect(text="saved")
        assert not tasks[node].seen(kind="removed")
    assert any(cause in notice["text"] for node in signalled for notice in tasks[node].seen(type="notice"))


def test_a_step_that_outlasts_the_grace_costs_only_the_evicted_pod(lab):
    *_, tasks = start_job(lab, 2, "--min-size 1 --grace 2s", MEMBER)
    await_joined(tasks)
    member = tasks[1].member_pid(1)
    os.kill(member, signal.SIGSTOP)
    tasks[1].signal(signal.SIGTERM)
    tasks[1].end(STOPPED)
    assert tasks[1].seen(text="the time to leave is over: killing 1 member")
    tasks[0].expect(kind="recovered", size=1)


def test_an_eviction_lets_the_last_work_finish(lab):
    program = shell('"$member"; echo saving; until [ -e saved ]; do sleep 0.02; done')
    *_, tasks = start_job(lab, 2, "", *program)
    await_joined(tasks)
    os.kill(tasks[0].processes("cli_member")[0], signal.SIGUSR1)
    tasks[1].expect(text="saving")
    tasks[1].signal(signal.SIGTERM)
    tasks[1].expect(len(tasks[1].seen(type="notice")) + 1, type="notice")
    (lab.folder / "saved").touch()
    for task in tasks:
        task.end()


@pytest.mark.parametrize(
    ("program", "sign"), [([MEMBER], "joined"), (shell("echo up; exec sleep 999"), "up")]
)
def test_a_job_that_an_eviction_ends_is_stopped_and_not_failed(lab, program, sign):
    """The first takes no newcomers, and the second has no group."""
    *_, tasks = start_job(lab, 2, "--min-size 2", *program)
    for task in tasks:
        task.expect(text=sign)
    tasks[1].signal(signal.SIGTERM)
    for task in tasks:
        task.end(STOPPED)
    assert "after a pod was stopped" in tasks[0].expect(type="summary")["reason"]
