"""DistributedDataParallel and Batches, against one process that trains on the whole batches."""

import contextlib
import copy
import random
import signal
from dataclasses import dataclass

import numpy
import pytest
import regroup
import regroup.torch
import torch
import torch.distributed as dist
from harness.processes import wait_until
from members import die, hold, note, own_id
from regroup.torch import Batches, DistributedDataParallel
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.data import TensorDataset

# The last batch of a pass has two samples, so some members get none of it.
SAMPLES, BATCH, EPOCHS = 42, 10, 4


@dataclass
class Plan:
    """How a job trains, which member dies in step 5, and where in the script a newcomer is let in."""

    victim: int | None = None
    admit_in: str | None = None
    workers: int = 0
    accumulate: int = 1
    micro_batches: bool = False
    hook: bool = False
    wrapping: dict | None = None


def make_objects(seed=0, width=8):
    torch.manual_seed(0)
    dataset = TensorDataset(torch.randn(SAMPLES, 4).double(), torch.randn(SAMPLES, 1).double())
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1)).double()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.05)
    return dataset, module, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def flat(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()]).numpy()


def train_alone(plan):
    dataset, module, optimizer, scheduler = make_objects()
    steps = 0
    for epoch in range(EPOCHS):
        optimizer.param_groups[0]["lr"] *= 1.5
        for batch in torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(epoch)).split(BATCH):
            inputs, targets = dataset[batch]
            nn.functional.mse_loss(module(inputs), targets).backward()
            steps += 1
            if steps % plan.accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
        scheduler.step()
    return flat(module)


def train(plan):
    group = regroup.torch.init_process_group("gloo", max_size=5)
    # Each has its own values until rank 0's are shared, and each parameter has its own bucket.
    dataset, module, optimizer, scheduler = make_objects(seed=99 if own_id() is None else own_id())
    model = DistributedDataParallel(module, bucket_cap_mb=1e-6, **(plan.wrapping or {}))
    if plan.hook:
        model.register_comm_hook(None, allreduce_hook)
    batches = Batches(dataset, BATCH, model, optimizer, scheduler, num_workers=plan.workers)

    def count(position):
        if plan.admit_in == position and epoch == 1:
            hold("join")
        dist.all_reduce(total := torch.ones(1))
        return total.item() == dist.get_world_size()

    for epoch in batches.epochs(EPOCHS):
        optimizer.param_groups[0]["lr"] *= 1.5  # which a newcomer must not apply twice
        note("counted", epoch, batches.run(lambda: count("start")))
        for inputs, targets in batches:
            step = group.view.step
            note("used", step, group.view.epoch, batches.indices)
            if (plan.admit_in, step) in [("pass", 7), ("last batch", 9)]:
                hold("join")
            parts = range(len(inputs)) if plan.micro_batches else [slice(None)]
            for number, part in enumerate(parts, 1):
                with model.no_sync() if number < len(parts) else contextlib.nullcontext():
                    loss = nn.functional.mse_loss(model(inputs[part]), targets[part]) / len(parts)
                    if plan.victim is not None and own_id() == plan.victim and step == 5:
                        die()
                    loss.backward()
            if not batches.commit():
                continue
            note("committed", step, group.view.epoch)
            if group.steps % plan.accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
        note("counted", epoch, batches.run(lambda: count("end")))
        scheduler.step()
        note("counted", epoch, batches.run(lambda: count("after the scheduler")))
    dist.destroy_process_group()
    return flat(module)


def check(job, plan):
    first, *others = job.results(but=[plan.victim])
    assert all(numpy.array_equal(first, other) for other in others)
    numpy.testing.assert_allclose(first, job.start(train_alone, plan).result(), rtol=1e-9)
    committed = job[0].notes("committed")
    used = []
    for member in job.all:
        for step, view_epoch, indices in member.notes("used"):
            if (step, view_epoch) in committed:
                used += indices
    assert sorted(used) == sorted(list(range(SAMPLES)) * EPOCHS)
    assert all(right for _, right in job[0].notes("counted"))


@pytest.mark.parametrize(
    "plan",
    [
        Plan(victim=2),
        Plan(victim=1, workers=2),
        Plan(victim=3, accumulate=2),
        Plan(victim=3, accumulate=2, wrapping={"gradient_as_bucket_view": True}),
        Plan(victim=1, micro_batches=True),
        Plan(victim=1, hook=True),
        Plan(victim=2, wrapping={"find_unused_parameters": True}),
    ],
    ids=["plain", "workers", "accumulation", "bucket views", "no_sync", "hook", "find_unused"],
)
def test_uneven_shares_and_a_kill_change_nothing(start, plan):
    check(start(4, train, plan), plan)


