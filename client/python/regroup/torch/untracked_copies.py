"""Finds an untracked copy of the model: one that changes in training, and that Batches was not given.

An EMA is the usual case. Nothing that the members compare would show its loss, since a newcomer would simply
start it afresh. So each member looks for one among Python's objects, and tells the others at each commit. The
job stops when a member that had one must be replaced. If that member died before it could tell, its
replacement stops the job on finding such a copy in itself.
"""

import gc
import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch

from regroup.torch.drift import OptimizerHistory
from regroup.torch.hashing import checksum
from regroup.torch.job import Job
from regroup.torch.packing import pack

UNTRACKED_COPY_MESSAGE = (
    "the script keeps a changing copy of the model's parameters, such as an EMA, that a newcomer cannot get: "
    "on every member, give Batches that module, or a regroup.torch.State with the tensors"
)

# An average or an earlier copy of a parameter points the same way, and a list of old gradients does not.
_COSINE_MIN = 0.9
_COSINE_ELEMENTS_MAX = 1 << 20
# A search goes through all of Python's objects, so it comes ever more seldom: after so many of this process's
# optimizer steps, and after so many of its passes.
_SEARCH_COUNTS = frozenset(8**power for power in range(16))
# A copy that a newcomer has within so many steps is taken for one that its predecessor had too.
_EARLY_STEPS = 8


class _Fingerprint(NamedTuple):
    address: int
    checksum: int


def _fingerprint(tensor: torch.Tensor) -> _Fingerprint:
    return _Fingerprint(tensor.data_ptr(), int(checksum(tensor)))


def _shape_and_device(tensor: torch.Tensor) -> tuple[torch.Size, torch.device]:
    return tensor.shape, tensor.device


class UntrackedCopyDetector:
    """Make it once the state is the group's, since it takes any later change of a tensor for training.

    Attributes:
        has_found_copy: Whether this member has an untracked copy.
        has_lost_copy: Whether this newcomer has started its copy afresh, where the member that it replaces
            had kept one up.
    """

    def __init__(
        self,
        job: Job,
        history: OptimizerHistory,
        trained: list[torch.Tensor],
        own_copies: Callable[[], list[torch.Tensor]],
        *,
        is_newcomer: bool,
    ) -> None:
        """`own_copies` gives the copies of the state that regroup itself holds at the time of a search."""
        self.has_found_copy = False
        self.has_lost_copy = False
        self._job = job
        self._history = history
        self._own_copies = own_copies
        self._trained_shapes = Counter(_shape_and_device(parameter) for parameter in trained)
        self._largest_trained = max(trained, key=torch.numel, default=None)
        self._fingerprints_at_start = {_fingerprint(tensor) for tensor in self._candidates()}
        self._steps_at_start = history.steps
        self._has_missed_steps = is_newcomer and history.steps > 0
        self._own_steps_at_last_batch = 0
        self._own_passes = 0

    def search_if_due(self, *, begins_pass: bool) -> None:
        """Call it before each batch."""
        own_steps = self._own_steps()
        new_step_counts = range(self._own_steps_at_last_batch + 1, own_steps + 1)
        self._own_steps_at_last_batch = own_steps
        is_due_by_steps = not _SEARCH_COUNTS.isdisjoint(new_step_counts)
        is_due_by_passes = begins_pass and self._own_passes in _SEARCH_COUNTS
        if begins_pass:
            self._own_passes += 1
        if is_due_by_steps or is_due_by_passes:
            self.search()

    def search_before_the_end(self) -> None:
        """A newcomer that came late may have had no search yet, and is about to save a wrong copy."""
        if self._has_missed_steps:
            self.search()

    def search(self) -> None:
        """Call it only while no Rollback exists, whose copies it would find."""
        if self.has_found_copy or not self._changed_copy():
            return
        gc.collect()  # which is slow, but the copy may be garbage
        copy = self._changed_copy()
        if not copy:
            return
        self.has_found_copy = True
        addresses_at_start = {fingerprint.address for fingerprint in self._fingerprints_at_start}
        is_from_the_start = any(tensor.data_ptr() in addresses_at_start for tensor in copy)
        is_early = self._own_steps() <= _EARLY_STEPS
        if self._has_missed_steps and (is_from_the_start or is_early):
            self.has_lost_copy = True
        else:
            # The script must be changed, which is what Python's warnings are for.
            warnings.warn(f"this job will not survive a failure: {UNTRACKED_COPY_MESSAGE}", stacklevel=1)

    def _own_steps(self) -> int:
        return self._history.steps - self._steps_at_start

    def _changed_copy(self) -> list[torch.Tensor]:
        """Gives the candidates that are new or changed, if together they look like a copy of the model."""
        changed = []
        for tensor in self._candidates():
            if _fingerprint(tensor) not in self._fingerprints_at_start:
                changed.append(tensor)
        changed_shapes = Counter(_shape_and_device(tensor) for tensor in changed)
        has_every_parameter = changed_shapes >= self._trained_shapes
        if has_every_parameter and any(self._follows_the_model(tensor) for tensor in changed):
            return changed
        return []

    def _follows_the_model(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor points the same way as the largest trained parameter."""
        largest = self._largest_trained
        if largest is None or not tensor.is_floating_point():
            return False
        if _shape_and_device(tensor) != _shape_and_device(largest):
            return False
        cosine = torch.cosine_similarity(_leading_elements(largest), _leading_elements(tensor), dim=0)
        return bool(cosine > _COSINE_MIN)

    def _candidates(self) -> list[torch.Tensor]:
        """Gives the tensors that have a trained parameter's shape, and are no part of the protected state."""
        if not self._trained_shapes:
            return []
        # By the exact type, since a subclass, such as a compiler's fake tensor, may have no memory to read.
        plain_types = (torch.Tensor, torch.nn.Parameter)
        tensors = [item for item in gc.get_objects() if type(item) in plain_types]
        lookalikes = [tensor for tensor in tensors if self._looks_like_a_parameter(tensor)]
        tracked_addresses = {tensor.untyped_storage().data_ptr() for tensor in self._own_copies()}
        for item in self._job.protected:
            for tensor in pack(item.state_dict()).tensors:
                tracked_addresses.add(tensor.untyped_storage().data_ptr())
        return [item for item in lookalikes if item.untyped_storage().data_ptr() not in tracked_addresses]

    def _looks_like_a_parameter(self, item: torch.Tensor) -> bool:
        return (
            not item.is_nested
            and item.layout == torch.strided
            and _shape_and_device(item) in self._trained_shapes
            and torch._C._has_storage(item)
        )


def _leading_elements(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten()[:_COSINE_ELEMENTS_MAX].real.float()
