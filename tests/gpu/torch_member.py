"""The members of test_torch_nccl.py. Each writes what it commits to a file, and freezes at its traps."""

import contextlib
import ctypes
import faulthandler
import functools
import json
import logging
import os
import signal
import sys
import time

import regroup
import regroup.torch
import torch
import torch._dynamo  # noqa: F401  DDP would import it in each member, which takes seconds
import torch.distributed as dist
import torch_collectives
import torch_subgroups
from harness import checkpointed_jobs, sharded_jobs
from regroup.torch.restart import copy_schedule
from torch import nn

SAMPLES, BATCH, EPOCHS = 70, 12, 2
MORE_THAN_A_QUEUE = 3000
CAPTURE_SECONDS = 1.5  # as for a real model; NCCL frees an old communicator within that
natively = torch._C._DisableTorchDispatch  # past host_kernels.py, which would first wait for the stream


def is_on_double():
    return "HOSTCUDA_DIR" in os.environ


class Member:
    def __init__(self, history, traps=(), backend="nccl", mode=None):
        self.history = history
        self.traps = list(traps)
        self.backend = backend
        self.mode = mode
        self.device = torch.device("cpu")

    def join(self):
        device_id = None
        if self.backend != "gloo":
            self.device = torch.device("cuda", int(os.environ["WORKER_DEVICE"]))
            torch.cuda.set_device(self.device)
            self.trap_builds()
            device_id = self.device
        self.group = regroup.torch.init_process_group(self.backend, device_id=device_id)

    def trap_builds(self):
        regroup.join = functools.partial(regroup.join, view_ending=lambda _: self.reach("rebuild"))

    def reach(self, trap):
        """Freezes here if the test has asked for that, the first time only."""
        if trap in self.traps:
            self.traps.remove(trap)
            os.kill(os.getpid(), signal.SIGSTOP)

    def record(self, **facts):
        with open(self.history, "a") as file:
            file.write(json.dumps(facts) + "\n")

    def tensor(self, *values):
        return torch.tensor(values, dtype=torch.float32).to(self.device)


class Blocker:
    """What a script may be doing, behind a collective that waits for a frozen member."""

    def __init__(self, member):
        self.member = member
        self.operand, self.table, self.scratch = member.tensor(1), member.tensor(1, 2), member.tensor(0, 0)
        self.index = torch.tensor(1).to(member.device)
        self.captured_epoch = 1

    def run(self, step):
        member = self.member
        if member.mode == "capture" and self.captured_epoch != member.group.view.epoch:
            self.capture()
        if member.mode and step == 3 and member.group.view.epoch == 1:
            member.reach("block")
            dist.all_reduce(self.operand)
            with natively():
                self.block(member.mode)

    def block(self, mode):
        if mode == "item":
            self.operand.item()
        elif mode == "cpu":
            self.operand.cpu()
        elif mode == "gil":
            self.table[self.index]  # ATen reads the index with the GIL held
        elif mode == "lazy" and is_on_double():
            library = ctypes.CDLL(None)
            library.hostcuda_launch(library.abort, None, library.free, library.free, None)
        elif mode == "lazy":
            torch.special.erfcx(self.table).cumsum(0)
        elif mode == "launches":
            for _ in range(MORE_THAN_A_QUEUE):
                self.scratch.copy_(self.table)
        elif mode == "calls":
            for _ in range(MORE_THAN_A_QUEUE):
                dist.all_reduce(self.operand, async_op=True)

    def capture(self):
        """With no collective in it, as when a new share of the batch has a new shape."""
        self.captured_epoch = self.member.group.view.epoch
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), natively():
            self.scratch.copy_(self.table)
            time.sleep(CAPTURE_SECONDS)
        graph.replay()
        self.member.record(captured=self.scratch.tolist())


def train(member):
    member.join()
    member.reach("joined")
    torch.manual_seed(0)
    points = torch.randn(SAMPLES, 8, dtype=torch.float64)
    dataset = torch.utils.data.TensorDataset(points, points.sum(dim=1, keepdim=True).sin())
    first, last = nn.Linear(8, 16), nn.Linear(16, 1)
    layers = nn.Sequential(first, nn.Tanh(), last).double().to(member.device)
    # A bucket for each parameter, so that the last layer's are being reduced at the trap.
    model = regroup.torch.DistributedDataParallel(layers, bucket_cap_mb=1e-6)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    batches = regroup.torch.Batches(dataset, BATCH, model, optimizer)
    last.register_forward_pre_hook(lambda *_: member.reach(f"forward {member.group.steps}"))
    first.weight.register_hook(lambda _: member.reach(f"backward {member.group.steps}"))

    blocker = Blocker(member)

    for epoch in batches.epochs(EPOCHS):
        for inputs, targets in batches:
            step, size = member.group.steps, dist.get_world_size()
            blocker.run(step)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs.to(member.device)), targets.to(member.device)).backward()
            if batches.commit():
                optimizer.step()
                member.record(step=step, epoch=epoch, size=size, samples=batches.indices)
    member.record(
        parameters=torch.cat([part.detach().cpu().flatten() for part in model.parameters()]).tolist()
    )
    dist.destroy_process_group()


