"""Stock `torch.distributed.checkpoint` reads what regroup writes, for each kind of parallelism."""

import itertools
import random

import pytest
import regroup.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness.checkpointed_jobs import with_batches
from harness.sharded_jobs import Faults, Script
from members import PythonJob, note
from regroup.torch.checkpoint.chunks import chunks_of, tensor_of
from regroup.torch.checkpoint.folder import Damaged, Folder
from regroup.torch.checkpoint.part import read_part
from regroup.torch.checkpoint.settings import read_settings
from regroup.torch.records import TensorRecord, bytes_of, memory_order_of
from test_checkpoints import STORED
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.tensor import DTensor

SIZE = 4


def whole(state):
    if isinstance(state, dict):
        return {str(key): whole(value) for key, value in state.items()}
    if isinstance(state, list):
        return [whole(value) for value in state]
    if isinstance(state, torch.Tensor):
        return (state.full_tensor() if isinstance(state, DTensor) else state).tolist()
    return state


def read_with_stock_pytorch(checkpoint, scratch):
    dcp_to_torch_save(checkpoint, scratch / "converted.pt")
    return whole(torch.load(scratch / "converted.pt"))


def train(kind, folder, stop):
    @regroup.torch.main("gloo")
    def function():
        script = Script(kind, torch.device("cpu"), Faults(".", []))
        state = regroup.torch.State(own=dist.get_rank(), common="text")
        steps = regroup.torch.Steps(
            script.model, script.optimizer, script.scheduler, state, checkpoint_dir=folder
        )
        note("resumed", steps.number)
        for step in steps.until(stop):
            script.take_step(step)
        optimizer = getattr(script.optimizer, "optim", script.optimizer)
        return whole({"model": script.model.state_dict(), "optimizer": optimizer.state_dict()})

    return function()


@pytest.mark.parametrize("kind", ["ddp", "zero1", "hsdp", "fsdp2+tp", "1f1b"])
def test_each_kind_of_job_is_read_by_stock_pytorch_and_resumes(lab, daemon, kind):
    def run(name, folder, stop):
        job = PythonJob(lab, daemon, SIZE, train, kind, folder, stop, REGROUP_NAME=name)
        return job.results(), job[0].notes("resumed")

    by_rank, _ = run("first", lab.folder / "out", 2)
    read = read_with_stock_pytorch(lab.folder / "out" / "step-00000002", lab.folder)
    assert read["state"] == {"common": "text"} and read["scheduler"]["last_epoch"] == 2
    for rank, expected in enumerate(by_rank):
        own = read[f"rank_{rank}"]
        assert own["state"] == {"own": rank}
        # The stages of this pipeline have the same names, and ZeRO's ranks the same numbers.
        assert (own if kind == "1f1b" else read)["model"] == expected["model"]
        for index, state in expected["optimizer"]["state"].items():
            common = read["optimizer"]["state"].get(index, {})
            assert common | own.get("optimizer", {}).get("state", {}).get(index, {}) == state

    assert run("resumed", lab.folder / "out", 4) == (run("unbroken", None, 4)[0], [2])


def train_batches(folder):
    def at_top(step, model):
        note("model", step, whole(model.state_dict()))

    with_batches(at_top, stop=6, width=2503, checkpoint_dir=folder)


def test_a_stock_load_fills_a_plain_model_from_a_checkpoint_of_batches(lab, daemon):
    job = PythonJob(lab, daemon, 3, train_batches, lab.folder / "out")
    job.results()
    expected = dict(job[0].notes("model"))[6]
    state = {f"module.{name}": torch.zeros_like(torch.tensor(values)) for name, values in expected.items()}
    with pytest.warns(UserWarning, match="single process"):
        dcp.load({"model": state}, checkpoint_id=lab.folder / "out" / "step-00000006")
    assert whole(state) == {f"module.{name}": values for name, values in expected.items()}
    sizes = [path.stat().st_size for path in lab.folder.glob("out/step-00000006/*.distcp")]
    assert len(sizes) == 3 and min(sizes) > 100_000  # each member has written a share


def test_any_range_of_a_tensors_bytes_is_cut_into_boxes_that_hold_just_those():
    chance = random.Random(0)
    for _ in range(300):
        shape = [chance.randint(1, 4) for _ in range(chance.randint(0, 4))]
        tensor = torch.empty_permuted(shape, chance.sample(range(len(shape)), len(shape)), dtype=torch.int16)
        tensor.copy_(torch.arange(tensor.numel()).view(shape))
        order = memory_order_of(tensor)
        start, stop = sorted(2 * chance.randint(0, tensor.numel()) for _ in range(2))
        record = TensorRecord(
            tuple(shape), tensor.dtype, False, order, None, None, False, True, True, 0, start, stop
        )
        memory = memoryview(bytearray(bytes_of(tensor, order)[start:stop].tolist()))
        seen = []
        for chunk in chunks_of(record):
            box = tuple(slice(at, at + length) for at, length in zip(chunk.offset, chunk.shape, strict=True))
            values = tensor_of(chunk, record, memory[chunk.position : chunk.position + chunk.nbytes])
            assert torch.equal(values, tensor[box])
            seen += values.flatten().tolist()
        assert sorted(seen) == sorted(memory.cast("h"))


def test_a_change_of_any_byte_of_a_part_is_noticed(tmp_path):
    checkpoint = STORED / "1" / "Steps" / "step-00000010"
    summary = Folder(checkpoint.parent).read_summary(10)
    original = (checkpoint / "__1_0.distcp").read_bytes()
    for offset in itertools.chain(range(0, len(original), 997), range(len(original) - 13, len(original))):
        changed = bytearray(original)
        changed[offset] ^= 0x80
        (tmp_path / "__1_0.distcp").write_bytes(changed)
        with pytest.raises(Damaged):
            read_part(tmp_path, summary, 1)
    (tmp_path / "__1_0.distcp").write_bytes(original)
    assert read_part(tmp_path, summary, 1).identity.step == 10


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ((None, 10, 3), "needs a checkpoint_dir"),
        (("out", 0, 3), "checkpoint_every is 0"),
        (("out", 1e3, 3), "checkpoint_every is 1000.0"),
        (("out", 10, 0), "checkpoints_kept is 0"),
        (("", 10, 3), "must be the path of a folder"),
        (("s3://bucket/out", 10, 3), "must be the path of a folder"),
    ],
)
def test_wrong_keywords_are_refused(keywords, message):
    with pytest.raises(regroup.Invalid, match=message):
        read_settings(*keywords)
