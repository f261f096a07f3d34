"""regroup.store. The library's side is tested in depth by tests/system/library/test_round_store.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import regroup
from members import die, own_id
from regroup import store


def exchange_in_two_rounds():
    seen = []
    with regroup.join() as group, ThreadPoolExecutor(4) as threads:
        for _ in range(2):
            with group.step() as view:
                keys = [f"from {rank}" for rank in range(view.size)]
                values = threads.map(store.get, [view] * view.size, keys)
                store.put(view, keys[view.rank], bytes([view.step]) * view.rank)
                seen.append(list(values))
    return seen


def test_each_round_has_values_of_its_own(start):
    expected = [[b"", b"\0", b"\0\0"], [b"", b"\1", b"\1\1"]]
    assert start(3, exchange_in_two_rounds).results() == [expected] * 3


def wait_for_a_member_that_dies():
    with regroup.join() as group:
        view = group.begin()
        if own_id() == 1:
            store.get(view, "here")
            die()
        store.put(view, "here", b"")
        with pytest.raises(regroup.Interrupted):
            store.get(view, "never")
        with pytest.raises(regroup.Interrupted):
            group.commit()
        with group.step() as later, pytest.raises(regroup.Interrupted, match="the round is over"):
            store.get(view, "never")
        return later.size, group.steps


def test_a_get_ends_with_its_round_and_a_late_one_spares_the_next(start):
    assert start(2, wait_for_a_member_that_dies).results(but=[1]) == [(1, 1)]
