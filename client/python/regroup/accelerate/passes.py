"""A pass over a loader that Accelerate has prepared, with its position. Trainer reads its data so too."""

from collections.abc import Callable, Iterator
from typing import Any

from regroup.accelerate import internals
from regroup.torch.frameworks.call import FrameworkCall
from regroup.torch.frameworks.position import DataPosition


class LoaderPass:
    """It begins where the position says, if that is due. `start` is the loader's own `__iter__`."""

    def __init__(
        self, call: FrameworkCall, position: DataPosition, loader: Any, start: Callable[[], Iterator[Any]]
    ) -> None:
        self._position = position
        self._loader = loader
        self._inner = internals.inner_loader(loader)
        self._has_ended = False
        call.follow_loaders([self._inner])
        if not position.is_due:
            position.begin_pass([self._inner])
            self._batches = start()
            return
        call.begin_long_phase("finding its place in the data")
        may_skip = internals.reads_on_each_rank(loader)
        self._batches = position.repeat_pass([self._inner], start, may_skip=may_skip)

    @property
    def has_more(self) -> bool:
        """A loader that Accelerate has not prepared shows its end only when it is read."""
        if self._position.batches > 0 and internals.has_given_its_last_batch(self._loader):
            return False
        return not self._has_ended

    def __iter__(self) -> "LoaderPass":
        return self

    def __next__(self) -> Any:
        # Accelerate's own state_dict is no use, since it skips data where rank 0 reads for all.
        if internals.has_own_state(self._loader) and self._position.batches > 0:
            self._position.note_loader_states([self._inner], batches_ahead=1)
        try:
            return self._position.read(self._batches.__next__)
        except StopIteration:
            self._has_ended = True
            raise
