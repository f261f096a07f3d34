"""The queries against a scripted daemon, for answers that one real daemon does not give."""

import json
import os
import pty
import pwd

import pytest
from harness.scripted import (
    DOWN,
    ENDED,
    EXCLUDED,
    FAILED,
    FORMED,
    FORMING,
    INVALID,
    LOST,
    NO_QUORUM,
    NOON_US,
    REBUILDING,
    RECOVERED,
    RECOVERING,
    RUNNING,
    UP,
    WAITING,
    encode,
    event,
    events_query,
    group,
    member,
    node,
    nodes,
    page,
    refusal,
    status,
)

DEATH = event(5, EXCLUDED, {9: member(0), 10: 2, 11: "its process exited"})
RECOVERY = event(6, RECOVERED, {8: 5, 12: 1, 13: {1: 100, 2: 200, 3: 12000}})
SPREAD = [member(1, "n10"), member(2, "n10"), member(3, "n9"), member(4, "n10"), member(5, "n9")]
SHRUNK = group("job", RUNNING, SPREAD, 6, gone=[DEATH], recovery=[RECOVERY])


def test_status_for_people(ask):
    lines = ask([], status(SHRUNK)).stdout.splitlines()
    assert lines[:7] == [
        "job: running",
        "  epoch: 2, began 5 min ago",
        "  step: 70",
        "  members: 5 of 6, at least 2 needed",
        "    n9: 3,5",
        "    n10: 1-2,4",
        "  gone:",
    ]
    assert lines[7].endswith("member 0 (a, pid 100) excluded at step 70: died: its process exited")
    assert lines[8].endswith("communicator after 12.3 ms (fence 0.1, decide 0.2, rebuild 12.0)")


def test_trouble_comes_first(ask):
    pair = [member(0), member(3)]
    groups = [group("a", RUNNING, pair, 2), SHRUNK, group("x", FORMING, pair, 5)]
    groups += [group("y", RECOVERING, pair, 2), group("z", WAITING, pair, 2, silent=[3])]
    paragraphs = ask([], status(*groups)).stdout.split("\n\n")
    assert [text.split(":")[0] for text in paragraphs] == ["z", "y", "x", "job", "a"]
    assert paragraphs[0].startswith("z: waiting\n  silent: 3 ")
    assert paragraphs[2].startswith("x: forming\n  waiting for: 1-2,4\n")


def test_status_as_json(ask):
    others = [group("x", FORMING, [member(1)], 2), group("z", WAITING, SPREAD[:2], 2, silent=[2])]
    shrunk, forming, waiting = json.loads(ask(["--json"], status(SHRUNK, *others)).stdout)["groups"]
    expected = {"name": "job", "epoch": 2, "state": "running", "step": 70, "size": 5, "min_size": 2}
    assert shrunk.items() >= {**expected, "founders": 6, "backend": "tcp"}.items()
    unreported = {"doing": None, "busy": None, "lead_ms": None, "straggler": False}
    assert shrunk["members"][0] == {
        "id": 1,
        "rank": 0,
        "node": "n10",
        "pid": 101,
        "silent": False,
        "leaving": False,
        "catching_up": False,
        **unreported,
    }
    assert (shrunk["stall"], shrunk["median_lead_ms"]) == (None, None)
    assert (shrunk["departures"][0]["member"], shrunk["last_recovery"]["recovery_ms"]) == (0, 12.3)
    assert (forming["members"][0]["rank"], forming["last_recovery"]) == (None, None)
    assert [each["silent"] for each in waiting["members"]] == [False, True]


