"""What the script found between the passes, for a newcomer that runs the same code later.

A newcomer runs the code since the group's last commit again, because the member that it replaces may have
died before its save there. From this log it gets the same scheduler, counters and results of Batches.run as
that member had.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from regroup.errors import Invalid
from regroup.torch.hashing import stable_hash, tensor_bytes
from regroup.torch.packing import Stateful, TensorSpec, pack, require_data, unpack
from regroup.torch.position import BEFORE_THE_LOOP, LoopPosition
from regroup.torch.saved_state import SMALL_BYTES, SavedState, save_cheaply

_ENTRIES_MAX = 64


class RunResult(NamedTuple):
    """What the work of a Batches.run returned, in the form in which the log keeps it."""

    saved: SavedState | None  # None if a newcomer could not be given it
    digest: int  # by which the members find whether their results are equal; 0 if it is not saved


def save_run_result(result: Any) -> RunResult:
    """Copies the result, if that is small and plain data."""
    try:
        require_data(result, "the result")
    except Invalid:
        return RunResult(None, 0)
    pickled, tensors = pack(result)
    if len(pickled) + sum(tensor.nbytes for tensor in tensors) > SMALL_BYTES:
        return RunResult(None, 0)
    copies = [tensor.to("cpu", copy=True).contiguous() for tensor in tensors]
    digest = stable_hash(pickled, [tensor_bytes(tensor) for tensor in copies])
    return RunResult(SavedState(pickled, copies), digest)


class ReplayLog:
    """Has an entry for each recent point between the passes at which Batches returned to the script.

    The entries are dicts and tuples, since they are sent to a newcomer as plain data.

    Attributes:
        after_last_commit: The position that follows the group's latest commit. A newcomer replays from there.
    """

    def __init__(self, objects: Sequence[Stateful]) -> None:
        self.after_last_commit = BEFORE_THE_LOOP
        self._objects = objects
        self._entries: dict[tuple[int, int, int], dict[str, Any]] = {}

    def record(self, position: LoopPosition, run_result: SavedState | None) -> None:
        """Saves the small objects as they are, with the result of the run that has just ended, if any."""
        states = []
        for item in self._objects:
            state = save_cheaply(item)
            states.append(tuple(state) if state.is_small else None)
        result = None if run_result is None else tuple(run_result)
        self._entries[position.to_numbers()] = {"objects": states, "result": result}
        self._drop_old_entries()

    def restore_objects(self, position: LoopPosition) -> None:
        entry = self._entries.get(position.to_numbers())
        if entry is None:
            return
        for item, state in zip(self._objects, entry["objects"], strict=True):
            if state is not None:
                SavedState(*state).restore(item, keep_for_reuse=True)

    def run_result_at(self, position: LoopPosition, gpu: torch.device) -> Any:
        """Gives the result of the run that ended at this position, or None if that is not known."""
        entry = self._entries.get(position.to_numbers())
        if entry is None or entry["result"] is None:
            return None
        result = SavedState(*entry["result"])
        tensors = iter(result.tensors)

        def next_tensor(spec: TensorSpec) -> torch.Tensor:
            device = gpu if spec.is_cuda else "cpu"
            return next(tensors).to(device, copy=True)

        return unpack(result.pickled, next_tensor)

    def state_dict(self) -> dict[str, Any]:
        return {"marks": self._entries, "last_commit": self.after_last_commit.to_numbers()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._entries = state["marks"]
        self.after_last_commit = LoopPosition.from_numbers(*state["last_commit"])

    def _drop_old_entries(self) -> None:
        """A newcomer starts at the top of the epoch of the last commit, and needs nothing before that."""
        needed = []
        for key in self._entries:
            if LoopPosition.from_numbers(*key).data_epoch >= self.after_last_commit.data_epoch:
                needed.append(key)
        self._entries = {key: self._entries[key] for key in needed[-_ENTRIES_MAX:]}
