"""State folders of real daemons, and what the CLI said of them."""

import json
import os
import shutil
from unittest import mock

import transcript
from harness.buddies import BuddyJob
from harness.cluster import Cluster, ClusterJob
from harness.job import Job, Worker
from harness.lab import open_lab
from harness.processes import BUILD, Daemon, wait_until

ENTRIES_PER_SNAPSHOT = 1024
GPUS = ("0000:3a:00.0", "0000:3b:00.0")
QUESTIONS = ("status", "events", "events --trace", "nodes", "why before 2", "why after 2")
SETTINGS = {"silence_timeout": "2s", "restart_grace": "50s"}
# Not stored, or words for people.
PASSING = {"term", "coordinator", "silent_ms", "meaning"}


def lasting(fields):
    return {name: value for name, value in fields.items() if name not in PASSING}


def ask(daemon, question):
    lines = daemon.output(*question.split(), *["--json"] * ("--trace" not in question)).splitlines()
    return [json.loads(line, object_hook=lasting) for line in lines]


def with_nvml(lab):
    """Daemons that start under this get the stand-in for NVML."""
    os.mkfifo(lab.folder / "nvml")
    libraries = f"{BUILD / 'tests/nvml'}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    return mock.patch.dict(os.environ, NVML_SCRIPT=str(lab.folder / "nvml"), LD_LIBRARY_PATH=libraries)


def fail_gpu(lab, daemon, gpu):
    with open(lab.folder / "nvml", "r+b", buffering=0) as script:
        script.write(f"xid {gpu} 79\n".encode())
        wait_until(lambda: GPUS[gpu] in daemon.output("nodes", "--json"), "the GPU is marked")


def make_history(lab, daemon, start_job, idle_nodes=()):
    """Leaves one of everything in the snapshot, and again in the entries after it."""
    for number, name in enumerate(("before", "after")):
        job = start_job(name=name, WORKER_SPLITS="1 2", REGROUP_MIN_SIZE=1)
        job.do("run 2")
        job.kill(2)
        job.do("run 4")
        daemon.output("evict", name, 3, "--now")
        job.forget(3)
        job.do("run 6")
        ended = Worker(lab, daemon.socket, 0, 1, name=f"{name}-ended")
        for command in ("join", "run 1", "leave"):
            ended.do(command)
        fail_gpu(lab, daemon, number)
        for node in idle_nodes[number : number + 1]:
            daemon.output("drain", node, "--reason", f"{name} the snapshot")
        own = next(iter(daemon.groups()[name]["members"]))["node"]
        for _ in range(ENTRIES_PER_SNAPSHOT if name == "before" else 0):
            daemon.output("undrain", own)  # an entry that changes nothing


def copy_state(source, target):
    target.mkdir(0o700, parents=True)
    shutil.copyfile(source / "log", target / "log")


def open_lone(lab, folder, node="node-b"):
    """Under a new name, the daemon waits for the members' node, and does not look for their pids."""
    socket = lab.folder / "lone.sock"
    copy_state(folder / "node-a", socket.with_suffix(".sock.state"))
    settings = {"silence_timeout": "50s", "restart_grace": "100ms" if node == "node-a" else "50s"}
    return lab.adopt(Daemon("regroupd", socket, lab.log_path(node), settings, node))


def open_cluster(lab, folder):
    """The voters alone, in namespaces that give them the addresses that they have stored."""
    for voter in folder.glob("n?"):
        copy_state(voter, lab.folder / f"{voter.name}.state")
    return Cluster(lab, SETTINGS, plain=0).witness.daemon


def record_answers(reopen, folder, questions=QUESTIONS):
    with open_lab() as lab:
        daemon = reopen(lab, folder)
        lines = [{"uid": os.getuid()}] + [{question: ask(daemon, question)} for question in questions]
    transcript.save(folder / "answers.jsonl", lines)


def record_lone(lab, folder):
    with with_nvml(lab):
        daemon = lab.daemon()
    make_history(lab, daemon, lambda **options: Job(lab, daemon, **options))
    daemon.stop()
    copy_state(daemon.socket.with_suffix(".sock.state"), folder / "node-a")
    record_answers(open_lone, folder)


def record_buddies(lab, folder):
    """A folder of its own, since a group with buddies needs version 2 of the state, and no other does."""
    daemon = lab.daemon()
    for name in ("before", "after"):
        job = BuddyJob(lab, daemon, [daemon] * 4, REGROUP_NAME=name, REGROUP_MIN_SIZE=4)
        job.do("run 2")
        job.kill(job[1])  # which leaves last copies, since nobody replaces it
        wait_until(lambda name=name: daemon.groups()[name]["size"] == 3, "the member is excluded")
        for _ in range(ENTRIES_PER_SNAPSHOT if name == "before" else 0):
            daemon.output("undrain", "node-a")
    daemon.stop()
    copy_state(daemon.socket.with_suffix(".sock.state"), folder / "node-a")
    record_answers(open_lone, folder, ("status", "events"))


def record_cluster(lab, folder):
    cluster = Cluster(lab, SETTINGS, plain=1)
    (node,) = cluster.plain
    node.stop_daemon()
    with with_nvml(lab):
        node.start()
    make_history(lab, node.daemon, lambda **options: ClusterJob(cluster, [node] * 4, **options), ("n0", "n1"))
    for voter in cluster.founders:
        voter.stop_daemon()
        copy_state(voter.state_dir, folder / voter.name)
    record_answers(open_cluster, folder)
