"""regroup doctor"""

import json
import os
import shutil
import subprocess

import pytest
from harness.processes import BIN, BUILD, PATIENCE, Daemon, clean_environment
from harness.scripted import LOST, NO_QUORUM, UP, node, nodes, refusal


@pytest.fixture
def healthy(lab, monkeypatch):
    """An environment in which there is nothing to find."""
    for name in [name for name in os.environ if name.startswith("NCCL_")]:
        monkeypatch.delenv(name)
    settings = lab.folder / "nccl.conf"
    settings.write_text("NCCL_COMM_ID=\nNCCL_COMM_BLOCKING=0\nNCCL_SOCKET_IFNAME=\n")
    return {
        "NCCL_CONF_FILE": settings,
        "LD_LIBRARY_PATH": BUILD / "client",
        "REGROUP_NCCL_LIBRARY": BUILD / "tests" / "libnccl_shrink.so",
        "FAKE_NCCL_VERSION": 22809,
    }


@pytest.fixture
def key(lab):
    subprocess.run([BIN / "regroup", "keygen", lab.folder / "key"], check=True, capture_output=True)
    return lab.folder / "key"


@pytest.fixture
def doctor(healthy):
    def call(socket, *words, **env):
        env = clean_environment(REGROUP_SOCKET=socket, **{**healthy, **env})
        command = [BIN / "regroup", "doctor", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)

    return call


def faults(done):
    """As "severity check: text", once the exit code and the advice are seen to fit."""
    report = json.loads(done.stdout)
    found = [finding for finding in report["findings"] if finding["severity"] != "ok"]
    worst = min((finding["severity"] for finding in found), default="ok")
    assert (report["severity"], done.returncode) == (worst, {"ok": 0, "error": 1, "warning": 4}[worst])
    assert all(finding["advice"] for finding in found)
    return "\n".join("{severity} {check}: {text}".format(**finding) for finding in found)


def test_all_is_well(daemon, doctor):
    done = doctor(daemon.socket)
    checks = [line.split()[1] for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stdout
    assert " ".join(checks) == "command socket daemon quorum nodes key library nccl environment"
    version = daemon.output("--version").split()[1]
    for part in (
        f"regroupd {version}, protocol 1",
        f"libregroup {version} in",
        "NCCL 2.28.9 in",
        "can shrink",
    ):
        assert part in done.stdout


def test_errors_come_first_and_say_what_to_do(daemon, doctor):
    daemon.output("drain", "node-a")
    lines = doctor(daemon.socket, NCCL_COMM_BLOCKING=1).stdout.splitlines()
    assert (
        lines[0].startswith("error    environment  NCCL_COMM_BLOCKING=1") and lines[1].strip() == "Unset it."
    )
    assert lines[2] == "warning  nodes        drained: 1 node, node-a" and "regroup undrain" in lines[3]


def test_without_a_daemon(lab, doctor, key):
    for socket, text in ((lab.folder / "absent", "there is no daemon at"), (key, "is not a socket")):
        done = doctor(socket, "--json", "--key-file", key)
        assert (
            faults(done).startswith("error socket: ")
            and text in faults(done)
            and "NCCL 2.28.9" in done.stdout
        )
    daemon = lab.daemon()
    daemon.kill()
    assert "Connection refused" in faults(doctor(daemon.socket, "--json", "--key-file", key))


def test_neither_a_frozen_daemon_nor_a_stuck_file_hangs_it(lab, daemon, doctor, key):
    daemon.freeze()
    os.mkfifo(lab.folder / "stuck")
    words = ("--json", "--timeout", "500ms", "--key-file", key)
    found = faults(doctor(daemon.socket, *words, REGROUP_NCCL_LIBRARY=lab.folder / "stuck"))
    for check in ("socket", "nccl"):
        assert f"error {check}: the check got no answer within 500ms" in found


def test_the_daemons_key(lab, doctor, key):
    start = ("regroupd", lab.folder / "keyed.sock", lab.log_path("regroupd"), {"key_file": key})
    socket = lab.adopt(Daemon(*start)).socket
    assert faults(doctor(socket, "--json")) == ""
    subprocess.run([BIN / "regroup", "keygen", key, "--add"], check=True, capture_output=True)
    assert faults(doctor(socket, "--json")) == f"warning key: {key} holds two keys"
    key.chmod(0o644)
    assert faults(doctor(socket, "--json")).startswith(
        f"error key: other users have access to {key} (mode 0644)"
    )
    key.chmod(0o600)
    key.write_text("secret\n")
    found = faults(doctor(socket, "--json"))
    assert "line 1" in found and "secret" not in found
    key.unlink()
    assert "cannot be found" in faults(doctor(socket, "--json"))


def test_nccl_and_its_environment(lab, daemon, doctor):
    (lab.folder / "other.conf").write_text("# ours\nNCCL_COMM_ID=a:1\n")
    shutil.copy(BUILD / "tests" / "libnccl_version.so", lab.folder / "bare.so")
    for env, expected in [
        ({"FAKE_NCCL_VERSION": 22105}, "error nccl: NCCL 2.21.5 in"),
        ({"FAKE_NCCL_VERSION": 22602}, "warning nccl: NCCL 2.26.2 in"),
        ({"REGROUP_NCCL_LIBRARY": lab.folder / "bare.so"}, "lacks ncclCommShrink"),
        ({"REGROUP_NCCL_LIBRARY": lab.folder / "absent"}, "error nccl: NCCL cannot be loaded"),
        ({"NCCL_COMM_ID": "a:1"}, "error environment: NCCL_COMM_ID=a:1 would"),
        ({"NCCL_CONF_FILE": lab.folder / "other.conf"}, "error environment: NCCL_COMM_ID=a:1 in "),
        ({"NCCL_COMM_SHRINK_SHARE_RESOURCES": 1}, "warning environment: NCCL_COMM_SHRINK"),
        ({"NCCL_SOCKET_IFNAME": "nothing"}, "error environment: NCCL_SOCKET_IFNAME=nothing selects no"),
        ({"NCCL_SOCKET_IFNAME": "=l"}, "selects no interface"),
        ({"NCCL_SOCKET_IFNAME": "nothing,lo"}, "selects only loopback"),
    ]:
        assert expected in faults(doctor(daemon.socket, "--json", **env))
    assert "selects no" not in faults(doctor(daemon.socket, "--json", NCCL_SOCKET_IFNAME="^nothing"))


def test_a_cluster_in_trouble(ask, healthy):
    voters = [node("a", UP, voter=True), node("b", UP, voter=True), node("c", LOST, voter=True)]
    marked = {**node("d", UP), 8: [{2: "0000:3b:00.0"}]}
    done = ask(["doctor", "--json"], nodes(*voters, marked), welcome={1: 1, 5: "0.0.1"}, **healthy)
    assert faults(done).splitlines() == [
        "warning daemon: regroupd 0.0.1, protocol 1",
        "warning quorum: 2 of 3 voters up, 2 needed; it would NOT survive another loss",
        "warning nodes: lost: 1 node, c",
        "warning gpus: with failed GPUs: 1 node, d",
    ]
    assert "error quorum: no quorum" in faults(ask(["doctor", "--json"], refusal(NO_QUORUM), **healthy))
