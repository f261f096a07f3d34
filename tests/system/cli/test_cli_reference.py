"""The man pages, shell completion and the table of exit codes, against the programs themselves."""

import os
import pty
import re
import select
import subprocess

import pytest
from harness.job import Job
from harness.processes import BIN, BUILD, PATIENCE, ROOT, clean_environment
from harness.scripted import DONE, FAILED, NO_QUORUM, UP, node, nodes, page, refusal, status


def help_of(program, *words):
    return subprocess.run(
        [BIN / program, *words, "--help"], capture_output=True, text=True, check=True
    ).stdout


def commands():
    return re.findall(r"^  ([a-z]+) ", help_of("regroup"), re.MULTILINE)


def test_the_man_pages_hold_every_row_of_the_help():
    for name, texts in (
        ("regroup.1", [help_of("regroup", command) for command in commands()]),
        ("regroupd.8", [help_of("regroupd")]),
    ):
        source = (BUILD / "man" / name).read_text()
        assert not re.search("@[A-Z]+@", source)
        for markup, meaning in ((r"\&", ""), (r"\-", "-"), (r"\(aq", "'"), (r"\e", "\\")):
            source = source.replace(markup, meaning)
        rows = re.findall(r"^(?: +|Usage: (?=regroup ))(.*)", "".join(texts), re.MULTILINE)
        assert len(rows) > 20
        assert [row for row in rows if " ".join(row.split()) not in " ".join(source.split())] == []


@pytest.fixture
def tab(lab, daemon):
    """Types a line and Tab into a real bash, and gives the line as it then is."""
    setup = lab.folder / "bashrc"
    setup.write_text(
        f"source {ROOT / 'deploy/completion/regroup.bash'}\nPS1=ready\n"
        """bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='\n"""
    )
    env = {"HOME": lab.folder, "INPUTRC": os.devnull, "TERM": "dumb", "PATH": f"{BIN}:{os.environ['PATH']}"}
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    env = clean_environment(REGROUP_SOCKET=daemon.socket, **env)
    shell = subprocess.Popen(
        ["bash", "--rcfile", setup, "-i"], env=env, cwd=lab.folder, start_new_session=True, **streams
    )

    def read_until(pattern):
        seen = ""
        while not (found := re.search(pattern, seen, re.DOTALL)):
            assert select.select([ours], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 4096).decode()
        return found

    def call(line):
        os.write(ours, f"regroup {line}\t\x14".encode())
        return read_until("<<regroup (.*)>>.*ready")[1]

    try:
        read_until("ready")
        yield call
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_completion_in_bash(lab, daemon, tab):
    job = Job(lab, daemon, 2, name="team:train=1")
    job.do("run 1")
    for typed, completed in {
        "doc": "doctor ",
        "--json sta": "--json status ",
        "events --tr": "events --trace ",
        "report --ht": "report --html ",
        "report bashr": "report bashrc ",
        "status --tr": "status --tr",
        "status t": "status team:train=1 ",
        "status team:tr": "status team:train=1 ",
        "events --group ": "events --group team:train=1 ",
        "events --group=t": "events --group=team:train=1 ",
        "evict team:train=1 1": "evict team:train=1 1 ",
        "evict team:train=1 2": "evict team:train=1 2",
        "gpu ": "gpu clear ",
        "gpu clear ": "gpu clear node-a ",
        "drain --reason x ": "drain --reason x node-a ",
        "status bashr": "status bashr",
        "keygen bashr": "keygen bashrc ",
        "run -n 2 true --socket bashr": "run -n 2 true --socket bashrc ",
        "--socket absent status t": "--socket absent status t",
    }.items():
        assert tab(typed) == completed
    daemon.freeze()
    assert tab("status t") == "status t"


ALONE = nodes(node("a", UP, voter=True))
# A command line, the answers that make it succeed, and those that make it fail if there are any.
QUERIES = [
    ("status", [status()], None),
    ("events", [page([], 0)], None),
    ("report", [page([], 0)], None),
    ("nodes", [ALONE], None),
    ("settings", [{7: {40: {}}}], None),
    ("evict job 0", [DONE], [refusal(FAILED)]),
    ("drain a", [DONE], [refusal(FAILED)]),
    ("undrain a", [DONE], [refusal(FAILED)]),
    ("voter replace a b=localhost:1", [DONE], [refusal(FAILED)]),
    ("gpu clear a", [DONE], [refusal(FAILED)]),
    ("why job 0", [status({1: "job", 2: 2, 6: [{1: 0}]}), page([], 0)], [status(), page([], 0)]),
]


@pytest.mark.parametrize("line, good, bad", QUERIES, ids=[query[0].split()[0] for query in QUERIES])
def test_exit_codes_of_the_queries(ask, line, good, bad):
    words = [*line.split(), "--json"]
    if line == "events":
        words.append("--trace")  # which prints even if there are none
    assert ask(words, *good).returncode == 0
    assert bad is None or ask(words, *bad).returncode == 1
    with open("/dev/full", "w") as full:
        assert ask(words, *good, stdout=full).returncode == 1
    assert ask([*words, "--respawn"]).returncode == 2
    assert ask(words, refusal(NO_QUORUM)).returncode == 3


def test_every_command_has_its_exit_codes_listed_and_tested():
    table = (ROOT / "docs/reference/cli.md").read_text().split("## Exit codes")[1].split("\n## ")[0]
    assert [command for command in commands() if f"`{command}" not in table] == []
    with_files_of_their_own = {"run", "keygen", "doctor"}
    assert set(commands()) == {query[0].split()[0] for query in QUERIES} | with_files_of_their_own
