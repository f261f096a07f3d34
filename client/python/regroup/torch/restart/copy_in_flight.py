"""A copy on its way, during one step: from the GPU into pinned memory, and from there to the buddy."""

import math
import threading
import time
from collections.abc import Sequence

import torch

from regroup import transfer
from regroup.torch.hashing import stable_hash
from regroup.torch.host_buffer import HostBuffer
from regroup.torch.restart import internals
from regroup.torch.restart.capture import CopyPlan, Fingerprint, Reading, fingerprint
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.restart.keeper import Keeper
from regroup.torch.restart.placements import coordinates_in
from regroup.torch.state_transfer import exchange_bytes
from regroup.view import View

_FILL_POLL_SECONDS = 0.0005
# So that the sum over a million ranks fits an int64.
_BALANCE_MODULUS = 1 << 40


class OverlappedFill:
    """Copies parameters and the optimizers' state off the GPU, on a side stream, while the step computes.

    A script may also change them by hand, which would tear the copy. So they are checked before and after.
    """

    def __init__(self, stream: torch.cuda.Stream, tensors: list[torch.Tensor]) -> None:
        self._stream = stream
        self._tensors = tensors
        self._versions = [internals.version_of(tensor) for tensor in tensors]
        self._fingerprint = Fingerprint([internals.local_tensor(tensor) for tensor in tensors], stream.device)
        self._before = self._fingerprint.take()
        self._after = self._before
        self._has_other_versions: bool | None = None  # None until the script's stream has waited

    def start(
        self, destinations: list[torch.Tensor], sources: list[torch.Tensor], buffer: HostBuffer
    ) -> None:
        self._sources = sources  # some may be temporary, and the allocator does not know of this stream
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        with self._stream:
            internals.copy_each(destinations, sources, non_blocking=True)
            is_filled = torch.ones(1, dtype=torch.uint8, device=self._stream.device)
            buffer.bytes[:1].copy_(is_filled, non_blocking=True)
            self._after = self._fingerprint.take()

    def make_script_wait(self) -> None:
        """Holds up the current stream, and not the caller."""
        torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
        if self._has_other_versions is None:  # which shows a change that has been undone again
            self._has_other_versions = self._versions != [
                internals.version_of(each) for each in self._tensors
            ]

    def is_torn(self) -> bool:
        self.make_script_wait()
        return bool(self._has_other_versions) or bool(self._before != self._after)

    def wait(self) -> None:
        self._stream.synchronize()


class CopyInFlight:
    """It starts as it is made. Before the round ends, call `finish`, or else `abandon` afterwards.

    Attributes:
        own: This member's copy.
        wards: The one that it receives, once `finish` has returned. None in a group of one.
    """

    def __init__(
        self,
        view: View,
        keeper: Keeper,
        manifest: Manifest,
        reading: Reading,
        plan: CopyPlan,
        *,
        stream: torch.cuda.Stream | None,
        overlaps: bool,
    ) -> None:
        """`stream` is for the state's GPU, if it has one."""
        self.own = HostCopy(manifest, keeper.own_buffer(manifest.size))
        self.wards: HostCopy | None = None
        self._view = view
        self._keeper = keeper
        self._overlapped: OverlappedFill | None = None
        self._error: BaseException | None = None

        device = torch.device("cpu") if stream is None else stream.device
        self._replica_fingerprints = {
            replicas: fingerprint(
                [internals.local_tensor(reading.tensors[index]) for index in indices], device
            )
            for replicas, indices in plan.by_replicas.items()
        }
        self._fill(reading, plan, stream, overlaps)
        self._thread = threading.Thread(target=self._run_exchange, name="regroup copy", daemon=True)
        self._thread.start()

    def before_optimizer_step(self) -> None:
        if self._overlapped is not None:
            self._overlapped.make_script_wait()

    def is_torn(self) -> bool:
        return self._overlapped is not None and self._overlapped.is_torn()

    def replica_balance(self) -> int:
        """Gives a number whose sum over all ranks is 0 if the replicas of each tensor are equal."""
        balance = 0
        for replicas, values in self._replica_fingerprints.items():
            digest = stable_hash(int(values)) % _BALANCE_MODULUS
            if any(coordinates_in(replicas)):
                balance += digest
            else:  # the first replica weighs as much as all the others
                balance -= digest * (math.prod(group.size() for group in replicas) - 1)
        return balance

    def finish(self, next_step: bytes) -> None:
        """Returns once both copies are whole. `next_step` is what this step was seen to do."""
        self._thread.join()
        if self._error is not None:
            raise self._error
        self.own.next_step = next_step
        if self.wards is not None:
            (self.wards.next_step,) = exchange_bytes(self._view, [(self._buddy, next_step)], [self._ward])

    def abandon(self, *, waits_for_gpu: bool) -> None:
        """Waits until nothing writes to the buffers any more. The round must be over.

        A member that is out must not wait for its GPU, since nothing may ever end its kernels.
        """
        self._thread.join()
        self._error = None  # whose traceback has this object
        if self._overlapped is not None and waits_for_gpu:
            self._overlapped.wait()

    @property
    def _buddy(self) -> int:
        return self._view.buddies[self._view.rank]

    @property
    def _ward(self) -> int:
        return self._view.buddies.index(self._view.rank)

    def _fill(
        self, reading: Reading, plan: CopyPlan, stream: torch.cuda.Stream | None, overlaps: bool
    ) -> None:
        on_gpu = []
        elsewhere = []
        for index in plan.kept:
            if stream is not None and reading.tensors[index].device == stream.device:
                on_gpu.append(index)
            else:
                elsewhere.append(index)
        later = plan.changed_by_optimizers.intersection(on_gpu) if overlaps else set()
        buffer = self.own.buffer
        destinations = plan.destinations(buffer)

        def pairs(indices: Sequence[int]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
            return [destinations[index] for index in indices], [
                plan.source(reading, index) for index in indices
            ]

        internals.copy_each(*pairs(elsewhere), non_blocking=False)
        buffer.is_filled = not on_gpu
        if stream is None or not on_gpu:
            return
        buffer.pin()
        # On the script's own stream these come before anything that the step does.
        internals.copy_each(*pairs([index for index in on_gpu if index not in later]), non_blocking=True)
        self._overlapped = OverlappedFill(stream, [reading.tensors[index] for index in sorted(later)])
        self._overlapped.start(*pairs(sorted(later)), buffer)

    def _run_exchange(self) -> None:
        try:
            self._exchange()
        except BaseException as error:
            self._error = error

    def _exchange(self) -> None:
        """It makes no call of CUDA's, which could wait behind a stuck kernel or spoil a graph's capture."""
        view = self._view
        if view.size > 1:
            (pickled,) = exchange_bytes(view, [(self._buddy, self.own.manifest.dump())], [self._ward])
            manifest = Manifest.load(pickled)
            self.wards = HostCopy(manifest, self._keeper.wards_buffer(manifest.size))
            transfer.receive(view, self.wards.payload, self._ward)
        while not self.own.buffer.is_filled:
            view.check()
            time.sleep(_FILL_POLL_SECONDS)
        if view.size > 1:
            transfer.send(view, self.own.payload, self._buddy)
