"""The benchmark still runs, and its report says what the samples say. Nothing here depends on speed."""

from xml.etree import ElementTree

import pytest
from bench import calls, charts, isolation, report, systems, trials
from bench.board import Board
from bench.journal import Journal, Journals, whole_steps
from bench.row import Row
from harness.processes import PATIENCE

MACHINE = {"processor": "a processor", "cores": 2, "memory_gib": 8, "kernel": "6.1"}


def judged(ours, peer=(), case="kill", title="A case", unit="ms", **rest):
    return report.judge(Row(case, title, unit, ours, "A peer", list(peer), **rest))


def table(*rows):
    return report.comparison({"machine": MACHINE, "trials": 3, "rows": rows}).splitlines()[4:]


def test_a_trial_of_the_kill_case_finishes(monkeypatch, tmp_path):
    if obstacle := isolation.obstacle():
        pytest.skip(f"needs root or user namespaces: {obstacle}")
    monkeypatch.setattr(trials, "LOGS", tmp_path)

    def patient_daemon(folder):
        return systems.one_daemon(folder, "--set", "silence_timeout=50s")

    system = systems.regroup(4, systems.fault(), patient_daemon, seconds_max=PATIENCE)
    sample = trials.run_trial(system, 1, 4)
    assert sample is not None, [log.read_text() for log in tmp_path.iterdir()]
    assert sample > 0


def test_a_trial_of_the_nccl_calls_finishes():
    if obstacle := calls.obstacle():
        pytest.skip(obstacle)
    blocking, nonblocking = calls.rows_from_c(1)
    assert min(*blocking.ours, *blocking.peer, *nonblocking.peer) > 0


def test_the_board_gives_the_slowest_member(tmp_path):
    board = Board(tmp_path, 2)
    for slot, ms in enumerate([10, 1, 15, 16, 7, 12, 20]):
        board.slots[slot] = ms * 1_000_000
    assert board.slowest_ms("recovered") == 5
    assert board.longest_ms("ready", "checked") == 15


def test_the_ratio_is_of_the_medians_of_finished_trials():
    row = judged([9, 1, 2], [None, 6, 100, 10, 4])
    assert (row["ours"]["median"], row["ours"]["worst"]) == (2, 9)
    assert (row["peer"]["median"], row["peer"]["worst"], row["peer"]["finished"]) == (8, 100, 4)
    assert row["ratio"] == 0.25


@pytest.mark.parametrize(
    ("ours", "peer", "target", "met"),
    [
        ([1], [2], {"target_ratio": 0.5}, True),
        ([1.001], [2], {"target_ratio": 0.5}, False),
        ([1, 1, None], [9], {"target_ratio": 0.5}, False),
        ([1], [None], {"target_ratio": 0.5}, None),
        ([1], [], {"target_ratio": 0.5}, None),
        ([0], [], {"limit": 0}, True),
        ([0.001], [], {"limit": 0}, False),
        ([None], [], {"limit": 5}, False),
        ([], [], {"limit": 5}, None),
        ([6], [100], {"target_ratio": 0.5, "limit": 5}, False),
        ([1], [2], {}, None),
    ],
)
def test_a_target_is_met_only_on_evidence(ours, peer, target, met):
    assert judged(ours, peer, **target)["met"] is met


def test_the_faster_peer_is_chosen_by_its_median():
    samples = {"unfinished": [None], "lucky once": [1, 8, 9], "steady": [5, 5, None], "absent": []}
    assert report.fastest_first(samples)[:2] == ["steady", "lucky once"]


def test_numbers_have_three_digits_and_no_exponent():
    values = {0: "0", 0.00001234: "0.0000123", 1.2: "1.20", 9.996: "10.0", 16384.4: "16,384", -0.5: "-0.500"}
    assert {value: report.number(value) for value in values} == values


def test_the_table_shows_what_is_missing():
    assert table(
        judged([1, 2, 3], [3, None, 5], target_ratio=0.25, note="A note."),
        judged([1, 2, 3], target_ratio=0.5, left_out="there is\nno peer", note="A note."),
        judged([None, None], limit=200),
    ) == [
        "| A case [1] | 2 (3) ms | A peer | 4 (5) ms, 2 of 3 finished | 0.500 | 0.25 x: **missed** |",
        "| A case [1] | 2 (3) ms | A peer | left out: there is no peer |  | 0.5 x |",
        "| A case | none of 2 finished | A peer |  |  | 200 ms: **missed** |",
        "",
        "1. A note.",
    ]


def centres(chart, coordinate):
    return [float(dot.get(coordinate)) for dot in ElementTree.fromstring(chart).findall("{*}circle")[1:]]


def test_the_charts_are_logarithmic_in_any_unit_of_time():
    rows = [judged([2], [5], title="A < B"), judged([20_000], [50_000], unit="us"), judged([200], [500])]
    first, second, third = centres(charts.recovery_chart([*rows, judged([1])]), "cx")
    assert 0 < second - first == pytest.approx(third - second, abs=0.2)

    rows = [judged([nodes], [1], "scale", f"One vote, {nodes:,} nodes") for nodes in (2048, 128, 512)]
    first, second, third = centres(charts.scale_chart(rows), "cy")
    assert 0 > second - first == pytest.approx(third - second, abs=0.2)
    assert charts.recovery_chart(rows) is None


def test_the_chart_of_goodput_is_linear_in_the_rate_of_failures():
    lost = {"no kills": 1, "a kill every 30 s": 5, "a kill every 60 s": 3}
    rows = [
        judged([lost[rate]], [20], "goodput", f"Time that does not train, {rate}: ours", "%") for rate in lost
    ]
    for coordinate in ("cx", "cy"):
        first, second, third = centres(charts.goodput_chart(rows), coordinate)
        assert 0 < second - first == pytest.approx(third - second, abs=0.2)
    assert "95%  ours" in charts.goodput_chart(rows)


def test_a_step_is_whole_once_all_have_taken_it_for_good(tmp_path, monkeypatch):
    members = []
    for pid in (1, 2):
        monkeypatch.setattr("os.getpid", lambda pid=pid: pid)
        members.append(Journal(tmp_path))
    monkeypatch.undo()
    journals = Journals(tmp_path)
    for _ in range(2):
        members[0].note(7, 2, 0, 0.5)
    assert list(whole_steps(journals.read())) == []
    members[1].note(7, 2, 0, 0.5)
    assert [(step.number, step.pids) for step in whole_steps(journals.read())] == [(7, [1, 2])]
