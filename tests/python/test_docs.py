"""The manual's blocks that need NumPy or PyTorch. tests/system/docs/test_manual.py has the others."""

import difflib
import re
import subprocess
import sys
import textwrap

from harness.example import EXAMPLES
from harness.manual import code_at
from harness.processes import BIN, PATIENCE, clean_environment

SETUP = (EXAMPLES / "train_torch.py").read_text().split("for epoch in")[0]

# What the page leaves to its reader. The sum of the shards is the same at any size.
READERS_PART = """
EPOCHS = 1

def evaluate(model, shard, shards):
    return torch.arange(10)[shard::shards].sum()

def train(batches):
    for inputs, labels in batches:
        model(inputs).sum().backward()
        batches.commit()
"""


def printed_by(size, script):
    command = [BIN / "regroup", "run", "--private", "-n", str(size), "--", sys.executable, "-Bc", script]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    # The Gloo of PyTorch 2.10 prints a line as it connects.
    return sorted(line for line in done.stdout.splitlines() if "[Gloo]" not in line)


def test_the_python_page_runs():
    script = code_at("docs/reference/python.md#regroup", "python")
    assert printed_by(3, script) == [f"[{member}] 6400.0" for member in range(3)]


def test_the_pytorch_pages_function_runs():
    script = code_at("docs/pytorch.md#write-the-function", "python")
    assert printed_by(2, script) == ["[0] 240", "[1] 240"]


EPOCHS_READERS_PART = """
import os, regroup.torch, torch
from torch.utils import data

@regroup.torch.main
def train():
    EPOCHS = 3
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    dataset = data.TensorDataset(torch.arange(8), torch.arange(8))
    loader = data.DataLoader(dataset, 2, sampler=data.DistributedSampler(dataset))

    def train_on(inputs, labels):
        if steps.number == {fatal_step} and os.environ.get("REGROUP_MEMBER") == "1":
            os.kill(os.getpid(), 9)
        if os.environ["RANK"] == "0":
            print(steps.number, inputs.tolist())

{block}
train()
"""


def test_the_pytorch_pages_epochs_take_the_same_batches_through_a_kill():
    block = textwrap.indent(code_at("docs/pytorch.md#loop-over-epochs", "python"), "    ")
    unbroken = printed_by(2, EPOCHS_READERS_PART.format(block=block, fatal_step=None))
    resumed = printed_by(2, EPOCHS_READERS_PART.format(block=block, fatal_step=3))
    assert len(resumed) > len(unbroken) == 6 and set(resumed) == set(unbroken)


def test_the_checkpoints_page_writes_one_that_stock_pytorch_reads(tmp_path):
    making = code_at("docs/reference/checkpoints.md#checkpoints", "python")
    reading = code_at("docs/reference/checkpoints.md#read-one-with-stock-pytorch", "python")
    function = code_at("docs/pytorch.md#write-the-function", "python")
    function = re.sub(r"steps = .*\n", making.strip() + "\n", function).replace("until(30)", "until(20)")
    function = function.replace("print(state.samples)", "print(model.weight.full_tensor().sum().item())")
    plain_model = "model = torch.nn.Linear(16, 4)\n"
    script = f"import os\nos.chdir({str(tmp_path)!r})\n{function}\n{plain_model}{reading}\n"
    printed = printed_by(2, script + "print(model.weight.sum().item())")
    assert len(printed) == 4 and len({line.split()[1] for line in printed}) == 1


def test_the_batches_pages_accumulation_stops_after_its_updates():
    script = SETUP.split("batches = ")[0] + code_at("docs/batches.md#write-the-loop", "python")
    assert printed_by(2, script + "print(state.updates, epoch)") == ["[0] 20 2", "[1] 20 2"]


def test_the_batches_pages_checkpoint_resumes_where_it_was_made(tmp_path):
    def weights_after(epochs, folder):
        folder.mkdir(exist_ok=True)
        reader = f"""
import os
os.chdir({str(folder)!r})
EPOCHS = {epochs}
trained = 0

def train(batches):
    global trained
    for inputs, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        if batches.commit():
            optimizer.step()
            trained += 1
"""
        block = code_at("docs/batches.md#save-and-resume", "python")
        report = "print(trained, sum(each.sum() for each in model.parameters()).item())"
        _, trained, weights = printed_by(2, SETUP + reader + block + report)[0].split()
        return int(trained), weights

    _, unbroken = weights_after(3, tmp_path / "unbroken")
    weights_after(2, tmp_path / "resumed")
    assert weights_after(3, tmp_path / "resumed") == (16, unbroken)


def test_the_batches_pages_validation_runs():
    script = SETUP + READERS_PART + code_at("docs/batches.md#validate", "python")
    assert printed_by(2, script + "print(int(loss))") == ["[0] 45", "[1] 45"]


def test_the_batches_page_shows_the_examples_difference():
    texts = [(EXAMPLES / name).read_text().splitlines() for name in ("train_ddp.py", "train_torch.py")]
    _, _, *lines = difflib.unified_diff(*texts, n=0, lineterm="")
    shown = code_at("docs/batches.md#pytorch-with-batches", "diff").splitlines()
    assert shown == [line for line in lines if not line.startswith("@@")]


SAVE = """
import os

def save():
    if os.environ.get("REGROUP_NEWCOMER") is None and dist.get_rank() == 0:
        os.kill(os.getpid(), 9)
    print("saved" if dist.get_rank() == 0 else "waited")

for epoch in batches.epochs(EPOCHS):
    train(batches)
batches.run(save)
"""


def test_a_final_save_in_run_is_made_by_the_replacement_and_the_job_succeeds():
    assert "[2] saved" in printed_by(2, SETUP + READERS_PART + SAVE)
