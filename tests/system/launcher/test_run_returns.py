"""regroup run on a node that comes back: it joins the running job, or finds that there is none."""

import os
import signal

import pytest
from harness.launch_lines import on_node
from harness.nodes import Nodes, either_daemon
from harness.processes import BIN, wait_until
from harness.resumers import SUM, kill_all, resumer, stop_at
from harness.runs import MEMBER, shell
from harness.sites import CALM, GPUS, HASTY, Site, await_first_step, await_joined

IS_SOAK = "REGROUP_TEST_SOAK" in os.environ  # as in `deploy/bootstrap soak returns`
STATELESS = {"REGROUP_STATELESS": 1}
ELASTIC = ["--min-size", 1]
BRIEF = ["--start-timeout", "1s"]


def reboot(site, node, task):
    site.power_off(node, task)
    site.network.heal()


def finish(tasks, code=0):
    tasks[0].signal(signal.SIGUSR1)
    return [task.summary(code) for task in tasks]


def test_a_job_finishes_rightly_while_each_node_in_turn_is_lost_and_comes_back(lab):
    size = 8 if IS_SOAK else 3
    steps = 400
    program = [BIN / "cli_resumer", steps, "[ -e finish ] || sleep 0.5"]
    site = Site(lab, size)

    def start(node):
        hosts = ["--hosts", f"node[0-{size - 1}]", "--node-rank", node]
        return site.start(node, size, program, *hosts, *HASTY, "--min-size", size - 1)

    tasks = [start(node) for node in range(size)]
    await_joined(tasks)
    for node in range(size):
        reboot(site, node, tasks[node])
        tasks[node] = start(node)
        epoch = tasks[node].expect(kind="joined", member=size + node)["epoch"]
        tasks[node].expect(kind="recovered", epoch=epoch, size=size)
    (lab.folder / "finish").touch()
    for node, task in enumerate(tasks):
        assert task.summary(0)["finished"] == [size + node]
        assert task.seen(text=f"the sum is {sum(range(steps))}") and not task.seen(type="restart")


@either_daemon
def test_a_task_that_has_come_back_takes_part_in_the_next_start(lab, kind):
    """The first return is to a start that does without the task, so the group grows back."""
    nodes = Nodes(lab, 2, kind, is_hasty=True)
    program = resumer(
        "[ $STEP -lt 25 ] || [ -e finish ] || until [ -e finish -o -e go-$STEP ]; do sleep 0.05; done"
    )

    def start(node):
        return nodes.start(node, 4, program, "--min-size", 2, CHECKPOINT="saved")

    first, second = start(0), start(1)
    wait_until(lambda: (lab.folder / "saved").exists(), "there is a checkpoint")
    nodes.site.power_off(1, second)
    first.expect(2, rule="node_lost")
    kill_all(first)
    assert first.expect(type="restart")["size"] == 2
    first.expect(2, kind="formed")

    nodes.site.network.heal()
    second = start(1)
    assert second.expect(type="return") == {"type": "return", "count": 1, "newcomers": 2}
    second.expect(2, text="joined")
    for step in range(25, 29):
        (lab.folder / f"go-{step}").touch()
    second.expect(type="admitted")
    kill_all(first, second)
    for task in (first, second):
        assert task.expect(type="restart", size=4)["count"] == 2
    (lab.folder / "finish").touch()
    assert [task.summary(0)["finished"] for task in (first, second)] == [[0, 1], [2, 3]]
    assert len(second.seen(text=SUM)) == 2


@pytest.mark.parametrize("kind", ["shared", "private"] if IS_SOAK else ["shared"])
def test_a_group_that_cannot_shrink_waits_for_a_node_that_reboots_at_once(lab, kind):
    nodes = Nodes(lab, 3, kind, is_hasty=True)
    lost = 0 if kind == "private" else 2
    tasks = nodes.start_all(3, [MEMBER], "--min-size", 3, **STATELESS)
    await_joined(tasks)
    await_first_step(tasks[0])
    reboot(nodes.site, lost, tasks[lost])
    tasks[lost] = nodes.start(lost, 3, [MEMBER], "--min-size", 3, **STATELESS)
    tasks[lost].expect(text="stepping")
    assert finish(tasks)[lost]["finished"] == [3] and not tasks[1].seen(type="restart")


