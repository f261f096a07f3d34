"""The state at the end of `until`, which becomes a checkpoint if the function then returns.

No step follows that copy, so resume_check has nothing to go by. And the code after the loop has yet to run on
it, unlike on any other copy of the same step.
"""

from typing import Any

import torch

from regroup.torch.restart import internals
from regroup.torch.restart.capture import fingerprint, read_state
from regroup.torch.restart.data_loaders import is_data_loader
from regroup.torch.restart.given import Given, ModuleState
from regroup.torch.restart.host_copy import HostCopy
from regroup.torch.schedulers import OtherSchedulers


class LoopEnd:
    def __init__(
        self, copy: HostCopy, given: Given, schedulers: OtherSchedulers, device: torch.device
    ) -> None:
        self._copy = copy
        self._given = given
        self._device = device
        self._scheduler_steps = schedulers.steps()
        self._fingerprints = self._read_fingerprints()

    def finish(self) -> HostCopy:
        """Call it once the function has returned. The names in the record are stored."""
        now = self._read_fingerprints()
        changed = [title for title, then in self._fingerprints.items() if now[title] != then]
        self._copy.at_end = {"schedulers": self._scheduler_steps, "changed_afterwards": changed}
        return self._copy

    def _read_fingerprints(self) -> dict[str, Any]:
        fingerprints: dict[str, Any] = {}
        for title, item, part in zip(
            self._given.titles, self._given.objects, self._given.parts, strict=False
        ):
            if is_data_loader(part):
                continue
            try:
                # A last evaluation leaves a module in another mode, which the next loop would set again.
                reading = read_state([item if isinstance(part, ModuleState) else part])
                values = fingerprint([internals.local_tensor(each) for each in reading.tensors], self._device)
                frozen = (
                    [each.requires_grad for each in item.parameters()]
                    if isinstance(part, ModuleState)
                    else []
                )
                fingerprints[title] = (reading.outlines, int(values), frozen)
            except Exception:  # the script has taken the object apart, as it may after its loop
                fingerprints[title] = None
        return fingerprints


def find_end_problem(
    at_end: dict[str, Any], schedulers: OtherSchedulers, *, may_skip_code: bool
) -> str | None:
    """For a job that takes more steps after such a checkpoint. `may_skip_code`: it has asked for its step."""
    if may_skip_code and at_end["changed_afterwards"]:
        return (
            f"the code after the finished job's loop changed {at_end['changed_afterwards'][0]}, which the "
            "checkpoint is from before, and this job has skipped that code: call until with that step "
            "once more"
        )
    return schedulers.find_reset(at_end["schedulers"], "Steps")
