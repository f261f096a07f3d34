"""The rounds that Batches takes with its group: opening one, taking in a newcomer, and committing one.

A batch is a round that is a step. Each Batches.run, and each part of the startup, is a round that is no step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import torch

from regroup.errors import Excluded, Failed, Interrupted, Invalid
from regroup.torch.batch_checkpoints import BatchCheckpoints
from regroup.torch.batch_resume_check import ResumeCheck
from regroup.torch.batch_state import BatchState
from regroup.torch.checkpoint.settings import Settings
from regroup.torch.commit_exchange import CommitExchange
from regroup.torch.drift import OptimizerHistory
from regroup.torch.job import Job, exit_quietly_if_not_needed
from regroup.torch.joining import protect
from regroup.torch.packing import Stateful
from regroup.torch.position import CONTROL_FLOW_ADVICE, LoopPosition, Stage
from regroup.torch.progress import LoopProgress
from regroup.torch.replay_log import RunResult, save_run_result
from regroup.torch.replicas import AllGradients, Replicas, StagedBroadcast
from regroup.torch.rng import Rngs
from regroup.torch.script_variables import ScriptVariables
from regroup.torch.state_transfer import transfer_bytes, transfer_state
from regroup.torch.structure import ModelStructure
from regroup.torch.training_objects import TrainingObjects
from regroup.torch.untracked_copies import UNTRACKED_COPY_MESSAGE, UntrackedCopyDetector
from regroup.view import Sync, View

Result = TypeVar("Result")

# A comparison reads the parameters once, which an optimizer does several times in each step.
_COMPARE_EVERY_STEPS = 16
# State that a newcomer did not get shows in its first few steps.
_COMPARE_STEPS_AFTER_JOIN = 4


class Rounds:
    """All that Batches does with the other members.

    Attributes:
        history: The optimizers' steps.
        progress: The positions of the script and of the group.
        checkpoints: None in a job that has none.
    """

    def __init__(
        self, job: Job, objects: TrainingObjects, rngs: Rngs, loop: Stateful, settings: Settings | None
    ) -> None:
        """`loop` is the Batches, whose state is the position in the data."""
        self._job = job
        self._group = job.group
        self._objects = objects
        self._loop = loop
        self.history = OptimizerHistory(objects)
        self._replicas = Replicas(job, objects)
        self._exchange = CommitExchange(job, objects, self.history, rngs)
        self._rngs = rngs
        self.variables = ScriptVariables()
        self._has_read_variables = False
        self.progress = LoopProgress(job, objects, self._exchange, self.variables)
        self._detector: UntrackedCopyDetector | None = None  # from the end of the startup on
        self._has_lost_batch = False  # since the latest begin
        self._has_just_searched = False  # and none of the script's code has run since
        self._latest_join_step: int | None = None
        self._structure = ModelStructure(objects)
        self.checkpoints: BatchCheckpoints | None = None
        if settings is not None:
            bookkeeping = (AllGradients(objects), self.history, self.progress.replay_log, self.variables)
            state = BatchState(objects, loop, structure=self._structure, bookkeeping=bookkeeping)
            self.checkpoints = BatchCheckpoints(
                settings, job, state, ResumeCheck(objects, self.history), self.progress, self._exchange
            )

    def protect_state(self) -> None:
        """Names all that a newcomer needs, and takes over the job's sync."""
        own_objects = (
            self._replicas,
            self.history,
            self._exchange,
            self.progress.replay_log,
            self.variables,
            self._loop,
        )
        protect(*self._objects.given, *own_objects)
        if self.checkpoints is not None:
            protect(self.checkpoints)
        self._job.protected.insert(0, self._structure)
        self._job.on_sync = self._sync
        self._job.is_catching_up = lambda: self.progress.is_newcomer_catching_up

    # Opening.

    def start_if_needed(self) -> None:
        """Runs the founders' startup, or has a newcomer receive the state. That leaves a round open."""
        if not self._replicas.have_started:
            self._open()

    def open_at(self, position: LoopPosition) -> View | None:
        """Opens the round at this position. Gives None if the group is past it, and the script must skip."""
        if self.progress.group_position > position:
            return None
        self.progress.approach_round(position)
        with nullcontext() if self.checkpoints is None else self.checkpoints.waiting_for_round():
            view = self._open()
        if self.progress.group_position != position:  # a holder's state or a checkpoint has been loaded
            return None
        self.progress.end_catching_up(position)
        return view

    def _open(self) -> View:
        """A round that is open already is used, since a newcomer keeps its first one while it catches up."""
        if not self._has_read_variables:
            self._has_read_variables = True
            self._rngs.add_from(self.variables.start())
        with self._explaining_failures():
            view = self._group.open_view or self._begin()
            while not self._replicas.have_started:
                self._run_startup_round()
                view = self._group.open_view or self._group.begin()
        if self._detector is None:
            self._detector = self._make_detector()
        self.progress.start_catching_up(self._objects_that_the_script_changes())
        return view

    def _begin(self) -> View:
        """If a replacement is to come, the search that its sync needs is made while it starts."""
        self._has_just_searched = self._has_lost_batch and not self._job.can_resize
        self._has_lost_batch = False
        try:
            if self._has_just_searched and self._detector is not None:
                self._detector.search()
            return self._group.begin()
        finally:
            self._has_just_searched = False

    def _run_startup_round(self) -> None:
        """Only the founders come here, so a newcomer to a running job reads no checkpoint."""
        if self.checkpoints is not None and self._replicas.are_uncompared:
            try:
                self.checkpoints.load()
            except Interrupted:
                with suppress(Interrupted):
                    self._group.commit(advance=False)  # which can only fail, and closes the round
                return
        position_in_data = self._loop.state_dict() | {"rngs": None}  # those name their member
        self._replicas.run_startup_round(position_in_data, self._rngs.script_names)

    def _objects_that_the_script_changes(self) -> list[Stateful]:
        bookkeeping = {id(self._loop), id(self._exchange), id(self.progress.replay_log), id(self.variables)}
        return [item for item in self._job.protected if id(item) not in bookkeeping]

    def _sync(self, sync: Sync) -> None:
        """Runs on every member, inside the begin of a view that has a newcomer."""
        own_flag = bytes([self._replicas.have_started])
        holder_has_started = transfer_bytes(sync, own_flag) == bytes([True])
        self._latest_join_step = sync.view.step
        if not holder_has_started:  # until then, a newcomer is as good as a founder
            self._replicas.restart_startup()
            return
        if not sync.receives and self._detector is not None:
            if not self._has_just_searched:
                self._detector.search()
            if self._detector.has_found_copy or self._exchange.had_any_untracked_copy():
                raise Invalid(UNTRACKED_COPY_MESSAGE)
        transfer_state(sync, self._job.protected)

    def rngs_for_checkpoint(self, own_states: list[bytes]) -> dict[str, Any] | None:
        """In a sync, the CommitExchange's own state carries them."""
        if self._job.is_syncing:
            return None
        return self._exchange.rngs_for_checkpoint(own_states)

    # Committing.

    def prepare_batch(self, number: int) -> tuple[StagedBroadcast, torch.Tensor]:
        """Starts the collectives that end each batch. Give the result to `commit_batch`."""
        if self.checkpoints is not None:
            self.checkpoints.on_script_out_of_round()
        is_comparison_due = self._is_comparison_due(number)
        with self._objects.unchanging():
            buffers = self._replicas.broadcast_buffers()
            table = self._run_exchange(compare_parameters=is_comparison_due, run_result_digest=0)
        return buffers, table

    def commit_batch(self, buffers: StagedBroadcast, table: torch.Tensor) -> None:
        """Votes, and applies what `prepare_batch` has fetched. Raises Interrupted if the vote fails."""
        try:
            with self._explaining_failures():
                self._group.commit()
        except Interrupted:
            self._has_lost_batch = True
            raise
        position = self.progress.group_position
        self._exchange.accept(table, position)
        buffers.apply()
        self.progress.record_commit(position)
        if self.checkpoints is not None:
            self.checkpoints.on_commit()

    def commit_run(self, work: Callable[[], Result]) -> Result:
        """Runs the work in the open round, and votes. Raises Interrupted if the work must run again."""
        position = self.progress.group_position
        with self._explaining_failures(), self._group.closing(advance=False):
            result = work()
            if self.checkpoints is not None:
                self.checkpoints.on_script_out_of_round()
            run_result = save_run_result(result)
            table = self._run_exchange(compare_parameters=True, run_result_digest=run_result.digest)
        self._exchange.accept(table, position)
        self.progress.record_commit(position)
        self._record_result(run_result)
        return result

    def commit_unused_batch(self) -> None:
        """Closes the round of a batch that the script has left by a break, as a round that is no step.

        It is repeated until it commits, since a member that began after a failure has the batch open in the
        next view, and needs the others' votes there.
        """
        while True:
            self._open()
            with self._explaining_failures(), suppress(Interrupted):
                self._group.commit(advance=False)
                return

    def _record_result(self, run_result: RunResult) -> None:
        """A holder's result is right for a newcomer only if every member had the same."""
        if self._exchange.had_equal_run_results():
            self.progress.return_to_script(run_result.saved)
        else:
            self.progress.return_to_script()

    def _run_exchange(self, *, compare_parameters: bool, run_result_digest: int) -> torch.Tensor:
        assert self._detector is not None
        return self._exchange.exchange(
            self.progress.group_position,
            self._detector,
            compare_parameters=compare_parameters,
            run_result_digest=run_result_digest,
        )

    def _is_comparison_due(self, batch_number: int) -> bool:
        """All members must answer alike, so this uses only what all of them know."""
        step = self._group.steps
        steps_since_join = step - (self._latest_join_step or 0)
        return (
            batch_number == 0
            or (self.checkpoints is not None and self.checkpoints.is_taken)
            or step % _COMPARE_EVERY_STEPS == 0
            or steps_since_join < _COMPARE_STEPS_AFTER_JOIN
        )

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """If the members went different ways, adds to the error what in a script most likely caused that."""
        try:
            with exit_quietly_if_not_needed():
                yield
        except (Failed, Excluded) as error:
            # The daemons give the cause only as text.
            is_mismatch = "collectives do not match" in str(error)
            is_early_leave = "left while the others went on" in str(error)
            if not is_mismatch and not is_early_leave:
                raise
            sentences = [str(error)]
            is_in_pass = self.progress.script_position.stage is Stage.IN_PASS
            has_reduced = all(model.has_reduced for model in self._objects.ddp_models)
            if is_mismatch and is_in_pass and not has_reduced:
                sentences.append(
                    "This member ran no backward pass for the batch: all must, even for a NaN loss"
                )
            if self._latest_join_step is not None:
                sentences.append(f"A newcomer has joined: {CONTROL_FLOW_ADVICE}")
            raise type(error)(". ".join(sentences)) from None

    # Untracked copies of the model.

    def search_for_copies_if_due(self, *, begins_pass: bool) -> None:
        assert self._detector is not None
        self._detector.search_if_due(begins_pass=begins_pass)

    def search_for_copies_before_the_end(self) -> bool:
        """Returns whether this newcomer has lost an untracked copy."""
        if self._detector is None:
            return False
        self._detector.search_before_the_end()
        return self._detector.has_lost_copy

    def _make_detector(self) -> UntrackedCopyDetector:
        parameters = self._objects.parameters().values()
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        return UntrackedCopyDetector(
            self._job,
            self.history,
            trained,
            self.progress.tensors_saved_for_arrival,
            is_newcomer=self.progress.is_newcomer_catching_up,
        )