def test_a_task_that_comes_back_to_a_failed_start_is_in_the_next(lab):
    nodes = Nodes(lab, 2, "shared")
    program = resumer(stop_at(25))
    tasks = nodes.start_all(2, program, CHECKPOINT="saved")
    tasks[1].expect(text="waiting at 25")
    tasks[1].kill()
    kill_all(tasks[0])
    tasks[0].expect(kind="failed")
    (lab.folder / "open-25").touch()
    tasks[1] = nodes.start(1, 2, program, CHECKPOINT="saved")
    assert tasks[1].expect(type="return")["newcomers"] == 0
    assert [task.summary(0)["finished"] for task in tasks] == [[0], [1]]
    assert tasks[1].seen(text="resumed at step 20")


def test_a_task_that_was_stopped_comes_back_and_its_failure_is_the_jobs(lab):
    site = Site(lab, 2)
    program = [MEMBER, '[ -z "$REGROUP_NEWCOMER" ]']  # whose final save fails

    def start(node):
        return site.start_on_hosts(node, 2, program, *CALM, *ELASTIC, "--grace", "1s", **STATELESS)

    tasks = [start(0), start(1)]
    await_joined(tasks)
    tasks[1].signal(signal.SIGTERM)
    tasks[1].summary(128 + signal.SIGTERM)
    tasks[1] = start(1)
    tasks[1].expect(text="stepping")
    assert "member 2 failed after the last step" in finish(tasks, 1)[0]["reason"]


def test_a_living_task_is_not_replaced_and_another_launch_is_no_return(lab):
    nodes = Nodes(lab, 2, "shared")
    tasks = nodes.start_all(2, [MEMBER], *ELASTIC, "--name", "job", **STATELESS)
    await_joined(tasks)

    def assert_refused(size):
        double = nodes.start(1, size, ["echo", "started"], *ELASTIC, "--name", "job")
        assert "the name job is already in use" in double.summary(1)["reason"]
        assert not double.seen(type="started")

    assert_refused(2)
    os.kill(tasks[1].member_pid(1), signal.SIGKILL)
    tasks[0].expect(kind="excluded")
    assert_refused(2)  # though it has no member left
    tasks.pop().kill()
    assert_refused(4)
    finish(tasks)


def test_a_living_task_keeps_its_private_daemons_port(lab):
    site = Site(lab, 2)
    tasks = [site.start_on_hosts(node, 2, [MEMBER], *CALM) for node in range(2)]
    await_joined(tasks)
    assert "if its port is taken" in site.start_on_hosts(1, 2, [MEMBER], *CALM).summary(3)["reason"]
    finish(tasks)


def test_a_task_that_was_only_frozen_gives_way(lab):
    nodes = Nodes(lab, 2, "shared")
    first, frozen = nodes.start_all(2, [MEMBER], *ELASTIC, **STATELESS)
    await_joined([first, frozen])
    supervisors = frozen.processes("regroup")
    for pid in supervisors:
        os.kill(pid, signal.SIGSTOP)
    os.kill(frozen.member_pid(1), signal.SIGKILL)
    second = nodes.start(1, 2, [MEMBER], *ELASTIC, **STATELESS)
    second.expect(text="stepping")
    for pid in supervisors:
        os.kill(pid, signal.SIGCONT)
    assert "has taken this task's place" in frozen.summary(3)["reason"]
    assert finish([first, second])[1]["finished"] == [2]


