"""What libregroup's calls promise, beyond surviving a failure."""

import json

import pytest
from harness import transports
from harness.job import Job, Worker
from harness.processes import wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads, pytest.mark.threads_sample]

NO_ADVANCE = 1
both_backends = pytest.mark.parametrize("transport", ["tcp", "socket"])


def test_a_job_can_start_at_a_later_step(lab, daemon):
    job = Job(lab, daemon, 3, WORKER_START_STEP=1000)
    job.kill(1)
    job.finish(1002, first_step=1000)


def test_calls_out_of_order_are_refused_and_change_nothing(lab, daemon):
    job = Job(lab, daemon, 2)
    assert "call regroup_begin first" in job[0].do("commit", "INVALID")["error"]
    job.do("begin")
    assert "call regroup_commit first" in job[0].do("begin", "INVALID")["error"]
    assert "flags 0x40" in job[0].do("commit 64", "INVALID")["error"]
    job.do("reduce")
    job.do("commit")
    assert "call regroup_begin first" in job[0].do("reduce", "INVALID")["error"]
    assert {step["epoch"] for step in job.finish(2)} == {1}


@both_backends
def test_a_failed_call_sticks_to_the_step_and_the_group_rebuilds_with_everyone(lab, daemon, transport):
    job = Job(lab, daemon, 3, transport)
    job.do("run 1")
    job.do("begin")
    job.do("reduce")
    job.do("read")
    job[1].do("misuse", "INVALID")
    job[1].do("reduce", "INVALID")
    job[1].do("commit", "INVALID")
    job.do("commit", "INTERRUPTED", but=[1])
    assert [step["epoch"] for step in job.finish(2)] == [1, 2]
    assert job.exclusions() == []
    assert daemon.events("rebuilding")[0]["detail"].startswith("member 1 reports: ")


def test_a_call_that_keeps_failing_ends_the_group_with_the_reason(lab, daemon):
    job = Job(lab, daemon, 2)
    for _ in range(4):
        job[0].do("begin")
        job[0].do("misuse", "INVALID")
    for answer in (job[0].do("begin", "FAILED"), job[1].do("run 1", "FAILED")):
        assert "3 rebuilds in a row did not help: member 0 reports" in answer["error"]
        assert "999" in answer["error"]
    assert job.exclusions() == []


def test_the_descriptor_and_try_begin_serve_an_event_loop(lab, daemon):
    job = Job(lab, daemon, 3)
    assert job[0].do("poll 0")["readable"]
    job.do("run 1")
    assert not job[0].do("poll 0")["readable"]
    job.kill(2)
    assert all(answer["readable"] for answer in job.do("poll -1"))
    assert all(answer["view"]["members"] == [0, 1] for answer in job.do("try_begin"))
    assert not job[0].do("poll 0")["readable"]

    job[0].send("reduce")
    job.kill(1)
    job[0].answer(None)
    assert job[0].do("poll -1")["readable"]
    job[0].do("try_begin", "FAILED")


def test_try_begin_does_not_wait_for_a_rebuild(lab, daemon):
    job = Job(lab, daemon, 3, REGROUP_REBUILD="init")
    job.do("run 1")
    job[1].freeze()
    job.kill(2)
    wait_until(lambda: daemon.events("rebuilding"), "the recovery has begun")
    job[0].do("try_begin", "INTERRUPTED")
    assert not job[0].do("poll 0")["readable"]
    job[1].thaw()
    assert job[0].do("poll -1")["readable"]
    job.finish(2)


