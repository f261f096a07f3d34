"""regroup.subgroups. The library's side is tested by tests/system/library/test_listed_subgroups.py."""

import array

import pytest
import regroup
from members import die, own_id
from regroup import subgroups, tcp


def gather_ids(view):
    ids = array.array("q", [0] * view.size)
    tcp.allgather(view, array.array("q", [own_id()]), ids)
    return list(ids)


def use_subgroups_through_a_kill():
    with regroup.join() as group:
        with group.step() as view:
            everyone = subgroups.open(view, [2, 0, 1])
            again = subgroups.open(view, [2, 0, 1])
            assert [member.id for member in everyone.members] == gather_ids(everyone) == [2, 0, 1]
        with group.step():
            assert gather_ids(again) == [2, 0, 1]
            subgroups.close(again)
            subgroups.close(again)
            with pytest.raises(regroup.Invalid, match="its subgroup is closed"):
                gather_ids(again)
        with pytest.raises(regroup.Interrupted), group.step():
            gather_ids(everyone)
            if own_id() == 1:
                die()
            gather_ids(everyone)
        with group.step() as view:
            pair = subgroups.open(view, [1, 0])
            subgroups.close(everyone)
            ids = gather_ids(pair)
            with pytest.raises(regroup.Invalid, match="needs a view that regroup_subgroup_open gave"):
                subgroups.close(view)
    subgroups.close(pair)
    with pytest.raises(regroup.Invalid, match="this member has left"):
        gather_ids(pair)
    return ids


def test_a_subgroup_lasts_until_its_close_or_the_end_of_its_epoch(start):
    assert start(3, use_subgroups_through_a_kill).results(but=[1]) == [[2, 0]] * 2
