"""Sends state between members, over the library's transfers: a pickle first, and then the tensors' bytes.

`Steps` sends its copies with the first two functions. The rest copies the protected objects from a holder to
a newcomer, inside a sync (rule 7 of docs/architecture.md). Tensors on the host are sent from where they are,
and a module's are received in place. The others go through host memory a window at a time, so a holder needs
memory for two windows. So does a receiver for a module, and for any other object it needs that one's size.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from regroup import transfer
from regroup._native import ffi
from regroup.errors import Failed
from regroup.torch.host_buffer import empty_on_host, is_plain_memory
from regroup.torch.packing import Stateful, TensorSpec, pack, unpickle_outline
from regroup.torch.saved_state import allocate_for
from regroup.torch.state import load_packed
from regroup.view import Sync, View

# A message's length and its beginning, so that a short one needs no second trip.
_SHORT_BYTES = 8192
_FIRST_FRAME = struct.Struct(f"<Q{_SHORT_BYTES}s")
_WINDOW_BYTES = 32 << 20


def exchange_bytes(view: View, outgoing: Sequence[tuple[int, bytes]], sources: Sequence[int]) -> list[bytes]:
    """Sends each message to its rank, and gives one message of any length from each source, in order.

    A rank may be named several times. This also waits for all the transfers that were started before.
    """
    frames = [bytearray(_FIRST_FRAME.size) for _ in sources]
    for peer, message in outgoing:
        transfer.send(view, _FIRST_FRAME.pack(len(message), message), peer)
    for peer, frame in zip(sources, frames, strict=True):
        transfer.receive(view, frame, peer)
    transfer.wait(view)

    for peer, message in outgoing:
        if len(message) > _SHORT_BYTES:
            transfer.send(view, message[_SHORT_BYTES:], peer)
    incoming = []
    for peer, frame in zip(sources, frames, strict=True):
        length, beginning = _FIRST_FRAME.unpack(frame)
        rest = bytearray(max(length - _SHORT_BYTES, 0))
        if rest:
            transfer.receive(view, rest, peer)
        incoming.append((beginning[:length], rest))
    transfer.wait(view)
    return [beginning + rest for beginning, rest in incoming]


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


def _in_windows(sizes: Sequence[int], peer_count: int) -> Iterator[range]:
    """Divides the indices of tensors that need so many bytes on their way. A very large one goes alone."""
    tensors_max = max(transfer.PENDING_MAX // peer_count, 1)
    start = 0
    window_bytes = 0
    for index, size in enumerate(sizes):
        if index > start and (window_bytes + size > _WINDOW_BYTES or index - start == tensors_max):
            yield range(start, index)
            start = index
            window_bytes = 0
        window_bytes += size
    yield range(start, len(sizes))


def _send(sync: Sync, item: Stateful) -> None:
    pickled, tensors = pack(item.state_dict())
    transfer_bytes(sync, pickled)
    staged_bytes = [0 if is_plain_memory(tensor) else tensor.nbytes for tensor in tensors]
    for window in _in_windows(staged_bytes, len(sync.receivers)):
        on_host = [_on_host(tensors[index]) for index in window]  # while the window before it travels
        transfer.wait(sync.view)
        for receiver in sync.receivers:
            for tensor in on_host:
                transfer.send(sync.view, memory_of(tensor), receiver)
    transfer.wait(sync.view)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    if is_plain_memory(tensor):
        return tensor
    return empty_on_host(tensor.shape, tensor.dtype).copy_(tensor)


def _receive(sync: Sync, item: Stateful) -> None:
    pickled = transfer_bytes(sync, b"")
    specs, destinations = _specs_and_destinations(item, pickled)
    tensors: list[torch.Tensor] = []

    def move_to_destinations(window: range) -> None:
        """This frees the host's copies."""
        for index in window:
            destination = destinations[index]
            if destination is not None and destination is not tensors[index]:
                tensors[index] = destination.copy_(tensors[index])

    arrived = range(0)
    for window in _in_windows(list(map(_staged_bytes, specs, destinations)), 1):
        for index in window:
            tensors.append(_receive_buffer(item, specs[index], destinations[index]))
            transfer.receive(sync.view, memory_of(tensors[index]), sync.source)
        move_to_destinations(arrived)
        transfer.wait(sync.view)
        arrived = window
    move_to_destinations(arrived)

    in_order = iter(tensors)
    load_packed(item, pickled, lambda _: next(in_order))
    if isinstance(item, torch.optim.Optimizer):
        _follow_memory_formats(item)


def _follow_memory_formats(optimizer: torch.optim.Optimizer) -> None:
    """A fused optimizer needs its state in the memory order of its parameter, such as channels-last."""
    for parameter, state in optimizer.state.items():
        if not torch.is_tensor(parameter) or parameter.layout != torch.strided or parameter.is_contiguous():
            continue
        for name, value in state.items():
            if torch.is_tensor(value) and value.layout == torch.strided and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype, device=value.device).copy_(value)


def _fits(spec: TensorSpec, destination: torch.Tensor) -> bool:
    return destination.dtype == spec.dtype and is_plain_memory(destination)


def _staged_bytes(spec: TensorSpec, destination: torch.Tensor | None) -> int:
    """Gives the host memory that a tensor needs only on its way to its destination."""
    if destination is None or _fits(spec, destination):
        return 0
    return math.prod(spec.shape) * spec.dtype.itemsize


def _receive_buffer(item: Stateful, spec: TensorSpec, destination: torch.Tensor | None) -> torch.Tensor:
    if destination is not None and _fits(spec, destination):
        return destination
    return allocate_for(item, spec.shape, spec.dtype)


def _specs_and_destinations(
    item: Stateful, pickled: bytes
) -> tuple[list[TensorSpec], list[torch.Tensor | None]]:
    """Lists the pickle's tensors in order, and for each the module's own that loading would copy it to."""
    specs: list[TensorSpec] = []

    def keep_spec(description: Any) -> TensorSpec:
        specs.append(TensorSpec(*description))
        return specs[-1]

    sent = unpickle_outline(pickled, keep_spec, rebuilds_sparse=False)
    own_by_spec = {}  # by id, since the specs of different tensors can be equal
    if isinstance(item, torch.nn.Module):
        for name, own in item.state_dict().items():
            spec = sent.get(name)
            if isinstance(spec, TensorSpec) and isinstance(own, torch.Tensor) and own.shape == spec.shape:
                own_by_spec[id(spec)] = own.detach()
    return specs, [own_by_spec.get(id(spec)) for spec in specs]
