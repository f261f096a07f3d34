"""The daemon's file of settings: when it is wrong, and on SIGHUP. unit/test_config.c has its forms."""

import json
import os
import re
import subprocess

import pytest
from harness.configured import Configured, reload
from harness.job import Job
from harness.peers import NEW, OLD, Network, await_log, await_up
from harness.processes import BIN, PATIENCE, clean_environment, wait_until


def regroupd(*arguments):
    command = [BIN / "regroupd", *map(str, arguments)]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)


def check(lab, content, *flags):
    path = lab.folder / "regroupd.conf"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return regroupd("--config", path, "--check-config", *flags)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "# ours\r\n\r\nsilense_timeout = 3s\r\n",
            ":3: there is no setting 'silense_timeout'; did you mean silence_timeout?",
        ),
        ("\x1b[2Jcolour = red", ":1: there is no setting '?[2Jcolour'; there are socket, node,"),
        ("node = a\n\n  NODE = a", ":3: node is already set on line 1: remove one"),
        (
            "stall_notice = 30\nnonsense",
            ":1: stall_notice is '30', and must be a duration from 100ms to 1h, with its unit; "
            "did you mean 30s?",
        ),
        ("stall_notice = 1.5 seconds", "did you mean 1500ms?"),
        ("stall_notice =\n", ":1: stall_notice is ''"),
        ("\nlog_level info\nnonsense = 1", ":2: write KEY = VALUE"),
        (
            "voters = a=x:1\nb=y:1",
            ":2: there is no setting 'b'; if it is a voter, end the line before with a comma",
        ),
        ("voters = a=x:1,\n  b=y\n", "'b=y' does not end in HOST:PORT"),
        ('key_file = "/a b\n', ":1: a quote is not closed"),
        ("[metrics]\nlisten = x:1", ":2: this is in an unknown section"),
        ("node = a".encode("utf-16"), ":1: there is no setting '??n?o?d?e? ?'"),
        (
            "# ours\nnode = a".encode("utf-16"),
            ":1: write KEY = VALUE here, or start a comment with #. The file must be UTF-8",
        ),
        ("# ours\nnode = a".encode("utf-16-le"), ":2: there is no setting '?n?o?d?e? ?'"),
        ("# ours\nnode = a".encode("utf-16-be"), ":1: write KEY = VALUE"),
        ("\nstate_dir = \u201c/srv\u201d", ":2: state_dir is '???/srv???', with a symbol that is not ASCII"),
        ("state_dir = /srv\u00a0# ours", ":1: state_dir is '/srv??# ours', with a symbol that is not ASCII"),
        ("key_file = /key\u200b", ":1: key_file is '/key???', with a symbol that is not ASCII"),
        ('key_file = "/key\0s"', ":1: key_file is '\"/key?s\"', with a symbol that is not ASCII"),
        ("voters = a=x:1,\n\u00a0b=y:1", ":2: voters is '??b=y:1', with a symbol that is not ASCII"),
        ("node\u00a0= a", ":1: there is no setting 'node??'; did you mean node?"),
        ('voters = "a=x:1,\n  b=y:1"', ":1: a quote is not closed"),
        ("labels = rack", "'rack' is not KEY=VALUE"),
        ("labels = rack=<b>", "'rack=<b>' needs a key and a value of letters"),
        ("labels = rack=", "'rack=' needs a key and a value"),
        ("labels = a=1, a=2", "'a=2' repeats a key"),
        ("labels = " + ",".join(f"k{i}=v" for i in range(17)), "'k16=v' is one too many"),
        pytest.param("labels = a=" + "x" * 254, "makes them too long", id="long label"),
        ("quarantine_after = 17", "must be a number from 0 to 16"),
        ("relay_from = 16385", "must be a number from 0 to 16384"),
        ("quarantine_window = 31d", "must be a duration from 1min to 30d"),
        pytest.param("#" * 70000, "over 64 KiB", id="huge"),
        ("node = a\nvoters = a=x:1", "a voter needs --state-dir or state_dir"),
    ],
)
def test_a_fault_is_named_with_its_place_and_its_fix(lab, content, message):
    done = check(lab, content)
    assert done.returncode == 2 and done.stderr.startswith(f"regroupd: {lab.folder}/regroupd.conf:")
    assert message in done.stderr


def test_what_is_no_file_is_refused(lab):
    os.mkfifo(lab.folder / "fifo")
    for name, message in {"absent": "No such file", "fifo": "not a regular file"}.items():
        done = regroupd("--config", lab.folder / name, "--check-config")
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("hosts", "node", "warning"),
    [
        ("x", "n", "1 voter cannot survive a loss"),
        ("xy", "n", "2 voters cannot survive a loss"),
        ("xyx", "n", "cannot survive the loss of host x, which has 2 of the 3"),
        ("wxyz", "n", "survive only one loss"),
        ("xyz", "v1.example", "set node = v1"),
        ("xyz", "v1", None),
        ("xxyyz", "n", None),
    ],
)
def test_voters_that_cannot_survive_a_loss_get_a_warning(lab, hosts, node, warning):
    voters = ",".join(f"v{i}={host}:{7400 + i}" for i, host in enumerate(hosts))
    done = check(lab, f"voters = {voters}\nkey_file = key\nstate_dir = state", "--node", node)
    assert done.returncode == 0
    assert warning in done.stderr if warning else done.stderr == ""


