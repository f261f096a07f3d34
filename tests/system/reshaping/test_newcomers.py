"""Newcomers and spares, and the copying of the state to them."""

import os
from pathlib import Path

import pytest
from harness.cluster import HASTY, Cluster
from harness.job import Job, Worker
from harness.processes import BIN, wait_until
from harness.trainer import Trainer

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads]

SANITIZED = b"__asan" in (binary := (BIN / "regroupd").read_bytes()) or b"__tsan" in binary
both_backends = pytest.mark.parametrize("transport", ["tcp", "p2p"])


@both_backends
def test_a_trainer_goes_4_3_4_2_4_and_ends_with_the_weights_of_a_run_with_no_failure(lab, daemon, transport):
    job = Trainer(lab, daemon, 4, transport, WORKER_SYNC=lab.folder / "gate")
    job.do("run 1")
    job.kill(0)
    job.do("run 2")
    job.admit(3)
    job.kill(1, 2)
    wait_until(lambda: len(job.exclusions()) == 3, "both deaths are known")
    job.do("begin")  # so that both come at the same boundary
    spares = [job.add_spare("run 5") for _ in range(2)]
    job.do("reduce")
    job.do("commit")
    job.send("run 5")
    for spare in spares:
        job.wait_for_place(spare)
    job.answers()
    history = job.finish(6)
    assert [step["members"] for step in history] == [
        [0, 1, 2, 3],
        [1, 2, 3],
        [1, 2, 3, 4],
        [3, 4],
        *[[3, 4, 5, 6]] * 2,
    ]
    assert [step["joined"] for step in history[:5]] == [[], [], [4], [], [5, 6]]


@both_backends
@pytest.mark.parametrize("victim", ["source", "receiver"])
def test_a_member_dies_during_a_sync(lab, daemon, transport, victim):
    gate = lab.folder / "gate"
    job = Trainer(lab, daemon, 3, transport, WORKER_SYNC=gate, REGROUP_MAX_SIZE=4, REGROUP_MIN_SIZE=1)
    job.do("run 2")
    gate.touch()
    newcomer = job.enrol()
    newcomer.send("run 4")
    job.wait_for_place(newcomer)
    job.send("run 4", but=[3])
    wait_until(lambda: "source 0, 0 receivers" in newcomer.log(), "it has a part of the state")
    assert [member["catching_up"] for member in job.group()["members"]] == [False] * 3 + [True]
    job.kill(0 if victim == "source" else 3)
    wait_until(job.exclusions, "the death is known")
    gate.unlink()
    job.answers()
    job.finish(5)
    assert victim == "receiver" or "source 1" in newcomer.log()


@both_backends
def test_the_group_fails_and_says_so_when_no_holder_is_left(lab, daemon, transport):
    gate = lab.folder / "gate"
    job = Trainer(lab, daemon, 1, transport, WORKER_SYNC=gate, REGROUP_MAX_SIZE=2)
    job.do("run 1")
    gate.touch()
    newcomer = job.enrol()
    newcomer.send("run 2")
    job.wait_for_place(newcomer)
    spare = job.add_spare("run 2")
    job.kill(0)
    gate.unlink()
    assert "no member that holds the state is left" in newcomer.answer("FAILED")["error"]
    assert "no member that holds the state is left" in spare.answer("ENDED")["error"]


@both_backends
def test_a_leave_and_a_join_land_in_one_epoch(lab, daemon, transport):
    job = Trainer(lab, daemon, 3, transport, REGROUP_MAX_SIZE=4)
    job.do("run 1")
    job[2].do("begin")  # which keeps the newcomer waiting for a boundary
    newcomer = job.add_spare("run 3")
    job[2].do("leave")
    job.forget(2)
    job.do("run 3")
    newcomer.answer()
    job.wait_for_place(newcomer)
    step = job.finish(4)[1]
    assert (step["epoch"], step["left"], step["joined"]) == (2, [[2, "left"]], [3])


@both_backends
def test_the_group_waits_below_min_size_until_enough_newcomers_arrive(lab, daemon, transport):
    job = Trainer(lab, daemon, 3, transport, REGROUP_MIN_SIZE=3)
    job.do("run 1")
    job.wait_in_collective_for(1, 2)
    job.kill(1, 2)
    job.expect_interruption()
    job.send("run 3")
    wait_until(lambda: job.group()["size"] == 1, "both deaths are known")
    newcomers = [job.add_spare("run 3")]
    assert job.group()["state"] == "waiting"
    newcomers.append(job.enrol())
    newcomers[1].send("run 3")
    for newcomer in newcomers:
        job.wait_for_place(newcomer)
    job.answers()
    assert {step["size"] for step in job.finish(4)} == {3}


