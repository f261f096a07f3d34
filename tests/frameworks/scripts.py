"""Whole scripts under the real launchers: the stock one under torchrun, the changed one under regroup."""

import re
import sys

from harness.processes import BIN

RANKS = 3


def stock_form(script):
    """A script marks each line that it adds or changes."""
    script = re.sub(r"(?m)^.*  # new\n", "", script)
    script = re.sub(r"(?m)^( *).*  # was (.*)$", r"\1\2", script)
    assert "regroup" not in script.partition("import")[2]
    return script


def count_changes(script):
    return len(re.findall(r"(?m)  # (new$|was )", script))


def under_torchrun(*program):
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={RANKS}",
        *program,
    ]


def under_regroup(*program):
    return [BIN / "regroup", "run", "--private", f"--nproc-per-node={RANKS}", "--", sys.executable, *program]
