"""When a copy of the state is due."""

import math

# Copying a few hundred tensors off a GPU costs the host 10 to 20 ms, which is about 1% of this. And a
# recovery on NCCL takes about this long anyway, so repeating as much at most doubles the cost of a failure.
SECONDS_BY_DEFAULT_ON_A_GPU = 1.0


class CopySchedule:
    """All members find alike that a copy is due: by the step, or by a wish that a commit has spread.

    Each `now` is a reading of one monotonic clock, in seconds.
    """

    def __init__(self, every: int | None) -> None:
        """With None, the copies come by time on a GPU, and in every step elsewhere."""
        self._every = every
        self._is_owed = True
        self._has_wish = False
        self._copies_in_a_row = 0  # up to the open step
        self._safe_step: int | None = None  # of a copy that needs no repeating
        self._seconds = 0.0  # from one copy to the next, if they come by time
        self._copy_started = -math.inf
        self._step_started = -math.inf
        self._previous_step_seconds = math.inf

    def note_gpu(self) -> None:
        """Call it once the state has shown to be on one."""
        self._seconds = SECONDS_BY_DEFAULT_ON_A_GPU

    def mark_safe(self, step: int) -> None:
        """The members hold a copy of this step already."""
        self._is_owed = False
        self._safe_step = step

    def request(self) -> None:
        """Has the next step make a copy. All members must call it."""
        self._is_owed = True

    def wish(self) -> None:
        """Has the step after the open one make a copy. One member's call is enough."""
        self._has_wish = True

    def has_wish(self, now: float) -> bool:
        """Call it as the script ends a step.

        The host is then ahead of its GPU, so the step is taken to last at least as long as the one before.
        """
        if self._has_wish or self._every is not None:
            return self._has_wish
        step_ends = max(now, self._step_started + self._previous_step_seconds)
        return step_ends - self._copy_started >= self._seconds

    def expects_copy(self, step: int) -> bool:
        """Whether the step after the open one is likely to make a copy.

        It goes by no wish of this member's, since all must answer alike: a `state_dict` may make a
        collective.
        """
        if self._every is None:
            return self._copies_in_a_row >= 2
        return self._is_in_turn(step)

    def begin_step(self, step: int, now: float) -> bool:
        """Gives whether a copy is due. It then stays so until one has been made."""
        self._previous_step_seconds = now - self._step_started
        self._step_started = now
        is_due = step != self._safe_step and (self._is_owed or self._is_in_turn(step))
        self._copies_in_a_row = self._copies_in_a_row + 1 if is_due else 0
        if is_due:
            self._is_owed = True
            self._copy_started = now
        return is_due

    def end_step(self, *, has_copied: bool, is_wished: bool) -> None:
        """Call it once the step has committed. `is_wished` is whether any member had a wish in it."""
        if has_copied:
            self._is_owed = False
        self._is_owed |= is_wished
        self._has_wish = False

    def _is_in_turn(self, step: int) -> bool:
        return self._every is not None and step % self._every == 0
