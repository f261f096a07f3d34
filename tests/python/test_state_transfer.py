"""State of every form reaches a newcomer, whether it goes in place or through a window."""

import torch
from members import PythonJob, die, own_id
from regroup.torch import Batches, State, init_process_group, state_transfer
from regroup.torch.records import named_leaves
from regroup.torch.training_objects import TrainingObjects
from torch import nn

HUGE_PAGE_FLOATS = 1 << 19


def make_state(seed):
    torch.manual_seed(seed)
    model = nn.ModuleDict({"conv": nn.Conv2d(3, 4, 2), "first": nn.Linear(4, 4), "tied": nn.Linear(4, 4)})
    model.conv.to(memory_format=torch.channels_last)
    model.tied.weight = model.first.weight
    model.large = nn.Parameter(torch.randn(HUGE_PAGE_FLOATS + 3))
    model.register_buffer("with_gaps", torch.randn(4, 6)[:, ::2])
    model.register_buffer("empty", torch.zeros(0, 2))
    values = State(
        conjugate=torch.randn(5, dtype=torch.complex64).conj(),
        sparse=torch.randn(3, 3).relu().to_sparse(),
        many=[torch.randn(index, 2).T for index in range(20)],
        long_text=str(seed) * 20_000,
    )
    return model, torch.optim.AdamW(model.parameters(), fused=True), values


def train_odd_state(victim):
    state_transfer._WINDOW_BYTES = 40
    init_process_group("gloo")
    state = model, optimizer, _ = make_state(seed=1 if own_id() is None else 0)
    batches = Batches(range(8), 2, *state)
    for _ in batches.epochs(1):
        for _ in batches:
            if (own_id(), batches.number) == (victim, 2):
                die()
            for parameter in model.parameters():
                parameter.grad = parameter.detach().sin()
            if batches.commit():
                optimizer.step()
                optimizer.zero_grad()
    leaves = named_leaves([item.state_dict() for item in state])
    return {name: each.to_dense().tolist() if torch.is_tensor(each) else each for name, each in leaves}


def test_a_newcomer_gets_tensors_of_every_form(lab, daemon):
    job = PythonJob(lab, daemon, 2, train_odd_state, 1)
    assert job[1].wait() < 0
    is_equal = job.start(REGROUP_NEWCOMER=1).result() == job[0].result()
    assert is_equal


def test_the_listing_of_parameters_follows_each_change():
    model = nn.ModuleDict({"a": nn.Linear(1, 1, bias=False), "b": nn.Identity()})
    optimizer = torch.optim.SGD([torch.zeros(1)])
    objects = TrainingObjects([model, optimizer])
    changes = [
        lambda: setattr(model.a, "weight", nn.Parameter(torch.ones(1, 1))),
        lambda: setattr(model.b, "weight", model.a._parameters.pop("weight")),
        lambda: setattr(model.b, "renamed", model.b._parameters.pop("weight")),
        lambda: model.b.add_module("inner", nn.Linear(1, 1)),
        lambda: optimizer.add_param_group({"params": [torch.zeros(2)]}),
        lambda: model.pop("b"),
    ]

    def listed(source):
        return [(name, id(each)) for name, each in {**source.submodules(), **source.parameters()}.items()]

    for change in changes:
        before = listed(objects)
        change()
        assert before != listed(objects) == listed(TrainingObjects([model, optimizer]))
