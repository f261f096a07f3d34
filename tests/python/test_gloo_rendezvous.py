"""Gloo's addresses fit the daemons' store in a group of any size."""

import random
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
import regroup
import torch.distributed as dist
from harness.processes import wait_until
from regroup.backend import VALUE_MAX
from regroup.torch import pytorch_private
from regroup.torch.gloo_group import GlooGroup
from regroup.torch.gloo_rendezvous import Meeting, RendezvousStore

MEMBERS_MAX = 65536  # as in proto/bounds.h


def meeting_in(store, rank, size):
    return Meeting(1, rank, size, "127.0.0.1", lambda key, value: store.set(key, value), store.get)


def counters_of(size):
    """Gloo numbers its links in the order of the ranks."""
    return struct.pack(f"={size}q", *range(size))


@pytest.fixture(scope="module")
def address():
    """What comes before the counters, in a value from the real Gloo. This checks their form too."""
    size, store = 4, dist.HashStore()
    with ThreadPoolExecutor(size) as threads:
        list(threads.map(lambda rank: GlooGroup(RendezvousStore(meeting_in(store, rank, size))), range(size)))
    values = [RendezvousStore(meeting_in(store, 0, size)).get(f"0/{rank}") for rank in range(size)]
    assert all(value.endswith(counters_of(size)) for value in values)
    return values[0].removesuffix(counters_of(size))


def send_through_the_daemons(value, size):
    store = dist.HashStore()
    RendezvousStore(meeting_in(store, 0, size)).set("key", value)
    assert len(store.get("key")) <= VALUE_MAX
    store.set("key", store.get("key").ljust(VALUE_MAX, b"\0"))  # as a build's store has it
    return RendezvousStore(meeting_in(store, 1, size)).get("key")


@pytest.mark.parametrize("size", [1, 601, 4096, MEMBERS_MAX])
def test_an_address_fits_at_any_size(address, size):
    """Gloo leaves parts of its address unset, so the worst is random. A host's name adds 64 bytes."""
    for start in (address, random.Random(size).randbytes(len(address) + 64)):
        value = start + counters_of(size)
        assert send_through_the_daemons(value, size) == value


def test_a_value_of_another_form_is_refused_by_name():
    with pytest.raises(regroup.Failed, match="for 9 members does not fit"):
        send_through_the_daemons(random.Random(0).randbytes(2 * VALUE_MAX), 9)


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_cancelling_ends_the_wait_for_members_that_published_and_stopped(rank):
    """Which end of a link calls the other may depend on the ranks or on the ports."""
    for _ in range(4):
        store, stopped = dist.HashStore(), threading.Event()

        def get_and_stop(key, stopped=stopped):
            stopped.wait()
            raise regroup.Interrupted("a test")

        meetings = [meeting_in(store, each, 3) for each in range(3)]
        stores = [RendezvousStore(replace(meeting, get=get_and_stop)) for meeting in meetings]
        stores[rank] = RendezvousStore(meetings[rank])
        threads = [threading.Thread(target=connect_or_give_up, args=[each], daemon=True) for each in stores]
        for thread in threads:
            thread.start()
        wait_until(lambda own=stores[rank]: own._latest_key == "0/2", "Gloo has all addresses")
        stores[rank].cancel()
        wait_until(lambda own=threads[rank]: not own.is_alive(), "the connecting has ended")
        stopped.set()
        for thread in threads:
            thread.join()


def connect_or_give_up(store):
    with suppress(regroup.Interrupted, RuntimeError):
        GlooGroup(store)


def test_a_private_name_that_pytorch_lacks_is_named():
    with pytest.raises(ImportError, match=r"needs torch.distributed.Work._gone, which PyTorch \d"):
        pytorch_private.require_names(dist, ["Work._source_rank", "Work._gone"])
