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
        self._has_ended = False
        self._read_ahead: list[Any] = []
        inner = [internals.inner_loader(loader)]
        call.follow_loaders(inner)
        if not position.is_due:
            position.begin_pass(inner)
            self._batches = start()
            return

        call.begin_long_phase("finding its place in the data")
        if position.loader_state is not None:
            loader.load_state_dict(position.loader_state)
        self._batches = position.repeat_pass(inner, start, may_skip=internals.reads_on_each_rank(loader))
        if position.loader_state is not None:
            # The loader starts at its first read, and draws a seed that the step must not miss.
            self._read_ahead = [next(self._batches)]

    @property
    def has_more(self) -> bool:
        """A loader that Accelerate has not prepared shows its end only when it is read."""
        if self._read_ahead or self._position.batches == 0:
            return not self._has_ended
        return not self._has_ended and not internals.has_given_its_last_batch(self._loader)

    def __iter__(self) -> "LoaderPass":
        return self

    def __next__(self) -> Any:
        try:
            batch = self._position.read(self._read_ahead.pop if self._read_ahead else self._batches.__next__)
        except StopIteration:
            self._has_ended = True
            raise
        if internals.has_own_state(self._loader):
            self._position.loader_state = self._loader.state_dict()
        return batch
