"""The checker accepts a correct run, and each of its rules rejects a doctored one."""

from types import SimpleNamespace

import checker
import pytest
from story import OK, Story, find, record

ALL_NODES = ["n0", "n1", "n2", "n3", "n4"]


def history(member, changes, **wanted):
    return lambda story: find(story.histories[member], **wanted).update(changes)


def event(changes, **wanted):
    return lambda story: find(story.events, **wanted).update(changes)


def journal(changes, **wanted):
    return lambda story: find(story.journal, **wanted).update(changes)


def noted(kind, time, **fields):
    return lambda story: story.journal.append(record(kind, time, **fields))


def added(member, kind, time, **fields):
    return lambda story: story.add([member], kind, time, **fields)


def dropped(member, **wanted):
    return lambda story: story.histories[member].remove(find(story.histories[member], **wanted))


def grown(quantity, by):
    def doctor(story):
        for sample in [each for each in story.journal if each["kind"] == "memory"][-2:]:
            sample[quantity] += by

    return doctor


def node_lost_in(fault, **fields):
    """Member 2, on n3, is lost with its node, while n0 is the coordinator."""

    def doctor(story):
        find(story.events, kind="excluded").update(rule="node_lost")
        find(story.journal, kind="fault").update(fault=fault, process=None, **fields)
        find(story.journal, kind="exited", process="job/2").update(status=0)

    return doctor


def links_of(node, others=ALL_NODES, percent=100):
    return {"links": [[node, other] for other in others if other != node], "percent": percent}


def restart_beside(fault, **fields):
    """Member 2's daemon is down for less than its grace, while something happens to member 1."""

    def doctor(story):
        node_lost_in("kill_daemon", node="n3")(story)
        story.journal.append(record("fault", 11.5, fault=fault, start=10, **fields))

    return doctor


def short_cut_and_loss(node):
    def doctor(story):
        node_lost_in("partition", start=10, time=10.25, **links_of("n3"))(story)
        story.journal.append(
            record("fault", 11.5, fault="lose_packets", start=10.25, **links_of(node, ["n0"], 10))
        )

    return doctor


def voters_become(**ids):
    return lambda story: story.store(6, 5, ids)


def cut_from_the_lone_voter(story):
    node_lost_in("partition", **links_of("n0"))(story)
    story.store(9, 5, {"n0": 10})
    story.store(12, 9, {"n0": 10, "n1": 11, "n2": 22})


def fails_with_holders(story):
    story.events[3:] = []
    story.event("failed", 14, 3, detail="no member that holds the state is left")


def commits_while_out(story):
    story.histories[2].append(find(story.histories[0], kind="step", epoch=2))


