"""What the three frameworks' jobs share: their data, the moments at which they die, and two ways to run them.

A job is a function of a Setup. With `is_stock` it is the plain script, on PyTorch's own process group.
"""

import dataclasses
import os
import random
import signal
import time
from collections import Counter, defaultdict
from pathlib import Path

import datasets
import regroup.torch
import torch
import torch.distributed as dist
from accelerate import DistributedType, PartialState
from harness.processes import wait_until
from members import PythonJob, die, own_id
from stock import digest_of, init_plain_gloo
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter  # noqa: F401 (so that no member has to import it)
from transformers import GPT2Config, GPT2LMHeadModel

SIZE = 3  # two ranks would hide a sum in another order
VOCABULARY = 31
SAMPLES = 50  # nine batches of two for each rank, so that an epoch's last accumulation is short


@dataclasses.dataclass
class Setup:
    """Attributes:
    features: Words such as "fsdp", "lora", "bf16", "stream" and "workers".
    faults: Each is (where, step, rank), and happens once: when that rank is there, at that step or later.
    """

    folder: Path
    features: str = ""
    faults: tuple = ()
    is_stock: bool = False
    resumes_from: str | bool | None = None
    options: dict = dataclasses.field(default_factory=dict)

    def has(self, feature):
        return feature in self.features.split()

    @property
    def backward_passes(self):
        """A file with the step of each that rank 1 has run."""
        return self.folder.with_suffix(".passes")

    def reach(self, where, step):
        if where == "backward" and dist.get_rank() == 1:
            with self.backward_passes.open("a") as file:
                print(step, file=file)
        for number, (place, first_step, rank) in enumerate(self.faults):
            mark = self.folder / f"fault-{number}"
            if mark.exists():
                continue
            if place == where and step >= first_step and rank == dist.get_rank():
                mark.touch()
                self.fail(where)
            return

    def fail(self, where):
        if self.has("slow"):
            time.sleep(2 * STALL_SECONDS)
        else:
            die()

    def all_faults_happened(self):
        return len(list(self.folder.glob("fault-*"))) == len(self.faults)


STALL_SECONDS = 2


def language_model(setup):
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=VOCABULARY, n_positions=8, n_embd=12, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config)
    if setup.has("lora"):
        import peft

        config = peft.LoraConfig(r=2, target_modules=["c_attn"], lora_dropout=0.1, fan_in_fan_out=True)
        model = peft.get_peft_model(model, config)
    return model


def die_in_backward(model, reach):
    """Between the two blocks, so that some gradients are on their way."""
    block = [each for each in model.modules() if type(each).__name__.endswith("GPT2Block")][-1]

    def watch(module, inputs):
        if module.training and inputs[0].requires_grad:
            inputs[0].register_hook(lambda _: reach("backward"))
        elif not module.training:
            reach("evaluation")

    block.register_forward_pre_hook(watch)


def texts(count, seed, *, is_stream=False):
    tokens = torch.randint(VOCABULARY, (count, 8), generator=torch.Generator().manual_seed(seed))
    dataset = datasets.Dataset.from_dict({"input_ids": tokens.tolist()})
    if is_stream:
        return dataset.to_iterable_dataset(num_shards=5).shuffle(seed=1, buffer_size=7)
    return dataset


def collate(rows):
    tokens = torch.tensor([row["input_ids"] for row in rows])
    return {"input_ids": tokens, "labels": tokens.clone()}


class RandomCollator:
    """It draws from the generator that dropout uses too, and from one that it makes late, as those of
    Transformers do."""

    def __init__(self):
        self.generator = None

    def __call__(self, rows):
        self.generator = self.generator or torch.Generator().manual_seed(5)
        batch = collate(rows)
        shape = batch["labels"].shape
        is_masked = torch.rand(shape) + torch.rand(shape, generator=self.generator) < 0.5
        batch["input_ids"][is_masked] = random.randrange(VOCABULARY)
        return batch


def collator_for(setup):
    return RandomCollator() if setup.has("random") else collate


def loader_options(setup):
    return {"num_workers": 1, "persistent_workers": setup.has("persistent")} if setup.has("workers") else {}


def allow_fsdp_on_cpus():
    """Accelerate shards only on what it takes for GPUs."""
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_GPU)
    PartialState.wait_for_everyone = lambda _: dist.barrier()


def state_digest(model, optimizer):
    moments = [value for state in optimizer.state.values() for value in state.values()]
    return digest_of(each.float() for each in [*model.state_dict().values(), *moments])


def tensorboard_runs(folder):
    """For each run, its scalars by tag, as (step, value) in the order of their writing, but no speeds."""
    runs = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.rglob("events.out.tfevents.*"), key=lambda each: each.stat().st_mtime_ns):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value") and is_comparable(value.tag):
                    runs[path.parent][value.tag].append((event.step, value.simple_value))
    return [dict(run) for run in runs.values()]


def is_comparable(name):
    return not any(word in name for word in ("runtime", "per_second", "hp_metric"))


def assert_logged_once(folder, stock_folder, rank_0_deaths):
    """Only what a dead rank 0 logged in its last step can come twice."""
    (run,), (stock_run,) = tensorboard_runs(folder), tensorboard_runs(stock_folder)
    assert run.keys() == stock_run.keys()
    for tag, points in run.items():
        assert list(dict.fromkeys(points)) == list(dict.fromkeys(stock_run[tag])), tag
        repeated = Counter(points) - Counter(stock_run[tag])
        assert len({step for step, _ in repeated}) <= rank_0_deaths, tag


def files_in(folder):
    paths = [str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file()]
    return sorted(each for each in paths if "tfevents" not in each and "fault-" not in each)


def member(job, setup):
    os.chdir(setup.folder)
    rank = own_id()
    os.environ.update(TORCHELASTIC_RUN_ID="job", MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    if not setup.is_stock:
        return regroup.torch.main("gloo")(lambda: (dist.get_rank(), job(setup)))()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(SIZE), LOCAL_WORLD_SIZE=str(SIZE))
    init_plain_gloo(f"store-{setup.folder.name}")
    return rank, job(setup)


def start(lab, daemon, job, setup, **env):
    setup.folder.mkdir(exist_ok=True)
    return PythonJob(lab, daemon, SIZE, member, job, setup, **env)


def run(lab, daemon, job, setup, **env):
    """Replaces each member that is killed, as `regroup run` does. Gives each rank's result."""
    members = start(lab, daemon, job, setup, **env)
    running = list(members.all)
    results = {}
    while running:
        ended = wait_until(
            lambda: [each for each in running if each.process.exitcode is not None], "one ends"
        )
        for each in ended:
            running.remove(each)
            if each.process.exitcode == -signal.SIGKILL:
                running.append(members.start(REGROUP_NEWCOMER=1))
            else:
                results.update([each.result()])
    assert setup.all_faults_happened()
    return [results[rank] for rank in range(SIZE)]


def run_stock(lab, daemon, job, setup, name="stock"):
    stock = dataclasses.replace(setup, folder=lab.folder / name, faults=(), is_stock=True, options={})
    return stock, run(lab, daemon, job, stock)
