"""regroup report. tests/page has the page in a browser."""

import html.parser
import json
import pwd
import re
import subprocess

import pytest
from harness.job import Job
from harness.losses import GROUP_FAILED, HOSTILE, PHASES, History, fleet
from harness.manual import code_at
from harness.processes import BIN, PATIENCE, clean_environment, wait_until
from harness.scripted import REBUILDING, page


def report(ask, history, *words):
    done = ask(["report", "--json", *words], *history.pages())
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def sums(rows, key):
    """Each row's key, count, and GPU time in seconds."""
    return [(row[key], row["count"], row["lost_gpu_ms"] / 1000) for row in rows]


def of_file(path, *words):
    command = [BIN / "regroup", "report", "--json", path, *words]
    return subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)


def a_bad_day():
    history = History()
    xid = "Xid 79 on 0000:3b:00.0"
    history.outage(0, "gpu-7", "gpu_fault", 64, "train", evidence=xid, waiting=30, rebuilding=4, restoring=11)
    history.outage(3600, "gpu-2", "node_lost", 8, "eval", members=4, noticing=3, rebuilding=2, repeating=1)
    history.outage(7200, "gpu-7", "gpu_fault", 8, "eval", evidence=xid, rebuilding=2, repeating=1)
    history.outage(9000, "gpu-7", "drained", 64, "train", rebuilding=0.5)
    return history


def test_the_text_is_the_manuals(ask):
    assert ask(["report"], *a_bad_day().pages()).stdout == code_at("docs/reference/report.md#reports", "text")


def test_a_real_job_that_survives_one_kill_and_fails_by_another(lab, daemon):
    job = Job(lab, daemon, 3, REGROUP_MIN_SIZE=2)
    job.do("run 2")
    job.kill(2)
    job.do("run 4")
    wait_until(lambda: daemon.events("lost_time"), "the lost time is recorded")
    job.kill(1)
    wait_until(lambda: daemon.events("failed"), "the group has failed")
    first, second = daemon.events("lost_time")
    document = json.loads(daemon.output("report", "--json", "--since", "1h"))
    (offender,) = document["offenders"]
    assert (offender["node"], offender["faults"], document["failures"]["count"]) == ("node-a", 2, 2)
    assert offender["lost_gpu_ms"] == pytest.approx(3 * first["lost_ms"] + 2 * second["lost_ms"])
    assert offender["lost_gpu_ms"] > 0
    evidence = [
        [(event["kind"], event.get("member")) for event in each["evidence"]] for each in document["timeline"]
    ]
    # A survivor may report its broken link before the fence, which adds the rebuild with that cause.
    evidence = [[each for each in listed if each[0] != "rebuilding"] for listed in evidence]
    assert evidence == [[("excluded", 2)], [("excluded", 1), ("failed", None)]]


def test_every_table_adds_up_to_the_events(ask):
    history = fleet(200)
    losses = [event[18] for event in history.events if 18 in event]
    document = report(ask, history)
    for key, planned in ("failures", False), ("planned", True):
        own = [lost for lost in losses if lost[12] == planned]
        gpu_ms = sum(lost[phase] * lost[7] for lost in own for phase in range(1, 7)) / 1000
        tables = {name: rows for name, rows in document[key].items() if name.startswith("by_")}
        assert own and len(tables) == (1 if planned else 5)
        for name, rows in {"total": [document[key]], **tables}.items():
            assert sum(row["lost_gpu_ms"] for row in rows) == pytest.approx(gpu_ms, rel=1e-12), name
            assert name == "by_phase" or sum(row["count"] for row in rows) == len(own), name
    assert [row["phase"] for row in document["failures"]["by_phase"]] == list(PHASES)
    costs = [row["lost_gpu_ms"] for row in document["failures"]["by_node"]]
    times = [incident["time"] for incident in document["timeline"]]
    assert costs == sorted(costs, reverse=True) and times == sorted(times) and len(times) == 200
    assert [row["node"] for row in document["offenders"][:3]] == ["gpu-017", "gpu-042", "gpu-005"]
    assert len(document["failures"]["by_interval"]) in range(20, 61)
    text, whole = (ask(["report", *words], *history.pages()).stdout for words in ([], ["--all"]))
    assert "earlier: 180 more; see --all" in text and whole.count(" = ") == 200 and "--all" not in whole


