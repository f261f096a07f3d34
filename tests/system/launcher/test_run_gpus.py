"""regroup run gives each newcomer a free GPU. The members are the NCCL example."""

import os
import re
import signal
import subprocess

import pytest
from harness import transports
from harness.namespaces import INTERFACE
from harness.processes import BIN, BUILD, PATIENCE, wait_until
from harness.runs import MEMBER
from harness.sites import CALM, Site

LONG = [PATIENCE * 200, 5]  # steps and ms. It ends, since its output would keep a failing test reading


@pytest.fixture
def machine(lab):
    """The example, and the environment in which it sees so many GPUs."""

    def with_gpus(count):
        transports.require("p2p", count)
        env = transports.environment("p2p", 0, lab.folder)
        program = BIN / ("train_nccl" if transports.GPUS else "train_nccl_on_double")
        if not program.exists():
            pytest.skip(f"this build has no {program.name}")
        if not transports.GPUS:
            return program, {**env, "HOSTCUDA_DEVICES": count}
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        return program, {**env, "CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[:count])}

    return with_gpus


def telling(*program, before=""):
    return ["sh", "-c", f'echo gpu $LOCAL_RANK; {before} exec "$@"', "sh", *program]


@pytest.fixture
def train(run, machine):
    def start(gpus, size, *options, arguments=LONG, before="", **extra):
        program, env = machine(gpus)
        job = run(size, telling(program, *arguments, before=before), "--json", *options, **{**env, **extra})
        job.expect(text=f"step 0 with {size} members")
        return job

    return start


def gpu_of(job, newcomer):
    job.expect(type="output", newcomer=newcomer)
    return int(job.seen(type="output", newcomer=newcomer)[0]["text"].split()[1])


def pid_of(job, member):
    return job.expect(type="admitted", member=member)["pid"]


def kill_and_regain(job, pid, size, number=signal.SIGKILL):
    """Until a step has been committed at the full size again, which the example says every 50."""
    start = len(job.records)
    os.kill(pid, number)
    for fields in ({"kind": "joined"}, *[{"type": "output"}] * 1000):
        record = job.expect(len(job.seen(**fields)) + 1, **fields)
        if re.fullmatch(rf"step \d+ with {size} members", record.get("text", "")):
            break
    assert len([record for record in job.records[start:] if record.get("kind") == "excluded"]) == 1


def await_spare(lab, job):
    command = [BIN / "regroup", "status", "--socket", job.expect(type="job")["socket"]]

    def status():
        asker = lab.spawn(command)
        text = "\n".join(iter(asker.line, None))
        return "spares: 1" in text and text

    assert "held by" not in wait_until(status, "the spare is ready")


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_with_no_gpu_free_the_spare_gets_that_of_the_member_that_dies(run, train, victim):
    calm = run(1, [BIN / "train_tcp", 150]).finish(0)[-1].split()[-1]
    # At this min_size the survivors wait for the spare, however long that takes to start.
    job = train(3, 3, "--spares", 1, "--min-size", 3, arguments=[150, 10])
    os.kill(job.member_pid(victim), signal.SIGKILL)
    assert "no GPU of the 3 is free for 1 spare" in job.expect(type="notice")["text"]
    assert gpu_of(job, 1) == victim
    assert job.summary(0)["finished"] == [member for member in range(4) if member != victim]
    assert len([r for r in job.seen(type="output") if r["text"].endswith(f"step 150, weights {calm}")]) == 3


def test_the_group_goes_on_while_the_spare_starts_and_then_is_whole_again(train):
    job = train(3, 3, "--spares", 1)
    kill_and_regain(job, job.member_pid(1), 3)
    assert [event["size"] for event in job.seen(kind="rebuilding")] == [2, 3]


def test_one_spare_waits_warm_on_the_fourth_gpu_and_the_next_gets_the_dead_members(lab, train):
    job = train(4, 3, "--spares", 2)
    await_spare(lab, job)
    assert gpu_of(job, 1) == 3 and not job.seen(newcomer=2)
    kill_and_regain(job, job.member_pid(1), 3)
    assert {event["size"] for event in job.seen(kind="rebuilding")} == {3}
    assert gpu_of(job, 2) == 1
    await_spare(lab, job)
    kill_and_regain(job, job.member_pid(0), 3)


def test_a_spare_that_was_never_needed_is_never_started(train):
    job = train(2, 2, "--spares", 1, arguments=[20])
    assert job.summary(0)["finished"] == [0, 1] and len(job.seen(type="started")) == 2


def test_restarts_keep_their_gpu_and_the_spare_follows_the_last(train):
    first_newcomer_fails = '[ "$REGROUP_NEWCOMER" ] && mkdir failed 2>/dev/null && exit 1;'
    job = train(2, 2, "--spares", 1, "--respawn", "--max-restarts", 1, before=first_newcomer_fails)
    kill_and_regain(job, job.member_pid(1), 2)
    assert job.seen(text="starting member 1 again (restart 1 of 1)")
    assert job.seen(text="starting newcomer +2 on the free GPU of LOCAL_RANK 1")
    assert [gpu_of(job, newcomer) for newcomer in (1, 2)] == [1, 1]


def test_a_frozen_member_is_killed_for_its_gpu(train):
    job = train(2, 2, "--spares", 1, "--set", "silence_timeout=3s", "--set", "kill_excluded=no")
    kill_and_regain(job, job.member_pid(1), 2, signal.SIGSTOP)
    assert job.seen(text="killing member 1, to give its GPU to a spare") and gpu_of(job, 1) == 1


def test_the_spare_follows_an_evicted_member(train, daemon):
    job = train(2, 2, "--spares", 1, "--name", "job", daemon=["--socket", daemon.socket])
    daemon.output("evict", "job", 1)
    assert gpu_of(job, 1) == 1 and pid_of(job, 2)


def test_the_spare_follows_a_member_that_leaves_while_the_rest_go_on(train):
    early = '[ "$REGROUP_MEMBER" = 1 ] && set -- "$1" 5;'
    job = train(2, 2, "--spares", 1, "--min-size", 1, before=early)
    assert gpu_of(job, 1) == 1 and pid_of(job, 2)


@pytest.fixture
def watchful_daemon(lab, monkeypatch):
    """One whose GPUs fail as the test writes into the file "nvml"."""
    if transports.GPUS:
        pytest.skip("needs the stand-in for NVML to have the addresses of the members' GPUs")
    os.mkfifo(script := lab.folder / "nvml")
    with monkeypatch.context() as patch:
        patch.setenv("NVML_SCRIPT", str(script))
        patch.setenv("NVML_FIRST_BUS", "0xe0")  # the double's
        patch.setenv("LD_LIBRARY_PATH", str(BUILD / "tests/nvml"), prepend=":")
        return lab.daemon()


def test_a_restart_moves_off_a_failed_gpu(lab, watchful_daemon, train):
    job = train(3, 2, "--respawn", daemon=["--socket", watchful_daemon.socket])
    (lab.folder / "nvml").write_text("xid 1 79\n")
    job.expect(kind="excluded", member=1, rule="gpu_fault")
    assert gpu_of(job, 1) == 2 and pid_of(job, 2)


def test_no_job_is_started_again_on_a_failed_gpu(lab, watchful_daemon, run, machine, train):
    daemon = ["--socket", watchful_daemon.socket]
    job = train(1, 1, "--max-restarts", 1, daemon=daemon)
    (lab.folder / "nvml").write_text("xid 0 79\n")
    assert job.summary(1)["reason"].endswith("the GPU of LOCAL_RANK 0 on node-a is marked as failed")

    program, env = machine(1)
    later = run(1, [program], "--json", "--max-restarts", 1, daemon=daemon, **env)
    assert "on node-a is marked as failed" in later.summary(1)["reason"]
    assert job.seen(type="restart") == later.seen(type="restart") == []


def test_cuda_visible_devices_bounds_the_gpus(train):
    if transports.GPUS:
        pytest.skip("on real GPUs every test here sets it")
    job = train(8, 2, "--spares", 1, CUDA_VISIBLE_DEVICES="4,6")
    assert "no GPU of the 2 is free" in job.expect(type="notice")["text"]


@pytest.mark.parametrize(("gpus", "size"), [(1, 1), (1, 2), (2, 2)])
def test_members_with_hosts_of_their_own_keep_a_warm_spare(lab, train, gpus, size):
    own_host = "NCCL_HOSTID=host$LOCAL_RANK NCCL_NET=Socket NCCL_MAX_CTAS=2"
    job = train(gpus, size, "--spares", 1, before=own_host)
    await_spare(lab, job)
    assert gpu_of(job, 1) == size and not job.seen(type="notice")


def test_one_host_id_for_all_shares_no_gpu(train):
    job = train(2, 2, "--spares", 1, before="NCCL_HOSTID=container")
    assert "no GPU of the 2 is free" in job.expect(type="notice")["text"]


@pytest.mark.parametrize("gpus", [1, 2, 3])
def test_a_cpu_job_on_a_machine_with_gpus_keeps_a_warm_spare(lab, run, machine, gpus):
    job = run(2, telling(MEMBER), "--json", "--spares", 1, REGROUP_STATELESS=1, **machine(gpus)[1])
    await_spare(lab, job)
    assert gpu_of(job, 1) == 2 and not job.seen(type="notice")


@pytest.mark.parametrize(
    ("body", "spares"), [("for (;;) pause();", 0), ("return 100;", 1)], ids=["stuck", "failing"]
)
def test_a_broken_driver_holds_up_neither_the_founders_nor_the_end(lab, running, body, spares):
    source = f"#include <unistd.h>\nint cuInit(unsigned flags) {{ {body} }}\n"
    source += "int cuDeviceGetCount(int *count) { *count = 1; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", lab.folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    job = running(1, "--spares", 1, REGROUP_STATELESS=1, LD_LIBRARY_PATH=lab.folder)
    job.expect(1 + spares, text="joined")
    os.kill(job.member_pid(0), signal.SIGUSR1)
    job.summary(0)
    assert len(job.seen(type="started")) == 1 + spares


def test_a_task_whose_only_member_dies_starts_its_spare(lab, machine):
    program, env = machine(1)
    site = Site(lab, 2)
    env.update(NCCL_SOCKET_IFNAME=INTERFACE, NCCL_NET="Socket", NCCL_MAX_CTAS=2)
    command = [2, telling(program, *LONG), "--spares", 2, *CALM]
    tasks = [site.start_on_hosts(node, *command, NCCL_HOSTID=f"host{node}", **env) for node in range(2)]
    assert "no GPU of the 1 is free" in tasks[1].expect(2, type="notice")["text"]  # after that of two nodes
    os.kill(tasks[1].member_pid(1), signal.SIGKILL)
    assert gpu_of(tasks[1], 2) == 0
    tasks[1].expect(kind="recovered", size=2)
