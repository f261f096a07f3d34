"""Finds the schedulers that set a job's learning rate and that the script did not give."""

import gc
from collections.abc import Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


class OtherSchedulers:
    """Some are right: those inside a given SequentialLR are loaded with it. So only their steps can tell."""

    def __init__(self, given: Sequence[object]) -> None:
        given_ids = {id(item) for item in given}
        optimizer_ids = {id(item) for item in given if isinstance(item, Optimizer)}
        self._schedulers = [
            item
            for item in gc.get_objects()
            if issubclass(type(item), LRScheduler) and id(item) not in given_ids
            if id(getattr(item, "optimizer", None)) in optimizer_ids
        ]

    def steps(self) -> dict[str, int]:
        """Gives the most steps that one of each kind has taken."""
        steps: dict[str, int] = {}
        for scheduler in self._schedulers:
            title = f"the {type(scheduler).__name__}"
            steps[title] = max(steps.get(title, 0), int(getattr(scheduler, "last_epoch", 0)))
        return steps

    def find_reset(self, before: dict[str, int], loop: str) -> str | None:
        """Names one that has fewer steps than it had at a checkpoint."""
        for title, count in self.steps().items():
            if count < before.get(title, 0):
                return (
                    f"{title}, which sets the learning rate (lr), had taken {before[title]} steps, and now "
                    f"has taken {count}: give it to {loop}"
                )
        return None
