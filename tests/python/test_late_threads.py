"""Threads that are held up in the middle of a call, while the driver goes on to another view or leaves."""

import ctypes
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import regroup
from regroup import store, subgroups, tcp, transfer

M_PERTURB = -6  # for mallopt, which then overwrites all that is freed


def overtake(call, function_name, driver):
    """Runs `call` on a thread that stops as the named function first returns, until `driver` has run."""
    ctypes.CDLL(None).mallopt(M_PERTURB, 0x55)
    has_stopped, may_go_on = threading.Event(), threading.Event()

    def stop_at_return(frame, event, value):
        if event == "return" and frame.f_code.co_name == function_name:
            sys.setprofile(None)
            has_stopped.set()
            may_go_on.wait()

    def run():
        sys.setprofile(stop_at_return)
        return call()

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(run)
        has_stopped.wait()
        driver()
        may_go_on.set()
        return future.result()


def begin_in_another_view(group):
    group.report_broken("the test says so")
    group.begin()


CALLS = {
    "check": lambda view: view.check(),
    "put": lambda view: store.put(view, "key", b""),
    "get": lambda view: store.get(view, "key"),
    "wait": transfer.wait,
    "send": lambda view: transfer.send(view, b"", 1),
    "open": lambda view: subgroups.open(view, [0]),
    "barrier": tcp.barrier,
}


def call_as_the_driver_leaves():
    for name, call in CALLS.items():
        group = regroup.join(name=name)
        view = group.begin()
        with pytest.raises((regroup.Final, regroup.Invalid), match="has left|called regroup_leave"):
            overtake(lambda: call(view), "pointer_of", group.leave)  # noqa: B023
    return name


def test_a_call_that_the_leave_overtakes_raises(start):
    assert start(1, call_as_the_driver_leaves).results() == ["barrier"]


def count_what_a_leave_keeps():
    def count():
        gc.collect()
        pages = Path("/proc/self/maps").read_text().count("memfd:regroup")
        return len(os.listdir("/proc/self/fd")) - descriptors, pages

    descriptors = len(os.listdir("/proc/self/fd"))
    with regroup.join() as group:
        subview = group.run(lambda view: subgroups.open(view, [0]))
    del group
    with_a_view = count()
    del subview
    return with_a_view, count()


def test_a_leave_closes_the_descriptors_and_the_memory_goes_with_the_last_view(start):
    assert start(1, count_what_a_leave_keeps).results() == [((0, 1), (0, 0))]


def open_as_the_driver_begins():
    with regroup.join() as group:
        view = group.begin()
        subview = overtake(lambda: subgroups.open(view, [0]), "check", lambda: begin_in_another_view(group))
        group.commit()
    return subview.epoch, subview.members == view.members


def test_an_open_that_a_begin_overtakes_gives_the_members_of_its_own_view(start):
    assert start(1, open_as_the_driver_begins).results() == [(1, True)]


def ask_for_a_split_as_the_driver_begins():
    with regroup.join() as group:
        split = group.split("all", stride=1)
        view = group.begin()

        def ask():
            return split.view

        subview = overtake(ask, "_find_pointer", lambda: begin_in_another_view(group))
        group.commit()
    return subview.members == view.members


def test_the_view_of_a_split_that_a_begin_overtakes_has_its_members(start):
    assert start(1, ask_for_a_split_as_the_driver_begins).results() == [True]
