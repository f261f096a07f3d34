"""Decides how the state is copied, and makes a copy safe once its step commits."""

import logging
import pickle
import time

import torch

from regroup.torch.packing import describe_non_data, require_data
from regroup.torch.records import read_outline
from regroup.torch.restart import internals
from regroup.torch.restart.calls import Call
from regroup.torch.restart.capture import CopyPlan, Reading, read_state
from regroup.torch.restart.copy_in_flight import CopyInFlight
from regroup.torch.restart.copy_schedule import CopySchedule
from regroup.torch.restart.given import Given
from regroup.torch.restart.host_copy import HostCopy, Manifest
from regroup.torch.restart.resharding import Summary, find_obstacle, gather_from_all, summarize
from regroup.torch.restart.resume_check import Facts
from regroup.torch.rng import Rngs
from regroup.view import View

_logger = logging.getLogger(__name__)

# The first copies are checked for state that could not be resharded. An optimizer has none before its first
# step.
_COPIES_CHECKED = 2
_STEPS_POSTPONED_UNREMARKED = 1000


class Copier:
    """Every member decides alike, from what all of them have heard at the latest commit."""

    def __init__(self, call: Call, given: Given, first_step: int, copy_every: int | None, token: str) -> None:
        self.first_step = first_step  # as in a Manifest
        self._token = token
        self._call = call
        self._given = given
        self.schedule = CopySchedule(copy_every)
        self._is_postponed = False
        self._copy_count = 0  # in this call
        self._shares_replicas = True
        self._overlaps = True
        self._loadable_outlines: dict[str, bytes] = {}  # the latest of each part
        self._steps_postponed = 0
        self._stream: torch.cuda.Stream | None = None
        self._plan: CopyPlan | None = None
        self._reading: Reading | None = None  # of the state for the next copy
        self._in_flight: CopyInFlight | None = None

    def resume(self, manifest: Manifest, *, is_safe: bool) -> None:
        """`is_safe` says that the members and their buddies hold that copy at the present size."""
        self.first_step = manifest.first_step
        self._shares_replicas = manifest.shares_replicas
        if is_safe:
            self.schedule.mark_safe(manifest.step)

    def read_ahead(self, step: int) -> None:
        """Call it only if none of the script's code runs from here to `start_if_due`."""
        if self.schedule.expects_copy(step):
            self._reading = self._read()

    def start_if_due(self, view: View, step: int, rngs: Rngs) -> bool:
        reading = self._reading
        self._reading = None
        if not self.schedule.begin_step(step, time.monotonic()):
            return False
        if self._is_postponed:
            self._steps_postponed += 1
            if self._steps_postponed == _STEPS_POSTPONED_UNREMARKED:
                _logger.warning(
                    "no copy was made for %d steps, since FSDP has held unreduced gradients after each",
                    self._steps_postponed,
                )
            return False
        self._steps_postponed = 0

        reading = reading or self._read()
        if self._plan is None or self._plan.shares_replicas != self._shares_replicas:
            self._plan = CopyPlan(reading, self._given, view.size, shares_replicas=self._shares_replicas)
            gpus = [tensor.device for tensor in reading.tensors if tensor.is_cuda]
            if gpus and self._stream is None:
                self._stream = torch.cuda.Stream(gpus[0])  # type: ignore[no-untyped-call]
                self.schedule.note_gpu()
        manifest = Manifest(
            step=step,
            first_step=self.first_step,
            token=self._token,
            listed=self._given.listed,
            titles=self._given.titles,
            outlines=reading.outlines,
            records=self._plan.pickled_records,
            size=self._plan.size,
            generators=rngs.get_states_by_name(),
            generators_at_entry=self._call.generators_at_entry,
            has_rng_tracker=internals.has_rng_tracker(),
            shares_replicas=self._shares_replicas,
        )
        self._in_flight = CopyInFlight(
            view,
            self._call.keeper,
            manifest,
            reading,
            self._plan,
            stream=self._stream,
            overlaps=self._overlaps,
        )
        return True

    def before_optimizer_step(self) -> None:
        if self._in_flight is not None:
            self._in_flight.before_optimizer_step()

    def finish(self, facts: Facts | None) -> str | None:
        """Waits for any copies of this step. Gives the reason if the job could not resume from them."""
        if self._in_flight is None:
            return None
        assert facts is not None
        self.finish_transfers(facts.dump())
        unloadable = self._find_unloadable(self._in_flight.own.manifest)
        if self._call.job.can_resize and self._copy_count < _COPIES_CHECKED:
            summary = Summary({}, {}) if unloadable else summarize(self._in_flight.own)
            obstacle = find_obstacle(gather_from_all(summary))
            return unloadable or obstacle
        return unloadable

    def finish_transfers(self, next_step: bytes) -> None:
        if self._in_flight is not None:
            self._in_flight.finish(next_step)

    def is_torn(self) -> bool:
        return self._in_flight is not None and self._in_flight.is_torn()

    def replica_balance(self) -> int:
        return 0 if self._in_flight is None else self._in_flight.replica_balance()

    def copy_last_state(self, view: View, step: int, rngs: Rngs) -> HostCopy | None:
        """Makes a copy that no step follows, and so is never safe. It lasts until the next is made."""
        self.schedule.request()
        while self.start_if_due(view, step, rngs):  # at most twice, since then no replicas are shared
            assert self._in_flight is not None
            own = self._in_flight.own
            self.finish_transfers(next_step=b"")
            unloadable = self._find_unloadable(own.manifest)
            has_finding, balance = self._call.add_up([unloadable is not None, self.replica_balance()])
            self._in_flight = None
            if has_finding:
                self._call.stop_job(next(filter(None, gather_from_all(unloadable))))
            if balance == 0:
                return own
            self._shares_replicas = False
        _logger.warning("the job's last state gets no checkpoint, since FSDP holds unreduced gradients")
        return None

    def on_commit(
        self, view: View, *, is_torn: bool, replicas_differ: bool, postpones_next: bool, is_wished: bool
    ) -> None:
        """A copy that is of no use is dropped, and the next step makes one in a way that cannot fail so."""
        self._is_postponed = postpones_next
        copy = self._in_flight
        self._in_flight = None
        is_of_use = copy is not None and not is_torn and not replicas_differ
        self.schedule.end_step(has_copied=is_of_use, is_wished=is_wished)
        if copy is None:
            return
        if is_torn:
            self._overlaps = False
            _logger.info(
                "the script changes parameters outside an optimizer, so each step waits for their copy"
            )
        if replicas_differ:
            self._shares_replicas = False
            _logger.warning(
                "tensors that should be replicated differ between ranks, so each rank copies its own"
            )
        if is_of_use:
            self._call.keeper.make_safe(view, copy.own, copy.wards)
            self._copy_count += 1

    def abandon(self) -> None:
        if self._in_flight is not None:
            self._in_flight.abandon(waits_for_gpu=not self._call.is_last)
        self._in_flight = None

    def _read(self) -> Reading:
        """It also drops a plan that no longer fits. After the commit, the GPU would wait for that check."""
        try:
            reading = read_state(self._given.parts)
        except (pickle.PickleError, AttributeError, TypeError):
            for title, part in zip(self._given.titles, self._given.parts, strict=True):
                require_data(part.state_dict(), f"the state of {title}")  # which names the object
            raise
        if self._plan is not None and not self._plan.fits(reading):
            self._plan = None
        return reading

    def _find_unloadable(self, manifest: Manifest) -> str | None:
        """A copy that cannot be loaded must not replace one that can."""
        for title, outline in zip(manifest.titles, manifest.outlines, strict=True):
            if outline != self._loadable_outlines.get(title):
                try:
                    read_outline(outline)
                except pickle.PickleError as error:
                    return describe_non_data(f"the state of {title}", error)
                self._loadable_outlines[title] = outline
        return None
