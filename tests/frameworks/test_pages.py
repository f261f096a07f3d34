"""The whole script on each framework's page."""

import os
import pkgutil
import re
import runpy
from pathlib import Path

import pytest
from harness.manual import code_at
from harness.processes import clean_environment
from jobs import SIZE
from members import PythonJob
from scripts import count_changes, final_weights, run_in, stock_form, under_regroup, under_torchrun
from with_kills import KILLS

SCRIPTS = {
    "transformers": code_at("docs/frameworks/transformers.md#the-script", "python"),
    "accelerate": code_at("docs/frameworks/accelerate.md#the-script", "python"),
    "lightning": code_at("docs/frameworks/lightning.md#the-script", "python"),
}
each_page = pytest.mark.parametrize("page", SCRIPTS)


def run_script(folder):
    os.chdir(folder)
    runpy.run_path("train.py", run_name="__main__")


@each_page
def test_it_changes_few_lines_and_runs(lab, daemon, page):
    script = SCRIPTS[page]
    assert count_changes(script) <= 6
    (lab.folder / "train.py").write_text(script)
    PythonJob(lab, daemon, SIZE, run_script, lab.folder, TORCHELASTIC_RUN_ID="job").results()
    assert final_weights(lab.folder) and daemon.events("ended")[0]["step"] >= 17


def test_the_recipe_for_torchtitan_calls_what_regroup_has():
    """That is all that can be checked without torchtitan, which needs a GPU and a newer PyTorch."""
    script = code_at("docs/frameworks/torchtitan.md#the-script", "python")
    compile(script, "train.py", "exec")
    names = re.findall(r"regroup\.torch\.\w+", script)
    assert names and all(callable(pkgutil.resolve_name(name)) for name in names)


if os.environ.get("REGROUP_TEST_SOAK"):

    @each_page
    def test_through_kills_it_ends_as_the_stock_script_does_under_torchrun(lab, page):
        runs = {
            "stock": (stock_form(SCRIPTS[page]), under_torchrun("train.py")),
            "killed": (SCRIPTS[page], under_regroup(Path(__file__).with_name("with_kills.py"), "train.py")),
        }
        for name, (script, command) in runs.items():
            (folder := lab.folder / name).mkdir()
            run_in(folder, script, command, clean_environment(GLOO_SOCKET_IFNAME="lo"))
        assert len(list(folder.glob("killed-*"))) == len(KILLS)
        assert final_weights(lab.folder / "killed") == final_weights(lab.folder / "stock")
