"""regroup run: host files, and default names that keep two jobs apart."""

import subprocess

import pytest
from harness.cluster import PATIENT, Cluster
from harness.processes import BIN, PATIENCE, clean_environment
from harness.runs import MEMBER
from harness.sites import CALM, Site, ask_daemon, await_joined

PLAIN = "gpu01\ngpu02\n"
# All name gpu01 and then gpu02.
HOST_FILES = [
    PLAIN.encode(),
    b"gpu01\ngpu02",
    b"\xef\xbb\xbfgpu01\r\n\r\ngpu02\r\n",
    "gpu01 # caf\u00e9 \u2014\r\ngpu02\r\n".encode(),
    b"# ours\n  gpu01 slots=8 max_slots=8\n#gpu03 slots=8\n\tgpu02 slots = 8  # new\n",
    b"gpu01:8\nme@gpu02:8 user=me\n",
    b"gpu01:8:ifhn=eth0\ngpu02 8\n",
    b"gpu01\ngpu01\ngpu02\nGPU01\ngpu02\n",
    b"gpu[01-02] slots=8\n",
    b"gpu01,gpu02\n",
]


def test_a_host_file_makes_one_job_of_its_hosts(lab):
    site = Site(lab, 2)
    (lab.folder / "hostfile").write_text(PLAIN)
    tasks = [
        site.start(node, 4, [BIN / "train_tcp", 3, 0], "--hosts", "hostfile", *CALM) for node in range(2)
    ]
    assert [task.summary(0)["finished"] for task in tasks] == [[0, 1], [2, 3]]


def test_a_jobs_private_cluster_quarantines_no_node(lab):
    site = Site(lab, 2)
    tasks = [site.start_on_hosts(node, 2, [MEMBER], *CALM) for node in range(2)]
    await_joined(tasks)
    for task in tasks:
        settings = {each["key"]: each["value"] for each in ask_daemon(task, "settings")["settings"]}
        assert settings["quarantine_after"] == "0"


@pytest.mark.parametrize("content", HOST_FILES)
def test_a_host_file_as_people_save_it_means_the_same_as_a_list(lab, content):
    site = Site(lab, 2)
    (lab.folder / "hostfile").write_bytes(content)
    tasks = [
        site.start(node, 2, ["true"], "--hosts", hosts, *CALM)
        for node, hosts in enumerate(["gpu01,gpu02", "hostfile"])
    ]
    assert [task.summary(0)["finished"] for task in tasks] == [[0], [1]]


@pytest.mark.parametrize(
    "hosts, content, error",
    [
        ("./absent", None, "the host file ./absent: No such file"),
        ("hostfile", None, "only hostfile, which is neither this machine nor a file"),
        ("gpu02 --node-rank 0", None, "only gpu02, which is neither this machine"),
        ("gpu02,192.0.2.99", None, "this machine is not in --hosts"),
        ("hostfile", b"gpu02\n[2001:db8::1]:8\n2001:db8::2\n", "this machine is not in --hosts"),
        ("hostfile", b"# none yet\n", "hostfile: it names no host"),
        ("hostfile", b"gpu01\r\ngpu!02\r\n", "hostfile: line 2: a name takes"),
        ("hostfile", b"gpu01\nslots=8\n", "hostfile: line 2: it must start with a host"),
        ("hostfile", b"gpu01\0gpu02", "hostfile: it is not text"),
        ("hostfile", PLAIN.encode("utf-16"), "hostfile: it is in UTF-16; save it as UTF-8"),
        ("hostfile", f"\ufeff{PLAIN}".encode("utf-16-be"), "hostfile: it is in UTF-16; save it as UTF-8"),
        ("hostfile", b"gpu01 slots=8\rgpu02 slots=8\r", "hostfile: line 1: it has a carriage return"),
        ("hostfile", "gpu01\ngpu03 gpu02\u00a0slots=8\n".encode(), "line 2: it has a character that is not"),
        ("/dev/zero", None, "larger than 16 MiB"),
    ],
)
def test_hosts_that_would_not_be_one_job_are_refused(lab, hosts, content, error):
    if content:
        (lab.folder / "hostfile").write_bytes(content)
    task = Site(lab, 2).start(0, 6, ["true"], "--hosts", *hosts.split())
    assert task.finish(2) == [] and error in task.log()


def test_jobs_that_differ_only_in_their_arguments_never_meet(lab):
    cluster = Cluster(lab, PATIENT, voters=1, plain=1)
    site = Site(lab, 2, cluster.network)

    def start(node, argument):
        options = ["--hosts", "n0,n1", "--node-rank", node]
        daemon = ["--socket", cluster.nodes[node].socket]
        task = site.start(node, 2, ["env", argument, MEMBER], *options, daemon=daemon)
        task.expect(type="started")
        return task

    tasks = [start(0, "LR=1"), start(1, "LR=2"), start(0, "LR=2"), start(1, "LR=1")]
    names = [task.expect(type="job")["group"] for task in tasks]
    assert names[0] == names[3] != names[1] == names[2]
    await_joined(tasks)


def test_torchruns_default_run_id_names_no_job(daemon):
    torchrun = {"RANK": 0, "WORLD_SIZE": 1, "TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_RESTART_COUNT": 0}
    env = clean_environment(REGROUP_SOCKET=daemon.socket, SLURM_JOB_ID=7, **torchrun)
    done = subprocess.run(
        [BIN / "train_tcp", "1", "0"], env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode != 0 and "--rdzv-id" in done.stderr and daemon.events() == []
