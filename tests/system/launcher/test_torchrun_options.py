"""regroup run with torchrun's options, on one node: the sizes, the program, and the members' variables."""

import os
import shutil
import signal
import socket
import sys

import pytest
from harness import transports
from harness.launch_lines import PRINT_VARIABLES, Launch, on_node, parse_variables, pick
from harness.manual import code_spans, table_rows
from harness.processes import BIN
from harness.runs import MEMBER
from harness.sites import Site

CPUS = len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    "line, env, size",
    [
        ("--nproc-per-node 3", {}, 3),
        ("--nproc_per_node=2 --nnodes=1:1 --node_rank=0 --rdzv_id= --rdzv-conf ''", {}, 2),
        ("--nnode 1 --nproc 2", {}, 2),
        ("--standalone --nnodes 1:4 --rdzv-endpoint elsewhere.invalid:1", {}, 1),
        ("--nproc-per-node cpu", {}, CPUS),
        ("--nproc-per-node auto", {"CUDA_VISIBLE_DEVICES": ""}, CPUS),
        ("", {"PET_NPROC_PER_NODE": 3, "PET_STANDALONE": 0, "PET_VIRTUAL_LOCAL_RANK": 0}, 3),
        ("--nproc-per-node 2", {"PET_NPROC_PER_NODE": 3}, 2),
        ("--standalone", {"PET_NNODES": 4, "PET_NODE_RANK": 2}, 1),
        ("-n 2", {"PET_NPROC_PER_NODE": 3, "PET_NNODES": 4}, 2),
        ("--standalone", {"SLURM_STEP_ID": 0, "SLURM_NTASKS": 2, "RANK": 1, "WORLD_SIZE": 2}, 1),
        ("-n 1", {"REGROUP_MEMBER": 1, "RANK": 1, "WORLD_SIZE": 2}, 1),
    ],
)
def test_the_size_of_a_job(lab, line, env, size):
    members = Launch(lab, line, *PRINT_VARIABLES, **env).variables()
    assert pick(members, "RANK", "LOCAL_RANK", "WORLD_SIZE") == [f"{i} {i} {size}" for i in range(size)]


@pytest.mark.uses_nccl
@pytest.mark.parametrize("count", ["gpu", "auto"])
def test_a_member_for_each_gpu(lab, count):
    transports.require("p2p", 1)
    env = {**transports.environment("p2p", 0, lab.folder), "HOSTCUDA_DEVICES": 5}
    assert len(Launch(lab, f"--nproc-per-node {count} echo here", **env).end()) == (transports.GPUS or 5)