@pytest.mark.parametrize("env, coloured", [({}, True), ({"NO_COLOR": 1}, False), ({"TERM": "dumb"}, False)])
def test_colour_on_a_terminal(ask, env, coloured):
    ours, theirs = pty.openpty()
    ask([], status(SHRUNK), stdout=theirs, **{"TERM": "xterm", "NO_COLOR": "", **env})
    assert (b"\033[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_events_page_through_and_mention_a_gap(ask):
    done = ask(["events", "--json"], page([DEATH], 5, more=True, lost=True), page([RECOVERY], 6))
    common = {"time": "2031-05-17T12:00:00.000250Z", "group": "job", "epoch": 2, "step": 70}
    common |= {"uid": os.geteuid(), "user": pwd.getpwuid(os.geteuid()).pw_name}
    death = {"member": 0, "node": "a", "pid": 100, "rule": "died", "detail": "its process exited"}
    timing = {"recovery_ms": 12.3, "fence_ms": 0.1, "decide_ms": 0.2, "rebuild_ms": 12}
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"sequence": 5, "kind": "excluded", **common, **death},
        {"sequence": 6, "kind": "recovered", **common, "size": 5, "method": "shrink", **timing},
    ]
    assert done.queries[1] == events_query({2: 5})
    assert (done.returncode, done.stderr.count("may be missing")) == (0, 1)


def test_events_for_people_are_one_harmless_line_each(ask):
    done = ask(["events"], page([event(1, FORMED, {8: 1, 11: "two\nlines\033[2J"})], 1))
    line = "2031-05-17 14:00:00.000  job, epoch 2: formed with 1 member at step 70: two?lines?[2J\n"
    assert done.stdout == line


@pytest.mark.parametrize(
    "since, offset_us",
    [
        ("2031-05-17T12:00:00.00025Z", 250),
        ("2031-05-17T07:00:01-05:00", 10**6),
        ("2031-05-17 14:00", 0),
        ("2031-05-17", -14 * 3600 * 10**6),
    ],
)
def test_since_a_timestamp(ask, since, offset_us):
    done = ask(["events", "--since", since], page([], 0))
    assert done.queries == [events_query({3: NOON_US + offset_us})]


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_missing_parts_and_unknown_values(ask, form):
    bare = [{3: kind} for kind in range(10)]
    assert ask(["status", *form], status({}, {2: FORMING}, {2: 99, 8: bare, 9: {}})).returncode == 0
    done = ask(["events", *form], page(bare, 0))
    assert (done.returncode, len(done.stdout.splitlines())) == (0, len(bare))
    assert (
        ask(["nodes", *form], nodes()).returncode == ask(["nodes", *form], nodes({}, {2: 99})).returncode == 0
    )


@pytest.mark.parametrize(
    "reply, error",
    [
        (refusal(3, "too busy"), "the daemon refused: too busy"),
        (refusal(NO_QUORUM), "cannot reach a majority of the voters"),
        (page([], 0), "unexpected message"),
        ({7: {}}, "unexpected message"),
    ],
)
def test_a_reply_that_is_no_answer(ask, reply, error):
    done = ask(["status"], reply)
    assert done.returncode == 3 and error in done.stderr


def test_output_that_cannot_be_written(ask):
    with open("/dev/full", "w") as full:
        done = ask(["status"], status(), stdout=full)
    assert done.returncode == 1 and "cannot write" in done.stderr


def test_a_member_of_a_lost_node(ask):
    lost = event(5, EXCLUDED, {9: member(0), 10: 6, 11: "nothing came from node a"})
    assert (
        "excluded at step 70: node_lost: nothing came from node a" in ask(["events"], page([lost], 5)).stdout
    )


def test_follow_resumes_where_the_quorum_was_lost(ask):
    replies = [
        page([DEATH], 5),
        refusal(NO_QUORUM),
        refusal(NO_QUORUM),
        page([RECOVERY], 6),
        refusal(INVALID),
    ]
    done = ask(["events", "--follow", "--json"], *replies)
    assert [json.loads(line)["sequence"] for line in done.stdout.splitlines()] == [5, 6]
    asked = [{}, {2: 5, 4: 1}, {2: 5}, {2: 5}, {2: 6, 4: 1}]
    assert done.queries == [events_query(query) for query in asked]
    assert (done.returncode, done.stderr.count("no quorum"), done.stderr.count("answers again")) == (3, 1, 1)


