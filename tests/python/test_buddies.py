"""The option buddies, as the regroup module shows it."""

import pytest
import regroup
from members import PythonJob, die, note, own_id
from regroup import tcp


def note_sync(sync):
    note("sync", (sync.view.epoch, sync.previous_epoch, sync.holders, sync.receives))


def run_through_a_kill():
    with regroup.join(buddies=True, sync=note_sync) as group:
        while True:
            try:
                with group.step() as view:
                    tcp.barrier(view)  # so that all are in the step
                    if own_id() == 1 and view.step == 1:
                        die()
                    tcp.barrier(view)
            except regroup.Interrupted:
                continue
            if view.step == 2:
                return view.epoch, view.buddies


def test_the_survivors_of_a_shrink_learn_who_holds_what(start):
    job = start(3, run_through_a_kill)
    assert job.results(but=[1]) == [(2, (1, 0))] * 2
    for member in job.but(1):
        assert member.notes("sync") == [(2, 1, ((0, None), (None, 1), (1, 0)), False)]
        assert member.notes("sync")[0][2][1] == regroup.Holders(own=None, buddy=1)


def test_a_replacement_steps_into_the_pairs_and_holds_nothing(lab, daemon):
    job = PythonJob(lab, daemon, 3, run_through_a_kill, REGROUP_MIN_SIZE=3)
    job[1].wait()
    newcomer = job.start(REGROUP_NEWCOMER=1)
    epoch, buddies = newcomer.result()
    assert buddies == (1, 2, 0)
    assert job.results(but=[1]) == [(epoch, buddies)] * 2
    for member in [job[0], newcomer, job[2]]:
        assert member.notes("sync") == [(epoch, 1, ((0, None), (None, 2), (2, 0)), member is newcomer)]


def test_a_view_has_no_buddies_without_the_option(daemon):
    with regroup.join(socket=daemon.socket, name="alone", size=1, member=0) as group:
        assert group.run(lambda view: view.buddies) == ()


def test_buddies_need_a_callback_and_a_vote(daemon):
    options = {"socket": daemon.socket, "name": "alone", "size": 1, "member": 0, "buddies": True}
    with pytest.raises(regroup.Invalid, match="needs a sync callback"):
        regroup.join(**options)
    with regroup.join(sync=lambda sync: None, **options) as group:
        assert group.begin().buddies == (0,)
        with pytest.raises(regroup.Invalid, match="not allowed with options.buddies"):
            group.commit(local=True)
        assert group.steps == 0
        group.commit()  # since the refusal has left the step open
        assert group.steps == 1