@pytest.mark.parametrize(
    "line, env, error",
    [
        ("--nproc-per-node 0", {}, "takes gpu, cpu, auto or a number from 1 to 4096, not '0'"),
        ("--nproc-per-node xpu", {}, "not 'xpu'"),
        ("--nproc-per-node gpu", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA finds no GPU"),
        ("--nnodes 3:2", {}, "--nnodes takes N or MIN:MAX"),
        ("--nnodes 1:2:3", {}, "--nnodes takes N or MIN:MAX"),
        ("--nnodes 17 --nproc-per-node 4096", {}, "a group has at most 65536"),
        ("-n 2 --nproc-per-node 2", {}, "--size and --nproc-per-node exclude each other"),
        ("-n 4 --nnodes 1:2", {}, "needs --nproc-per-node"),
        ("--nnodes 1:2 --min-size 1", {}, "--min-size and the MIN of --nnodes 1:2"),
        ("--standalone --nnodes 2", {}, "--standalone is a job on one node"),
        ("--standalone --hosts a,b", {}, "--hosts and --standalone exclude"),
        ("--hosts a,b --rdzv-endpoint a", {}, "--hosts and --rdzv-endpoint exclude"),
        ("--hosts a,b --node-rank 0 --nnodes 3", {}, "--nnodes does not allow the 2 of --hosts"),
        ("-m --no-python", {}, "--module and --no-python exclude"),
        ("--grace 1s --shutdown-timeout 1", {}, "--grace and --shutdown-timeout exclude"),
        ("--nproc-per-node 2 --node-rank 1", {}, "the job has one node; give --nnodes"),
        ("--nnodes 2 --node-rank 2", {}, "--node-rank takes a number from 0 to 1"),
        ("--nnodes 2 --rdzv-endpoint localhost:0", {}, "with several nodes, the port of --rdzv-endpoint"),
        ("--nnodes 2 --rdzv-endpoint :29400", {}, "--rdzv-endpoint takes a host's name or address"),
        ("--nnodes 2 --master-addr localhost:1", {}, "--master-addr takes a host's name or address"),
        ("--nnodes 2 --rdzv-backend etcd-v2", {}, "etcd-v2 is not supported, and the nodes need no server"),
        ("--nnodes 2 --rdzv-conf timeout", {}, "--rdzv-conf takes KEY=VALUE"),
        ("--nnodes 2 --rdzv-conf timeout=1min", {}, "timeout in --rdzv-conf takes a number"),
        ("--nnodes 2 --unit 3", {}, "a number from 1 to 2"),
        ("--signals-to-handle SIGTERM,SIGXCPU", {}, "has SIGXCPU"),
        ("--tee 0:4", {}, "--tee takes 0 to 3"),
        ("--local-ranks-filter 0-3", {}, "--local-ranks-filter takes numbers"),
        ("--virtual_local_rank", {}, "--virtual-local-rank is not supported: leave it out"),
        ("--logs-specs=mine", {}, "--logs-specs is not supported"),
        ("", {"PET_VIRTUAL_LOCAL_RANK": 1}, "PET_VIRTUAL_LOCAL_RANK is not supported"),
        ("", {"PET_STANDALONE": "maybe"}, "PET_STANDALONE is 'maybe'"),
        ("--nproc-per-node 2", {"SLURM_JOB_NUM_NODES": 2}, "--standalone runs a job on this node alone"),
        ("-m", {"PATH": "/nowhere"}, "no python3 on PATH to run true; name one in PYTHON_EXEC"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_line_starts_nothing(lab, line, env, error):
    assert error in Launch(lab, line, "true", **env).refusal(2)


def test_an_option_whose_effect_would_be_missed_says_so(lab):
    quiet = "--monitor-interval 5 --start-method fork -t 3 -r 0 --signals-to-handle SIGTERM,SIGUSR1"
    job = Launch(lab, quiet, "true")
    assert (job.end(), job.log()) == ([], "")
    job = Launch(lab, "--redirects 3 --numa-binding node echo shown")
    assert job.end() == ["shown"]
    assert [line.split()[1] for line in job.log().splitlines()] == ["--redirects", "--numa-binding"]


@pytest.mark.parametrize(
    "line, shown",
    [
        ("--local-ranks-filter 0,2 --tee 3", "err0 err2 out0 out2"),
        ("-r 3 -t 1:2,2:3", "err1 err2 out2"),
        ("--redirects 0:1,1:2", "err0 err2 out1 out2"),
    ],
)
def test_output_that_is_not_shown_is_still_kept(lab, line, shown):
    program = ["sh", "-c", "echo out$RANK; echo err$RANK >&2"]
    job = Launch(lab, f"--nproc-per-node 3 --log-dir logs {line}", *program)
    job.end()
    assert sorted(record["text"] for record in job.seen(type="output")) == shown.split()
    kept = sorted(path.read_text() for path in lab.folder.glob("logs/**/*.log"))
    assert kept == [f"{stream}{rank}\n" for stream in ("err", "out") for rank in range(3)]


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_python(path):
    """In place of a Python, it says that it was called, and how."""
    return write_program(path, f'#!/bin/sh\necho {path.parent.parent.name}/{path.name} "$@"\n')


@pytest.mark.parametrize(
    "line, printed",
    [
        ("plain.py --nnodes 2 -n", "active/python3 -u plain.py --nnodes 2 -n"),
        ("-n 1 ./plain.py", "active/python3 -u ./plain.py"),
        ("--standalone -- ./own.py", "active/python3 -u ./own.py"),
        ("--standalone ./console-script", "active/python3 -u ./console-script"),
        ("--standalone package", "active/python3 -u package"),
        ("--run_path ./wrapper", "active/python3 -u ./wrapper"),
        ("-m package.train -m", "active/python3 -u -m package.train -m"),
        ("--standalone ./wrapper", "itself"),
        ("--no-python ./own.py", "itself"),
        ("-n 1 ./own.py", "itself"),
        ("-n 1 installed.py", "itself"),
    ],
)
def test_what_python_runs(lab, line, printed):
    programs = write_python(lab.folder / "active/bin/python3").parent
    for name in ("plain.py", "package/__main__.py", "installed.py"):
        write_program(lab.folder / name, "pass\n")
    write_program(lab.folder / "console-script", "#!/usr/bin/env python\n")
    for path in (lab.folder / "own.py", lab.folder / "wrapper", programs / "installed.py"):
        write_program(path, "#!/bin/sh\necho itself\n")
    assert Launch(lab, line, PATH=programs).end() == [printed]


def test_the_python_is_that_of_the_wheels_environment_unless_one_is_named(lab):
    (lab.folder / "train.py").touch()
    path = write_python(lab.folder / "active/bin/python3").parent
    own = write_python(lab.folder / "venv/bin/python3.12")
    named = write_python(lab.folder / "named/bin/python")
    installed = lab.folder / "venv/lib/python3.12/site-packages/regroup/native/bin/regroup"
    installed.parent.mkdir(parents=True)
    installed.symlink_to(BIN / "regroup")

    def python(**env):
        return Launch(lab, "train.py", regroup=installed, PATH=path, **env).end()[0].split()[0]

    assert (python(), python(PYTHON_EXEC=named)) == ("venv/python3.12", "named/python")
    shutil.move(own, path)  # as after pip install --user
    assert python() == "venv/python3.12"
    (path / own.name).unlink()
    assert python() == "active/python3"


def test_a_scripts_output_is_not_held_back_and_it_gets_its_time_to_stop(lab):
    script = "import signal; signal.signal(15, signal.SIG_IGN); print('ready'); signal.pause()"
    (lab.folder / "train.py").write_text(script)
    job = Launch(lab, "--shutdown-timeout 0 train.py", PYTHON_EXEC=sys.executable, PYTHONUNBUFFERED="")
    job.expect(text="ready")
    job.signal(signal.SIGTERM)
    job.end(128 + signal.SIGTERM)
    assert job.seen(type="exit", signal=signal.SIGKILL)


def test_a_missing_script_is_named(lab):
    job = Launch(lab, "--standalone absent.py")
    job.end(127)
    assert "'absent.py': No such file" in job.expect(type="summary")["reason"]


def test_stale_variables_are_replaced_and_the_users_defaults_stay(lab):
    stale = ["GROUP_RANK", "ROLE_RANK", "ROLE_NAME", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"]
    stale += [f"TORCHELASTIC_{name}" for name in ("RUN_ID", "USE_AGENT_STORE", "ERROR_FILE", "RESTART_COUNT")]
    defaults = ["OMP_NUM_THREADS", "TORCH_NCCL_ASYNC_ERROR_HANDLING"]
    env = dict.fromkeys(stale + defaults, "outer")
    for variables in Launch(lab, "--nproc-per-node 2", *PRINT_VARIABLES, **env).variables():
        assert {name for name, value in variables.items() if value == "outer"} == set(defaults)
    assert pick(Launch(lab, "-n 2", *PRINT_VARIABLES).variables(), *defaults) == ["1 1"] * 2
    assert pick(Launch(lab, "-n 1", *PRINT_VARIABLES).variables(), *defaults) == ["unset 1"]


def test_the_options_that_members_read(lab):
    line = "--master-addr [::1] --master-port 1234 --rdzv-id 7 --role learner --max-restarts 2"
    names = ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "ROLE_NAME", "TORCHELASTIC_MAX_RESTARTS"]
    assert pick(Launch(lab, line, *PRINT_VARIABLES).variables(), *names) == ["::1 1234 7 learner 2"]


def test_each_job_holds_a_port_that_only_its_store_can_take(lab):
    jobs = [Launch(lab, "--standalone sh -c 'echo $MASTER_PORT; exec sleep 999'") for _ in range(2)]
    ports = {int(job.expect(type="output")["text"]) for job in jobs}
    assert len(ports) == 2
    for port in ports:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()


def test_a_replacement_has_its_predecessors_rank_and_a_spare_nobodys(lab):
    program = ["sh", "-c", f"{PRINT_VARIABLES[-1]}; exec {MEMBER}"]

    def rank_of_newcomer(job):
        variables = parse_variables(job.expect(type="output", newcomer=1)["text"])
        return pick([variables], "RANK", "WORLD_SIZE")

    env = {"REGROUP_STATELESS": 1, "CUDA_VISIBLE_DEVICES": ""}
    assert rank_of_newcomer(Launch(lab, "--nproc-per-node 2 --spares 1", *program, **env)) == ["2 2"]
    job = Launch(lab, "--nproc-per-node 3 --respawn", *program, **env)
    job.expect(3, text="joined")
    os.kill(job.member_pid(1), signal.SIGKILL)
    assert rank_of_newcomer(job) == ["1 3"]


def test_nodes_from_a_list_agree_on_the_store(lab):
    site = Site(lab, 2)
    line = "--hosts gpu01,gpu02 --nnodes 2 --nproc-per-node 2 --node-rank"
    tasks = [on_node(site, node, f"{line} {node}", *PRINT_VARIABLES) for node in range(2)]
    members = [variables for task in tasks for variables in task.variables()]
    names = ["RANK", "LOCAL_RANK", "GROUP_RANK", "GROUP_WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR"]
    assert pick(members, *names) == [f"{rank} {rank % 2} {rank // 2} 2 2 gpu01" for rank in range(4)]
    assert len(set(pick(members, "MASTER_PORT"))) == 1


def test_the_manual_lists_the_variables_that_members_get(lab):
    job = Launch(lab, "--nproc-per-node 2", *PRINT_VARIABLES)
    added = job.variables()[0].keys() - job.environment.keys() - {"PWD", "SHLVL", "_"}
    rows = table_rows("docs/reference/torchrun.md#the-members-variables")
    listed = {name for row in rows for name in code_spans(row[0])}
    assert {name for name in added if not name.startswith("REGROUP_")} == listed
