"""Translates the calls of a process group's methods into NCCL calls, which are then made as one group."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from regroup._native import Pointer, ffi, lib
from regroup.errors import Invalid
from regroup.torch.communicator import Request
from regroup.torch.nccl_reductions import NCCL_UINT8, Reduction, reduction_of

Tensors: TypeAlias = Sequence[torch.Tensor]


class Plan:
    """The NCCL calls for some requests.

    NCCL sees only addresses. So a plan checks every size, and passes a tensor whose memory does not hold its
    values in order through a copy. A wrong argument raises Invalid before anything is sent.

    Attributes:
        calls: Each with the fields of a regroup_nccl_call.
        tensors: All that the calls and the copies touch, which must stay alive until those have run.
    """

    def __init__(
        self, rank: int, size: int, barrier_operand: torch.Tensor, requests: Sequence[Request]
    ) -> None:
        self.calls: list[dict[str, Any]] = []
        self.tensors: list[torch.Tensor] = []
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []  # each output, and NCCL's stand-in for it
        self._rank = rank
        self._size = size
        self._barrier_operand = barrier_operand
        self._is_batch = len(requests) > 1
        for request in requests:
            if not hasattr(self, request.method):
                raise Invalid(f"NCCL has no {request.method}")
            getattr(self, request.method)(*request.arguments)

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    def copy_results(self) -> None:
        """Fills the outputs that NCCL could not write directly. Call it on the calls' stream, after them."""
        for target, result in self._copies:
            target.copy_(result)

    # From here to the aliases, the names and the arguments are those of PyTorch's ProcessGroup.

    def allreduce(self, tensors: Tensors, opts: Any = None) -> None:
        for tensor in tensors:
            buffer = self._in_place_buffer(tensor)
            self._add_call(lib.REGROUP_NCCL_ALL_REDUCE, buffer, buffer, reduction=reduction_of(tensor, opts))

    def barrier(self, opts: Any = None) -> None:
        self.allreduce([self._barrier_operand])

    def broadcast(self, tensors: Tensors, opts: Any) -> None:
        root = self._checked_rank(opts.rootRank)
        for tensor in tensors:
            is_root = root == self._rank
            buffer = self._input_buffer(tensor) if is_root else self._output_buffer(tensor)
            self._add_call(lib.REGROUP_NCCL_BROADCAST, buffer, buffer, root)

    def reduce(self, tensors: Tensors, opts: Any) -> None:
        root = self._checked_rank(opts.rootRank)
        for tensor in tensors:
            is_root = root == self._rank
            buffer = self._in_place_buffer(tensor) if is_root else self._input_buffer(tensor)
            self._add_call(lib.REGROUP_NCCL_REDUCE, buffer, buffer, root, reduction_of(tensor, opts))

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> None:
        for parts, own in _paired(outputs, inputs):
            _require_fit(self._checked_by_rank(parts)[self._rank], own, 1)
            if _are_alike(parts):
                self._allgather_evenly(parts, own)
            else:
                self._allgather_by_broadcasts(parts, own)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> None:
        """Here the outputs are listed by rank first."""
        if any(len(of_rank) != len(inputs) for of_rank in outputs):
            raise Invalid(f"each rank's list of outputs must have {len(inputs)} tensors, as the inputs do")
        self.allgather(list(zip(*outputs, strict=True)), inputs)

    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> None:
        _require_fit(output, own, self._size)
        self._add_call(lib.REGROUP_NCCL_ALL_GATHER, self._input_buffer(own), self._output_buffer(output))

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> None:
        for output, own in _paired(outputs, inputs):
            self.all_gather_single(output, own)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> None:
        for own, parts in _paired(outputs, inputs):
            _require_fit(self._checked_by_rank(parts)[self._rank], own, 1)
            if _are_alike(parts):
                whole = torch.cat([self._hold(part).reshape(-1) for part in parts])
                self.reduce_scatter_single(own, whole, opts)
            else:
                self._reduce_scatter_by_reductions(own, parts, opts)

    def reduce_scatter_single(self, own: torch.Tensor, whole: torch.Tensor, opts: Any = None) -> None:
        _require_fit(whole, own, self._size)
        reduction = reduction_of(own, opts)
        self._add_call(
            lib.REGROUP_NCCL_REDUCE_SCATTER,
            self._input_buffer(whole),
            self._output_buffer(own),
            reduction=reduction,
        )

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> None:
        for own, whole in _paired(outputs, inputs):
            self.reduce_scatter_single(own, whole, opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> None:
        _require_fit(self._checked_by_rank(outputs)[self._rank], self._checked_by_rank(inputs)[self._rank], 1)
        for peer in range(self._size):
            self._add_send(inputs[peer], peer)
            self._add_receive(outputs[peer], peer)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        own: torch.Tensor,
        output_rows: Sequence[int],
        own_rows: Sequence[int],
        opts: Any = None,
    ) -> None:
        outputs = self._split(self._output_buffer(output), output_rows)
        inputs = self._split(self._input_buffer(own), own_rows)
        self.alltoall(outputs, inputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> None:
        (own,) = inputs
        self._add_send(own, self._checked_rank(opts.rootRank))
        if opts.rootRank == self._rank:
            for peer, part in enumerate(self._checked_by_rank(outputs[0])):
                _require_fit(part, own, 1)
                self._add_receive(part, peer)

    def gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any) -> None:
        parts: Tensors = []
        if opts.rootRank == self._rank:
            _require_fit(output, own, self._size)
            parts = list(self._output_buffer(output).view(self._size, own.numel()))
        self.gather([parts], [own], opts)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> None:
        (own,) = outputs
        self._add_receive(own, self._checked_rank(opts.rootRank))
        if opts.rootRank == self._rank:
            for peer, part in enumerate(self._checked_by_rank(inputs[0])):
                _require_fit(part, own, 1)
                self._add_send(part, peer)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> None:
        """NCCL has no tags."""
        for tensor in tensors:
            self._add_send(tensor, self._checked_peer(peer))

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> None:
        for tensor in tensors:
            self._add_receive(tensor, self._checked_peer(peer))

    allreduce_coalesced = allreduce
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    gather_into_tensor = gather_single

    def _allgather_evenly(self, parts: Tensors, own: torch.Tensor) -> None:
        """NCCL gathers into one buffer, from which the parts are then copied."""
        whole = own.new_empty((self._size, own.numel()))
        self.all_gather_single(whole, own)
        for part, row in zip(parts, whole, strict=True):
            self._copies.append((self._hold(part), row.view(part.shape)))

    def _allgather_by_broadcasts(self, parts: Tensors, own: torch.Tensor) -> None:
        for root, part in enumerate(parts):
            output = self._output_buffer(part)
            source = output  # which NCCL reads only on the root
            if root == self._rank:
                source = self._input_buffer(own)
            self._add_call(lib.REGROUP_NCCL_BROADCAST, source, output, root)

    def _reduce_scatter_by_reductions(self, own: torch.Tensor, parts: Tensors, opts: Any) -> None:
        for root, part in enumerate(parts):
            source = self._input_buffer(part)
            output = source  # which NCCL writes only on the root
            if root == self._rank:
                output = self._output_buffer(own)
            self._add_call(lib.REGROUP_NCCL_REDUCE, source, output, root, reduction_of(part, opts))

    def _add_call(
        self,
        function: int,
        source: torch.Tensor,
        target: torch.Tensor,
        rank: int = 0,
        reduction: Reduction | None = None,
    ) -> None:
        """Adds one NCCL call. `rank` is its root or its peer."""
        if reduction is None:  # what is only moved goes as bytes, so its type does not matter
            reduction = Reduction(element_count=source.nbytes, type=NCCL_UINT8, operation=0, factor=None)
        address = _address_of(source)
        call = {
            "function": function,
            "input": address,
            "output": address if target is source else _address_of(target),
            "count": reduction.element_count,
            "type": reduction.type,
            "reduction": reduction.operation,
            "rank": rank,
        }
        if reduction.factor is not None:
            self.tensors.append(reduction.factor)
            call["factor"] = _address_of(reduction.factor)
            call["factor_is_on_device"] = reduction.factor.is_cuda
        if reduction.element_count > 0:
            self.calls.append(call)

    def _add_send(self, tensor: torch.Tensor, peer: int) -> None:
        source = self._input_buffer(tensor)
        self._add_call(lib.REGROUP_NCCL_SEND, source, source, peer)

    def _add_receive(self, tensor: torch.Tensor, peer: int) -> None:
        target = self._output_buffer(tensor)
        self._add_call(lib.REGROUP_NCCL_RECV, target, target, peer)

    def _hold(self, tensor: torch.Tensor) -> torch.Tensor:
        """Checks a tensor, and keeps it alive. Gives it without autograd's history."""
        device = self._barrier_operand.device
        if tensor.device != device or tensor.layout != torch.strided or tensor.is_nested:
            raise Invalid(
                f"NCCL needs dense tensors on {device}, not a {tensor.layout} one on {tensor.device}"
            )
        if tensor.requires_grad:
            tensor = tensor.detach()
        self.tensors.append(tensor)
        return tensor

    def _input_buffer(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gives the memory from which NCCL reads an input."""
        tensor = self._hold(tensor)
        if _is_plain(tensor):
            return tensor
        return self._hold(tensor.new_empty(tensor.shape).copy_(tensor))

    def _output_buffer(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gives the memory to which NCCL writes an output."""
        tensor = self._hold(tensor)
        return tensor if _is_plain(tensor) else self._staging_buffer_for(tensor)

    def _in_place_buffer(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gives the memory for an argument that is both input and output."""
        tensor = self._hold(tensor)
        return tensor if _is_plain(tensor) else self._staging_buffer_for(tensor).copy_(tensor)

    def _staging_buffer_for(self, output: torch.Tensor) -> torch.Tensor:
        if _is_expanded(output):
            raise Invalid("a collective cannot write to an expanded tensor, whose elements share memory")
        buffer = self._hold(output.new_empty(output.shape))
        self._copies.append((output, buffer))
        return buffer

    def _split(self, tensor: torch.Tensor, rows: Sequence[int]) -> Tensors:
        """Divides a tensor among the ranks: so many rows for each, or evenly if there are no numbers."""
        total = tensor.shape[0] if tensor.dim() > 0 else 1
        if not rows:
            rows = [total // self._size] * self._size
        rows = self._checked_by_rank(rows)
        if sum(rows) != total or min(rows) < 0:
            raise Invalid(f"{total} rows cannot be split into {list(rows)}")
        return torch.split(torch.atleast_1d(tensor), list(rows))  # type: ignore[no-untyped-call]

    def _checked_by_rank(self, parts: Sequence[Any]) -> Sequence[Any]:
        if len(parts) != self._size:
            raise Invalid(f"{len(parts)} parts were given for {self._size} members")
        return parts

    def _checked_rank(self, rank: int) -> int:
        if not 0 <= rank < self._size:
            raise Invalid(f"rank {rank} is no member of {self._size}")
        return rank

    def _checked_peer(self, peer: int) -> int:
        """Only a batch can hold both ends of a message to oneself."""
        is_member = 0 <= peer < self._size
        would_wait_for_itself = peer == self._rank and not self._is_batch
        if not is_member or would_wait_for_itself:
            raise Invalid(f"rank {peer} is no other member of {self._size}")
        return peer


def _address_of(tensor: torch.Tensor) -> Pointer:
    return ffi.cast("void *", tensor.data_ptr())


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values, in order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _is_expanded(tensor: torch.Tensor) -> bool:
    dimensions = zip(tensor.stride(), tensor.shape, strict=True)
    return any(stride == 0 and length > 1 for stride, length in dimensions)


def _are_alike(parts: Tensors) -> bool:
    return all(part.numel() == parts[0].numel() and part.dtype == parts[0].dtype for part in parts)


def _paired(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise Invalid(f"{len(outputs)} outputs were given for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


def _require_fit(whole: torch.Tensor, part: torch.Tensor, parts: int) -> None:
    """Raises unless `whole` has the type of `part`, and so many times its elements."""
    if whole.dtype != part.dtype or whole.numel() != parts * part.numel():
        raise Invalid(
            f"{whole.numel()} elements of {whole.dtype} are not {parts} times {part.numel()} of {part.dtype}"
        )
