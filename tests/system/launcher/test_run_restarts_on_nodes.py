"""regroup run on several nodes: all tasks start a job again, or none does."""

import os
import signal

import pytest
from harness.nodes import Nodes, either_daemon
from harness.processes import BIN, wait_until
from harness.resumers import STEPS, SUM, gate, kill_all, once, resumer, stop_at
from harness.runs import MEMBER, shell
from harness.sites import await_first_step, await_joined

SAVES = {"CHECKPOINT": "saved", "HOOK_FROM": 25}


def await_step(tasks, step, each):
    for task in tasks:
        task.expect(each, text=f"waiting at {step}")


def restarts_of(task):
    return [(each["count"], each["size"], each["task"], each["tasks"]) for each in task.seen(type="restart")]


@either_daemon
def test_all_tasks_start_again_from_the_checkpoint(lab, kind):
    tasks = Nodes(lab, 2, kind).start_all(4, resumer(stop_at(25)), **SAVES)
    await_step(tasks, 25, 2)
    kill_all(*tasks)
    (lab.folder / "open-25").touch()
    assert [task.summary(0)["finished"] for task in tasks] == [[0, 1], [2, 3]]
    assert [restarts_of(task) for task in tasks] == [[(1, 4, 0, 2)], [(1, 4, 1, 2)]]
    for task in tasks:
        assert len(task.seen(text="resumed at step 20")) == len(task.seen(text=SUM)) == 2


@either_daemon
def test_a_crash_in_a_program_that_never_joins_restarts_every_node(lab, kind):
    """Member 0 has finished by then, and member 1 would run for ever."""
    script = """[ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit
        case $id in 0) touch finished;; 1) exec sleep 999;;
        2) until [ -e finished ]; do sleep 0.05; done; exit 5;; esac"""
    tasks = Nodes(lab, 3, kind).start_all(3, shell(script), "--max-restarts", 1)
    assert [task.summary(0)["finished"] for task in tasks] == [[0], [1], [2]]
    (cause,) = {task.expect(type="restart")["cause"] for task in tasks}
    assert cause.endswith(": member 2 exited with code 5 before the group formed")


def test_a_task_that_is_launched_late_still_hears_of_a_crash(lab):
    nodes = Nodes(lab, 2, "shared")
    program = shell(f"[ $id = 1 ] && {once('crash')} && exit 1; exec {BIN / 'cli_resumer'} {STEPS}")
    early = nodes.start(1, 2, program, "--respawn")
    early.expect(type="exit", code=1)
    late = nodes.start(0, 2, program, "--respawn")
    assert [task.summary(0)["finished"] for task in (late, early)] == [[0], [1]]


@either_daemon
def test_all_tasks_give_up_together(lab, kind):
    tasks = Nodes(lab, 2, kind).start_all(2, shell("exit $id"), "--max-restarts", 1)
    for task in tasks:
        assert "member 1 exited with code 1" in task.summary(1)["reason"]
        assert len(task.seen(type="restart")) == 1


def test_no_task_starts_again_while_another_has_a_member_left(lab):
    hook = f"[ $ID = 0 ] && {once('death')} && kill -9 $PPID; true"
    script = f"{BIN / 'cli_resumer'} {STEPS} '{hook}' && exit; [ $id = 0 ] || {{ {gate('exit')}; }}; exit 1"
    nodes = Nodes(lab, 2, "shared")
    tasks = nodes.start_all(2, shell(script), REGROUP_UNIT=2, REGROUP_MIN_SIZE=2, **SAVES)
    tasks[1].expect(text="waiting at exit")
    events = nodes.cluster.nodes[0].daemon.events
    wait_until(lambda: len(events("task")) >= 2, "both tasks have spoken")
    assert len(tasks[0].processes("sh")) == 0 and len(events("formed")) == 1
    (lab.folder / "open-exit").touch()
    for task in tasks:
        task.summary(0)
        assert task.seen(text="resumed at step 25") and task.seen(text=SUM)