def test_the_wait_for_newcomers_is_bounded(lab, daemon):
    job = Trainer(lab, daemon, 2, REGROUP_MIN_SIZE=2, REGROUP_NEWCOMER_TIMEOUT="200ms")
    job.do("run 1")
    job.kill(1)
    assert (
        "below min_size 2, and too few newcomers came within 200ms" in job[0].do("run 2", "FAILED")["error"]
    )


def test_spares_wait_beyond_max_size_take_over_in_turn_and_learn_of_the_end(lab, daemon):
    job = Trainer(lab, daemon, 2)
    job.do("run 1")
    dead, first, second = (job.add_spare("run 3") for _ in range(3))
    dead.kill()
    wait_until(lambda: len(job.group()["spares"]) == 2, "the dead spare is forgotten")
    job.kill(0)
    job.do("run 3")
    first.answer()
    job.wait_for_place(first)
    assert [(step["epoch"], step["members"]) for step in job.finish(3)] == [(1, [0, 1]), *[(2, [2, 1])] * 2]
    assert "group job has ended" in second.answer("ENDED")["error"]
    second.do("leave")
    assert [event["member"] for event in daemon.events("joined")] == [2]


def test_a_newcomer_that_is_admitted_after_the_last_step_learns_of_the_end(lab, daemon):
    job = Trainer(lab, daemon, 2, REGROUP_MAX_SIZE=3)
    job.do("run 1")
    newcomer = job.enrol()
    newcomer.send("run 1")
    job.wait_for_place(newcomer)
    job.forget(2)
    job.finish(1)
    newcomer.answer("ENDED")
    assert daemon.events()[-1]["kind"] == "ended"


def test_a_newcomer_in_an_idle_group_gets_nobody_blamed(lab):
    daemon = lab.daemon(silence_timeout="2s")
    job = Trainer(lab, daemon, 2, REGROUP_MAX_SIZE=3, REGROUP_STALL_TIMEOUT="500ms")
    job.do("busy 600000")
    job.do("run 1")
    newcomer = job.enrol()
    newcomer.send("run 2")
    job.wait_for_place(newcomer)
    clock = Job(lab, daemon, 2, name="clock", REGROUP_STALL_TIMEOUT="1500ms")  # whose stall takes longer
    clock[0].do("run 1")
    job.send("run 2", but=[2])
    job.answers()
    assert job.finish(2)[-1]["members"] == [0, 1, 2]


def test_a_spare_may_come_before_the_founders_and_outlasts_a_restart_of_the_daemon(lab, daemon):
    spare = Worker(lab, daemon.socket, 0, None, REGROUP_NEWCOMER=1, WORKER_PROTECT=100)
    spare.send("join", "run 2")
    job = Trainer(lab, daemon, 2)
    spare.answer()
    job.do("run 1")
    daemon.kill()
    job.daemon = lab.daemon(socket=daemon.socket)
    wait_until(lambda: job.group()["spares"], "the spare is back")
    job.kill(0)
    job.do("run 2")
    spare.answer()
    job.wait_for_place(spare)
    job.finish(3)


@pytest.mark.parametrize(
    ("group", "newcomer", "sentence"),
    [
        ({}, {"WORKER_PROTECT": 101}, "its protected layout differs"),
        ({}, {"WORKER_PROTECT": 0}, "its protected layout differs"),
        ({}, {"WORKER_SYNC": "/nowhere"}, "its protected layout differs"),
        ({"WORKER_PROTECT": 0}, {"WORKER_PROTECT": 100}, "the group takes no newcomers"),
    ],
)
def test_a_newcomer_that_does_not_fit_is_refused_and_disturbs_nobody(lab, daemon, group, newcomer, sentence):
    job = Trainer(lab, daemon, 2, REGROUP_MAX_SIZE=3, **group)
    job.do("run 1")
    worker = job.enrol(None, **newcomer)
    answer = worker.joined if worker.joined["error"] else worker.do("begin", None)
    assert answer["result"] == "REGROUP_INVALID" and sentence in answer["error"]
    assert {step["epoch"] for step in job.finish(2)} == {1}


def test_the_layouts_are_known_while_a_build_is_held_up(lab, daemon):
    job = Trainer(lab, daemon, 3, REGROUP_REBUILD="init")
    job.do("run 1")
    job[1].freeze()
    job.kill(2)
    wait_until(job.exclusions, "the build has begun")
    assert "layout differs" in job.enrol(WORKER_PROTECT=1).do("begin", "INVALID")["error"]


