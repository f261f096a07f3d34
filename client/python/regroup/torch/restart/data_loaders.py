"""Gives a plain DataLoader a position that can be saved and loaded.

The position is the count of batches in the open pass, with the generators as they were when that pass drew
its order. A resumed pass draws the same order, and skips the indices that are done without loading them.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from regroup.errors import Invalid
from regroup.torch.restart import internals
from regroup.torch.rng import Rngs

# The entry of the state that differs between ranks, and is dropped when the group changes its size.
GENERATORS_ENTRY = "generators of the pass"

# The moments of a pass.
_START = "start"
_ON_WAITING_WORKERS = "start on workers that persist"
_FIRST_BATCH = "first batch"
_LATEST_BATCH = "latest batch"

States = dict[str, bytes]


class LoaderPosition:
    """Within `following`, it sees every pass over its loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._stock_type = type(loader)
        self._rngs = Rngs([])
        self._rngs.add_from(self.own_generators())
        self._open_pass: weakref.ref[_Pass] | None = None  # a pass that the script has dropped is over
        self._to_resume: dict[str, Any] | None = None
        self._is_before_first_step = True
        self._batches_ahead: int | None = None  # that the script read before its very first commit
        self._has_workers_waiting = False  # persistent ones, in this call
        self._had_workers_waiting = False  # in the call that made the copy

    def own_generators(self) -> dict[str, Any]:
        return {"generator": self._loader.generator, "sampler": getattr(self._sampler, "generator", None)}

    @contextmanager
    def following(self) -> Iterator[None]:
        """`iter` looks only at an object's class, so the loader is given a subclass of its own."""
        stock = self._stock_type
        self._loader.__class__ = type(stock.__name__, (stock,), {"__iter__": lambda _: self._start_pass()})
        try:
            yield
        finally:
            self._loader.__class__ = stock

    def require_followed(self, iterator: Any) -> None:
        """Call it for each batch that any DataLoader's iterator yields."""
        if self._open_pass is None and internals.is_iterator_of(iterator, self._loader):
            raise Invalid(
                "a DataLoader's position is known only if `iter` is called on it after Steps is made"
            )

    def begin_first_step(self) -> None:
        self._is_before_first_step = False
        open_pass = self._get_open_pass()
        if self._batches_ahead is None:
            self._batches_ahead = 0 if open_pass is None else open_pass.batches
        if open_pass is not None:
            self._to_resume = None

    def state_dict(self) -> dict[str, Any]:
        open_pass = self._get_open_pass()
        if open_pass is None and self._to_resume is not None:
            return self._to_resume
        state: dict[str, Any] = {
            "batches": None,
            "ahead": self._batches_ahead,
            "samples per batch": self._samples_per_batch(),
            "has workers waiting": self._has_workers_waiting or self._had_workers_waiting,
        }
        if open_pass is not None:
            state["batches"] = open_pass.batches
            state[GENERATORS_ENTRY] = open_pass.generators
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._batches_ahead = state["ahead"]
        self._had_workers_waiting = state["has workers waiting"]
        self._to_resume = None if state["batches"] is None else state

    @property
    def _sampler(self) -> Any:
        return getattr(self._loader.batch_sampler, "sampler", self._loader.sampler)

    def _samples_per_batch(self) -> int:
        """Over all the ranks among which the sampler divides them."""
        batch_size = getattr(self._loader.batch_sampler, "batch_size", None) or 1
        return int(batch_size * getattr(self._sampler, "num_replicas", 1))

    def _get_open_pass(self) -> "_Pass | None":
        open_pass = None if self._open_pass is None else self._open_pass()
        if open_pass is None or open_pass.is_over:
            return None
        return open_pass

    def _start_pass(self) -> "_Pass":
        if self._to_resume is not None:
            return _Pass(self._loader, self._rngs, start_later=partial(self._resume_pass, self._to_resume))
        new_pass = _Pass(self._loader, self._rngs)
        # A pass on workers that persist draws no seed for them, so a resumed call must start them unseen.
        if self._had_workers_waiting and not self._has_workers_waiting:
            with _generators_at(self._rngs, self._rngs.get_states_by_name()):
                self._start_stock_pass()
        moment = _ON_WAITING_WORKERS if self._has_workers_waiting else _START
        new_pass.generators[moment] = self._rngs.get_states_by_name()
        new_pass.source = self._start_stock_pass()
        self._open_pass = weakref.ref(new_pass)
        return new_pass

    def _start_stock_pass(self) -> Iterator[Any]:
        self._has_workers_waiting = self._loader.persistent_workers
        return self._stock_type.__iter__(self._loader)

    def _resume_pass(self, state: dict[str, Any], resumed: "_Pass") -> None:
        """Runs as the script first reads the pass, since only then is it known where to resume.

        What it reads before its first commit, as in `for batch in loader: steps.commit()`, it had read before
        the copy too. It may also only be looking at a batch, and then the next pass resumes as well.
        """
        ahead = 0
        if self._is_before_first_step:
            ahead = max(state["ahead"], 1)
        else:
            self._to_resume = None
        # A DistributedSampler deals out one order, so at another size the same start of that order is done.
        samples_done = max(state["batches"] - ahead, 0) * state["samples per batch"]
        resumed.batches = samples_done // self._samples_per_batch()
        resumed.generators = dict(state.get(GENERATORS_ENTRY) or {_START: self._rngs.get_states_by_name()})
        resumed.source = self._repeat_pass(resumed.generators, resumed.batches)
        self._open_pass = weakref.ref(resumed)
        if ahead == 1 and _LATEST_BATCH in resumed.generators:  # the commit then sets those of the step
            self._rngs.set_states_by_name(resumed.generators[_LATEST_BATCH])

    def _repeat_pass(self, generators: dict[str, States], done: int) -> Iterator[Any]:
        loader = self._loader
        at_start = generators.get(_START) or generators[_ON_WAITING_WORKERS]
        # Where these are None, the generators are already as they were when the sampler drew its order.
        at_first_indices = generators.get(_ON_WAITING_WORKERS)
        if loader.num_workers == 0 and done > 0:
            at_first_indices = generators.get(_FIRST_BATCH, at_start)

        def skip(items: Iterator[Any], *, draws_ahead: bool = False) -> Iterator[Any]:
            with _generators_at(self._rngs, at_first_indices):
                first = list(itertools.islice(items, done, done + draws_ahead))
            yield from itertools.chain(first, items)

        with _generators_at(self._rngs, at_start):
            if isinstance(loader.dataset, IterableDataset):  # which can only be read again
                return skip(self._start_stock_pass())
            sampler = _Wrapped(internals.index_sampler_of(loader), partial(skip, draws_ahead=True))
            return self._stock_type.__iter__(internals.with_index_sampler(loader, sampler))


