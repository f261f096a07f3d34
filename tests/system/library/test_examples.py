"""The tutorial's trainers end with the same weights, whether or not a member dies."""

import json
import os
import re
import signal

import pytest
from harness import transports
from harness.processes import BIN, wait_until

pytestmark = [pytest.mark.gpu_suite, pytest.mark.uses_nccl, pytest.mark.threads]

STEPS = 120
NCCL_SHRINK_ABORT = 1
# Ranks that share a GPU must each believe that they are on a host of their own.
OWN_HOST = ["sh", "-c", 'NCCL_HOSTID="host$LOCAL_RANK" exec "$@"', "sh"]


def nccl_wrapper(lab, size):
    transport = "p2p" if transports.can_run("p2p", size) else "socket"
    settings = [f"{name}={value}" for name, value in transports.environment(transport, 0, lab.folder).items()]
    return ["env", *settings, *(OWN_HOST if transport == "socket" else [])]


def train(lab, program, size, *options, arguments=(), kill=(), at="step 50 ", code=0):
    """The weights of each member that finished, and all that they printed."""
    wrapper, path = [], BIN / program
    if program == "train_nccl":
        wrapper, path = nccl_wrapper(lab, size), transports.cuda_program(program)
    command = [BIN / "regroup", "run", "--private", "--json", "-n", size, *options, "--", *wrapper]
    command += [path, *arguments, STEPS, 20 if kill else 0]
    run = lab.spawn(command)
    pids, weights, texts = {}, {}, []
    for record in map(json.loads, iter(run.line, None)):
        texts.append(text := record.get("text", ""))
        if record["type"] == "started":
            pids[record["member"]] = record["pid"]
        elif text.startswith(at):
            for victim in set(kill) & set(pids):
                os.kill(pids.pop(victim), signal.SIGKILL)
        elif found := re.fullmatch(rf"member (\d+): step {STEPS}, weights (\w+)", text):
            weights[int(found[1])] = found[2]
    assert run.wait() == code, texts
    return weights, texts


@pytest.fixture
def expected(lab):
    return train(lab, "train_tcp", 1)[0][0]


@pytest.mark.parametrize("program", ["train_tcp", "train_nccl"])
def test_a_trainer_that_loses_rank_0_ends_with_the_weights_of_a_lone_one(lab, expected, program):
    assert train(lab, program, 4, kill=[0])[0] == dict.fromkeys([1, 2, 3], expected)


def test_the_cuda_trainer_loses_a_member_in_a_collective_and_shrinks(lab, expected):
    transports.require("p2p", 3)
    daemon = lab.daemon(silence_timeout="10s", stall_notice="100ms")
    job = {
        "REGROUP_SOCKET": daemon.socket,
        "REGROUP_NAME": "job",
        "REGROUP_SIZE": 3,
        "TRAP_FOLDER": lab.folder,
    }

    def start(member):
        env = {
            **transports.environment("p2p", member, lab.folder),
            "LD_PRELOAD": transports.preload("nccl_traps"),
        }
        command = [transports.cuda_program("train_nccl"), STEPS, 20]
        return lab.spawn(command, **env, **job, REGROUP_MEMBER=member, LOCAL_RANK=member)

    members = [start(member) for member in range(3)]
    *survivors, victim = members
    assert [members[0].line(), members[0].line()] == ["step 0 with 3 members", "step 50 with 3 members"]
    (lab.folder / f"before_allreduce.{victim.pid}").touch()
    wait_until(lambda: daemon.groups()["job"].get("stall"), "the others wait in the allreduce")
    victim.kill()
    for member in survivors:
        assert list(iter(member.line, None))[-1].endswith(f"step {STEPS}, weights {expected}")
        assert member.wait() == 0
        assert f"shrink flags {NCCL_SHRINK_ABORT}" in member.log()
    assert [event["method"] for event in daemon.events("rebuilding")] == ["shrink"]


@pytest.mark.parametrize("program", ["train_tcp", "train_nccl"])
def test_a_trainer_that_is_started_again_catches_up(lab, expected, program):
    # At this min_size the survivor waits for the newcomer, however long that takes to start.
    weights, _ = train(lab, program, 2, "--respawn", "--min-size", 2, kill=[0])
    assert weights == dict.fromkeys([1, 2], expected)


@pytest.fixture
def with_momentum(lab):
    """Those of one unit, whose momentum is not cut into slices."""
    return train(lab, "train_parallel", 2, arguments=[lab.folder / "lone"])[0][0]


def test_a_spare_takes_over_a_shard(lab, with_momentum):
    undisturbed, _ = train(lab, "train_parallel", 4, "--spares", 1, arguments=[lab.folder / "first"])
    assert undisturbed == dict.fromkeys(range(4), with_momentum)
    options = ["--spares", 1, "--min-size", 4]
    kill = {"kill": [1], "at": "saved step 50"}
    weights, _ = train(lab, "train_parallel", 4, *options, arguments=[lab.folder / "second"], **kill)
    assert weights == dict.fromkeys([0, 2, 3, 4], with_momentum)


def test_the_momentum_is_cut_anew_as_units_go_and_come(lab, daemon, with_momentum):
    def start(**env):
        command = [BIN / "train_parallel", lab.folder / "checkpoint", STEPS, 20]
        job = {"REGROUP_SOCKET": daemon.socket, "REGROUP_NAME": "job", "REGROUP_MIN_SIZE": 2}
        return lab.spawn(command, **job, **env)

    def group():
        return daemon.groups()["job"]

    def has_stepped_with(size):
        rebuilt = daemon.events("rebuilding")[-1:]
        return rebuilt and rebuilt[0]["size"] == size and group()["step"] > rebuilt[0]["step"]

    members = [start(REGROUP_SIZE=6, REGROUP_MEMBER=member) for member in range(6)]
    wait_until(lambda: daemon.groups() and group()["step"] > 2, "there is some momentum")
    members[3].kill()
    wait_until(lambda: has_stepped_with(4), "two units go on")
    members[0].freeze()  # so that the job cannot end before the newcomers are there
    newcomers = [start(REGROUP_NEWCOMER=1) for _ in range(2)]
    wait_until(lambda: len(group()["spares"]) + group()["size"] == 6, "the newcomers are ready")
    members[0].thaw()
    wait_until(lambda: has_stepped_with(6), "three units go on")
    members[0].kill()
    for member in members[4:] + newcomers:
        assert list(iter(member.line, None))[-1].endswith(f"step {STEPS}, weights {with_momentum}")
        assert member.wait() == 0


def test_a_job_that_was_lost_restarts_from_its_checkpoint(lab, with_momentum):
    checkpoint = [lab.folder / "checkpoint"]
    assert train(lab, "train_parallel", 2, arguments=checkpoint, kill=[0, 1], at="saved", code=1)[0] == {}
    (lab.folder / "checkpoint.100").write_bytes(b"torn")  # a draft of a step that never committed
    weights, texts = train(lab, "train_parallel", 4, arguments=checkpoint)
    assert {"starting at step 50", "starting at step 100"} & set(texts)
    assert weights == dict.fromkeys(range(4), with_momentum)