def test_a_newcomer_to_no_group_is_told_so(lab, daemon):
    worker = Worker(lab, daemon.socket, 0, None, REGROUP_NEWCOMER=1, REGROUP_JOIN_TIMEOUT="100ms")
    assert "no group named job formed within 100ms" in worker.do("join", "FAILED")["error"]


@pytest.mark.parametrize("fault", ["layout", "callback"])
def test_a_newcomer_that_cannot_take_the_state_goes_alone(lab, daemon, fault):
    job = Trainer(lab, daemon, 2, REGROUP_MAX_SIZE=3, WORKER_SYNC=lab.folder / "gate")
    job.do("run 1")
    newcomer = job.enrol(WORKER_SYNC_FAILS=1 if fault == "callback" else None)
    newcomer.send("run 2")
    job.wait_for_place(newcomer)
    job.forget(2)
    if fault == "layout":
        job.do("protect_more")
    job.do("run 2")
    sentence = (
        "layout differs from that of member 0" if fault == "layout" else "callback returned REGROUP_INVALID"
    )
    assert sentence in newcomer.answer("FAILED")["error"]
    job.finish(3)
    assert job.exclusions() == [(2, "gave_up")]


def test_a_stateless_group_takes_newcomers_at_its_step(lab, daemon):
    job = Trainer(lab, daemon, 1, WORKER_PROTECT=0, REGROUP_STATELESS=1, REGROUP_MAX_SIZE=2)
    job.do("run 3")
    newcomer = job.admit(4)
    job.finish(4)
    assert [step["step"] for step in newcomer.history()] == [3]


@pytest.mark.parametrize(
    "options", [{}, {"WORKER_PROTECT": 0, "REGROUP_STATELESS": 1}], ids=["state", "stateless"]
)
def test_a_newcomer_learns_how_many_rounds_have_followed_the_last_step(lab, daemon, options):
    job = Trainer(lab, daemon, 2, REGROUP_MAX_SIZE=3, **options)
    for command in ("begin", "commit 1", "run 1", "begin", "commit 1", "begin", "commit 1"):
        job.do(command)
    newcomer = job.enrol()
    newcomer.send("begin")
    job.wait_for_place(newcomer)
    job.send("begin", but=[2])
    assert [(answer["view"]["step"], answer["view"]["phase"]) for answer in job.answers()] == [(1, 2)] * 3
    job.do("commit 1")
    job.finish(3)
    assert [step["phase"] for step in newcomer.history()] == [3, 0]


def test_a_spare_on_a_new_node_takes_over_when_the_coordinator_is_lost(lab):
    cluster = Cluster(lab, HASTY, plain=1)
    nodes = cluster.by_role()

    def start(node, member, **options):
        options = {"WORKER_PROTECT": 100, "popen": {"preexec_fn": node.host.enter}, **options}
        worker = Worker(lab, node.socket, member, 2, **options)
        worker.send("join", "run 1" if member < 2 else "run 2")
        return worker

    dying, staying, spare = start(nodes[0], 0), start(nodes[1], 1), start(nodes[3], 2, REGROUP_NEWCOMER=1)
    staying.answer(), staying.answer(), spare.answer()
    wait_until(lambda: nodes[3].daemon.groups()["job"]["spares"], "the spare is ready")
    nodes[0].kill_daemon()
    dying.kill()
    staying.do("run 2")
    spare.answer()
    ours, theirs = staying.history()[-1], spare.history()[-1]
    assert ours["members"] == [2, 1] and ours["epoch"] == 2 and ours["weights"] == theirs["weights"]


def resources(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return (
        len(os.listdir(f"/proc/{process.pid}/fd")),
        int(status["Threads"]),
        int(status["RssAnon"].split()[0]),
    )


def test_200_kills_and_rejoins_leave_descriptors_threads_and_memory_flat(lab, daemon):
    job = Trainer(lab, daemon, 2, WORKER_SPLITS="1 2")
    warm_up, cycles = 20, 200
    job.do("run 1")
    for step in range(2, 2 + warm_up + cycles):
        if step == 2 + warm_up:
            before = [resources(process) for process in (daemon, job[0])]
        job.alive.pop().close()
        job.admit(step)
    for process, (descriptors, threads, memory_kib) in zip((daemon, job[0]), before):
        wait_until(
            lambda p=process, d=descriptors, t=threads: resources(p)[0] <= d and resources(p)[1] <= t,
            "the descriptors and threads are as they were",
        )
        # The daemon keeps six events of each cycle, up to a bound. A sanitizer holds freed memory back.
        allowance_kib = 1024 if process is daemon else 64
        assert SANITIZED or resources(process)[2] - memory_kib <= allowance_kib
    job.finish(step + 1)
