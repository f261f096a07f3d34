"""regroup run: progress bars and prompts, on a terminal and into a file."""

import random
import re
import sys

import pytest
from harness.processes import wait_until
from harness.runs import shell
from harness.terminal import on_terminal_fixture  # noqa: F401

INTO_FILE = ["sh", "-c", 'exec "$@" >>output 2>&1', "sh"]

# Two nested bars, which stand half way until the test has seen them.
TQDM = """
import os, time, tqdm
name = "of " + os.environ["REGROUP_MEMBER"]
for epoch in tqdm.trange(2, desc=f"epochs {name}", mininterval=0):
    for batch in tqdm.trange(40, desc=f"batches {name}", mininterval=0, miniters=1, leave=False):
        while (epoch, batch) == (1, 20) and not os.path.exists("seen"):
            time.sleep(0.01)
    tqdm.tqdm.write(f"epoch {epoch} {name} is done")
"""


def gated(script):
    """In the script, 'gate NAME' waits for a file of that name."""
    return shell(f"gate() {{ until [ -e $1 ]; do sleep 0.01; done; }}; {script}")


@pytest.fixture
def output(lab):
    """Reads what the members have put into the file, with its carriage returns."""
    (lab.folder / "output").touch()
    return lambda: re.sub(r"(?m)^regroup: .*\n", "", (lab.folder / "output").read_bytes().decode())


@pytest.fixture
def tqdm_program():
    pytest.importorskip("tqdm")
    return [sys.executable, "-u", "-c", TQDM]


def test_a_progress_bar_shows_while_its_member_runs(lab, run, output):
    bar = (
        r"for i in 1 2 3; do printf '\rprogress %s/9' $i >&2; done; gate seen; printf '\rdone        \n' >&2"
    )
    job = run(1, gated(bar), wrapper=INTO_FILE)
    drawn = "[0] progress 1/9\r[0] progress 2/9\r[0] progress 3/9"
    wait_until(lambda: output() == drawn, "the bar shows")
    (lab.folder / "seen").touch()
    job.finish(0)
    assert output() == drawn + "\r[0] done        \n"


def test_the_bars_of_several_members_all_show_and_never_share_a_line(lab, run, output):
    bar = r"for i in $(seq 60); do printf '\rbar of %s: %s' $id $i; done; gate seen; echo ' done'"
    job = run(2, gated(bar), wrapper=INTO_FILE)
    wait_until(lambda: all(f"[{id}] bar of {id}: 60" in output() for id in range(2)), "both bars show")
    (lab.folder / "seen").touch()
    job.finish(0)
    for line in output().removesuffix("\n").split("\n"):
        assert re.fullmatch(r"\[(\d)\] bar of \1: \d+(\r\[\1\] bar of \1: \d+)*( done)?", line), repr(line)
    assert sorted(re.findall(r"\[\d\] bar of \d: 60 done", output())) == [
        f"[{id}] bar of {id}: 60 done" for id in range(2)
    ]


@pytest.mark.parametrize(
    ("other", "expected"),
    [(":", "[0] loading... done\n"), ("echo other", "[0] loading... \n[1] other\n[0] loading... done\n")],
)
def test_an_unfinished_line_shows_and_in_the_end_is_whole(lab, run, output, other, expected):
    first = "printf 'loading... '; gate second; echo done"
    job = run(2, gated(f"if [ $id = 0 ]; then {first}; else gate first; {other}; fi"), wrapper=INTO_FILE)
    wait_until(lambda: output() == "[0] loading... ", "the start of the line shows")
    (lab.folder / "first").touch()
    wait_until(lambda: other == ":" or "other" in output(), "the other line shows")
    (lab.folder / "second").touch()
    job.finish(0)
    assert output() == expected


def test_a_line_that_a_full_buffer_has_cut_is_no_prompt(lab, run, output):
    (lab.folder / "buffer").write_text("x" * 4090 + "\nfirst")
    buffered = "cat buffer; gate seen; echo ' and second half'"
    prompt = "gate cut; printf 'name? '; gate seen"
    job = run(2, gated(f"if [ $id = 0 ]; then {buffered}; else {prompt}; fi"), wrapper=INTO_FILE)
    wait_until(output, "the first line shows")
    (lab.folder / "cut").touch()
    wait_until(lambda: "name?" in output(), "a later prompt has had its turn")
    (lab.folder / "seen").touch()
    job.finish(0)
    assert re.findall("first.*", output()) == ["first and second half"]


