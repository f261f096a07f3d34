"""These tests run apart from tests/python, since each member is forked with all three frameworks imported."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))
os.environ["HF_HUB_OFFLINE"] = "1"

import members

members.CONTEXT.set_forkserver_preload(
    ["accelerate_job", "lightning_job", "trainer_job", "torch._dynamo", "pytest"]
)