def test_the_callback_sees_each_view_and_a_begin_sees_all_who_left(lab, daemon):
    job = Job(lab, daemon, 4, WORKER_CALLBACK="mine")
    job.do("run 1")
    for count, victim in enumerate([3, 1], start=1):
        job.kill(victim)
        wait_until(lambda count=count: len(daemon.events("recovered")) == count, "the group has recovered")
    calls = [json.loads(line) for line in job[2].log().splitlines()]
    assert [(call["epoch"], call["rank"], call["size"]) for call in calls] == [
        (1, 2, 4),
        (2, 2, 3),
        (3, 1, 2),
    ]
    assert {(call["user"], call["node"]) for call in calls} == {("mine", "node-a")}
    assert calls[1]["commit_here"] == "REGROUP_INVALID"
    assert job.finish(2)[1]["left"] == [[3, "died"], [1, "died"]]


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ({"RANK": 0, "WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "run", "SLURM_PROCID": 5}, "run"),
        ({"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1, "PMIX_NAMESPACE": "prte@1"}, "prte@1"),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 1, "SLURM_JOB_ID": 81, "SLURM_STEP_ID": 2}, "81.2"),
    ],
)
def test_other_launchers_variables_serve(lab, daemon, env, name):
    own = {"REGROUP_NAME": None, "REGROUP_SIZE": None, "REGROUP_MEMBER": None}
    Worker(lab, daemon.socket, 0, 1, **own, **env).do("join")
    assert list(daemon.groups()) == [name]


def test_nccl_groups_hold_the_rebuild_back_and_always_close(lab, daemon):
    job = Job(lab, daemon, 3, "socket")
    for command in ("begin", "group_start", "group_start", "reduce", "group_end", "group_end", "commit"):
        job.do(command)
    for command in ("begin", "group_start", "reduce"):
        job.do(command)
    assert "open NCCL group" in job[0].do("commit", "INVALID")["error"]
    job.kill(2)
    wait_until(lambda: daemon.events("rebuilding"), "the recovery has begun")
    for command in ("group_start", "misuse", "group_end"):
        job.do(command, "INTERRUPTED")
    assert all(worker.nccl_builds() == ["init"] for worker in job.alive)
    job.do("group_end", "INTERRUPTED")
    job.do("commit", "INTERRUPTED")
    assert [step["size"] for step in job.finish(2)] == [3, 2]


@pytest.mark.parametrize("command", ["group_end", "tcp_barrier", "use_per_thread_stream"])
def test_a_call_that_does_not_fit_the_nccl_backend_fails_the_step(lab, daemon, command):
    job = Job(lab, daemon, 1, "socket")
    job.do("begin")
    job.do(command, "INVALID")
    job.do("commit", "INVALID")
    job.finish(1)


@pytest.mark.parametrize("rebuild", ["auto", "init"])
def test_the_nccl_config_carries_over_to_every_communicator(lab, daemon, rebuild):
    job = Job(lab, daemon, 3, "p2p", WORKER_MAX_CTAS=3, REGROUP_REBUILD=rebuild)
    job.do("run 1")
    job.kill(0)
    job.finish(2)
    for worker in job.alive:
        log = worker.nccl_log()
        assert log.count("Max CTAs set to 3") == len(worker.nccl_builds()) == 2
        assert log.count("Net name set to Socket") == log.count("Blocking set to 0") == 2


def test_an_nccl_without_shrink_inits_afresh(lab, daemon):
    preload = transports.preload("nccl_version")
    job = Job(lab, daemon, 3, "p2p", LD_PRELOAD=preload, FAKE_NCCL_VERSION=22605)
    job.do("run 1")
    job.kill(0)
    job.finish(2)
    assert [event["method"] for event in daemon.events("rebuilding")] == ["init"]


@pytest.mark.parametrize("setting", [None, "yes"])
def test_the_old_communicator_is_freed_before_an_init(lab, daemon, setting):
    job = Job(lab, daemon, 3, "socket", REGROUP_REBUILD="init", REGROUP_WAIT_FOR_ABORT=setting)
    job.do("run 1")
    job.kill(0)
    job.finish(2)
    for worker in job.alive:
        log = worker.nccl_log()
        assert log.index("Abort COMPLETE") < log.rindex("Init START")


@pytest.mark.parametrize("setting", ["NCCL_COMM_BLOCKING=1", "NCCL_COMM_ID=127.0.0.1:9"])
def test_a_setting_in_nccl_conf_that_rules_out_a_recovery_is_refused(lab, daemon, setting):
    transports.require("socket", 1)
    (file := lab.folder / "nccl.conf").write_text(f"# for this cluster\n{setting}\n")
    worker = Worker(lab, daemon.socket, 0, 1, "socket", NCCL_CONF_FILE=file)
    error = worker.do("join", "INVALID")["error"]
    assert setting.partition("=")[0] in error and "nccl.conf" in error


def test_a_member_with_a_sticky_cuda_error_goes_and_the_others_go_on(lab, daemon):
    transports.require("socket", 3)
    fault = lab.folder / "fault"
    job = Job(lab, daemon, 3, "socket", LD_PRELOAD=transports.preload("cuda_fault"), CUDA_FAULT_FILE=fault)
    job.do("run 1")
    job.wait_in_collective_for(2)
    fault.with_name(f"fault.{job[0].pid}").touch()
    job.do("read", but=[2])  # nobody is in the library to see the error
    assert "CUDA error 700" in job[0].do("commit", None)["error"]
    assert "member 0 cannot go on" in job[0].do("begin", "FAILED")["error"]
    job.forget(0)
    job.do("commit", "INTERRUPTED")
    job.finish(3)
    (event,) = daemon.events("excluded")
    assert event["rule"] == "gave_up" and "CUDA error 700" in event["detail"]


def test_a_round_that_is_no_step_is_voted_and_survives_a_failure(lab, daemon):
    job = Job(lab, daemon, 4)
    job.do("run 1")
    for _ in range(3):
        assert {answer["view"]["step"] for answer in job.do("begin")} == {1}
        job.do("reduce")
        job.do(f"commit {NO_ADVANCE}")
    assert daemon.groups()["job"]["step"] == 1
    job.wait_in_collective_for(3)
    job.kill(3)
    job.answers("INTERRUPTED")
    job.do(f"commit {NO_ADVANCE}", "INTERRUPTED")
    job.finish(3)
    assert [event["step"] for event in daemon.events() if event["kind"] != "left"] == [0, 1, 1, 1, 1, 3]


def test_members_that_disagree_on_whether_a_round_is_a_step_commit_nothing(lab, daemon):
    job = Job(lab, daemon, 2)
    job.do("begin")
    job[0].send(f"commit {NO_ADVANCE}")
    job[1].send("commit")
    assert all("REGROUP_COMMIT_NO_ADVANCE" in answer["error"] for answer in job.answers("INTERRUPTED"))
    job.finish(1)


@pytest.mark.parametrize("in_a_step", [True, False])
def test_a_report_of_a_broken_communicator_rebuilds_it_with_everyone(lab, daemon, in_a_step):
    job = Job(lab, daemon, 3, WORKER_VIEW_ENDING=1)
    job.do("run 1")
    if in_a_step:
        job.wait_in_collective_for(1)
    job[1].do("report_broken")
    if in_a_step:
        job.answers("INTERRUPTED", but=[1])
        job.do("commit", "INTERRUPTED")
    wait_until(lambda: daemon.events("recovered"), "the group has recovered")
    job[2].do("report_broken")  # of the same communicator, which is gone
    assert [step["epoch"] for step in job.finish(2)] == [1, 2]
    assert [event["detail"] for event in daemon.events("rebuilding")] == [
        "member 1 reports: the sums look wrong"
    ]
    assert job.exclusions() == []
    assert [json.loads(line) for line in job[0].log().splitlines()] == [{"ending": 1}, {"ending": 2}]


def test_a_member_gives_itself_up_with_a_reason(lab, daemon):
    job = Job(lab, daemon, 4)
    job.do("run 1")
    assert "needs a reason" in job[1].do("give_up 1", "INVALID")["error"]
    job.wait_in_collective_for(1)
    job[1].do("give_up")
    assert "gave itself up" in job[1].do("commit", "EXCLUDED")["error"]
    job[1].do("leave")
    job.forget(1)
    job.expect_interruption()
    job.do("run 2")
    daemon.freeze()  # so that it hears of the death as soon as of the reason
    job[2].send("give_up_and_exit")
    job[2].wait()
    daemon.thaw()
    job.forget(2)
    job.finish(3)
    assert [(event["rule"], event["detail"]) for event in daemon.events("excluded")] == [
        ("gave_up", "member 1 gave itself up: its loss is ?NaN"),
        ("gave_up", "member 2 gave itself up: its disk is full"),
    ]
