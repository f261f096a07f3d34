"""Help, and what the command says of bad input."""

import re
import subprocess

import pytest
from harness.processes import BIN, PATIENCE, ROOT, clean_environment


@pytest.fixture
def regroup(lab):
    def call(*words):
        env = clean_environment(REGROUP_SOCKET=lab.folder / "nobody.sock")
        command = [BIN / "regroup", *words]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)

    return call


def test_version(regroup):
    assert re.fullmatch(r"regroup \d+\.\d+\.\d+\n", regroup("--version").stdout)


def test_every_command_and_option_is_in_the_manual(regroup):
    docs = ROOT / "docs/reference"
    manual = "".join(
        path.read_text() for path in docs.glob("*.md") if path.stem in ("cli", "run", "torchrun")
    )
    commands = re.findall(r"^  ([a-z]+) ", regroup("--help").stdout, re.MULTILINE)
    assert (
        " ".join(commands)
        == "status events why report run evict nodes drain undrain settings keygen voter gpu doctor"
    )
    for command in commands:
        text = regroup(command, "--help").stdout
        assert text.startswith(f"Usage: regroup {command} ")
        assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


@pytest.mark.parametrize(
    "words, error",
    [
        ("stats", "unknown command 'stats'"),
        ("status --js", "unknown option '--js'"),
        ("status --follow", "status has no option --follow"),
        ("status --json=1", "--json takes no value"),
        ("status a b", "unexpected 'b'"),
        ("status a*b", "'a*b' is not a group name"),
        ("events a", "unexpected 'a'"),
        ("events --group", "--group needs a value"),
        ("events --group --json", "--group needs a value"),
        ("events --since 10", "--since takes a duration"),
        ("events --since 2031-02-30", "--since takes a duration"),
        ("events --since 2031-02-03T04:05:06Zulu", "--since takes a duration"),
        ("events --follow --reconnect 5", "--reconnect takes a duration"),
        ("nodes a", "unexpected 'a'"),
        ("events --trace --follow", "exclude each other"),
        ("doctor --timeout 0s", "--timeout takes a duration"),
        ("why job", "why needs a group and a member's id"),
        ("why job node-b", "'node-b' is not a member's id"),
        ("why job 4294967296", "is not a member's id"),
        ("why a*b 0", "is not a group name"),
        ("evict job", "evict needs a group and a member's id"),
        ("evict job node-b", "'node-b' is not a member's id"),
        ("drain", "drain needs a node"),
        ("undrain a*", "'a*' is not a node name"),
        ("drain a --timeout 1s", "--timeout needs --wait"),
        ("drain a --wait --timeout 1", "--timeout takes a duration"),
        pytest.param("drain a --reason " + "x" * 256, "--reason takes at most 255 bytes", id="long reason"),
        ("run -n 4 --max-size 3 true", "--max-size takes a number from 4 to"),
        ("run -n 4 --unit 3 true", "-n must be a multiple of --unit 3"),
        ("run -n 4 --unit 2 --max-size 5 true", "--max-size must be a multiple of --unit 2"),
        ("run -n 4000 --spares 97 true", "--spares takes a number from 0 to 96"),
        ("run -n 4 --respawn --max-restarts 0 true", "exclude each other"),
        ("keygen", "keygen needs a file"),
        ("keygen /dev/null/key --add --retire", "exclude each other"),
        ("voter", "voter takes 'replace OLD NEW=HOST:PORT'"),
        ("voter replace a", "voter takes"),
        ("voter add a b=localhost:1", "voter takes"),
        ("voter replace a b", "'b' is not NEW=HOST:PORT"),
        ("voter replace a b=::1:7400", "an IPv6 address in brackets"),
        ("voter replace a b=localhost:65536", "is not NEW=HOST:PORT"),
        ("voter replace a* b=localhost:1", "'a*' is not a node name"),
        ("voter replace a =localhost:1", "'' is not a node name"),
        ("gpu clear", "gpu takes 'clear NODE [GPU]'"),
        ("gpu mark a", "gpu takes"),
        ("gpu clear a*", "'a*' is not a node name"),
        ("gpu clear a 0", "'0' is not a PCI address"),
        ("gpu clear a 0:3b:00.0x", "is not a PCI address"),
        ("run -- true", "needs a number of members"),
        ("run -n 2 --", "needs a program"),
        ("run -n 0 true", "-n takes a number from 1 to 4096, not '0'"),
        ("run -n -1 true", "not '-1'"),
        ("run -n4097 true", "not '4097'"),
        ("run --size=2x true", "not '2x'"),
        ("run -n 2 --min-size 3 true", "--min-size takes a number from 1 to 2"),
        ("run -n 2 --grace 5 true", "--grace takes a duration"),
        (f"run -n 2 --name {'x' * 129} true", "is not a group name"),
        ("run -n 2 --private --socket s true", "exclude each other"),
        ("run -n 2 --set a=b true", "it needs --private"),
        (f"run -n 2 --private {'--set a=b ' * 65} true", "at most 64 times"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_usage(regroup, words, error):
    done = regroup(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "",
        "status --watch",
        "events --follow",
        "run -n 1 echo started",
        "nodes",
        "why job 0",
        "gpu clear a",
        "voter replace a b=localhost:1",
    ],
)
def test_no_daemon_at_the_named_socket(regroup, words):
    done = regroup(*words.split())
    assert (done.returncode, done.stdout) == (3, "")
    assert re.search("no daemon answers at .*nobody.sock", done.stderr)