def test_what_makes_an_offender(ask):
    history = History()
    for job, start in ("a", 0), ("b", 0.1), ("c", 2):
        history.outage(start, "shared", "node_lost", job=job, members=8, noticing=3, waiting=7)
    for start in 100, 200:
        history.outage(start, "serviced", "drained", rebuilding=1)
        history.lose(start + 50, "", None, rebuilding=1)
    history.outage(300, "restarted", waiting=1)
    history.form(310)
    history.lose(311, "restarted", kind="restart", waiting=9, restoring=1)
    for start in 400, 401:
        history.outage(start, "quick", evidence=f"at {start}", rebuilding=0.5)
    history.outage(500, "slow", job="a", waiting=1000)
    history.outage(600, "slow", "hung", job="b", noticing=1)  # while the first job still waits
    document = report(ask, history)
    assert sums(document["failures"]["by_node"], "node") == [
        ("slow", 2, 4004),
        ("shared", 3, 120),
        ("restarted", 1, 44),
        (None, 2, 8),
        ("quick", 2, 4),
    ]
    assert sums(document["planned"]["by_cause"], "cause") == [("drained", 2, 8)]
    offenders = [
        (row["node"], row["faults"], row["jobs"], row["last_evidence"]) for row in document["offenders"]
    ]
    assert offenders == [("slow", 2, 2, "it is gone"), ("quick", 2, 1, "at 401")]


def test_each_failure_has_its_own_evidence_and_counts_even_if_it_is_not_measured(ask):
    history = History()
    history.depart(0, ["a"], "unit")
    history.depart(0, ["b", "b"])
    history.add(REBUILDING, 5, more={7: 71, 11: "a collective failed"})
    history.depart(10, ["c"])
    history.depart(11, ["d"] * 9)
    history.lose(11, "c", first_epoch=4, waiting=2)
    history.add(GROUP_FAILED, 11, more={11: "too few"})
    history.form(12)
    history.depart(13, ["x"])
    history.lose(15, "c", first_epoch=1, kind="restart", waiting=4)
    history.depart(20, ["e"], job="other")
    history.form(30, job="other")
    history.outage(40, "f", job="other", waiting=1)
    document = report(ask, history)
    assert [
        (each["cause"], each["node"], each.get("lost_ms"), [event.get("node") for event in each["evidence"]])
        for each in document["timeline"]
    ] == [
        ("died", "b", None, ["a", "b", "b"]),
        ("trouble", None, None, [None]),
        ("died", "c", 2000, ["c", *"dddddd", None]),
        ("died", "c", 4000, []),
        ("died", "x", None, ["x"]),
        ("died", "e", None, ["e"]),
        ("died", "f", 1000, ["f"]),
    ]
    crowded = document["timeline"][2]
    assert crowded["evidence_omitted"] == 3 and crowded["evidence"][-1]["detail"] == "too few"
    assert (document["failures"]["count"], document["failures"]["unmeasured"]) == (6, 3)
    assert document["timeline"][4]["during_restart"]
    assert "lack the time of 3 failures" in document["notes"][0]


def test_groups_of_one_name_stay_apart_where_their_forming_is_dropped(ask):
    history = History()
    history.depart(0, ["a"])
    history.depart(1, ["b"])
    for start, node in (100, "c"), (200, "d"):
        history.epochs.clear()
        history.outage(start, node, waiting=1)
    timeline = report(ask, history)["timeline"]
    assert [[event["node"] for event in each["evidence"]] for each in timeline] == [["a", "b"], ["c"], ["d"]]


def test_owners_are_shown_if_there_are_several(ask):
    history = History()
    history.outage(0, "a", uid=0, waiting=2)
    assert "uid" not in report(ask, history)["failures"]["by_job"][0]
    history.outage(100, "a", uid=3_999_999, waiting=1)
    jobs = report(ask, history)["failures"]["by_job"]
    root = pwd.getpwuid(0).pw_name
    assert [(row["uid"], row.get("user"), row["count"]) for row in jobs] == [
        (0, root, 1),
        (3_999_999, "3999999", 1),
    ]
    text = ask(["report"], *history.pages()).stdout
    assert f"job ({root}): died" in text and "job (3999999): died" in text