@pytest.mark.parametrize("position", ["start", "pass", "last batch", "end", "after the scheduler"])
def test_a_newcomer_finds_its_position_in_the_program(start, position):
    plan = Plan(admit_in=position, accumulate=3, workers=1 if position == "pass" else 0)
    job = start(2, train, plan)
    newcomer = job.admit_at("join")
    check(job, plan)
    assert newcomer.notes("counted")[-1] == (EPOCHS - 1, True)


def join_with_another_model():
    regroup.torch.init_process_group("gloo")
    dataset, module, optimizer, scheduler = make_objects(width=9)
    next(Batches(dataset, BATCH, DistributedDataParallel(module), optimizer, scheduler).epochs(EPOCHS))


def test_a_newcomer_with_another_model_is_refused(start):
    plan = Plan(admit_in="pass")
    job = start(2, train, plan)
    newcomer = job.admit_at("join", join_with_another_model)
    assert newcomer.wait() == 1 and "size mismatch" in newcomer.log()
    job.all.remove(newcomer)
    check(job, plan)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)
        ).double()
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, inputs):
        self.calls = self.calls + 1
        return self.layers(inputs) * random.random() * numpy.random.random()


def record_each_attempt():
    with regroup.torch.init_process_group("gloo") as group:
        model = DistributedDataParallel(Noisy())
        batches = Batches(make_objects()[0], BATCH, model, drop_last=True)
        attempts = []
        for _ in batches.epochs(1):
            for inputs, _ in batches:
                before = [each.tolist() for each in model.buffers()]
                before += [each.grad is not None and each.grad.tolist() for each in model.parameters()]
                output = model(inputs)
                output.sum().backward()
                if own_id() == 0 and len(attempts) == 2:
                    group.report_broken("a test")
                attempts.append(((before, output.tolist()), batches.commit()))
        with torch.no_grad():
            model.eval()(inputs)  # outside a step, where PyTorch's own broadcast would be refused
        return attempts, [each.tolist() for each in model.buffers()]


def test_gradients_buffers_and_random_state_are_put_back(start):
    (attempts, buffers), (others, other_buffers) = start(2, record_each_attempt).results()
    for each in (attempts, others):
        assert [committed for _, committed in each] == [True, True, False, True, True]
        assert each[2][0] == each[3][0] != each[4][0]
    assert buffers == other_buffers and buffers[0] == 5


def resume():
    with regroup.torch.init_process_group("gloo", name=f"job{random.random()}"):
        batches = Batches(range(SAMPLES), BATCH)
        seen = []
        for epoch in batches.epochs(2):
            for batch in batches:
                batches.commit()
                seen.append((epoch, batch.tolist(), copy.deepcopy(batches.state_dict())))
    dist.destroy_process_group()
    with regroup.torch.init_process_group("gloo"):
        batches = Batches(range(SAMPLES), BATCH)
        batches.load_state_dict(seen[2][2])
        rest = []
        for epoch in batches.epochs(2):
            for batch in batches:
                if batches.commit():
                    rest.append((epoch, batch.tolist()))
    return [each[:2] for each in seen], rest


def test_a_checkpoint_resumes_in_the_middle_of_a_pass(start):
    whole, rest = start(1, resume)[0].result()
    assert len(whole) == 10 and rest == whole[3:]


def break_early():
    with regroup.torch.init_process_group("gloo") as group:
        batches = Batches(range(SAMPLES), BATCH, shuffle=False)
        seen = []
        for epoch in batches.epochs(3):
            for number, batch in enumerate(batches):
                if number == 2 and epoch == 0:
                    break
                batches.commit()
                seen.append((epoch, batch[0].item()))
                if epoch > 0:
                    break
        return seen, group.steps


def break_in_a_failed_step():
    with regroup.torch.init_process_group("gloo") as group:
        batches = Batches(range(SAMPLES), BATCH)
        for _ in batches.epochs(1):
            for _ in batches:
                if batches.number == 1:
                    if own_id() == 0:
                        group.report_broken("a test")
                    break
                batches.commit()
                if own_id() == 1:
                    hold("failed")
        total = torch.ones(1)
        batches.run(lambda: dist.all_reduce(total.fill_(1)))
        return total.item(), group.view.epoch


def test_a_break_is_agreed_on_after_a_failure(start):
    job = start(2, break_in_a_failed_step)
    job[1].wait_for("held")
    wait_until(lambda: job.daemon.groups()["job"]["epoch"] == 2, "member 0 has failed its step")
    job.open("failed")
    assert job.results() == [(2, 2)] * 2


