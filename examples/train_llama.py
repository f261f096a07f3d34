"""A Llama-shaped model on FSDP2 with tensor parallelism, which survives the loss of its ranks.

    regroup run -n 4 -- python train_llama.py

It uses NCCL if there are GPUs, and Gloo otherwise. All is stock PyTorch but the two lines that name regroup.
"""

import argparse
from collections.abc import Iterator

import regroup.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.utils import data

VOCABULARY, LENGTH, HEAD_WIDTH, BATCH, WARMUP_STEPS = 128, 32, 16, 8, 10


def rotate(heads: Tensor) -> Tensor:
    """Rotary position embedding."""
    frequencies = 10_000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2, device=heads.device)
    angles = torch.outer(torch.arange(heads.shape[-2], device=heads.device), frequencies)
    first, second = heads.chunk(2, dim=-1)
    return torch.cat(
        [first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1
    )


class Layer(nn.Module):
    """Attention with half as many key heads as query heads, and then a SwiGLU network."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width // 2, bias=False)
        self.value = nn.Linear(width, width // 2, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.network_norm = nn.RMSNorm(width)
        self.gate = nn.Linear(width, 3 * width, bias=False)
        self.up = nn.Linear(width, 3 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.attention_norm(hidden)
        query, key, value = (
            projection(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(
            rotate(query), rotate(key), value, is_causal=True, enable_gqa=True
        )
        hidden = hidden + self.attention_out(heads.transpose(1, 2).flatten(2))
        normed = self.network_norm(hidden)
        output: Tensor = hidden + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return output


def build_model(width: int, layer_count: int, mesh: DeviceMesh) -> nn.Module:
    layers = [Layer(width) for _ in range(layer_count)]
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, width), *layers, nn.RMSNorm(width), nn.Linear(width, VOCABULARY, bias=False)
    )
    for layer in layers:
        plan = {name: ColwiseParallel() for name in ("query", "key", "value", "gate", "up")}
        plan |= {name: RowwiseParallel() for name in ("attention_out", "down")}
        parallelize_module(layer, mesh["tensor"], plan)
        fully_shard(layer, mesh=mesh["data"])
    fully_shard(model, mesh=mesh["data"])
    return model


def make_texts() -> data.TensorDataset:
    """Each text counts upwards with a stride of its own, which the model must learn to see."""
    starts = torch.randint(VOCABULARY, (4096, 1))
    strides = torch.randint(1, 4, (4096, 1))
    return data.TensorDataset((starts + strides * torch.arange(LENGTH + 1)) % VOCABULARY)


def endless(loader: data.DataLoader[tuple[Tensor, ...]]) -> Iterator[Tensor]:
    while True:
        for (texts,) in loader:
            yield texts


@regroup.torch.main
def train(arguments: argparse.Namespace) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shape = (dist.get_world_size() // arguments.tensor_ranks, arguments.tensor_ranks)
    mesh = init_device_mesh(device, shape, mesh_dim_names=("data", "tensor"))

    torch.manual_seed(0)
    texts = make_texts()
    model = build_model(arguments.width, arguments.layers, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, foreach=False)  # its meshes differ
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=WARMUP_STEPS)
    sampler: data.Sampler[int] = data.DistributedSampler(texts, shape[0], mesh["data"].get_local_rank())
    loader = data.DataLoader(texts, BATCH, sampler=sampler)
    batches = endless(loader)

    steps = regroup.torch.Steps(model, optimizer, scheduler, loader, checkpoint_dir=arguments.checkpoints)
    for step in steps.until(arguments.steps):
        tokens = next(batches).to(device)
        loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if step % 10 == 9 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.6f} on {dist.get_world_size()} ranks", flush=True)

    if arguments.save:
        dcp.save(model.state_dict(), checkpoint_id=arguments.save)


parser = argparse.ArgumentParser(description="Trains a Llama-shaped model on made-up texts.")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--width", type=int, default=64, help="a multiple of 32 times --tensor-ranks")
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--tensor-ranks", type=int, default=2, help="the ranks that share each layer")
parser.add_argument("--save", metavar="FOLDER", help="for the trained model")
parser.add_argument("--checkpoints", metavar="FOLDER", help="from which a restarted job resumes")
train(parser.parse_args())
