"""The way of a newcomer or a resumed job from the top of the script to the position of its state.

On that way the member runs code, such as scheduler.step(), whose effect its state already has. So the state
is saved as it came, and is loaded once more on arrival.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from regroup.errors import Invalid
from regroup.torch.packing import Stateful
from regroup.torch.position import CONTROL_FLOW_ADVICE, LoopPosition
from regroup.torch.saved_state import SavedState, save_fully

_logger = logging.getLogger(__name__)


class CatchUp:
    """Lasts from the loading of a state until the script opens its first round from the goal on.

    Attributes:
        goal: The position that the state is from.
        is_newcomer: Whether the state came from a holder, and not from a checkpoint.
        follows_log: Whether the state came with a replay log, as all does but a script's own checkpoint. The
            script then takes the way that the members took, and must come to the goal.
        needs_rng_states: Whether the newcomer has yet to take over the dead member's random generators.
    """

    def __init__(self, goal: LoopPosition, *, is_newcomer: bool) -> None:
        self.goal = goal
        self.is_newcomer = is_newcomer
        self.follows_log = is_newcomer
        self.needs_rng_states = is_newcomer
        self._saved: list[tuple[Stateful, SavedState]] | None = None
        self._patched_optimizers: Sequence[Optimizer] = ()

    def set_out(self, objects: Sequence[Stateful], optimizers: Sequence[Optimizer]) -> None:
        """Saves the objects before the script can change them. Only the first call counts."""
        if self._saved is not None:
            return
        self._saved = [(item, save_fully(item)) for item in objects]
        # The script may add a parameter group that came with the state, which PyTorch would refuse.
        for optimizer in optimizers:
            vars(optimizer)["add_param_group"] = partial(_add_param_group_unless_present, optimizer)
        self._patched_optimizers = optimizers
        _logger.info("%s has its state, and is catching up to %s", self._who(), self.goal)

    def saved_tensors(self) -> list[torch.Tensor]:
        """Gives the copies that are held until the arrival."""
        tensors = []
        for _, state in self._saved or []:
            tensors += state.tensors
        return tensors

    def arrive(self, position: LoopPosition) -> None:
        """Ends the way at the first round that the script does not skip.

        Raises:
            Invalid: The script has passed the goal, and so would not run the rounds that the members ran.
        """
        for optimizer in self._patched_optimizers:
            vars(optimizer).pop("add_param_group", None)
        if position == self.goal:
            while self._saved:  # each copy is freed as soon as it is loaded
                item, state = self._saved.pop(0)
                state.restore(item)
            _logger.info("%s has caught up, at %s", self._who(), position)
        elif self.follows_log:
            raise Invalid(self.describe_miss())

    def describe_miss(self) -> str:
        where = "its group is" if self.is_newcomer else "its checkpoint was taken"
        point = f"the point of epoch {self.goal.data_epoch} where {where}"
        return f"{self._who()} went past {point}: {CONTROL_FLOW_ADVICE}"

    def _who(self) -> str:
        return "this newcomer" if self.is_newcomer else "this resumed member"


def _add_param_group_unless_present(optimizer: Optimizer, group: dict[str, Any]) -> None:
    if isinstance(group["params"], torch.Tensor):
        group["params"] = [group["params"]]
    else:
        group["params"] = list(group["params"])  # it may be an iterator, and is read twice

    present: set[int] = set()
    for present_group in optimizer.param_groups:
        present.update(id(parameter) for parameter in present_group["params"])
    for item in group["params"]:
        parameter = item[1] if isinstance(item, tuple) else item  # as named_parameters gives them
        if id(parameter) in present:
            return
    type(optimizer).add_param_group(optimizer, group)
