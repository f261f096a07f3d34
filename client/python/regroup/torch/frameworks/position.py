"""How far a framework has read its training data, and the way back there.

Frameworks wrap a DataLoader in ways of their own, which may read one batch ahead, or read on rank 0 alone. So
this counts what comes out of the wrapper, and repeats the pass on a new one. With the generators as they
were, that draws the same order, and the same random numbers for the batch that is read ahead.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader, IterableDataset

from regroup.torch.frameworks.generators import DataGenerators
from regroup.torch.restart import internals
from regroup.torch.rng import Rngs

Batches = TypeVar("Batches", bound=Iterator[Any])

# The moments of a pass. A sampler draws its order at the first or the second, depending on its workers.
_START = "start"
_FIRST_READ = "first read"
_LATEST_READ = "latest read"
_COMMIT = "commit"

_LOADER_STATES_KEPT = 3


class DataPosition:
    """In all its calls, `loaders` are those inside the framework's wrapper.

    Attributes:
        batches: How many the open pass has given.
        is_due: Whether it has been loaded or set, and the pass is yet to be repeated.
    """

    def __init__(self) -> None:
        self.batches = 0
        self.is_due = False
        # Of loaders that have a state_dict of their own: the latest few, each with the batches before it.
        self._loader_states: list[tuple[int, list[Any]]] = []
        self._has_loaded_loaders = False
        self._generators: dict[str, dict[str, bytes]] = {}
        self._had_iterators: list[bool] = []  # for each loader, as the pass began
        self._global = Rngs([])
        self._own: DataGenerators | None = None  # from the first pass on

    def state_dict(self) -> dict[str, Any]:
        if self._own is not None:
            self._generators[_COMMIT] = self._own.read()
        return {
            "batches": self.batches,
            "generators": self._generators,
            "had iterators": self._had_iterators,
            "loader states": self._loader_states,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches = state["batches"]
        self._generators = state["generators"]
        self._had_iterators = state["had iterators"]
        self._loader_states = state["loader states"]

    def skip_to(self, batches: int) -> None:
        """For a framework's own checkpoint, which has no more than the count."""
        self.batches = batches
        self.is_due = True

    def begin_pass(self, loaders: Sequence[Any]) -> None:
        """Call it just before `iter`."""
        self.batches = 0
        self._loader_states = []
        if self._has_loaded_loaders:
            self._has_loaded_loaders = False
            _forget_loaded_states(loaders)
        self._own = DataGenerators(loaders)
        self._generators = {_START: self._read_generators()}
        self._had_iterators = have_iterators(loaders)

    def note_loader_states(self, loaders: Sequence[Any], *, batches_ahead: int) -> None:
        """Call it before `read`, if all loaders have a state_dict. The wrapper is `batches_ahead`."""
        latest = (self.batches + batches_ahead, [loader.state_dict() for loader in loaders])
        self._loader_states = [*self._loader_states[-_LOADER_STATES_KEPT + 1 :], latest]

    def read(self, read_batch: Callable[[], Any]) -> Any:
        states = self._read_generators()
        batch = read_batch()
        self._generators[_LATEST_READ] = states
        self._generators.setdefault(_FIRST_READ, states)
        self.batches += 1
        return batch

    def repeat_pass(self, loaders: Sequence[Any], start: Callable[[], Batches], *, may_skip: bool) -> Batches:
        """In place of `begin_pass` and `iter`. The commit that follows must set the global generators.

        `may_skip` says that the wrapper gives one batch for each of its only loader's.
        """
        assert self.is_due
        self.is_due = False
        self._own = DataGenerators(loaders)
        is_own_checkpoint = _START not in self._generators
        self._generators.setdefault(_START, self._read_generators())
        to_read = self.batches
        skipper = None
        if may_skip and to_read > 2 and _has_indices(loaders[0]):
            skipper = _Skipper(internals.index_sampler_of(loaders[0]))
            internals.replace_index_sampler(loaders[0], skipper)
        restore_iterators(loaders, self._had_iterators)
        to_read -= self._load_loader_states(loaders)
        if skipper is not None:
            skipper.count = to_read - 2
            to_read = 2

        self._load_generators(_START)
        batches = start()
        for index in range(to_read):
            if index == 0:
                self._load_generators(_FIRST_READ)
            elif index == to_read - 1:
                self._load_generators(_LATEST_READ)
            next(batches, None)
        if is_own_checkpoint:  # it has set the global generators, and no commit will
            self._global.set_states_by_name(self._generators[_START])
        else:  # an evaluation may have drawn from the same collator since the latest read
            self._own.load(self._generators[_COMMIT])
        return batches

    def _read_generators(self) -> dict[str, bytes]:
        assert self._own is not None
        return self._global.get_states_by_name() | self._own.read()

    def _load_generators(self, moment: str) -> None:
        assert self._own is not None
        if moment in self._generators:
            self._global.set_states_by_name(self._generators[moment])
            self._own.load(self._generators[moment])

    def _load_loader_states(self, loaders: Sequence[Any]) -> int:
        """Gives how many batches that skips. It leaves two to read, as `_Skipper` does."""
        for batches, states in reversed(self._loader_states):
            if batches <= self.batches - 2:
                for loader, state in zip(loaders, states, strict=True):
                    loader.load_state_dict(state)
                self._has_loaded_loaders = True
                return int(batches)
        return 0


def have_iterators(loaders: Sequence[Any]) -> list[bool]:
    """A loader that has one draws no seed as its next pass begins, which shifts all later draws."""
    return [
        internals.has_waiting_workers(each) or internals.has_unread_pass(each) for each in _plain(loaders)
    ]


def restore_iterators(loaders: Sequence[Any], had_iterators: Sequence[bool]) -> None:
    """It may draw from the generators."""
    for loader, had_iterator in zip(_plain(loaders), had_iterators, strict=False):
        if had_iterator and internals.has_unread_pass(loader):
            continue
        internals.drop_iterator(loader)
        if had_iterator:
            iter(loader)


def _forget_loaded_states(loaders: Sequence[Any]) -> None:
    """A stream of the package `datasets` would start every later pass at the place that it has loaded."""
    for loader in _plain(loaders):
        internals.drop_iterator(loader)
        streams: list[Any] = [loader.dataset, getattr(loader.dataset, "dataset", None)]
        for stream in streams:
            if hasattr(stream, "_starting_state_dict"):
                stream._starting_state_dict = None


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
