"""The steps at which Steps copies its state."""

import pytest
import regroup.torch
import torch
import torch.distributed as dist
from members import PythonJob
from regroup.torch.restart import copy_schedule
from regroup.torch.restart.copy_schedule import CopySchedule


def copied_steps(lengths, every=None, on_gpu=True, host_share=1.0, wishes=(), spoilt=()):
    """On a made-up clock. The host ends each step after that share of it, and then waits for the GPU."""
    schedule = CopySchedule(every)
    now = 100.0
    copied = []
    for step, length in enumerate(lengths):
        is_due = schedule.begin_step(step, now)
        if is_due:
            copied.append(step)
            if on_gpu:
                schedule.note_gpu()
        if step in wishes:
            schedule.wish()
        is_wished = schedule.has_wish(now + host_share * length)
        schedule.end_step(has_copied=is_due and step not in spoilt, is_wished=is_wished)
        now += length
    return copied


@pytest.mark.parametrize("host_share", [1, 0.1])
def test_a_gpu_copies_once_a_second_however_far_the_host_runs_ahead(host_share):
    assert copied_steps([0.25] * 12, host_share=host_share) == [0, 1, 5, 9]
    assert copied_steps([2] * 4, host_share=host_share) == [0, 1, 2, 3]


def test_a_long_step_among_short_ones_is_followed_by_a_copy():
    assert copied_steps([0.01] * 4 + [600] + [0.01] * 4)[:3] == [0, 1, 5]


def test_the_host_copies_in_every_step():
    assert copied_steps([0.01] * 4, on_gpu=False) == [0, 1, 2, 3]


@pytest.mark.parametrize("length", [0.01, 5])
def test_a_given_number_of_steps_takes_the_place_of_the_clock(length):
    assert copied_steps([length] * 7, every=3) == [0, 3, 6]


def test_a_wish_and_a_spoilt_copy_each_add_one():
    assert copied_steps([0.01] * 9, every=5, wishes=[1], spoilt=[5]) == [0, 2, 5, 6]


class CountOfAllRanks:
    def __init__(self):
        self.reads = 0

    def state_dict(self):
        self.reads += 1
        total = torch.ones(1)
        dist.all_reduce(total)
        return {"total": total.item()}

    def load_state_dict(self, state):
        pass


@regroup.torch.main("gloo")
def wish_on_one_rank():
    copy_schedule.SECONDS_BY_DEFAULT_ON_A_GPU = 3600
    count = CountOfAllRanks()
    steps = regroup.torch.Steps(count)
    steps._copier.schedule.note_gpu()
    reads = []
    for step in steps.until(8):
        reads.append(count.reads)
        if step == 5 and dist.get_rank() == 0:
            steps._copier.schedule.wish()
    return reads[6] - reads[5]


def test_a_state_dict_may_make_a_collective_although_one_member_alone_wishes_a_copy(lab, daemon):
    assert PythonJob(lab, daemon, 2, wish_on_one_rank).results() == [1, 1]