def test_it_asks_for_the_events_that_the_events_command_shows(ask):
    """Among them are the old failures, and for an admin those of every user."""
    for words in [], ["--group", "root/job"]:
        queries = [ask([command, *words], page([], 0)).queries for command in ("report", "events")]
        assert queries[0] == queries[1] != []


def test_since_and_how_far_the_history_reaches(ask):
    history = a_bad_day()
    document = report(ask, history, "--since", "2031-05-17T13:00:04Z")
    assert sums(document["failures"]["by_node"], "node") == [("gpu-2", 1, 48), ("gpu-7", 1, 24)]
    assert len(document["timeline"][0]["evidence"]) == 4 and document["notes"] == []
    (note,) = report(ask, history, "--since", "2031-05-10")["notes"]
    assert "does not reach back" in note and "2031-05-17 12:00:00 UTC" in note

    def has_dropped(words, *further):
        done = ask(["report", "--json", *words], *history.pages(lost=True), *further)
        document = json.loads(done.stdout)
        assert document["events_dropped"] == any("dropped" in note for note in document["notes"])
        return document["events_dropped"]

    assert has_dropped([]) and has_dropped(["--since", "2031-05-10"])
    for is_lost in True, False:  # after the last event before the period
        assert has_dropped(["--since", "2031-05-17T12:30Z"], page([], 0, lost=is_lost)) == is_lost
    begun_anew = ask(["report"], page(history.events, 15, more=True), page([], 0))
    assert (begun_anew.returncode, begun_anew.stdout) == (3, "") and "lost its history" in begun_anew.stderr


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.open_id = [], {}, None
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, attributes))
        self.open_id = dict(attributes).get("id")

    def handle_data(self, data):
        self.texts.setdefault(self.open_id, data)


def test_users_text_stays_text_and_the_page_holds_the_same_report(ask):
    history = History()
    for start in 0, 100:
        history.outage(start, HOSTILE, job=HOSTILE, evidence=HOSTILE + "\udcff\n", waiting=5)
    text, source = (ask(["report", *words], *history.pages()).stdout for words in ([], ["--html"]))
    assert re.fullmatch(r"[ -~\n]*", text + source) and HOSTILE.replace("\033", "?") + "????\n" in text
    parsed = Page(source)
    assert parsed.tags == Page(ask(["report", "--html"], page([], 0)).stdout).tags
    assert json.loads(parsed.texts["data"]) == report(ask, history) and parsed.texts["plain"] == "\n" + text
    assert "<" not in parsed.texts["data"]
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", source)


def test_saved_events_give_the_same_report(lab, ask):
    history = a_bad_day()
    lines = ask(["events", "--json"], *history.pages()).stdout.splitlines()
    of_run = [json.dumps({"type": "event", **json.loads(line)}) for line in lines]
    output = json.dumps({"type": "output", "text": "\0" + lines[0]})
    saved = lab.folder / "saved"
    saved.write_text("\n".join([*lines[:5], output, "srun: a warning", "x" * 2**21, *of_run, lines[0][:20]]))
    document, expected = json.loads(of_file(saved).stdout), report(ask, history)
    assert document["notes"] == ["The file has 3 lines that could not be read as a record."]
    for key in "failures", "planned", "offenders", "from", "until":
        assert document[key] == expected[key]
    assert sums(json.loads(of_file(saved, "--group", "eval").stdout)["failures"]["by_job"], "group") == [
        ("eval", 2, 72)
    ]

    loss = json.loads(lines[-1])
    for field, value in ("time", "noon"), ("group", 1), ("lost_ms", 1e300), ("phases_ms", {}), ("size", -1):
        saved.write_text(f"{lines[0]}\n{json.dumps({**loss, field: value})}\n")
        done = of_file(saved)
        assert (done.returncode, done.stdout) == (
            1,
            "",
        ) and f"line 2: the event has no valid '{field}'" in done.stderr
    saved.write_text("[0] step 1\n")
    for path, error in (
        (saved, "is not the output of"),
        (lab.folder, "Is a directory"),
        ("absent", "No such file"),
    ):
        done = of_file(path)
        assert done.returncode == 1 and error in done.stderr
    for words in ["--html"], ["--since", "then"], ["--group", "a b"]:
        assert of_file(saved, *words).returncode == 2