def is_data_loader(part: object) -> bool:
    return isinstance(part, LoaderPosition | DataLoader)


class _Pass:
    """What the script gets from `iter(loader)`.

    Attributes:
        source: Yields the batches.
        batches: How many it has yielded, those before a resume included.
        generators: Their states at the moments of this pass that a resume must repeat.
    """

    def __init__(
        self, loader: DataLoader[Any], rngs: Rngs, start_later: Callable[["_Pass"], None] | None = None
    ) -> None:
        self.source: Iterator[Any] = iter(())
        self.batches = 0
        self.generators: dict[str, States] = {}
        self.is_over = False
        self._loader = loader
        self._rngs = rngs
        self._start_later = start_later

    def __iter__(self) -> "_Pass":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._start_later is not None:
            self._start_later(self)
            self._start_later = None
        self.generators[_LATEST_BATCH] = self._rngs.get_states_by_name()
        if self.batches == 0:
            self.generators[_FIRST_BATCH] = self.generators[_LATEST_BATCH]
        try:
            batch = next(self.source)
        except StopIteration:
            self.is_over = True
            raise
        self.batches += 1
        return batch


class _Wrapped:
    """A sampler whose iterator goes through a function."""

    def __init__(self, sampler: Iterable[Any], wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> None:
        self._sampler = sampler
        self._wrap = wrap

    def __iter__(self) -> Iterator[Any]:
        return self._wrap(iter(self._sampler))

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]


@contextmanager
def _generators_at(rngs: Rngs, states: States | None) -> Iterator[None]:
    """Within the block the generators have these states, and afterwards it is as if it had drawn nothing."""
    if states is None:
        yield
        return
    present = rngs.get_states_by_name()
    rngs.set_states_by_name(states)
    try:
        yield
    finally:
        rngs.set_states_by_name(present)
