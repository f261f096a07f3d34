"""The code in the manual."""

import difflib
import re
import subprocess
import sys

from example import EXAMPLES
from processes import BIN, PATIENCE, clean_environment


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (EXAMPLES.parent / "docs" / page).read_text(), re.S)[1]


def test_the_python_page_runs():
    command = [BIN / "regroup", "run", "--private", "-n", "3", "--", sys.executable, "-Bc"]
    command.append(block("reference/python.md", "python"))
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)
    assert sorted(done.stdout.splitlines()) == [f"[{member}] 6400.0" for member in range(3)], done.stderr


def test_the_pytorch_page_shows_the_examples_difference():
    texts = [(EXAMPLES / name).read_text().splitlines() for name in ("train_ddp.py", "train_torch.py")]
    _, _, *lines = difflib.unified_diff(*texts, n=0, lineterm="")
    assert block("pytorch.md", "diff").splitlines() == [line for line in lines if not line.startswith("@@")]