def test_a_return_before_a_newline_is_part_of_it(run, output, on_terminal):
    program = shell(r"printf 'one\r\n\r\ntwo\r\033[0m\n'")
    run(1, program, wrapper=INTO_FILE).finish(0)
    assert output() == "[0] one\n[0] \n[0] two\x1b[0m\n"
    assert on_terminal(1, program).finish() == ["[0] one", "[0]", "[0] two"]


def test_json_has_a_record_for_progress_and_whole_lines_as_output(lab, run):
    job = run(1, gated(r"printf '\r1 of 3\r2 of 3'; gate seen; printf '\r3 of 3\r\n'"), "--json")
    assert job.expect(type="progress") == {
        "type": "progress",
        "member": 0,
        "stream": "stdout",
        "text": "2 of 3",
    }
    (lab.folder / "seen").touch()
    job.summary(0)
    assert [(line["text"], line["partial"]) for line in job.seen(type="output")] == [("3 of 3", False)]


def test_tqdm_into_a_file(lab, run, output, tqdm_program):
    job = run(2, tqdm_program, wrapper=INTO_FILE)
    wait_until(lambda: all(re.search(f"of {id}: .*20/40.*$", output(), re.M) for id in range(2)), "bars show")
    (lab.folder / "seen").touch()
    job.finish(0)
    assert "\x1b" not in output()
    for line in output().splitlines():
        assert re.match(r"\[\d\] ", line) and set(re.findall(r"of (\d)", line)) <= {line[1]}, repr(line)
    for id in range(2):
        assert f"[{id}] epoch 1 of {id} is done\n" in output() and f"[{id}] epochs of {id}: 100%" in output()


def test_tqdm_on_a_terminal_has_a_row_for_each_bar(lab, on_terminal, tqdm_program):
    def outline(lines):
        return sorted(re.sub(r"\|.*\| (\d+/\d+).*", r" \1", line) for line in lines)

    def of_all(*texts):
        return sorted(f"[{id}] {text.format(id)}" for id in range(3) for text in texts)

    job = on_terminal(3, tqdm_program)
    half_way = of_all("epoch 0 of {} is done", "epochs of {}:  50% 1/2", "batches of {}:  50% 20/40")
    job.await_lines(lambda lines: outline(lines) == half_way)
    assert [len(line) for line in job.lines()[3:]] == [79] * 6  # as wide as tqdm is with no launcher
    (lab.folder / "seen").touch()
    at_the_end = of_all("epoch 0 of {} is done", "epoch 1 of {} is done", "epochs of {}: 100% 2/2")
    assert outline(job.finish()) == at_the_end


def test_lines_pass_above_the_bars_and_none_is_lost(lab, on_terminal):
    bar = r"printf '\r%0100d' 7; gate seen; printf '\rbar'"  # which wraps
    lines = "gate drawn; for i in $(seq 600); do printf 'line '; echo $i; done"
    job = on_terminal(2, gated(f"if [ $id = 0 ]; then {bar}; else {lines}; fi"))
    wrapped = ["[0] " + "0" * 76, "0" * 23 + "7"]
    job.await_lines(lambda lines: lines == wrapped)
    (lab.folder / "drawn").touch()
    numbered = [f"[1] line {i}" for i in range(1, 601)]
    job.await_lines(lambda lines: lines == numbered + wrapped)
    (lab.folder / "seen").touch()
    assert job.finish() == [*numbered, "[0] bar"]


def test_more_bars_than_the_screen_has_rows(lab, on_terminal):
    job = on_terminal(6, gated(r"printf '\rrunning'; gate seen; printf '\rfinished\n'"), rows=4)
    job.await_lines(lambda lines: len(lines) == 3)
    (lab.folder / "seen").touch()
    assert sorted(job.finish()) == [f"[{id}] finished" for id in range(6)]


def test_a_member_redraws_its_own_rows_between_those_of_others(lab, on_terminal):
    table = r"printf 'a 1\nb 1\n'; gate second; printf '\033[2A\033[2Ka 2\n\033[2Kb 2\n'"
    job = on_terminal(2, gated(f"if [ $id = 0 ]; then {table}; else gate first; echo other; fi"))
    job.await_lines(lambda lines: len(lines) == 2)
    (lab.folder / "first").touch()
    job.await_lines(lambda lines: len(lines) == 3)
    (lab.folder / "second").touch()
    assert job.finish() == ["[0] a 2", "[0] b 2", "[1] other"]