@either_daemon
def test_a_task_that_comes_after_the_end_starts_nothing(lab, kind):
    nodes = Nodes(lab, 2, kind, is_hasty=True)
    results = ["--result-dir", nodes.site.home]
    tasks = nodes.start_all(2, [MEMBER], *ELASTIC, *results)
    await_joined(tasks)
    reboot(nodes.site, 1, tasks.pop())
    tasks[0].expect(kind="excluded")
    finish(tasks)

    blind = nodes.start(1, 2, [MEMBER], *ELASTIC, *BRIEF)
    assert "there is no job" in blind.summary(3)["reason"]
    if kind == "shared":  # where a new launch on all nodes must be told from that
        tasks = nodes.start_all(2, [MEMBER], *ELASTIC)
        await_joined(tasks)
        tasks[1].kill()
        tasks[0].expect(kind="excluded")
        finish(tasks[:1])
    late = nodes.start(1, 2, [MEMBER], *ELASTIC, *BRIEF, *results)
    assert "the job has finished without this task" in late.summary(0)["reason"]
    assert not blind.seen(type="started") and not late.seen(type="started")
    # A task that has seen the end does not take old results for those of a new launch.
    if kind == "private":
        nodes.start(0, 2, [MEMBER], *ELASTIC, *BRIEF, *results).summary(3)


def test_a_task_that_comes_during_the_last_work_gets_the_jobs_outcome(lab):
    site = Site(lab, 2)
    program = shell('"$member"; echo saving; until [ -e saved ]; do sleep 0.02; done; exit 5')
    tasks = [site.start_on_hosts(node, 2, program, *HASTY, *ELASTIC) for node in range(2)]
    await_joined(tasks)
    reboot(site, 1, tasks[1])
    tasks[0].expect(kind="excluded")
    os.kill(tasks[0].processes("cli_member")[0], signal.SIGUSR1)
    tasks[0].expect(text="saving")
    late = site.start_on_hosts(1, 2, program, *HASTY, *ELASTIC)
    late.expect(text="the job was over before this task had come back to it")
    (lab.folder / "saved").touch()
    assert "member 0 exited with code 5" in late.summary(1)["reason"] and not late.seen(type="started")
    tasks[0].summary(1)


@pytest.mark.parametrize("restarts", [[], ["--max-restarts", 1]], ids=["outcomes", "verdict"])
def test_finished_tasks_wait_for_a_late_one_only_so_long(lab, restarts):
    site = Site(lab, 2)
    options = [*HASTY, *ELASTIC, *restarts, "--start-timeout", "3s", "--grace", "0s"]
    first, second = (site.start_on_hosts(node, 2, [MEMBER], *options) for node in range(2))
    await_joined([first, second])
    for pid in second.processes("regroup"):  # its daemon stays up
        os.kill(pid, signal.SIGSTOP)
    os.kill(second.member_pid(1), signal.SIGKILL)
    first.expect(kind="excluded")
    finish([first])


def test_the_only_voter_is_named_and_starts_nothing_when_it_comes_back(lab):
    site = Site(lab, 2)
    program = shell("echo running; exec sleep 999")
    tasks = [site.start_on_hosts(node, 2, program, *HASTY) for node in range(2)]
    for task in tasks:
        task.expect(text="running")
        (notice,) = task.seen(type="notice")
        assert "cannot survive the loss of gpu01, only that of gpu02" in notice["text"]
    reboot(site, 0, tasks[0])
    again = site.start_on_hosts(0, 2, program, *HASTY, "--start-timeout", "3s")
    assert "there is no job" in again.summary(3)["reason"] and not again.seen(type="started")


def test_a_program_that_never_joins_is_started_again_on_all_nodes_or_none(lab):
    site = Site(lab, 2)
    program = shell(
        "echo start $TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || sleep 999"
    )

    def start(node):
        return site.start_on_hosts(node, 2, program, *CALM, "--max-restarts", 1)

    first, second = start(0), start(1)
    second.expect(text="start 0")
    reboot(site, 1, second)
    second = start(1)
    for task in (first, second):
        task.summary(0)
    assert [each["text"] for each in second.seen(type="output")] == ["start 1"]


