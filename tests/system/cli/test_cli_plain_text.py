"""What users supply never steers a terminal, forges a line or breaks JSON."""

import json
import os
import re
import shutil
import subprocess

from harness.processes import BIN, PATIENCE, clean_environment, wait_until

# An escape sequence, a line of its own, a one-character CSI, DEL, invalid UTF-8 and a quote.
HOSTILE = os.fsdecode(b'<\033[2J\nFORGED\r\xc2\x9b\x7f\xff">')
TAMED = '<?[2J?FORGED?????">'


def assert_plain(output):
    assert re.fullmatch(rb"[ -~\n]*", output) and b"\nFORGED" not in output, output


def run(daemon, *words, program="regroup", **env):
    env = clean_environment(REGROUP_SOCKET=daemon.socket, **env)
    done = subprocess.run([BIN / program, *words], env=env, capture_output=True, timeout=PATIENCE)
    assert_plain(done.stdout + done.stderr)
    return done


def shows(daemon, *words):
    """How often it appears, which must be so as text and as JSON."""
    records = [json.loads(line) for line in run(daemon, *words, "--json").stdout.splitlines()]
    in_json = json.dumps(records).count(json.dumps(TAMED)[1:-1])
    return min(run(daemon, *words).stdout.decode().count(TAMED), in_json)


def test_reasons(lab, daemon):
    identity = {"REGROUP_NAME": "job", "REGROUP_MEMBER": 0, "REGROUP_SIZE": 1}
    talker = lab.spawn([BIN / "cli_talker", HOSTILE], REGROUP_SOCKET=daemon.socket, **identity)
    assert talker.line() == "busy ok"
    wait_until(lambda: shows(daemon, "status"), "status has the reason for being busy")
    wait_until(lambda: f"member 0 of group job: {TAMED}" in daemon.log(), "the log has the remark")
    talker.send("")
    assert talker.line() == "broken ok"
    assert shows(daemon, "events") == 1
    talker.send("")
    wait_until(lambda: daemon.events("excluded"), "it has given up")
    assert shows(daemon, "events") >= 2 and shows(daemon, "why", "job", "0")
    assert json.dumps(TAMED)[1:].encode() in run(daemon, "events", "--trace").stdout
    assert run(daemon, "drain", "node-a", "--reason", HOSTILE).returncode == 0
    assert shows(daemon, "nodes")
    founder = run(daemon, "x", program="cli_talker", **identity)
    assert founder.returncode == 1 and b"drained" in founder.stderr
    assert_plain(daemon.log_path.read_bytes())


def test_names_are_refused(daemon):
    for words in (
        ["status"],
        ["events", "--group"],
        ["drain"],
        ["run", "-n1", "--name"],
        ["events", "--since"],
        [],
    ):
        done = run(daemon, *words, HOSTILE, *(["true"] if "run" in words else []))
        assert done.returncode == 2 and TAMED.encode() in done.stderr
    assert (
        run(
            daemon, "x", program="cli_talker", REGROUP_NAME=HOSTILE, REGROUP_MEMBER=0, REGROUP_SIZE=1
        ).returncode
        == 1
    )
    assert daemon.groups() == {}


def test_paths_and_a_members_output(lab, daemon):
    assert TAMED.encode() in run(daemon, "keygen", lab.folder / HOSTILE).stdout
    assert (
        TAMED.encode()
        in run(daemon, "doctor", "--key-file", lab.folder / HOSTILE, REGROUP_NCCL_LIBRARY=HOSTILE).stdout
    )
    program = shutil.copy(shutil.which("printf"), lab.folder / f"print{HOSTILE}")
    assert run(daemon, "run", "-n1", "--", program, "x\n").stdout == b"[0] x\n"
    done = run(daemon, "run", "-n1", "--json", "--", program, HOSTILE)
    texts = [
        record["text"] for record in map(json.loads, done.stdout.splitlines()) if record["type"] == "output"
    ]
    assert texts == ["<\033[2J", '\x9b\x7f\ufffd">']  # what follows a lone return replaces the line