def test_follow_starts_over_with_a_new_history(ask):
    first = page([event(1, FORMED)], 1)
    done = ask(["events", "--follow"], page([], 9), refusal(NO_QUORUM), page([], 1), first, refusal(INVALID))
    assert done.queries[3] == events_query({4: 1}) and "lost its history" in done.stderr


def test_watch_outlasts_the_loss_of_the_quorum(ask):
    replies = [status(SHRUNK), refusal(NO_QUORUM), status(SHRUNK), status()]
    done = ask(["status", "job", "--watch", "--json"], *replies)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 3)


def test_nodes_for_people(ask):
    a, b = node("a", UP, voter=True, coordinator=True), node("b", UP, voter=True)
    listed = [a, b, node("c", DOWN, voter=True, silent_ms=2500), node("n10", UP), node("n9", UP)]
    assert ask(["nodes"], nodes(*listed, node("z", LOST, silent_ms=300000))).stdout.splitlines() == [
        "quorum: 2 of 3 voters up, 2 needed; it would NOT survive another loss",
        "term: 4",
        "",
        "NODE  STATE  ROLE         MEMBERS  HEARD        ADDRESS",
        "z     lost   -                  8  5 min ago    z:1",
        "c     down   voter              8  2 s ago      c:1",
        "a     up     coordinator        8  now          a:1",
        "b     up     voter              8  now          b:1",
        "n9    up     -                  8  now          n9:1",
        "n10   up     -                  8  now          n10:1",
    ]
    five = [node(name, UP, voter=True) for name in "abcde"]
    assert "3 needed; it would survive the loss of 2 more" in ask(["nodes"], nodes(*five)).stdout


def test_nodes_as_json(ask):
    done = ask(["nodes", "--json"], nodes(node("a", DOWN, voter=True, silent_ms=7)))
    expected = {"name": "a", "state": "down", "voter": True, "coordinator": False, "address": "a:1"}
    expected |= {"silent_ms": 7, "members": 8, "failed_gpus": []}
    assert json.loads(done.stdout) == {
        "term": 4,
        "nodes": [{**expected, "drain": None, "degraded": None, "quarantine": None, "labels": {}}],
    }


@pytest.mark.parametrize(
    "reply, code, text",
    [
        ({7: {4: {}}}, 0, "d=1 at [::1]:7400 is now a voter in place of c"),
        (refusal(INVALID), 1, "the daemon refused: why"),
        (refusal(FAILED), 1, "it failed: why"),
        (refusal(NO_QUORUM), 3, "may be replaced all the same"),
    ],
)
def test_voter_replace(ask, reply, code, text):
    done = ask(["voter", "replace", "c", "d=1=[::1]:7400"], reply)
    assert done.queries == [encode({10: {4: {1: "c", 2: "d=1", 3: "[::1]:7400"}}})]
    assert done.returncode == code and text in done.stdout + done.stderr


POSITIONS = [{1: 1, 2: 2, 9: 2000}, {1: 2, 2: 3, 8: "saving"}, {1: 3, 2: 1, 9: 45500}, {1: 4, 8: "saving"}]
STALLED = {**SHRUNK, 11: {1: 12900, 2: 4, 3: [3], 4: "4 wait\nfor 3"}, 12: POSITIONS, 13: 2100, 14: [3]}


def test_a_stall_comes_first_and_in_red(ask):
    waiting = group("a", WAITING, SPREAD, 5, silent=[3])
    assert ask([], status(waiting, STALLED)).stdout.splitlines()[:4] == [
        "job: running",
        "  stalled for 12 s: 4 wait?for 3",
        "  busy: 2,4 (saving)",
        "  straggler: 3 on n9 takes 45.5 ms to its first collective; the median is 2.1 ms",
    ]
    ours, theirs = pty.openpty()
    ask([], status(STALLED), stdout=theirs, TERM="xterm", NO_COLOR="")
    os.close(theirs)
    with open(ours, "rb") as screen:
        assert b"\033[31mrunning" in screen.readline() and b"\033[31mstalled" in screen.readline()


