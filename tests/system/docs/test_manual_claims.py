"""The manual's links, commands, defaults, messages and protocol, against the tree and the programs."""

import functools
import re
import subprocess

import pytest
from harness.manual import BLOCKS, HEADING, PAGES, ROOT, anchor, code_spans, prose, table_rows, without_blocks
from harness.processes import BIN, BUILD, PATIENCE


@functools.cache
def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout


def resolves(folder, link, own=None):
    name, _, wanted = link.partition("#")
    target = folder / name if name else own
    if not target.exists() or not wanted:
        return target.exists()
    return wanted in map(anchor, HEADING.findall(without_blocks(target.read_text())))


def test_every_link_resolves():
    links = [
        (ROOT / page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", prose(page))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not resolves(page.parent, link, page)] == []


def test_every_page_is_in_the_readme():
    assert [page for page in PAGES[1:] if f"]({page})" not in prose("README.md")] == []


def test_the_pages_that_the_code_cites_exist():
    folders = [ROOT / name for name in ("client", "cmake", "daemon", "deploy", "include", "proto", "tests")]
    cited = output("grep", "-rIohE", r"\bdocs/[a-z/]+\.md(#[a-z-]+)?", *folders).split()
    assert cited and [link for link in cited if not resolves(ROOT, link)] == []


def command_lines():
    """Those of the shell blocks, and those that the text quotes."""
    lines = [span for page in PAGES for span in code_spans(prose(page))]
    lines += [line for block in BLOCKS if block.language == "sh" for line in block.code.splitlines()]
    return [part for line in lines for part in re.split(r"&&|\|| #", line)]


def test_the_files_that_it_names_exist():
    pattern = r"(?<![\w/.-])(?:client|daemon|deploy|examples|include|proto|tests)/[\w./*-]*"
    paths = {path for line in command_lines() for path in re.findall(pattern, line)}
    assert paths and [path for path in paths if not list(ROOT.glob(path.rstrip("/")))] == []


def help_for(program, words):
    """The help of the command that these words begin, or "" if there is no such command."""
    if program == "regroup.sbatch":
        return help_for("regroup", ["run"])
    if program == "regroupd":
        return output(BIN / program, "--help")
    if program == "bootstrap":
        rows = re.split(r"\n(?=  \S)", output(ROOT / "deploy/bootstrap", "--help"))
        return " ".join(row for row in rows if row.split()[0] == words[0])
    known = re.findall(r"(?m)^  ([a-z]+) ", output(BIN / program, "--help"))
    return output(BIN / program, words[0], "--help") if words[0] in known else ""


def test_its_commands_and_flags_exist():
    pattern = r"(?:^ *|sudo |deploy/|slurm/|srun .* )(regroup|regroupd|regroup\.sbatch|bootstrap) (\S.*)"
    calls = [found.groups() for line in command_lines() if (found := re.search(pattern, line))]
    assert calls
    for program, rest in calls:
        words = re.split(r" -- | \w+\.py ", rest)[0].split()  # what follows is the program's own
        text = help_for(program, words)
        assert text, f"{program} {rest}"
        flags = {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert flags <= set(re.findall(r"--?[a-z][a-z-]*", text)), f"{program} {rest}"


def test_every_setting_of_the_daemon_has_its_row_and_its_default():
    pattern = r"(?m)^  (\w+) .*\n.*; default ([^;)]+)(; reloads)?\)$"
    text = output(BIN / "regroupd", "--help")
    real = [[key, value, "yes" if reloads else "no"] for key, value, reloads in re.findall(pattern, text)]
    assert len(real) == len(re.findall(r"(?m)^#\w+ =", output(BIN / "regroupd", "--print-config")))
    rows = table_rows("docs/configuration.md#the-daemons-settings")
    assert [[cell.strip("`") for cell in row[:3]] for row in rows] == real


def test_every_option_of_a_job_has_its_row_and_its_variable():
    header = (ROOT / "include/regroup/regroup.h").read_text()
    struct = header.split("typedef struct regroup_options {")[1].split("} regroup_options;")[0]
    fields = re.findall(r"(?m)^    \w[\w *]*?(?:(\w+);|\(\*(\w+)\))(.*)", struct)
    real = {
        (name or callback, "".join(re.findall(r"REGROUP_\w+", note)), "; group" in note)
        for name, callback, note in fields
        if name != "struct_size"
    }
    rows = table_rows("docs/configuration.md#a-jobs-options")
    assert {(name, row[1].strip("`"), row[3] == "yes") for row in rows for name in code_spans(row[0])} == real


def test_the_messages_under_troubleshooting_are_real():
    programs = b"".join(path.read_bytes() for path in (BIN / "regroupd", BUILD / "client/libregroup.so"))
    messages = [
        span for row in table_rows("docs/operations.md#troubleshooting") for span in code_spans(row[0])
    ]
    assert [message for message in messages if message.removesuffix("…").encode() not in programs] == []


@pytest.mark.parametrize("envelope", ["ToDaemon", "ToClient"])
def test_the_protocol_names_every_message(envelope):
    schema = (ROOT / "proto/client.proto").read_text()
    names = re.findall(r"(?m)^    \w+ (\w+) = ", schema.split(f"message {envelope} {{")[1].split("}")[0])
    assert names and set(names) - set(code_spans(prose("docs/protocol.md"))) == set()


def test_the_protocol_has_the_pages_real_offsets():
    source = '#include <stddef.h>\n#include "proto/page.h"\n'
    for offset, size, field, _ in (row for row in table_rows("docs/protocol.md#the-page") if len(row) == 4):
        name = field.strip("`")
        where = f"offsetof(struct page, {name}) == {offset} && sizeof((struct page *)0)->{name} == {size}"
        source += f'_Static_assert({where}, "{name}");\n'
    assert "commit_state" in source
    compiler = ["cc", "-D_GNU_SOURCE", "-fsyntax-only", f"-I{ROOT}", "-xc", "-"]
    subprocess.run(compiler, input=source, text=True, check=True, timeout=PATIENCE)


def test_a_member_that_is_written_from_the_protocols_page_survives_a_death_and_a_restart(lab):
    daemon = lab.daemon(restart_grace="50s")
    members = [lab.spawn([BIN / "protocol_member", daemon.socket, member, 3]) for member in range(3)]

    def step(*ids):
        for member in ids:
            members[member].send("")
        return {members[member].line() for member in ids}

    assert step(0, 1, 2) == {"step 1 in epoch 1 of 3"}
    members[1].kill()
    assert step(0, 2) == {"step 2 in epoch 2 of 2"}
    daemon.kill()
    daemon = lab.daemon(socket=daemon.socket, restart_grace="50s")
    assert step(0, 2) == {"step 3 in epoch 2 of 2"}
    for member in members[0], members[2]:
        member.popen.stdin.close()
        assert member.wait() == 0, member.log()
    assert sorted(event["member"] for event in daemon.events("left")) == [0, 2]
