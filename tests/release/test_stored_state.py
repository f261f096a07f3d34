"""Today's daemons on a release's state folders."""

import os

import pytest
import stored
import transcript
from harness.job import Job
from harness.lab import open_lab
from harness.processes import wait_until
from replay import covers


def answers_in(folder):
    answers = {
        name: value for line in transcript.load(folder / "answers.jsonl") for name, value in line.items()
    }
    if (uid := answers.pop("uid")) != os.getuid():
        pytest.skip(f"the stored groups can be seen only by uid {uid}")
    return answers


@pytest.mark.parametrize("name", ["lone", "cluster"])
def test_the_state_gives_the_same_answers(lab, release, name):
    check_answers(
        lab, release / "state" / name, stored.open_cluster if name == "cluster" else stored.open_lone
    )


@pytest.mark.slow
def test_the_next_release_would_record_who_holds_the_last_copies(lab, tmp_path):
    """Once a release has recorded it, add "buddies" to the states above."""
    with open_lab() as recording:
        stored.record_buddies(recording, tmp_path)
    daemon = check_answers(lab, tmp_path, stored.open_lone)
    for name in ("before", "after"):
        assert [member["last_copies"] for member in daemon.groups()[name]["members"]] == [[0], [1], []]


def check_answers(lab, folder, reopen):
    answers = answers_in(folder)
    daemon = reopen(lab, folder)
    for question, then in answers.items():
        now = stored.ask(daemon, question)
        assert covers(now, then), f"{question} gives\n{now}\nand not\n{then}"
    return daemon


def test_a_daemon_ends_the_stored_groups_and_goes_on_with_new_ones(lab, release):
    then = answers_in(release / "state/lone")["events"]
    daemon = stored.open_lone(lab, release / "state/lone", "node-a")
    wait_until(lambda: not daemon.groups(), "the groups are over, since their members are gone")
    Job(lab, daemon, 2, name="before").finish(2)
    events = daemon.events()
    assert covers(events[: len(then)], then)
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert {event["group"] for event in events[len(then) :] if event["kind"] == "failed"} == {
        "before",
        "after",
    }