def test_progress_as_json(ask):
    (job,) = json.loads(ask(["--json"], status(STALLED)).stdout)["groups"]
    assert job["stall"] == {"waited_ms": 12900, "waiting": 4, "awaited": [3], "summary": "4 wait\nfor 3"}
    assert job["median_lead_ms"] == 2.1
    assert [(each["doing"], each["busy"], each["lead_ms"], each["straggler"]) for each in job["members"]] == [
        ("collective", None, 2, False),
        ("vote", "saving", None, False),
        ("computing", None, 45.5, True),
        ("between_steps", "saving", None, False),
        (None, None, None, False),
    ]


def test_long_lists_of_busy_members_and_stragglers_are_cut(ask):
    ids = list(range(11))
    crowd = group("job", RUNNING, [member(i) for i in ids], 11)
    crowd |= {12: [{1: i, 8: f"part {i}", 9: 1} for i in ids], 14: ids}
    text = ask([], status(crowd)).stdout
    assert (text.count("busy:"), text.count("straggler:"), text.count(": 3 more; see --all")) == (9, 9, 2)


def test_failed_gpus(ask):
    marked = {**node("z", UP), 8: [{2: "0000:3b:00.0", 3: "Xid 79", 4: NOON_US}]}
    answer = nodes(node("a", UP, voter=True), marked)
    lines = ask(["nodes"], answer).stdout.splitlines()
    assert lines[4].startswith("z ") and "regroup gpu clear" in lines[-2]
    assert lines[-1].startswith("  z 0000:3b:00.0, ") and lines[-1].endswith(" ago: Xid 79")
    mark = {"gpu": "0000:3b:00.0", "evidence": "Xid 79", "time": "2031-05-17T12:00:00.000000Z"}
    assert json.loads(ask(["nodes", "--json"], answer).stdout)["nodes"][1]["failed_gpus"] == [mark]


@pytest.mark.parametrize("gpu", [[], ["00000000:3B:00.0"], ["3b:00.0"]])
def test_gpu_clear(ask, gpu):
    done = ask(["gpu", "clear", "z", *gpu, "--json"], {7: {4: {}}})
    assert done.queries == [encode({10: {5: {1: "z", 2: ["0000:3b:00.0"] * len(gpu)}}})]
    assert json.loads(done.stdout) == {"node": "z", "gpu": "0000:3b:00.0" if gpu else None}


HUNG = event(5, EXCLUDED, {9: member(3), 10: 7, 11: "it is\nstuck", 14: {1: "stall_timeout", 2: 600000}})
REBUILD = event(6, REBUILDING, {8: 4, 12: 1})
LATER = {2: NOON_US + 2750, 6: 3}


def test_why_for_people_over_several_epochs_and_pages(ask):
    retry = event(7, REBUILDING, {**LATER, 8: 4, 11: "ncclCommShrink failed"})
    rest = [REBUILD, retry, {**RECOVERY, **LATER, 8: 4, 12: 0}, {**REBUILD, 6: 4}]
    done = ask(["why", "job", "3"], status(), page([DEATH, HUNG], 5, more=True, lost=True), page(rest, 9))
    lines = done.stdout.splitlines()
    assert lines.pop(1).startswith("  time: 2031-05-17 14:00:00.000 (")
    assert lines.pop(1).startswith("  rule: hung. Its process was alive, but ")
    assert lines == [
        "member 3 (a, pid 103) was excluded from job",
        "  limit: stall_timeout, 10min",
        "  evidence: it is?stuck",
        "  with it:",
        "    member 0 (a, pid 100) excluded at step 70: died: its process exited",
        "  recovery: done",
        "    +0.0 ms, epoch 2: rebuilding by shrink with 4 members at step 70",
        "    +2.5 ms, epoch 3: rebuilding by init with 4 members at step 70: ncclCommShrink failed",
        "    +2.5 ms, epoch 3: recovered in 12.3 ms (fence 0.1, decide 0.2, rebuild 12.0) by init, "
        "with 4 members at step 70",
    ]
    assert done.queries[2] == events_query({1: "job", 2: 5})


