"""Where this member's script is in its loop, and where the group is."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from regroup.torch.catch_up import CatchUp
from regroup.torch.commit_exchange import CommitExchange
from regroup.torch.hyperparameters import Hyperparameters
from regroup.torch.job import Job
from regroup.torch.packing import Stateful
from regroup.torch.position import BEFORE_THE_LOOP, LoopPosition, Stage
from regroup.torch.replay_log import ReplayLog
from regroup.torch.saved_state import SavedState
from regroup.torch.script_variables import ScriptVariables
from regroup.torch.state_machine import StateMachine
from regroup.torch.training_objects import TrainingObjects

# Batches.epochs starts an epoch from any stage, since a script can skip a pass or break out of one.
_STAGE_TRANSITIONS = {
    # The script starts to iterate over the batches, or takes the next epoch.
    Stage.BEFORE_PASS: {Stage.IN_PASS, Stage.BEFORE_PASS},
    # The iterator ends or is dropped, or the script takes the next epoch while it still holds the iterator.
    Stage.IN_PASS: {Stage.AFTER_PASS, Stage.BEFORE_PASS},
    # The script takes the next epoch.
    Stage.AFTER_PASS: {Stage.BEFORE_PASS},
}


class LoopProgress:
    """Keeps two positions, which differ most while a newcomer or a resumed job catches up.

    Attributes:
        group_position: Where the group is, and this member's state with it. Earlier rounds are skipped.
        replay_log: What the script found between the passes.
    """

    def __init__(
        self,
        job: Job,
        objects: TrainingObjects,
        exchange: CommitExchange,
        variables: ScriptVariables,
    ) -> None:
        self.group_position = BEFORE_THE_LOOP
        self.replay_log = ReplayLog([Hyperparameters(objects.optimizers), *objects.others])
        self._job = job
        self._objects = objects
        self._exchange = exchange
        self._variables = variables
        self._data_epoch = BEFORE_THE_LOOP.data_epoch
        self._stage = StateMachine(_STAGE_TRANSITIONS, BEFORE_THE_LOOP.stage)
        self._runs_in_stage = 0
        # Whether the state has the effect of all the code before group_position. Otherwise the state is from
        # the top of that epoch, or there is none yet.
        self._is_exact = False
        self._catch_up: CatchUp | None = None
        # On a resumed member that has yet to take its random states: the point that they are from.
        self._checkpoint_rngs_at: LoopPosition | None = None
        self._set_rngs_on_arrival: Callable[[], None] | None = None

    @property
    def script_position(self) -> LoopPosition:
        """Where this member's script is. It stays at a pass's start, since the group counts the batches."""
        return LoopPosition(self._data_epoch, self._stage.state, self._runs_in_stage)

    @property
    def is_newcomer_catching_up(self) -> bool:
        return self._catch_up is not None and self._catch_up.is_newcomer

    @property
    def is_catching_up(self) -> bool:
        """Whether the script has yet to come to the point that its state is from."""
        return self._catch_up is not None

    # The script moves.

    def first_epoch(self) -> int:
        """Gives the epoch at which Batches.epochs starts."""
        start = self.group_position
        if (
            self._catch_up is not None and self._catch_up.follows_log
        ):  # which replays the code since the last commit
            start = min(start, self.replay_log.after_last_commit)
        return max(start.data_epoch, 0)

    def enter_epoch(self, data_epoch: int) -> None:
        self._enter(Stage.BEFORE_PASS)
        self._data_epoch = data_epoch
        self.group_position = max(self.group_position, self.script_position)
        self.return_to_script()

    def enter_pass(self) -> None:
        self._enter(Stage.IN_PASS)

    def leave_pass(self, data_epoch: int) -> None:
        """Does nothing if the script has gone on to another epoch before it dropped this pass's iterator."""
        if self.script_position.is_in_pass_of(data_epoch):
            self._enter(Stage.AFTER_PASS)
            self.return_to_script()

    def count_run(self) -> None:
        assert self._stage.state is not Stage.IN_PASS
        self._runs_in_stage += 1

    def return_to_script(self, run_result: SavedState | None = None) -> Any:
        """Call it whenever the script's code between the passes is about to go on.

        A member that is up to date records what the script will find there, with the result of the run that
        has just committed. One that catches up by that log is given the record instead.

        Returns:
            On such a member, the result of the run that it has skipped, if that is known. Otherwise None.
        """
        position = self.script_position
        if self._checkpoint_rngs_at is not None and position >= self._checkpoint_rngs_at:
            self._take_checkpoints_rngs(code_is_replayed=self._is_exact)
        catch_up = self._catch_up
        if catch_up is None or not catch_up.follows_log:
            self.replay_log.record(position, run_result)
            return None
        if catch_up.needs_rng_states and position >= self.replay_log.after_last_commit:
            catch_up.needs_rng_states = False
            self._exchange.take_over_rngs(code_is_replayed=True)
        # A resumed job has no members to hold it to their way, so it always needs the values that steered
        # them.
        if self._is_replaying() or not catch_up.is_newcomer:
            self.replay_log.restore_objects(position)
        return self.replay_log.run_result_at(position, self._job.device)

    # The group moves.

    def approach_round(self, position: LoopPosition) -> None:
        """The script has run all the code before the round at this position, and is about to open it."""
        assert position >= self.group_position
        self.group_position = position
        self._is_exact = True

    def record_commit(self, position: LoopPosition) -> None:
        """The round at this position has committed."""
        self.group_position = position.next_round()
        self.replay_log.after_last_commit = self.group_position

    # Catching up.

    def position_to_save(self) -> tuple[LoopPosition, bool]:
        """Gives the position for a checkpoint or a newcomer, and whether the state is exactly of that point.

        A checkpoint from the script's code between the passes may come before or after a scheduler's step
        there, and nothing tells which. It resumes at the top of an epoch, as a plain script's would.
        """
        script = self.script_position
        if script.stage is Stage.IN_PASS:
            return self.group_position, self._is_exact

        is_in_round = self._job.is_syncing or self._job.group.open_view is not None
        is_between_rounds = not is_in_round and self.group_position <= script
        if not is_between_rounds and not self._is_replaying():
            return self.group_position, self._is_exact

        data_epoch = script.data_epoch
        if script.stage is Stage.AFTER_PASS:
            data_epoch += 1
        return LoopPosition(data_epoch, Stage.BEFORE_PASS, 0), False

    def load_position(self, position: LoopPosition, *, is_exact: bool, rngs: dict[str, Any] | None) -> None:
        """`rngs` are a checkpoint's. A newcomer gets the random states with the CommitExchange's state."""
        self._checkpoint_rngs_at = None
        self._set_rngs_on_arrival = None
        if rngs is not None:
            self._checkpoint_rngs_at = self._exchange.load_rngs_of_checkpoint(rngs)
        self.group_position = position
        self._is_exact = is_exact
        self._catch_up = None
        if is_exact:
            self._catch_up = CatchUp(position, is_newcomer=self._job.is_syncing)

    def follow_log(self, own_rngs: Callable[[], None] | None) -> None:
        """Call it after loading a checkpoint with its replay log. `own_rngs` sets the exact states."""
        if self._catch_up is not None:
            self._catch_up.follows_log = True
            self._set_rngs_on_arrival = own_rngs

    def describe_missed_checkpoint(self) -> str | None:
        """For a script that leaves its loop: says so if it never came to its checkpoint's position."""
        catch_up = self._catch_up
        if catch_up is None or catch_up.is_newcomer or not catch_up.follows_log:
            return None
        return catch_up.describe_miss()

    def start_catching_up(self, objects: Sequence[Stateful]) -> None:
        """Saves these objects until the arrival, if a state has been loaded that is ahead of the script."""
        if self._catch_up is not None:
            self._catch_up.set_out(objects, self._objects.optimizers)

    def tensors_saved_for_arrival(self) -> list[torch.Tensor]:
        if self._catch_up is None:
            return []
        return self._catch_up.saved_tensors()

    def end_catching_up(self, position: LoopPosition) -> None:
        """The script has come to a round that it does not skip."""
        catch_up = self._catch_up
        if catch_up is None:
            return
        self._catch_up = None
        catch_up.arrive(position)
        if catch_up.needs_rng_states:
            self._exchange.take_over_rngs(code_is_replayed=False)
        if self._checkpoint_rngs_at is not None:
            self._take_checkpoints_rngs(code_is_replayed=False)
        if self._set_rngs_on_arrival is not None:
            self._set_rngs_on_arrival()
            self._set_rngs_on_arrival = None
        self._variables.report_lost_numbers()

    def _take_checkpoints_rngs(self, *, code_is_replayed: bool) -> None:
        self._checkpoint_rngs_at = None
        self._exchange.take_over_rngs(code_is_replayed=code_is_replayed)

    def _enter(self, stage: Stage) -> None:
        self._stage.move_to(stage)
        self._runs_in_stage = 0

    def _is_replaying(self) -> bool:
        """Whether this newcomer is between the passes, with the parameters that the others had there.

        That is not so at the top of an epoch in which a batch has committed since.
        """
        if not self.is_newcomer_catching_up or self._job.is_syncing:
            return False
        if self._stage.state is Stage.AFTER_PASS:
            return True
        first_batch = LoopPosition(self._data_epoch, Stage.IN_PASS, 0)
        return self.replay_log.after_last_commit <= first_batch
