"""The script on each framework's page, on NCCL: through kills it ends as its stock form does."""

import pytest
from frameworks.scripts import RANKS, final_weights, run_in, stock_form, under_regroup, under_torchrun
from harness import transports
from harness.manual import code_at
from harness.processes import ROOT, clean_environment
from test_torch_nccl import pytorch  # noqa: F401
from torch_job import loader_environment

pytestmark = [pytest.mark.gpu_suite]

# Each rank passes for a node of its own with one GPU, so that all can share the first.
AS_A_NODE = """
import os, runpy, sys
os.environ.update(NCCL_HOSTID=f"host{os.getpid()}", LOCAL_RANK="0")
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def script_of(page):
    script = code_at(f"docs/frameworks/{page}.md#the-script", "python")
    return script.replace(f"devices={RANKS}", f"devices=1, num_nodes={RANKS}")


def run_on_nccl(folder, script, command):
    folder.mkdir()
    (folder / "as_a_node.py").write_text(AS_A_NODE)
    env = clean_environment(**transports.environment("socket", 0, folder), **loader_environment())
    run_in(folder, script, command, env)
    assert any(transports.LOGGED_AS["socket"] in log.read_text() for log in folder.glob("nccl.*.log"))


@pytest.mark.parametrize("page", ["transformers", "accelerate", "lightning"])
def test_through_kills_it_ends_as_the_stock_script_does(lab, page):
    if not transports.GPUS:
        pytest.skip("needs a GPU, since the double does not run a framework's kernels")
    pytest.importorskip("safetensors")
    pytest.importorskip(page, minversion="5.27" if page == "transformers" else None)
    from frameworks.with_kills import KILLS

    script, with_kills = script_of(page), ROOT / "tests/frameworks/with_kills.py"
    run_on_nccl(lab.folder / "killed", script, under_regroup("as_a_node.py", with_kills, "train.py"))
    assert len(list(lab.folder.glob("killed/killed-*"))) == len(KILLS)
    run_on_nccl(lab.folder / "stock", stock_form(script), under_torchrun("as_a_node.py", "train.py"))
    assert final_weights(lab.folder / "killed") == final_weights(lab.folder / "stock")