@pytest.mark.parametrize("kind, lost", [("private", 0), ("shared", 1)])
def test_a_restart_does_without_a_lost_node(lab, kind, lost):
    nodes = Nodes(lab, 3, kind, is_hasty=True)
    tasks = nodes.start_all(6, resumer(stop_at(25)), "--min-size", 4, **SAVES)
    await_step(tasks, 25, 2)
    nodes.site.power_off(lost, tasks.pop(lost))
    tasks[0].expect(2, rule="node_lost")
    kill_all(*tasks)
    (lab.folder / "open-25").touch()
    assert [task.summary(0)["finished"] for task in tasks] == [[0, 1], [2, 3]]
    assert [restarts_of(task) for task in tasks] == [[(1, 4, 0, 2)], [(1, 4, 1, 2)]]
    assert [len(task.seen(text=SUM)) for task in tasks] == [2, 2]


@either_daemon
def test_a_program_that_never_joins_starts_again_without_a_lost_node(lab, kind):
    script = "echo $RANK of $WORLD_SIZE; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 999"
    nodes = Nodes(lab, 2, kind, is_hasty=True)
    first, second = nodes.start_all(4, shell(script), "--min-size", 2, "--max-restarts", 1)
    second.expect(text="3 of 4")
    nodes.site.power_off(1, second)
    assert first.summary(0)["finished"] == [0, 1]
    assert restarts_of(first) == [(1, 2, 0, 1)] and first.seen(text="1 of 2")


def test_a_restart_needs_min_size(lab):
    nodes = Nodes(lab, 2, "private", is_hasty=True)
    first, second = nodes.start_all(2, resumer(stop_at(25)), **SAVES)
    await_step([first, second], 25, 1)
    nodes.site.power_off(1, second)
    first.expect(rule="node_lost")
    kill_all(first)
    reason = first.summary(1)["reason"]
    assert reason.endswith("the remaining tasks have 1 of the 2 members that it needs (--min-size)")


def test_only_the_side_of_a_partition_with_the_quorum_starts_again(lab):
    nodes = Nodes(lab, 3, "private", is_hasty=True)
    hook = f"{stop_at(25)}; [ $TORCHELASTIC_RESTART_COUNT = 0 ] || {{ {stop_at(26)}; }}"
    *majority, cut_off = nodes.start_all(3, resumer(hook), "--min-size", 1, **SAVES)
    await_step([*majority, cut_off], 25, 1)
    nodes.site.network.unplug(nodes.site.hosts[2])
    majority[0].expect(rule="node_lost")
    kill_all(*majority, cut_off)
    (lab.folder / "open-25").touch()
    await_step(majority, 26, 1)

    nodes.site.network.heal()
    cut_off.expect(kind="failed")
    (lab.folder / "open-26").touch()
    assert cut_off.summary(3)["reason"] == "the job has been started again without this task"
    assert len(cut_off.seen(type="started")) == 1
    assert [task.summary(0)["finished"] for task in majority] == [[0], [1]]


@either_daemon
def test_a_stop_signal_to_one_task_starts_no_other_again(lab, kind):
    program = shell("echo ready; exec sleep 999")
    tasks = Nodes(lab, 2, kind).start_all(2, program, "--min-size", 1, "--max-restarts", 3)
    for task in tasks:
        task.expect(text="ready")
    tasks[1].signal(signal.SIGTERM)
    tasks[1].summary(128 + signal.SIGTERM)
    assert "stopped by SIGTERM" in tasks[0].summary(1)["reason"]
    assert tasks[0].seen(type="restart") == []


def test_crashes_on_different_nodes_add_up(lab):
    """Each crash moves rank 0, and the last is on the second node."""
    program = resumer("[ $RANK != 0 ] || { sleep 0.1; exit 1; }")
    tasks = Nodes(lab, 2, "private").start_all(4, program, "--min-size", 1, **SAVES)
    for task in tasks:
        assert "members have crashed 3 times at step 25" in task.summary(1)["reason"]
        assert task.seen(type="restart") == []


def test_a_group_stops_waiting_once_no_task_has_a_newcomer_to_start(lab):
    program = shell('[ "$id" ] && exec $member')
    options = ["--min-size", 2, "--max-restarts", 1]
    tasks = Nodes(lab, 2, "private").start_all(2, program, *options, REGROUP_STATELESS=1)
    tasks[0].expect(text="joined")
    await_first_step(tasks[0])
    os.kill(tasks[1].member_pid(1), signal.SIGKILL)
    for task in tasks:
        assert "no more newcomers will be started" in task.expect(type="restart")["cause"]
    assert len(tasks[1].seen(type="exit", member=None)) == 1


