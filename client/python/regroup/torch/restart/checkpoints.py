"""The checkpoints of a job under `main`. A part of one is a safe copy, so it costs the step no copying."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from regroup import store
from regroup.errors import Error, Failed, Unavailable
from regroup.group import Group
from regroup.torch.checkpoint.finding import load_newest, require_folder
from regroup.torch.checkpoint.folder import Summary
from regroup.torch.checkpoint.part import Identity, Part, read_part
from regroup.torch.checkpoint.schedule import Schedule
from regroup.torch.checkpoint.settings import Settings
from regroup.torch.checkpoint.termination import Termination
from regroup.torch.checkpoint.writer import Writer
from regroup.torch.records import dump_records
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.restart.keeper import Keeper
from regroup.torch.restart.loop_end import LoopEnd
from regroup.torch.restart.resume_check import Facts
from regroup.view import View

_logger = logging.getLogger(__name__)

_LOOP = "Steps"
# After SIGTERM the step has this long to end. Then the copy before it is written, since SIGKILL may be near.
_STEP_END_SECONDS = 5
# How long a member whose function has raised waits to hear that the other holder of a copy has raised too.
_NEIGHBOR_SECONDS = 0.5
# The fields of a Manifest that a part stores under their names.
_DETAILS = ("titles", "generators", "generators_at_entry", "has_rng_tracker", "shares_replicas")


class Loaded(NamedTuple):
    """The copies of one step that belong to this member, by the ranks that made them."""

    copies: dict[int, HostCopy]
    copy_count: int
    path: Path | None  # of their checkpoint; None for those in memory


class Checkpoints:
    """It lasts from the first Steps that has a `checkpoint_dir` to the job's end.

    Attributes:
        loop_end: The state at the end of `until`, which is written unless another step follows.
    """

    def __init__(self, settings: Settings, group: Group, keeper: Keeper) -> None:
        self.settings = settings
        self.schedule = Schedule(settings)
        self.termination = Termination(self.write_held_copies, self._can_save, patience=_STEP_END_SECONDS)
        self.loop_end: LoopEnd | None = None
        self._group = group
        self._keeper = keeper
        self._writer = Writer(settings, group, lambda: self.termination.is_requested)
        self._is_voting = False
        self._has_begun = False

    def load(self, view: View, from_step: int) -> Loaded | None:
        """All members call it together."""

        def read(path: Path, summary: Summary) -> Loaded:
            own = range(view.rank, summary.parts, view.size)
            copies = {number: _copy_of(read_part(path, summary, number)) for number in own}
            return Loaded(copies, summary.parts, path)

        return load_newest(self._group, self.settings, _LOOP, read, from_step=from_step)

    def begin_call(self, view: View, first_step: int, step: int) -> None:
        """Call it once the state of that step is loaded. The job had the first at its start."""
        self.loop_end = None
        if not self._has_begun:
            require_folder(self.settings)
        self._has_begun = True
        self.schedule.first_step = first_step
        self.schedule.after_change_of_members(step, is_rank_0=view.rank == 0)

    def begin_step(self, step: int) -> None:
        self.loop_end = None
        self.termination.install()
        self.schedule.begin_step(step)

    @contextmanager
    def voting(self) -> Iterator[None]:
        """Only within this block may the other members hold the copies of another step than this one does."""
        self._is_voting = True
        try:
            yield
        finally:
            self._is_voting = False

    def has_wish(self) -> bool:
        return self.termination.is_requested or self.schedule.has_wish()

    def end_step(self, view: View, step: int, *, is_wished: bool) -> None:
        """Call it once that step has committed. `is_wished` is whether any member had a wish in it."""
        self.schedule.is_owed |= is_wished
        own = self._keeper.copies.get(view.rank)
        is_of_this_step = own is not None and own.manifest.step == step
        if not self.schedule.is_owed or not is_of_this_step or self._keeper.copy_count != view.size:
            return
        assert own is not None
        self.schedule.mark_written()
        self._writer.start([_part_of(own, view.rank, view.size)])
        if self.termination.is_requested:
            self.termination.save_and_pass_on(self._writer.wait)

    def finish(self, view: View) -> None:
        """Call it before the last vote, so that a death meanwhile has the checkpoint made again."""
        last_copy = None if self.loop_end is None else self.loop_end.finish()
        self.loop_end = None
        if last_copy is not None:
            self._writer.start([_part_of(last_copy, view.rank, view.size)])
        self._writer.wait()
        if last_copy is not None and self._writer.failure is not None:
            self._group.fail(self._writer.failure)
            raise Failed(self._writer.failure)

    def write_held_copies(self) -> None:
        """Needs no other member. Between them the survivors hold every copy, unless the state is lost."""
        count = self._keeper.copy_count
        own_rank = -1 if self._group.view is None else self._group.view.rank
        # Its own comes first, since the ward is most likely writing the other.
        numbers = sorted(self._keeper.copies, key=lambda number: number != own_rank)
        if numbers:
            self._writer.start([_part_of(self._keeper.copies[each], each, count) for each in numbers])
        self._writer.wait()

    def before_giving_up(self, error: BaseException, *, has_stopped_job: bool) -> None:
        """Saves the state if the job goes down with this member. Otherwise its replacement must not wait."""
        if self.termination.is_requested or self.termination.has_raised or not self._keeper.copies:
            return
        if has_stopped_job or isinstance(error, Failed | Unavailable) or self._takes_a_copy_with_it():
            _logger.info("the job cannot go on, so its state is written to %s", self.settings.folder)
            with self.voting():  # which keeps a SIGTERM from starting the same again
                self.write_held_copies()

    def _can_save(self) -> bool:
        return not self._is_voting

    def _takes_a_copy_with_it(self) -> bool:
        """Whether this member's buddy or ward is giving up too, as when a bug strikes on all ranks."""
        view = self._group.open_view
        if view is None:
            return False
        if view.size == 1:
            return True
        has_heard = threading.Event()

        def listen(rank: int) -> None:
            with suppress(Error):  # as at the round's end
                store.get(view, f"regroup gives up {rank}")
                has_heard.set()

        try:
            store.put(view, f"regroup gives up {view.rank}", b"yes")
        except Failed:
            return True
        except Error:
            return False
        for rank in {view.buddies[view.rank], view.buddies.index(view.rank)}:
            threading.Thread(target=listen, args=(rank,), name="regroup neighbor", daemon=True).start()
        return has_heard.wait(_NEIGHBOR_SECONDS)


def _part_of(copy: HostCopy, number: int, count: int) -> Part:
    manifest = copy.manifest
    details = {name: getattr(manifest, name) for name in _DETAILS}
    details["next_step"] = Facts.load(copy.next_step)._asdict() if copy.next_step else None
    details["at_end"] = copy.at_end
    identity = Identity(_LOOP, manifest.step, manifest.token, number, count)
    return Part(identity, manifest.outlines, copy.records, copy.buffer, manifest.listed, details)


def _copy_of(part: Part) -> HostCopy:
    manifest = Manifest(
        step=part.identity.step,
        first_step=part.identity.step,
        token=part.identity.token,
        listed=part.listed,
        outlines=part.outlines,
        records=dump_records(part.records),
        size=len(part.buffer),
        **{name: part.details[name] for name in _DETAILS},
    )
    facts = part.details["next_step"]
    return HostCopy(
        manifest, part.buffer, b"" if facts is None else Facts(**facts).dump(), part.details["at_end"]
    )
