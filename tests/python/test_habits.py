"""A script of ordinary habits ends as its run without a kill does, or fails and names the cause."""

import os

import pytest
from habits import Script, run_job

FIRST, LAST = map(int, os.environ.get("REGROUP_TEST_HABIT_SEEDS", "1-12").split("-"))


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_job_with_kills_ends_rightly_or_says_why_not(lab, daemon, seed):
    script = Script.of_seed(seed)
    print(script, script.text(), sep="\n")
    right, errors = run_job(lab, daemon, script, "calm", [])
    assert "final" in right and not errors, errors
    saves, errors = run_job(lab, daemon, script, "job", script.kills)
    if errors:
        assert script.is_explained_by(errors), errors
    else:
        assert saves == right