def test_a_pass_can_be_left_before_or_after_a_commit(start):
    assert start(1, break_early).results() == [([(0, 0), (0, 10), (1, 0), (2, 0)], 4)]


def test_a_drained_member_exits_with_0_and_skips_the_rest_of_the_program(start):
    plan = Plan(admit_in="pass", victim=None)
    job = start(3, train, plan)
    job[2].wait_for("held")
    job.daemon.output("evict", "job", 2)
    job.open("join")
    assert job[2].wait() == 0 and not job[2].notes("returned")
    check(job, Plan(victim=2))


def wait_in_the_backward_pass():
    regroup.torch.init_process_group("gloo", min_size=1)
    dataset, module, *_ = make_objects()
    model = DistributedDataParallel(module)
    batches = Batches(dataset, BATCH, model)
    next(batches.epochs())
    for inputs, _ in batches:
        if own_id() == 1:
            hold("never")
        module[0].weight.register_hook(lambda _: note("backward", True))
        try:
            model(inputs).sum().backward()
        except KeyboardInterrupt:
            return "interrupted"


def test_ctrl_c_ends_a_backward_pass_that_waits(start):
    job = start(2, wait_in_the_backward_pass)
    job[0].wait_for("backward")
    wait_until(job[0].is_asleep, "it waits")
    job[0].send(signal.SIGINT)
    assert job[0].result() == "interrupted"


def disagree(topic):
    regroup.torch.init_process_group("gloo")
    width = 8 + own_id() if topic == "model" else 8
    seed = own_id() if topic == "seed" else 0
    dataset, module, *_ = make_objects(width=width)
    batches = Batches(dataset, BATCH, DistributedDataParallel(module), seed=seed)
    with pytest.raises(regroup.Invalid, match=f"ranks 0 and 1 differ in their .*{topic}"):
        next(batches.epochs(1))
    return topic


@pytest.mark.parametrize("topic", ["model", "seed"])
def test_founders_that_differ_are_told_how(start, topic):
    assert start(2, disagree, topic).results() == [topic] * 2


def misuse():
    def refused(words):
        return pytest.raises(regroup.Invalid, match=words)

    group = regroup.torch.init_process_group("gloo")
    dataset, module, optimizer, _ = make_objects()
    with refused("sparse gradients"):
        DistributedDataParallel(nn.Embedding(2, 2, sparse=True))
    with refused("needs a length"):
        Batches(iter(dataset), BATCH)
    with refused("batch_size is 0"):
        Batches(dataset, 0)
    with refused("in_order"):
        Batches(dataset, BATCH, in_order=False)
    model = DistributedDataParallel(module)
    batches = Batches(dataset, BATCH, model, optimizer)
    with refused("one Batches"):
        Batches(dataset, BATCH)
    with refused("seed=1"):
        batches.load_state_dict({"order": {**batches.state_dict()["order"], "seed": 1}})
    with refused("between a batch and its commit"):
        model(dataset.tensors[0])
    with refused("no batch open"):
        batches.commit()
    with refused("run may repeat"):
        batches.run(optimizer.step)
    with refused("Batches.epochs"):
        next(iter(batches))
    with refused("give this SGD to Batches"):
        torch.optim.SGD(module.parameters()).step()
    torch.optim.SGD(nn.Linear(1, 1).parameters()).step()

    next(batches.epochs())
    in_pass = iter(batches)
    inputs, _ = next(in_pass)
    with refused("between the passes"):
        batches.run(dist.barrier)
    with model.no_sync():
        model(inputs).sum().backward()
    with refused("no_sync"):
        batches.commit()
    output = model(inputs)
    output.sum().backward()
    with refused("has not been called"):
        optimizer.step()
    group.report_broken("a test")
    assert not batches.commit()
    with refused("has returned False"):
        optimizer.step()
    next(in_pass)
    model(inputs)
    module[2].bias.sum().backward()
    with pytest.raises(RuntimeError, match="finished reduction"):
        batches.commit()
    with refused("for every batch"):
        next(in_pass)
    return group.steps


def test_misuse_gets_a_clear_error(start):
    assert start(1, misuse).results() == [0]


def nest_rounds():
    with regroup.torch.init_process_group("gloo"):
        batches = Batches(range(SAMPLES), BATCH)
        next(batches.epochs())
        with pytest.raises(regroup.Invalid, match="run cannot start inside"):
            batches.run(lambda: batches.run(dist.barrier))
        with pytest.raises(regroup.Invalid, match="a pass cannot start inside"):
            batches.run(lambda: next(iter(batches)))
        return batches.run(lambda: "still usable")


def test_a_round_inside_a_run_is_refused(start):
    assert start(1, nest_rounds).results() == ["still usable"]
