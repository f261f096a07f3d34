"""Stores a checkpoint of each loop in the present format, which every later release must resume from.

Run it once when the format gets a new version, and commit the result. It leaves a stored version alone.

    REGROUP_BUILD=build PYTHONPATH=build/python build/torch/bin/pytest tests/python/record_checkpoints.py
"""

import json
import shutil

from harness.checkpointed_jobs import STEPS
from regroup.torch.checkpoint.folder import FORMAT_VERSION
from test_checkpoints import STORED, Runs, each_loop, state_at


@each_loop
def test_recording(lab, daemon, loop):
    runs = Runs(lab, daemon, loop)
    job = runs.start(checkpoints_kept=None)
    job.results()
    stored = STORED / str(FORMAT_VERSION)
    assert not (stored / loop).exists(), "this version is stored already"
    shutil.copytree(runs.folder / "step-00000010", stored / loop / "step-00000010")
    states = {"at the checkpoint": state_at(job, 10), "at the end": state_at(job, STEPS)}
    (stored / f"{loop}.json").write_text(json.dumps(states) + "\n")
