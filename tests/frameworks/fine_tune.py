"""Fine-tunes distilgpt2 on this project's manual twice, and compares the results.

The first run is the stock script under torchrun. The second is under regroup, and rank 0 is killed halfway.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.processes import BUILD, ROOT
from scripts import stock_form, under_regroup, under_torchrun

EXAMPLE = ROOT / "examples/fine_tune_gpt2.py"
STEPS = 8


def run_with_a_kill(command, env):
    command.insert(2, "--json")
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as launcher:
        losses = 0
        for record in map(json.loads, launcher.stdout):
            if record["type"] == "started" and record["member"] == 0:
                victim = record["pid"]
            elif record["type"] == "event":
                print(f"regroup: {record['kind']} at step {record['step']}", flush=True)
            elif record["type"] == "output":
                print(f"[{record['member']}] {record['text']}", flush=True)
                losses += "'loss'" in record["text"]
                if losses == STEPS // 2 + 1 and victim:
                    print("== Killing rank 0", flush=True)
                    os.kill(victim, signal.SIGKILL)
                    victim = None
    if launcher.returncode != 0 or victim:
        sys.exit("The job under regroup has failed, or ended before the kill.")


def describe(folder):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return {
        "weights": hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()[:16],
        "evaluation losses": [log["eval_loss"] for log in history if "eval_loss" in log],
        "training losses": [log["loss"] for log in history if "loss" in log],
    }


def main(folder):
    text = folder / "manual.txt"
    text.write_text((ROOT / "docs/concepts.md").read_text() + (ROOT / "docs/pytorch.md").read_text())
    (folder / "stock.py").write_text(stock_form(EXAMPLE.read_text()))
    env = os.environ | {
        "PYTHONPATH": str(BUILD / "python"),
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONUNBUFFERED": "1",
    }

    print("== The stock script under torchrun, with no failure", flush=True)
    started = time.monotonic()
    subprocess.run(
        under_torchrun(folder / "stock.py", text, folder / "stock", str(STEPS)), env=env, check=True
    )
    print(f"== That took {time.monotonic() - started:.0f} s. Now under regroup", flush=True)
    started = time.monotonic()
    run_with_a_kill(under_regroup(EXAMPLE, text, folder / "killed", str(STEPS)), env)
    print(f"== That took {time.monotonic() - started:.0f} s")

    stock, killed = describe(folder / "stock"), describe(folder / "killed")
    for name in stock:
        print(f"{name}:\n  no failure  {stock[name]}\n  with a kill {killed[name]}")
    if stock != killed:
        sys.exit("The two runs differ.")
    print("The two runs are bitwise equal.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
