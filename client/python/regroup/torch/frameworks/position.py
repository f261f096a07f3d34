"""How far a framework has read its training data, and the way back there.

Frameworks wrap a DataLoader in ways of their own, which may read one batch ahead, or read on rank 0 alone. So
this counts what comes out of the wrapper, and repeats the pass on a new one. With the generators as they were,
that draws the same order, and the same random numbers for the batch that is read ahead.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader, IterableDataset

from regroup.torch.restart import internals
from regroup.torch.rng import Rngs

Batches = TypeVar("Batches", bound=Iterator[Any])

# The moments of a pass. A sampler draws its order at the first or the second, depending on its workers.
_START = "start"
_FIRST_READ = "first read"
_LATEST_READ = "latest read"

_NESTED_SAMPLERS_MAX = 8


class DataPosition:
    """In all its calls, `loaders` are those inside the framework's wrapper.

    Attributes:
        batches: How many the open pass has given.
        is_due: Whether it has been loaded or set, and the pass is yet to be repeated.
        loader_state: For a loader that has a state_dict of its own: one that leads to this position.
    """

    def __init__(self) -> None:
        self.batches = 0
        self.is_due = False
        self.loader_state: Any = None
        self._generators: dict[str, dict[str, bytes]] = {}
        self._had_waiting_workers: list[bool] = []
        self._rngs = Rngs([])

    def state_dict(self) -> dict[str, Any]:
        return {
            "batches": self.batches,
            "generators": self._generators,
            "had waiting workers": self._had_waiting_workers,
            "loader state": self.loader_state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches = state["batches"]
        self._generators = state["generators"]
        self._had_waiting_workers = state["had waiting workers"]
        self.loader_state = state["loader state"]

    def skip_to(self, batches: int) -> None:
        """For a framework's own checkpoint, which has no more than the count."""
        self.batches = batches
        self.is_due = True

    def begin_pass(self, loaders: Sequence[Any]) -> None:
        """Call it just before `iter`."""
        self.batches = 0
        self.loader_state = None
        self._rngs = rngs_of(loaders)
        self._generators = {_START: self._rngs.get_states_by_name()}
        self._had_waiting_workers = [internals.has_waiting_workers(each) for each in _plain(loaders)]

    def read(self, read_batch: Callable[[], Any]) -> Any:
        states = self._rngs.get_states_by_name()
        batch = read_batch()
        self._generators[_LATEST_READ] = states
        self._generators.setdefault(_FIRST_READ, states)
        self.batches += 1
        return batch

    def repeat_pass(self, loaders: Sequence[Any], start: Callable[[], Batches], *, may_skip: bool) -> Batches:
        """In place of `begin_pass` and `iter`. The commit that follows must set the global generators.

        `may_skip` says that the wrapper gives one batch for each of its only loader's. A caller that has a
        `loader_state` loads it in `start`.
        """
        assert self.is_due
        self.is_due = False
        self._rngs = rngs_of(loaders)
        self._generators.setdefault(_START, self._rngs.get_states_by_name())
        to_read = self.batches if self.loader_state is None else 0
        skipper = None
        if may_skip and to_read > 2 and _has_indices(loaders[0]):
            skipper = _Skipper(internals.index_sampler_of(loaders[0]))
            internals.replace_index_sampler(loaders[0], skipper)
        self._restore_waiting_workers(loaders)
        if skipper is not None:
            skipper.count = to_read - 2
            to_read = 2

        self._rngs.set_states_by_name(self._generators[_START])
        batches = start()
        for index in range(to_read):
            if index == 0:
                self._rngs.set_states_by_name(self._generators.get(_FIRST_READ, {}))
            elif index == to_read - 1:
                self._rngs.set_states_by_name(self._generators.get(_LATEST_READ, {}))
            next(batches, None)
        return batches

    def _restore_waiting_workers(self, loaders: Sequence[Any]) -> None:
        """A pass on workers that persist draws no seed for them, which shifts the sampler's own draw."""
        for loader, had_workers in zip(_plain(loaders), self._had_waiting_workers, strict=False):
            internals.end_waiting_workers(loader)
            if had_workers:
                iter(loader)


def rngs_of(loaders: Sequence[Any]) -> Rngs:
    rngs = Rngs([])
    rngs.add_from(generators_of(loaders))
    return rngs


def generators_of(loaders: Sequence[Any]) -> dict[str, Any]:
    generators = {}
    for index, item in enumerate(loaders):
        for depth in range(_NESTED_SAMPLERS_MAX):
            generators[f"loader {index}, depth {depth}"] = getattr(item, "generator", None)
            item = _inner_sampler(item)
    return generators


def _inner_sampler(item: Any) -> Any:
    batch_sampler = getattr(item, "batch_sampler", None)
    return getattr(item, "sampler", None) if batch_sampler is None else batch_sampler


def _plain(loaders: Sequence[Any]) -> list[DataLoader[Any]]:
    return [each for each in loaders if isinstance(each, DataLoader)]


def _has_indices(loader: Any) -> bool:
    is_stock = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return is_stock and not isinstance(loader.dataset, IterableDataset)


class _Skipper:
    """A sampler that leaves out the start of one pass, so that those batches are never loaded."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self.count = 0
        self._sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        return self._skip(iter(self._sampler))

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def _skip(self, indices: Iterator[Any]) -> Iterator[Any]:
        """It runs at the first read, since a loader with workers makes an iterator that it never reads."""
        count = self.count
        self.count = 0
        yield from itertools.islice(indices, count, None)