OTHER_ANSWER = [{"sequence": 1, "kind": "ended"}]
DOCTORED = [
    ("one history", "another saw", history(1, {"members": [1, 0, 3]}, kind="view", epoch=2)),
    ("one history", "by the events", history(0, {"members": [0, 1]}, kind="view", epoch=2)),
    ("one history", "went from", history(0, {"members": [1, 0, 3]}, kind="view", epoch=2)),
    ("one history", "do not count up", event({"epoch": 5}, kind="ended")),
    ("one history", "told of", noted("events", 9, node="n1", events=OTHER_ANSWER)),
    ("fence before abort", "before a later view", history(0, {"time": 11}, kind="abort")),
    ("fence before abort", "made after an abort", history(1, {"called": 11.25}, kind="step", step=0)),
    ("no corrupt commit", "wrong sum", history(1, {"sum": 7}, step=2)),
    ("no corrupt commit", "wrong sum", history(1, {"whole": 0}, step=2)),
    ("all or none", "but not job/1", history(0, {"result": OK}, epoch=1, step=1)),
    ("all or none", "in epochs [1, 2]", history(0, {"result": OK}, epoch=1, step=1)),
    ("unbroken state", "nobody had reached", history(3, {"state": 0}, step=1)),
    ("unbroken state", "began (step, state)", dropped(0, epoch=2, step=1)),
    ("unbroken state", "held the state", added(0, "receive", 13.5, epoch=2)),
    ("ranks stay", "job/3 had the ranks", added(3, "reserved", 11.2, rank=0, size=3)),
    ("ranks stay", "job/1 had the ranks", history(1, {"members": [0, 3, 1]}, kind="view", epoch=2)),
    ("out is out", "was out from epoch 2", commits_while_out),
    ("out is out", "without receiving", dropped(3, kind="receive")),
    ("out is out", "given out twice", lambda story: story.event("joined", 14, 3, member=2)),
    ("blame needs evidence", "no evidence", event({"detail": ""}, kind="excluded")),
    ("blame needs evidence", "wrong limit", event({"limit_ms": 500}, kind="excluded")),
    ("no healthy member excluded", "as silent", journal({"process": "job/1"}, kind="fault")),
    ("no healthy member excluded", "as silent", journal({"start": 10.7}, kind="fault")),
    ("no healthy member excluded", "as silent", journal({"start": 1, "time": 5}, kind="fault")),
    ("no healthy member excluded", "as silent", journal({"fault": "hang_member"}, kind="fault")),
    ("no healthy member excluded", "as died", event({"rule": "died"}, kind="excluded")),
    ("no healthy member excluded", "as drained", event({"rule": "drained"}, kind="excluded")),
    ("no healthy member excluded", "as left", journal({"group": "other"}, kind="finishing")),
    ("no healthy member excluded", "as node_lost", node_lost_in("pause_daemon", node="n0")),
    ("no healthy member excluded", "as node_lost", node_lost_in("kill_daemon", node="n3")),
    ("no healthy member excluded", "as node_lost", node_lost_in("partition", **links_of("n0"))),
    ("no healthy member excluded", "as node_lost", node_lost_in("cut_link", **links_of("n3", ["n1"]))),
    ("no healthy member excluded", "node_lost", node_lost_in("lose_packets", **links_of("n3", percent=5))),
    ("no healthy member excluded", "as node_lost", restart_beside("kill_member", process="job/1")),
    ("no healthy member excluded", "as node_lost", restart_beside("crash_node", node="n1", processes=[])),
    ("no healthy member excluded", "as node_lost", short_cut_and_loss("n1")),
    ("no unexplained end", "got REGROUP_FAILED", added(0, "call", 13.5, result="REGROUP_FAILED")),
    ("no unexplained end", "got REGROUP_EXCLUDED", added(0, "call", 13.5, result="REGROUP_EXCLUDED")),
    ("no unexplained end", "status -11", journal({"status": -11}, kind="exited")),
    ("no unexplained end", "status -9", journal({"status": -9}, kind="exited")),
    ("no call waits for ever", "waited from", journal({"time": 30}, kind="exited")),
    ("no call waits for ever", "never ended", journal({"kind": "nothing"}, kind="exited")),
    ("no stuck job", "committed nothing", journal({"time": 11.9}, kind="calm")),
    ("no stuck job", "job is stuck", noted("stuck", 12, what="the job is stuck")),
    ("no stuck job", "status -6", noted("daemon_crashed", 12, node="n1", status=-6)),
    ("no stuck job", "did not reach its end", journal({"kind": "nothing"}, kind="finished")),
    ("no needless failure", "with holders ['job/0'", fails_with_holders),
    ("one cluster", "second cluster", journal({"cluster": 8}, id=22)),
    ("one cluster", "both led", noted("elected", 6, node="n1", term=2)),
    ("no forgotten vote", "old id", journal({"id": 12}, id=22)),
    ("no forgotten vote", "never added", journal({"id": 23}, id=22)),
    ("no forgotten vote", "forgot", journal({"voted_for": 11}, id=11, time=5)),
    ("no forgotten vote", "forgot", journal({"term": 1}, id=11, time=5)),
    ("voters at full strength", "['n0', 'n1'] had", voters_become(n0=10, n1=11)),
    ("voters at full strength", "['n0', 'n1'] had", journal({"id": 23}, id=22)),
    ("voters at full strength", "['n0', 'n1'] had", journal({"voters": []}, id=22)),
    ("no growth", "kib", grown("kib", 1000)),
    ("no growth", "descriptors", grown("descriptors", 5)),
]
STILL_CORRECT = [
    lambda story: None,
    added(3, "reserved", 11.2, rank=2, size=3),
    node_lost_in("pause_daemon", node="n3"),
    node_lost_in("kill_daemon", node="n3", start=9),
    node_lost_in("partition", **links_of("n3")),
    node_lost_in("cut_link", **links_of("n3", ["n0"])),
    restart_beside("wipe_node", node="n1", processes=["job/1"]),
    short_cut_and_loss("n3"),
    cut_from_the_lone_voter,
    voters_become(n0=10, n1=11, n3=13),
]


def judge(folder, *doctors):
    story = Story()
    for doctor in doctors:
        doctor(story)
    story.write(folder)
    return checker.check(folder)


@pytest.mark.parametrize("doctor", STILL_CORRECT)
def test_a_correct_run_passes(tmp_path, doctor):
    verdict = judge(tmp_path, doctor)
    assert verdict.violations == []
    assert verdict.counts["commits"] == 9


@pytest.mark.parametrize(("rule", "words", "doctor"), DOCTORED)
def test_a_doctored_run_fails(tmp_path, rule, words, doctor):
    violations = judge(tmp_path, doctor).violations
    assert any(found.rule == rule and words in found.text for found in violations), violations


def test_every_rule_has_a_doctored_run():
    assert {rule for rule, _, _ in DOCTORED} == {*checker.GROUP_RULES, *checker.RUN_RULES}


def test_an_exclusion_that_only_starvation_explains_is_counted(tmp_path):
    verdict = judge(tmp_path, journal({"process": "job/1"}, kind="fault"), noted("starved", 11, start=10))
    assert verdict.violations == []
    assert "1 exclusions that only CPU starvation explains" in "".join(verdict.summary)


@pytest.mark.parametrize(("node", "is_explained"), [("n3", True), ("n1", False)])
def test_a_daemon_that_waited_for_a_core_explains_only_the_loss_of_its_own_node(tmp_path, node, is_explained):
    verdict = judge(tmp_path, node_lost_in("drain_node", node="n1"), noted("queued", 11, start=10, node=node))
    assert (verdict.violations == []) == is_explained
    assert verdict.counts["exclusions that only CPU starvation explains"] == is_explained


@pytest.mark.parametrize(
    ("views", "drained", "is_explained"), [([], "n1", True), ([], "n2", False), ([{}], "n1", False)]
)
def test_a_drain_explains_the_end_of_a_lost_newcomer_only_if_it_saw_no_view(views, drained, is_explained):
    run = SimpleNamespace(faults=[record("fault", 14, fault="drain_node", start=12, node=drained)])
    group = SimpleNamespace(departures={3: record("excluded", 11, rule="node_lost")}, end=None)
    process = SimpleNamespace(id=3, node="n1", of={"view": views}.get)
    end = record("call", 13, result="REGROUP_DRAINED")
    assert checker.blame.result_is_explained(run, group, process, end) == is_explained
