"""Sends state between members, over the library's transfers: a pickle first, and then the tensors' bytes.

`Steps` sends its copies with the first two functions. The rest copies the protected objects from a holder to
a newcomer, inside a sync (rule 7 of docs/architecture.md). There the tensors go one by one through host
memory, so a holder needs room for one tensor at a time. So does a receiver for a module, and for any other
object it needs that object's size.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from regroup import transfer
from regroup._native import ffi
from regroup.errors import Failed
from regroup.torch.packing import Stateful, TensorSpec, pack, unpack
from regroup.torch.state import load_packed
from regroup.view import Sync, View

_LENGTH_BYTES = 8


def exchange_bytes(view: View, outgoing: Sequence[tuple[int, bytes]], sources: Sequence[int]) -> list[bytes]:
    """Sends each message to its rank, and gives one message of any length from each source, in order.

    A rank may be named several times. This also waits for all the transfers that were started before.
    """
    lengths = [bytearray(_LENGTH_BYTES) for _ in sources]
    for peer, message in outgoing:
        transfer.send(view, len(message).to_bytes(_LENGTH_BYTES, "little"), peer)
    for peer, length in zip(sources, lengths, strict=True):
        transfer.receive(view, length, peer)
    transfer.wait(view)

    incoming = [bytearray(int.from_bytes(length, "little")) for length in lengths]
    for peer, message in outgoing:
        transfer.send(view, message, peer)
    for peer, room in zip(sources, incoming, strict=True):
        transfer.receive(view, room, peer)
    transfer.wait(view)
    return [bytes(message) for message in incoming]


def memory_of(tensor: torch.Tensor) -> Any:
    """Gives a contiguous tensor on the host as a buffer, which keeps the tensor alive."""
    assert tensor.is_cpu and tensor.is_contiguous()
    pointer = ffi.gc(ffi.cast("char *", tensor.data_ptr()), lambda _, kept=tensor: None)
    return ffi.buffer(pointer, tensor.nbytes)


def transfer_bytes(sync: Sync, data: bytes) -> bytes:
    """Returns the source's bytes on a receiver, which need not know their length, and `data` elsewhere."""
    if sync.receives:
        return exchange_bytes(sync.view, [], [sync.source])[0]
    exchange_bytes(sync.view, [(receiver, data) for receiver in sync.receivers], [])
    return data


def transfer_state(sync: Sync, objects: Sequence[Stateful]) -> None:
    """Runs on every member. Raises Failed on a receiver whose objects are not of its source's types."""
    if not sync.receives and not sync.receivers:
        return
    own_types = ", ".join(type(item).__qualname__ for item in objects)
    holders_types = transfer_bytes(sync, own_types.encode()).decode()
    if sync.receives and not holders_types:
        raise Failed("the group has named no state for a newcomer: use Batches, protect or stateless=True")
    if holders_types != own_types:
        raise Failed(f"the group's state is of [{holders_types}], and this member's is of [{own_types}]")
    for item in objects:
        if sync.receives:
            _receive(sync, item)
        else:
            _send(sync, item)


def _transfer_tensor(sync: Sync, tensor: torch.Tensor) -> None:
    """The tensor is contiguous and on the host."""
    if sync.receives:
        transfer.receive(sync.view, memory_of(tensor), sync.source)
    for receiver in sync.receivers:
        transfer.send(sync.view, memory_of(tensor), receiver)
    transfer.wait(sync.view)


def _send(sync: Sync, item: Stateful) -> None:
    pickled, tensors = pack(item.state_dict())
    transfer_bytes(sync, pickled)
    for tensor in tensors:
        _transfer_tensor(sync, tensor.cpu().resolve_conj().resolve_neg().contiguous())


def _receive(sync: Sync, item: Stateful) -> None:
    pickled = transfer_bytes(sync, b"")
    destinations = iter(_destinations(item, pickled))

    def next_tensor(spec: TensorSpec) -> torch.Tensor:
        received = torch.empty(spec.shape, dtype=spec.dtype, device="cpu")
        _transfer_tensor(sync, received)
        destination = next(destinations)
        if destination is None:
            return received
        # Copying it at once frees the host's copy before the next tensor comes.
        return destination.detach().copy_(received)

    load_packed(item, pickled, next_tensor)


def _destinations(item: Stateful, pickled: bytes) -> Iterable[torch.Tensor | None]:
    """Gives, for each tensor of the pickle in order, the module's own that loading would copy it to."""
    if not isinstance(item, torch.nn.Module):
        return itertools.repeat(None)

    specs: list[TensorSpec] = []

    def keep_spec(spec: TensorSpec) -> TensorSpec:
        specs.append(spec)
        return spec

    sent = unpack(pickled, keep_spec)
    own_by_spec = {}  # by id, since the specs of different tensors can be equal
    for name, own in item.state_dict().items():
        spec = sent.get(name)
        if isinstance(spec, TensorSpec) and isinstance(own, torch.Tensor) and own.shape == spec.shape:
            own_by_spec[id(spec)] = own
    return [own_by_spec.get(id(spec)) for spec in specs]
