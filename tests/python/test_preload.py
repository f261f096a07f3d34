"""Members that 'regroup run' forks after it has imported the real PyTorch."""

import gc
import json
import subprocess
import sys

import torch.distributed.fsdp  # noqa: F401
from harness.processes import BIN, BUILD, PATIENCE, clean_environment
from regroup.torch import pytorch_private

SCRIPT = """
import gc, json, os, random, sys

import numpy.random
import regroup.torch
import torch
from torch.distributed.fsdp import fully_shard

was_ahead = "torch._dynamo" in sys.modules and gc.get_freeze_count() > 0
draws = [torch.rand(()).item(), numpy.random.rand(), random.random()]
square = torch.ones(500, 500)
products = [square @ square, square.numpy() @ square.numpy()]
on_threads = [torch.get_num_threads(), *(float(product.mean()) for product in products)]
loaded = [batch.item() for batch in torch.utils.data.DataLoader([1, 2], num_workers=1)]
print(json.dumps([was_ahead, on_threads, loaded, draws]))
"""


def test_forks_have_generators_threads_and_workers_of_their_own(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [BIN / "regroup", "run", "--private", "-n", "2", "--", sys.executable, tmp_path / "train.py"]
    threads = {"OMP_NUM_THREADS": 2, "MKL_NUM_THREADS": 2, "MKL_DYNAMIC": "false"}
    env = clean_environment(PYTHONPATH=BUILD / "python", **threads)
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads(line.partition("] ")[2]) for line in done.stdout.splitlines())
    assert first[:3] == second[:3] == [True, [2, 500, 500], [1, 2]]
    assert all(one != other for one, other in zip(first[3], second[3], strict=True))


def test_dtensors_caches_are_found_without_the_collectors_list():
    listed = {
        id(item)
        for item in gc.get_objects()
        if issubclass(type(item), pytorch_private.LEFTOVER_TYPES) and pytorch_private.is_dtensor_cache(item)
    }
    assert listed
    assert set(map(id, pytorch_private.find_dtensor_caches_of_imports())) == listed
