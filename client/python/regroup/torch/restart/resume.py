"""A call's resume from the safe copies: from the making of its Steps to the end of its first step."""

import logging

from regroup.torch.checkpoint.settings import accepts_changes_at, describe_changed_step
from regroup.torch.restart import internals
from regroup.torch.restart.calls import Call
from regroup.torch.restart.capture import fingerprint, read_state
from regroup.torch.restart.checkpoints import Loaded
from regroup.torch.restart.data_loaders import is_data_loader
from regroup.torch.restart.given import Given
from regroup.torch.restart.loop_end import find_end_problem
from regroup.torch.restart.resharding import OtherSize, gather_from_all
from regroup.torch.restart.restore import OwnCopy, Restore, Source, require_same_objects
from regroup.torch.restart.resume_check import Facts, find_forgotten_state, warn_of_differences
from regroup.torch.rng import Rngs
from regroup.torch.schedulers import OtherSchedulers

_logger = logging.getLogger(__name__)


class Resume:
    """It loads the state as it is made, so that the script can find its place by it.

    Attributes:
        is_resized: Whether a group of another size has made the copies.
        manifest: That of the copy whose plain values this rank has taken.
        first_run: What the step after that copy did before the failure. None if no step followed it.
        checkpoint: Where the copies were read, unless they were in memory.
    """

    def __init__(self, call: Call, given: Given, loaded: Loaded) -> None:
        self._call = call
        self._given = given
        view = call.view
        self.is_resized = loaded.copy_count != view.size
        self.checkpoint = loaded.path
        self._ends = [copy.at_end for copy in loaded.copies.values() if copy.at_end is not None]
        self._source: Source
        if self.is_resized:
            self._source = OtherSize(call, given, loaded.copies, loaded.path)
        else:
            require_same_objects(loaded.copies[view.rank].manifest, given)
            self._source = OwnCopy(loaded.copies[view.rank])
        self.manifest = self._source.manifest
        self.first_run = Facts.load(self._source.next_step) if self._source.next_step else None

        self._load(list(range(len(given.parts))))
        # A loader's state_dict may start its pass, before the script has set the epoch.
        self._watched = [index for index, part in enumerate(given.parts) if not is_data_loader(part)]
        self._as_loaded = self._fingerprints()
        _logger.info(
            "the job resumes at step %d, from copies of %d ranks", self.manifest.step, loaded.copy_count
        )

    def begin_first_step(self, rngs: Rngs) -> None:
        """The code since the load has run before, and the copy has its effects. So they are undone."""
        titles = self._given.titles
        fingerprints = zip(self._watched, self._fingerprints(), self._as_loaded, strict=True)
        own = {
            titles[index]: _is_stream(self._given.parts[index])
            for index, now, then in fingerprints
            if now != then
        }
        # Replicas load together. The parts go by their titles, since ranks may have given different objects.
        is_stream_by_title = {
            title: is_stream for each in gather_from_all(own) for title, is_stream in each.items()
        }
        for title, is_stream in is_stream_by_title.items():
            if is_stream:
                self._call.stop_job(
                    f"{title} has moved on between the making of Steps and the first commit, so a resumed "
                    "job would skip data: read it only after the commit"
                )
        if is_stream_by_title:
            self._load([index for index in self._watched if titles[index] in is_stream_by_title])

        mesh = self._given.anchors.gpu_mesh()
        if self.manifest.has_rng_tracker and mesh is not None and not internals.has_rng_tracker():
            internals.make_rng_tracker(mesh)
        if self.is_resized:
            rngs.derive_new_seeds(self.manifest.step)
        else:
            rngs.set_states_by_name(self.manifest.generators)

    def check_extension(self, schedulers: OtherSchedulers, *, has_asked_for_step: bool) -> None:
        """Stops a job that goes on wrongly from the checkpoint of its end. All members call it."""
        step = self.manifest.step
        if self.first_run is not None or accepts_changes_at(step):
            return
        own = [find_end_problem(each, schedulers, may_skip_code=has_asked_for_step) for each in self._ends]
        for problems in gather_from_all(own):
            for problem in filter(None, problems):
                self._call.stop_job(describe_changed_step(step, problem))

    def check_first_step(self, facts: Facts) -> str | None:
        """Gives the reason to stop, if the step has shown state that the copy lacks."""
        step = self.manifest.step
        if self.first_run is None or (self.checkpoint is not None and accepts_changes_at(step)):
            return None
        finding = find_forgotten_state(self.first_run, facts, is_resized=self.is_resized)
        if finding is not None and self.checkpoint is not None:
            return describe_changed_step(step, finding)
        if finding is not None:
            return f"the job cannot resume at step {step}, since that step has changed: {finding}"
        if self._call.view.rank == 0:
            warn_of_differences(self.first_run, facts, is_resized=self.is_resized)
        return None

    def _load(self, parts: list[int]) -> None:
        restore = Restore(self._source, self._given, self._call.job.device)
        for index in parts:
            restore.load(index)

    def _fingerprints(self) -> list[tuple[bytes, int]]:
        fingerprints = []
        for index in self._watched:
            reading = read_state([self._given.parts[index]])
            values = fingerprint(
                [internals.local_tensor(each) for each in reading.tensors], self._call.job.device
            )
            fingerprints.append((reading.outlines[0], int(values)))
        return fingerprints


def _is_stream(part: object) -> bool:
    return (hasattr(part, "__iter__") or hasattr(part, "__next__")) and not isinstance(part, dict | list)