def test_the_printed_file_holds_the_defaults_of_all_settings(lab):
    printed = regroupd("--print-config").stdout
    keys = re.findall(r"^#(\w+) =", printed, re.MULTILINE)
    assert keys == re.findall(r"^  (\w+) ", regroupd("--help").stdout, re.MULTILINE)
    daemon = Configured(lab, printed, watch_gpus="no")
    said = daemon.reload(re.sub(r"^#(?=\w)", "", printed, flags=re.MULTILINE))
    assert "changed: no setting" in said and "restart" not in said


def test_a_reload_takes_what_it_can_and_a_bad_file_changes_nothing(lab):
    daemon = Configured(lab, "stall_notice = 1h\nrestart_grace = 20s", silence_timeout="2s")
    job = Job(lab, daemon, 3, REGROUP_MIN_SIZE=1)
    said = daemon.reload(
        "stall_notice = 200ms\nkill_excluded = no\nwatch_gpus = no\nsilence_timeout = 9s\nlog_level = warning"
    )
    assert "changed: restart_grace, stall_notice, kill_excluded, log_level\n" in said
    assert "a restart is needed to change watch_gpus\n" in said  # the flag still overrides silence_timeout

    said = daemon.reload("stall_notice = 1h\nkill_excluded = yes\nlog_level = info\nrestart_grace = 5")
    assert "old settings stay in force" in said and "regroupd.conf:4: restart_grace" in said

    job.do("run 1")
    job.wait_in_collective_for(2)
    await_log(daemon, "group job is stalled")
    job[2].freeze()
    job.forget(2)
    job.expect_interruption()
    job.finish(2)
    assert job[2].is_frozen()
    assert "excluded group=job" in daemon.log() and "recovered" not in daemon.log()


def settings_of(daemon):
    listed = json.loads(daemon.output("settings", "--json"))["settings"]
    return {each["key"]: (each["value"], each["source"], each["awaits_restart"]) for each in listed}


def test_the_settings_in_effect_follow_a_reload(lab):
    daemon = Configured(lab, "stall_notice = 90s\nlog_level = error\nsilence_timeout = 40s", log_level="info")
    before = settings_of(daemon)
    assert list(before) == re.findall(r"^  (\w+) ", regroupd("--help").stdout, re.MULTILINE)
    assert before["stall_notice"] == ("90s", "file", False)
    assert before["log_level"] == ("info", "flag", False)
    assert before["restart_grace"] == ("10s", "default", False)
    assert before["listen"] == (None, "default", False)

    daemon.reload("restart_grace = 10s\nsilence_timeout = 41s\nlabels = rack=r1,\n  socket=2")
    after = before | {
        "stall_notice": ("10s", "default", False),
        "restart_grace": ("10s", "file", False),
        "silence_timeout": ("40s", "file", True),
        "labels": ("rack=r1,socket=2", "file", False),
    }
    assert settings_of(daemon) == after
    assert re.search(r"\nsilence_timeout +file +40s  \(a restart", daemon.output("settings"))
    assert re.search(r"ADDRESS +LABELS\nnode-a .* rack=r1,socket=2\n", daemon.output("nodes"))
    daemon.reload("restart_grace = 1s\nnonsense")
    assert settings_of(daemon) == after


def test_the_settings_need_no_quorum_and_never_hold_the_key(lab):
    network = Network(lab, voters="ab")
    daemon = network.start("a")
    assert settings_of(daemon)["voters"][0] == f"a={network.addresses['a']},b={network.addresses['b']}"
    assert OLD not in daemon.output("settings") + daemon.output("settings", "--json")


def test_labels_reach_the_coordinator_and_outlast_their_node(lab):
    network = Network(lab)
    voter = network.start("a")
    file = lab.folder / "b.conf"
    file.write_text("labels = rack=r1")
    node = network.start("b", arguments=["--config", file])

    def labels():
        return {each["name"]: each["labels"] for each in json.loads(voter.output("nodes", "--json"))["nodes"]}

    await_up(voter, "ab")
    assert labels() == {"a": {}, "b": {"rack": "r1"}}
    file.write_text("labels = rack=r2, example.org/zone=west")
    reload(node)
    wait_until(lambda: labels()["b"] == {"rack": "r2", "example.org/zone": "west"}, "the new labels show")
    node.stop()
    await_up(voter, "a")
    assert labels()["b"]["rack"] == "r2"


def test_a_key_is_rotated_by_reloads(lab):
    network = Network(lab)
    voter = network.start("a", [OLD], silence_timeout="5s")
    key_file = voter.log_path.with_suffix(".key")
    key_file.write_text(f"{NEW}\nnot a key")
    assert "old settings stay in force" in reload(voter)
    network.start("p", [OLD], silence_timeout="5s")
    await_up(voter, "ap")

    key_file.write_text(NEW)
    assert "reloaded, with the key file" in reload(voter)
    network.start("q", [NEW], silence_timeout="5s")
    await_log(network.start("x", [OLD]), "wrong key")
    await_up(voter, "apq")  # p's link has stayed