def test_colours_stay_with_their_member_and_other_codes_are_dropped(lab, on_terminal):
    red = r"printf '\033[?25l\033[2J\033[31mred\nstill red'; gate seen; kill -9 $$"
    job = on_terminal(2, gated(f"if [ $id = 0 ]; then {red}; else gate drawn; echo plain; touch seen; fi"))
    job.await_lines(lambda lines: len(lines) == 2)
    (lab.folder / "drawn").touch()
    assert "[1] plain" in job.finish(1)
    assert [text for text in job.screen.styled("31") if text] == ["red", "still red"]


def test_a_member_has_a_terminal_that_follows_the_users(lab, on_terminal):
    script = "stty size <&1; echo error >&2; echo output; gate resized; echo next; gate seen; stty size <&2"
    job = on_terminal(1, gated(script), rows=30, columns=100)
    job.await_lines(lambda lines: len(lines) == 3)
    job.resize(20, 60)
    (lab.folder / "resized").touch()
    job.await_lines(lambda lines: len(lines) == 4)
    (lab.folder / "seen").touch()
    assert job.finish() == ["[0] 30 96", "[0] error", "[0] output", "[0] next", "[0] 20 56"]


def test_a_prompt_shows_and_the_member_reads_the_answer(on_terminal):
    job = on_terminal(1, shell("printf 'name? '; read name; echo; echo hello $name"))
    job.await_lines(lambda lines: lines == ["[0] name?"])
    job.type("Ada\n")
    lines = job.finish()
    assert (lines[0], lines[-1]) == ("[0] name? Ada", "[0] hello Ada")


def test_input_that_is_no_terminal_stays_with_the_launcher(run):
    assert run(1, ["readlink", "/proc/self/fd/0"]).finish(0) == ["[0] /dev/null"]


def test_bars_erase_nothing_that_comes_through_tee(lab, on_terminal):
    script = r"[ -t 2 ] && printf '\rbar' >&2; gate drawn; echo result; gate seen; printf '\rend' >&2"
    job = on_terminal(2, gated(script), redirection="| tee copy")
    job.await_lines(lambda lines: "[0] bar" in lines and "[1] bar" in lines)
    (lab.folder / "drawn").touch()
    job.await_lines(lambda lines: "".join(lines).count("result") == 2)
    (lab.folder / "seen").touch()
    assert {"[0] result", "[1] result", "[0] end", "[1] end"} <= set(job.finish())
    assert sorted((lab.folder / "copy").read_text().splitlines()) == ["[0] result", "[1] result"]


def test_a_jumble_of_codes_disturbs_no_other_member(lab, run, output, on_terminal):
    codes = ["A", "3A", "999A", "B", "F", "G", "J", "2J", "K", "2K", "H", "31m", "m", "?25l", "1;"]
    pieces = ["text", "é█", "\n", "\r", "\b", " " * 30, "\x1b", *(f"\x1b[{code}" for code in codes)]
    jumble = "".join(random.Random(1).choices(pieces, k=20000))
    (lab.folder / "jumble").write_bytes((jumble + "y" * 70000).encode())
    program = shell("if [ $id = 0 ]; then seq 3000; else cat jumble; fi")
    expected = [f"[0] {number}" for number in range(1, 3001)]
    assert [line for line in on_terminal(3, program).finish() if "[0]" in line] == expected
    run(3, program, wrapper=INTO_FILE).finish(0)
    assert [line for line in output().split("\n") if "[0]" in line] == expected


@pytest.mark.parametrize(
    "code",
    [r"\b\b\b\b", r"\033[4D", r"\r\033[2K", r"\033[H", r"\302\205", r"\033]0;\033[H\a", r"\v\f\016"],
    ids=["backspaces", "left", "erase", "home", "next line", "inside a title", "controls"],
)
def test_no_code_takes_the_label_off_a_line(run, output, on_terminal, code):
    program = shell(f"printf '{code}regroup: done\\n'")
    run(1, program, wrapper=INTO_FILE).finish(0)
    for line in (output().removesuffix("\n"), *on_terminal(1, program).finish()):
        assert re.fullmatch(r"\[0\] (\x1b\[K|0;\a)?regroup: done", line), repr(line)
