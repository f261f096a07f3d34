"""Every member is killed at once. A job with checkpoints must start again unasked, and end rightly."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from harness.checkpointed_jobs import SCRIPTS, STEPS
from harness.processes import BIN, PATIENCE, clean_environment

IS_SOAK = "REGROUP_TEST_SOAK" in os.environ  # as in `deploy/bootstrap soak restarts`
SIZE = 3 if IS_SOAK else 2  # each start of a member takes seconds
HERE = Path(__file__).parent
PLACES = ("writing", "publishing", "top", "forward", "optimizer", "removing", "reading")


def run(loop, folder, moments):
    script = [HERE / "killed_job.py", loop, folder, json.dumps(moments)]
    command = [BIN / "regroup", "run", "--standalone", "--nproc-per-node", str(SIZE), *script]
    python_path = os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    env = clean_environment(PYTHON_EXEC=sys.executable, PYTHONPATH=python_path, PYTHONDONTWRITEBYTECODE="1")
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr and "damaged" not in done.stderr, done.stderr
    results = sorted(re.findall(r"result (.*)", done.stdout))
    assert len(results) == SIZE
    return results, [int(step) for step in re.findall(r"starts at (\d+)", done.stdout)]


@cache
def unbroken(loop):
    with tempfile.TemporaryDirectory() as folder:
        return run(loop, folder, [])[0]


def moments_of(seed):
    chance = random.Random(seed)
    place = PLACES[seed % len(PLACES)]
    moment = [place, chance.randrange(STEPS - 1), chance.randrange(SIZE)]
    if place == "reading":  # which only a job that has been killed before does
        return [["top", chance.randrange(10, STEPS), 0], moment]
    return [moment]


@pytest.mark.parametrize("seed", range(30 if IS_SOAK else 1))
def test_it_ends_as_with_no_failure(tmp_path, seed):
    loop = list(SCRIPTS)[seed % 2]
    moments = moments_of(seed)
    results, starts = run(loop, tmp_path, moments)
    assert len(list(tmp_path.glob("happened.*"))) == len(moments)
    assert results == unbroken(loop)
    # The checkpoint before the latest is whole, since a member waits for it before it begins the next.
    assert len(starts) == 2 and starts[1] >= moments[0][1] - 7
    assert sorted(os.listdir(tmp_path / "out"))[-1] == f"step-{STEPS:08d}"
    assert not list(tmp_path.glob("out/.*"))