def collectives(member):
    def step(view):
        member.reach(f"step {member.group.steps}")
        if member.group.steps == 0:
            torch_collectives.make_wrong_calls(member.device)
        return {"size": view.size, "results": list(torch_collectives.check_all(member.device))}

    member.join()
    while member.group.steps < 2:
        member.record(**member.group.run(step))
    dist.destroy_process_group()


def gather_many(member):
    """As a sharded model does with its layers."""
    member.join()
    part = torch.ones(1 << 16, device=member.device)
    with member.group.step() as view:
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(1000):
            whole = torch.empty(view.size * len(part), device=member.device)
            work = dist.all_gather_into_tensor(whole, part, async_op=member.mode != "sync")
            if member.mode == "future":
                work.get_future().wait()
                torch.cuda.current_stream().synchronize()
        each = whole.nbytes
        del whole, work
    peak, left = torch.cuda.max_memory_allocated() - before, torch.cuda.memory_allocated() - before
    member.record(peak=peak / each, left=left / each)
    dist.destroy_process_group()


def reduce_a_buffer(member):
    """In place, with no wait, so that only regroup orders the garbage before the rollback."""
    member.join()
    module = nn.Linear(1, 1).to(member.device)
    module.register_buffer("total", member.tensor(1))
    batches = regroup.torch.Batches(range(6), 3, module)
    for _ in batches.epochs(1):
        for _ in batches:
            member.record(before=module.total.item())
            member.reach(f"step {batches.number}")
            if batches.number == int(member.mode):
                dist.all_reduce(module.total, async_op=True)
            batches.commit()
    member.record(after=module.total.item())
    dist.destroy_process_group()


def queue_and_commit(member):
    """Never waits in CUDA, so it learns of its end even while a kernel is stuck."""

    def step(_):
        member.reach(f"step {member.group.steps}")
        work = dist.all_reduce(operand, async_op=True)
        member.record(queued=member.group.steps)
        return work

    member.join()
    operand = member.tensor(1)
    try:
        while member.group.steps < 3:
            member.group.run(step)
    except regroup.Final as end:
        member.record(end=type(end).__name__)
    dist.destroy_process_group()


def differ(member):
    """Member 1 gathers where the others reduce, or does nothing. The double refuses sizes that differ."""

    def step(view):
        if view.rank != 1:
            dist.all_reduce(member.tensor(1))
        elif member.mode == "kind":
            dist.gather(member.tensor(1, 2))

    member.join()
    member.group.run(lambda _: dist.barrier())
    try:
        member.group.run(step)
    except regroup.Failed as failure:
        member.record(failure=str(failure))
    dist.destroy_process_group()


def train_sharded(member):
    """The kind "clamped" is FSDP2 with a change to the parameters while their copy is under way."""
    kind = member.mode["kind"]

    def watch(script, step):
        member.record(began=step)
        if os.environ["REGROUP_MIN_SIZE"] != "4":
            member.record(step=step, size=script.size, whole=script.digest(whole=True))
        if kind == "clamped":
            for parameter in script.model.parameters():
                parameter._local_tensor.data.mul_(0.99)

    logging.basicConfig(level=logging.INFO)
    rank, digest = sharded_jobs.train(
        kind,
        steps=10,
        faults=sharded_jobs.Faults(member.mode["folder"], member.mode["plan"]),
        note=lambda _, step: member.record(resumed=step),
        backend="nccl",
        watch=watch,
        copy_every=member.mode["copy_every"],
        device_id=int(os.environ["WORKER_DEVICE"]),
    )
    member.record(rank=rank, digest=digest)


def train_with_checkpoints(member):
    """All members get SIGTERM at one step, if the mode names one."""
    mode = member.mode
    torch.cuda.set_device(int(os.environ["WORKER_DEVICE"]))

    def at_top(step, _):
        member.record(began=step)
        if step == mode["terminated_at"]:
            os.kill(os.getpid(), signal.SIGTERM)

    script = checkpointed_jobs.SCRIPTS[mode["loop"]]
    rank, digest = script(at_top, stop=12, backend="nccl", checkpoint_dir=mode["folder"], checkpoint_every=5)
    member.record(rank=rank, digest=digest)


def main(scenario, options):
    faulthandler.enable()
    torch.set_num_threads(1)
    copy_schedule.SECONDS_BY_DEFAULT_ON_A_GPU = 3600  # so that no copy depends on the machine's speed
    kernels = contextlib.nullcontext()
    if is_on_double():
        from host_kernels import HostKernels

        ctypes.CDLL(None).hostcuda_attach()
        kernels = HostKernels()
    with kernels:
        (globals().get(scenario) or getattr(torch_subgroups, scenario))(Member(**options))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