@pytest.mark.parametrize("backend", ["c10d", "static"] if IS_SOAK else ["c10d"])
def test_nodes_that_have_met_come_back_through_the_same_address(lab, backend):
    line = "--rdzv-endpoint gpu01 --rdzv-backend c10d"
    if backend == "static":
        line = "--master-addr gpu01 --node-rank {node}"
    site = Site(lab, 3)

    def start(node, name):
        words = f"--nnodes 2:3 {line.format(node=node)} {' '.join(HASTY)}"
        return on_node(site, node, words, MEMBER, name=name, **STATELESS)

    tasks = [start(node, GPUS[node]) for node in range(3)]
    await_joined(tasks)
    for member, node in enumerate([0, 2], 3):
        site.power_off(node, tasks[node])
        tasks[1].expect(kind="excluded", member=node)
        site.network.heal()
        if node == 2:  # as a pod, it has another address
            site.hosts[2].ip("address flush dev eth0", "address add 192.0.2.77/24 dev eth0")
        tasks[node] = start(node, GPUS[node] if "c10d" in line else "box")
        tasks[node].expect(text="stepping", member=member)
    tasks[1].signal(signal.SIGUSR1)
    for task in tasks:
        task.end()
    assert [task.expect(type="summary")["finished"] for task in tasks] == [[3], [1], [4]]


def test_a_first_node_that_comes_back_after_the_end_does_not_do_the_job_alone(lab):
    site = Site(lab, 2)
    line = f"--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint gpu01 {' '.join(CALM)}"
    tasks = [on_node(site, node, line, MEMBER, name=GPUS[node]) for node in range(2)]
    await_joined(tasks)
    for node, task in enumerate(tasks):
        reboot(site, node, task)
    again = on_node(site, 0, f"{line} --start-timeout 0s", MEMBER, name="gpu01")
    assert "there is no job to join" in again.refusal(3)


def test_lost_nodes_that_make_the_minimum_do_not_do_the_job_again(lab):
    """The secret is in a variable, so the folder of the marks does not exist at first."""
    site = Site(lab, 3)
    line = f"--nnodes 2:3 --rdzv-backend c10d --rdzv-endpoint gpu02 {' '.join(HASTY)}"

    def start(node, more=""):
        return on_node(site, node, f"{line} {more}", MEMBER, name=GPUS[node], REGROUP_KEY="5a" * 32)

    def marks():
        return sorted(path.name.split("-")[1] for path in site.home.glob(".regroup/present-*"))

    tasks = [start(node, "--grace 0s") for node in range(3)]
    await_joined(tasks)
    tasks[1].signal(signal.SIGTERM)  # as before a reboot
    tasks[1].end(128 + signal.SIGTERM)
    reboot(site, 2, tasks[2])
    tasks[0].kill()
    assert marks() == GPUS[:3]

    for task in [start(node, "--start-timeout 4s --rdzv-conf last_call_timeout=0") for node in (1, 2)]:
        log = task.refusal(3)
        assert "there is no job to join" in log and "only such as were lost" in log

    tasks = [start(node) for node in range(3)]
    await_joined(tasks)
    tasks[0].signal(signal.SIGUSR1)
    for task in tasks:
        task.end()
    assert marks() == []


def test_a_program_that_never_joins_is_not_run_again_by_a_lost_task_beside_shared_daemons(lab):
    nodes = Nodes(lab, 2, "shared")
    program = shell("echo running; [ ! -e hold-$id ] || sleep 999")

    def run(node):
        task = nodes.start(node, 2, program, *BRIEF)
        task.expect(text="running")
        return task

    def lose(*lost):
        for node in range(2):
            hold = lab.folder / f"hold-{node}"
            if node in lost:
                hold.touch()
                run(node).kill()
                hold.unlink()
            else:
                run(node).summary(0)

    lose(1)
    late = nodes.start(1, 2, program, *BRIEF)
    assert "there is no job" in late.summary(3)["reason"] and not late.seen(type="started")
    # New launches, in which each task is gone before the other starts.
    for node in (0, 1, 1, 0):
        run(node).summary(0)
    lose(0, 1)
    for task in nodes.start_all(2, program):
        task.summary(0)
