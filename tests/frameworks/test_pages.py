"""The whole script on each framework's page."""

import os
import pkgutil
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from harness.manual import code_at
from harness.processes import clean_environment
from jobs import SIZE
from members import PythonJob
from safetensors.torch import load_file
from scripts import count_changes, stock_form, under_regroup, under_torchrun
from stock import digest_of
from with_kills import KILLS

SCRIPTS = {
    "transformers": code_at("docs/frameworks/transformers.md#the-script", "python"),
    "accelerate": code_at("docs/frameworks/accelerate.md#the-script", "python"),
    "lightning": code_at("docs/frameworks/lightning.md#the-script", "python"),
}
each_page = pytest.mark.parametrize("page", SCRIPTS)


def final_weights(folder):
    if (folder / "final.ckpt").exists():
        return digest_of(torch.load(folder / "final.ckpt")["state_dict"].values())
    return digest_of(load_file(folder / "final/model.safetensors").values())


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
            (folder / "train.py").write_text(script)
            env = clean_environment(GLOO_SOCKET_IFNAME="lo")
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
            assert done.returncode == 0, done.stderr
        assert len(list(folder.glob("killed-*"))) == len(KILLS)
        assert final_weights(lab.folder / "killed") == final_weights(lab.folder / "stock")
