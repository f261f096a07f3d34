"""Whole scripts under the real launchers: the stock one under torchrun, the changed one under regroup."""

import re
import subprocess
import sys

from harness.processes import BIN, PATIENCE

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


def run_in(folder, script, command, env):
    """The command finds the script as train.py."""
    (folder / "train.py").write_text(script)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=10 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr


def final_weights(folder):
    """The bytes of each tensor that a page's script has saved."""
    # Not at the top, since the GPU suite is collected on machines that lack these.
    import torch
    from safetensors.torch import load_file

    if (folder / "final.ckpt").exists():
        weights = torch.load(folder / "final.ckpt", map_location="cpu")["state_dict"]
    else:
        weights = load_file(folder / "final/model.safetensors")
    assert weights and all(tensor.isfinite().all() for tensor in weights.values())
    return {name: tensor.numpy().tobytes() for name, tensor in weights.items()}
