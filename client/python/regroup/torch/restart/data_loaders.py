"""Gives a plain DataLoader a position that can be saved and loaded.

The position is the count of batches in the open pass, with the generators as they were when that pass drew
its order. A resumed pass draws the same order, and skips the indices that are done without loading them.
"""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from regroup.torch.restart import internals
from regroup.torch.rng import Rngs

# The entry of the state that differs between ranks, and is dropped when the group changes its size.
GENERATORS_ENTRY = "generators of the pass"

States = dict[str, bytes]


class LoaderPosition:
    """While it is entered, it sees every pass over its loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        self._rngs = Rngs([])
        self._rngs.add_from(self.own_generators())
        self._open_pass: weakref.ref[_Pass] | None = None  # a pass that the script has dropped is over
        self._to_resume: dict[str, Any] | None = None
        self._is_before_first_step = True
        # How many batches the script takes before it commits, as one in `for batch in loader:
        # steps.commit()`.
        self._batches_ahead: int | None = None

    def own_generators(self) -> dict[str, Any]:
        sampler = getattr(self._loader.batch_sampler, "sampler", self._loader.sampler)
        return {"generator": self._loader.generator, "sampler.generator": getattr(sampler, "generator", None)}

    @contextmanager
    def following(self) -> Iterator[None]:
        """`iter` looks only at an object's class, so the loader is given a subclass of its own."""
        stock = type(self._loader)

        def start_pass(_: DataLoader[Any]) -> _Pass:
            return self._start_pass(stock)

        self._loader.__class__ = type(stock.__name__, (stock,), {"__iter__": start_pass})
        try:
            yield
        finally:
            self._loader.__class__ = stock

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
        state: dict[str, Any] = {"batches": None, "ahead": self._batches_ahead, "ranks": self._ranks()}
        if open_pass is not None:
            state["batches"] = open_pass.batches
            state[GENERATORS_ENTRY] = open_pass.generators
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._batches_ahead = state["ahead"]
        self._to_resume = None if state["batches"] is None else state

    def _get_open_pass(self) -> "_Pass | None":
        open_pass = self._open_pass and self._open_pass()
        if open_pass is None or open_pass.is_over:
            return None
        return open_pass

    def _ranks(self) -> int:
        """The ranks among which the sampler divides the samples."""
        sampler = getattr(self._loader.batch_sampler, "sampler", self._loader.sampler)
        return int(getattr(sampler, "num_replicas", 1))

    def _start_pass(self, stock: type[DataLoader[Any]]) -> "_Pass":
        state = self._to_resume
        # Before the first step a script may only be looking at a batch, so the pass after that resumes too.
        if not self._is_before_first_step:
            self._to_resume = None
        if state is None:
            generators = {"start": self._rngs.get_states_by_name()}
            new_pass = _Pass(self._loader, stock.__iter__(self._loader), self._rngs, generators)
        else:
            new_pass = self._resume_pass(stock, state)
        new_pass.is_read_ahead = bool(self._batches_ahead) or self._is_before_first_step
        self._open_pass = weakref.ref(new_pass)
        return new_pass

    def _resume_pass(self, stock: type[DataLoader[Any]], state: dict[str, Any]) -> "_Pass":
        # A DistributedSampler deals out one order, so at another size the same start of that order is done.
        done = max(state["batches"] - state["ahead"], 0) * state["ranks"] // self._ranks()
        generators = dict(state.get(GENERATORS_ENTRY) or {"start": self._rngs.get_states_by_name()})
        # With no workers, the sampler draws its order only when the first batch is asked for.
        at_first_batch = generators.get("first batch") if self._loader.num_workers == 0 else None

        def skip(items: Iterator[Any]) -> Iterator[Any]:
            if done > 0:
                with _generators_at(self._rngs, at_first_batch):
                    next(itertools.islice(items, done, done), None)
            yield from items

        with _generators_at(self._rngs, generators["start"]):
            if isinstance(self._loader.dataset, IterableDataset):  # which can only be read again
                batches = skip(stock.__iter__(self._loader))
            else:
                sampler = _Wrapped(internals.index_sampler_of(self._loader), skip)
                batches = stock.__iter__(internals.with_index_sampler(self._loader, sampler))

        def unless_only_looked_at() -> Iterator[Any]:
            """The resumed pass may have no batch left, and a script that looks at one expects one."""
            is_look = self._is_before_first_step and state["ahead"] == 0
            yield from stock.__iter__(self._loader) if is_look else batches

        resumed = _Pass(self._loader, unless_only_looked_at(), self._rngs, generators)
        resumed.batches = done
        if state["ahead"] == 1:
            resumed.states_for_next_batch = generators.get("latest batch")
        return resumed


class _Pass:
    """What the script gets from `iter(loader)`.

    Attributes:
        batches: How many it has yielded, those before a resume included.
        generators: Their states at the moments of this pass that a resume must repeat.
    """

    def __init__(
        self, loader: DataLoader[Any], source: Iterator[Any], rngs: Rngs, generators: dict[str, States]
    ) -> None:
        self.batches = 0
        self.generators = generators
        self.is_over = False
        self.is_read_ahead = False
        self.states_for_next_batch: States | None = None
        self._loader = loader
        self._source = source
        self._rngs = rngs

    def __iter__(self) -> "_Pass":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self.states_for_next_batch is not None:  # the first commit then sets the generators of the step
            self._rngs.set_states_by_name(self.states_for_next_batch)
            self.states_for_next_batch = None
        if self.batches == 0:
            self.generators["first batch"] = self._rngs.get_states_by_name()
        if self.is_read_ahead:
            self.generators["latest batch"] = self._rngs.get_states_by_name()
        try:
            batch = next(self._source)
        except StopIteration:
            self.is_over = True
            raise
        self.batches += 1
        return batch


class _Wrapped:
    """A sampler whose iterator goes through a function."""

    def __init__(self, sampler: Iterable[Any], wrap: Any) -> None:
        self._sampler = sampler
        self._wrap = wrap

    def __iter__(self) -> Iterator[Any]:
        return self._wrap(iter(self._sampler))  # type: ignore[no-any-return]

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
