"""regroup.transfer. The library's side is tested in depth by tests/system/library/test_transfers.py."""

import weakref

import numpy
import pytest
import regroup
from members import die, hold, own_id
from regroup import transfer


def pass_around_a_ring():
    with regroup.join() as group:
        received = numpy.zeros(8 << 20, dtype=numpy.uint8)
        with group.step() as view:
            sent = numpy.full(8 << 20, view.rank + 1, dtype=numpy.uint8)
            watched = weakref.ref(sent)
            transfer.send(view, sent, (view.rank + 1) % view.size)
            transfer.send(view, b"", (view.rank + 1) % view.size)
            del sent
            assert watched() is not None
            transfer.receive(view, received, (view.rank - 1) % view.size)
            transfer.receive(view, bytearray(), (view.rank - 1) % view.size)
        assert watched() is None
        return numpy.unique(received).tolist()


def test_a_buffer_is_kept_alive_until_the_commit_and_no_longer(start):
    assert start(3, pass_around_a_ring).results() == [[3], [1], [2]]


def wait_for_a_member_that_dies():
    with regroup.join() as group:
        view = group.begin()
        if own_id() == 1:
            transfer.receive(view, bytearray(5), 0)
            transfer.wait(view)
            die()
        buffer = bytearray(10)
        transfer.receive(view, buffer, 1)
        with pytest.raises(BufferError):
            buffer.clear()
        transfer.send(view, b"hello", 1)
        with pytest.raises(regroup.Interrupted):
            transfer.wait(view)
        buffer.clear()
        with pytest.raises(regroup.Interrupted):
            group.commit()
        with pytest.raises(regroup.Invalid, match="this member's own rank"), group.step() as view:
            transfer.send(view, b"", view.rank)
        return view.size


def test_a_wait_that_is_interrupted_lets_go_of_the_buffers(start):
    assert start(2, wait_for_a_member_that_dies).results(but=[1]) == [1]


def transfer_the_state_in_a_sync():
    state = bytearray(b"known" if own_id() == 0 else b"?????")

    def on_sync(sync):
        if sync.receives:
            transfer.receive(sync.view, state, sync.source)
        for receiver in sync.receivers:
            transfer.send(sync.view, bytes(state), receiver)

    with regroup.join(max_size=2, sync=on_sync) as group:
        while group.begin().size == 1:
            hold("newcomer")
            group.commit()
        state.extend(b"!")  # which a buffer that was still held would refuse
        group.commit()
    return bytes(state)


def test_the_end_of_a_sync_waits_for_its_transfers(start):
    job = start(1, transfer_the_state_in_a_sync)
    job.admit_at("newcomer")
    assert job.results() == [b"known!"] * 2
