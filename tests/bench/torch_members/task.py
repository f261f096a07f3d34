"""What every system trains. A member's arguments begin with: FOLDER DEVICE_SECONDS KIND.

The model is tiny, and a pause stands for the time that a GPU would compute, since four members share this
machine's cores. The global batch of a step is the same however many share it, so there is one right
result."""

import ctypes
import os
import sys
import time

import torch
from bench.journal import Journal
from torch import nn

BATCH = 48  # both three and four members share it evenly
WIDTH = 64
STEPS_PER_EPOCH = 1000
BACKEND = os.environ.get("BENCH_BACKEND", "gloo")


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))


def make_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.003, momentum=0.9)


def make_data():
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(STEPS_PER_EPOCH * BATCH, WIDTH, generator=generator)
    return inputs, inputs.mean(dim=1, keepdim=True).sin()


def share(data, step, rank, size):
    first = step % STEPS_PER_EPOCH * BATCH
    return [tensor[first : first + BATCH].chunk(size)[rank] for tensor in data]


def loss_of(model, inputs, targets):
    return nn.functional.mse_loss(model(inputs), targets)


def row_sums_alone(steps):
    """For each step, what one process that never fails has after it."""
    model, data = make_model(), make_data()
    optimizer = make_optimizer(model)
    sums = []
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(model, *share(data, step, 0, 1)).backward()
        optimizer.step()
        sums.append(model[0].weight.sum(dim=1).tolist())
    return sums


def own_part(tensor):
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def choose_device():
    if BACKEND == "gloo":
        return torch.device("cpu")
    if "HOSTCUDA_DIR" in os.environ:
        from host_kernels import HostKernels

        ctypes.CDLL(None).hostcuda_attach()
        HostKernels().__enter__()
    os.environ["NCCL_HOSTID"] = f"host{os.getpid()}"  # so that ranks can share a GPU
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


class Member:
    def __init__(self):
        self.device = choose_device()
        self.journal = Journal(sys.argv[1])
        self.device_seconds = float(sys.argv[2])
        self.kind = sys.argv[3]

    def compute(self, model, inputs, targets):
        """A victim dies between the two passes, while the others wait for its gradients."""
        loss = loss_of(model, inputs.to(self.device), targets.to(self.device))
        time.sleep(self.device_seconds)
        self.journal.die_if_asked()
        loss.backward()

    def note(self, module, step, rank, size):
        weights = own_part(module[0].weight.detach())
        row = rank * len(weights) % WIDTH
        self.journal.note(step, size, row, weights[0].sum().item())