@pytest.mark.parametrize("kind, min_size", [("private", 1), ("shared", 1), ("shared", 2)])
def test_a_restart_does_without_a_drained_node_or_the_job_ends(lab, kind, min_size):
    """With private daemons, the drained node has the only voter."""
    nodes = Nodes(lab, 2, kind)
    options = ["--min-size", min_size, "--max-restarts", 1]
    drained, other = tasks = nodes.start_all(2, resumer(stop_at(25)), *options, **SAVES)
    await_step(tasks, 25, 1)
    node = nodes.cluster.nodes[0].name if nodes.cluster else "gpu01"
    socket = drained.expect(type="job")["socket"]
    lab.spawn([BIN / "regroup", "drain", node, "--reason", "new driver", "--socket", socket]).wait()
    kill_all(*tasks)
    (lab.folder / "open-25").touch()
    cause = f"node {node} is drained: new driver"
    if min_size == 1:
        assert other.summary(0)["finished"] == [0] and restarts_of(other) == [(1, 1, 0, 1)]
        assert drained.summary(3)["reason"] == f"the job has been started again without this task: {cause}"
    else:
        for task in tasks:
            assert f"{cause}; the remaining tasks have 1 of the 2" in task.summary(1)["reason"]
    # Between the two deaths it may have started a newcomer, which is no founder and has no id.
    assert len(drained.seen(type="started", member=0)) == 1


def lose_second_node(lab, kind, *options):
    """Of a group that cannot shrink."""
    nodes = Nodes(lab, 2, kind, is_hasty=True)
    first, second = nodes.start_all(2, [MEMBER], "--min-size", 2, *options, REGROUP_STATELESS=1)
    await_joined([first, second])
    nodes.site.network.unplug(nodes.site.hosts[1])
    first.expect(rule="node_lost")
    return nodes, first, second


def test_a_lost_node_is_waited_for_only_as_long_as_its_task_would_try(lab):
    _, first, _ = lose_second_node(lab, "private", "--reconnect", "500ms")
    assert "no more newcomers will be started; member 1 was excluded" in first.summary(1)["reason"]
    assert first.seen(text="the group waits up to 500ms for gpu02 to come back (--reconnect), and then fails")


@either_daemon
def test_the_user_is_told_of_the_wait_for_a_node_which_may_come_back(lab, kind):
    nodes, first, second = lose_second_node(lab, kind)
    wait = "2min for gpu02 to come back (--reconnect), and then fails"
    if nodes.cluster:
        wait = f"5min for newcomers, or for {nodes.cluster.nodes[1].name} to come back (newcomer_timeout)"
    first.expect(text=f"the group waits up to {wait}")
    nodes.site.network.heal()
    first.expect(kind="recovered", size=2)
    first.signal(signal.SIGUSR1)
    assert [task.summary(0)["finished"] for task in (first, second)] == [[0], [2]]


def test_a_program_that_never_joins_does_not_go_on_beside_its_restart(lab):
    script = "echo $RANK of $WORLD_SIZE; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 999"
    nodes = Nodes(lab, 2, "private", is_hasty=True)
    options = ["--min-size", 1, "--max-restarts", 1, "--reconnect", "500ms"]
    first, cut_off = nodes.start_all(2, shell(script), *options)
    cut_off.expect(text="1 of 2")
    nodes.site.network.unplug(nodes.site.hosts[1])
    assert cut_off.summary(3)["reason"] == "lost touch with the job, which may start again elsewhere"
    assert first.summary(0) and first.seen(text="0 of 1")


def test_a_task_that_loses_its_daemon_between_two_starts_has_not_succeeded(lab):
    """Its own member finishes in each start, before the other fails."""
    script = """mark=done-$TORCHELASTIC_RESTART_COUNT; [ $id = 1 ] && exec touch $mark
        until [ -e $mark ]; do sleep 0.02; done; sleep 0.1; exit 1"""
    nodes = Nodes(lab, 2, "shared")
    _, task = nodes.start_all(2, shell(script), "--max-restarts", 9, "--reconnect", "0s")
    task.expect(type="restart", count=3)  # whose pause is 1 s
    nodes.cluster.nodes[1].kill_daemon()
    assert "lost touch with the job" in task.summary(3)["reason"]
