"""The chaos run itself, cut short. NCCL is left to the long run, since it takes seconds to start."""

import os
import shutil
import tempfile
from pathlib import Path

import checker
import pytest
import storms
from jobs import TCP_KINDS
from testbed import obstacle

SEED = int(os.environ.get("REGROUP_TEST_SEED", 1))
FAULTS = 30


def test_a_short_run_breaks_no_promise():
    if obstacle():
        pytest.skip(obstacle())
    folder = Path(tempfile.mkdtemp(prefix="regroup-chaos-"))
    print(f"seed {SEED}, in {folder}")  # which stays if the test fails
    storms.run(folder, SEED, FAULTS, TCP_KINDS)
    verdict = checker.check(folder)
    print(*verdict.summary, *verdict.violations, sep="\n")
    assert not verdict.violations
    assert verdict.counts["faults"] == FAULTS
    assert verdict.counts["views"] > 2 * verdict.counts["groups"], "the faults caused no recovery"
    shutil.rmtree(folder)