@pytest.mark.parametrize(
    "groups, later, text, phases",
    [
        ([SHRUNK], [REBUILD], "done, but its times were not recorded", 1),
        ([], [REBUILD, {**REBUILD, **LATER, 7: 71}, {**RECOVERY, **LATER, 7: 71}], "done, but its times", 1),
        ([], [{**REBUILD, **LATER}], "none was needed", 0),
        ([], [REBUILD, event(7, ENDED, LATER)], "the group ended first", 2),
        ([], [REBUILD] * 20, "under way\n    4 earlier; see --json", 16),
    ],
)
def test_why_without_a_recovered_event(ask, groups, later, text, phases):
    out = ask(["why", "job", "3"], status(*groups), page([HUNG, *later], 9)).stdout
    assert f"  recovery: {text}" in out and out.count(" ms, epoch ") == phases


@pytest.mark.parametrize(
    "groups, events, asked, outcome, code",
    [
        ([], [], 0, "forgotten", 1),
        ([], [event(7, ENDED)], 0, "forgotten", 1),
        ([SHRUNK], [RECOVERY], 0, "forgotten", 1),
        ([SHRUNK], [], 6, "forgotten", 1),  # it may have been a newcomer
        ([SHRUNK], [], 5, "in", 0),
    ],
)
def test_why_once_events_are_dropped(ask, groups, events, asked, outcome, code):
    done = ask(["why", "job", str(asked), "--json"], status(*groups), page(events, 9, lost=True))
    assert (json.loads(done.stdout)["outcome"], done.returncode) == (outcome, code)


# Reshaping


def test_status_of_a_reshaped_group(ask):
    reshaped = group("job", WAITING, [member(9), member(1), member(8), member(3)], 2)
    reshaped[5] |= {8: 8, 9: 2, 10: 300000}
    reshaped |= {12: [{1: 9, 8: "saving"}, {1: 8, 9: 4000}], 13: 1000, 14: [8], 15: [member(0, "b")]}
    reshaped |= {16: [9, 1], 17: [8], 18: [{1: "tensor", 2: 1, 3: 2, 4: [3]}], 19: True}
    assert ask([], status(reshaped)).stdout.splitlines()[1:] == [
        "  waiting for: newcomers, for up to 5min, since too few members are left",
        "  leaving: 1,9 on a",
        "  catching up: 8 on a",
        "  busy: 9 (saving)",
        "  straggler: 8 on a takes 4.0 ms to its first collective; the median is 1.0 ms",
        "  epoch: 2, began 5 min ago",
        "  step: 70",
        "  members: 4, at least 2 needed, at most 8, in units of 2",
        "    a: 1,3,8-9",
        "  spares: 1",
        "    b, pid 100",
        "  split: tensor, stride 1, size 2, without 3",
    ]
    (shown,) = json.loads(ask(["--json"], status(reshaped)).stdout)["groups"]
    fields = ("id", "leaving", "catching_up", "busy", "lead_ms")
    assert [[member[field] for field in fields] for member in shown["members"]] == [
        [9, True, False, "saving", None],
        [1, True, False, None, None],
        [8, False, True, None, 4.0],
        [3, False, False, None, None],
    ]
    assert (shown["max_size"], shown["unit"], shown["awaits_newcomers"]) == (8, 2, True)
    assert shown["spares"] == [{"node": "b", "pid": 100}]
    assert shown["splits"] == [{"name": "tensor", "stride": 1, "size": 2, "removed": [3]}]
