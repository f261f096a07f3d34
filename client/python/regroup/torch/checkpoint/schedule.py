"""When a checkpoint is due."""

import time

from regroup.torch.checkpoint.folder import Folder
from regroup.torch.checkpoint.settings import Settings

_SECONDS_BY_DEFAULT = 600


class Schedule:
    """All members find alike that a checkpoint is owed: by the step, or by a wish that a commit has spread.

    Attributes:
        is_owed: Whether the next copy of the state is to be written.
        first_step: Its state is on the disk already, or is the script's own start.
    """

    def __init__(self, settings: Settings) -> None:
        self.is_owed = False
        self._settings = settings
        self.first_step = 0
        self._latest_time = time.monotonic()
        self._lacks_one = False

    def begin_step(self, step: int) -> None:
        every = self._settings.every
        if every is not None and step % every == 0 and step > self.first_step:
            self.is_owed = True

    def after_change_of_members(self, step: int, *, is_rank_0: bool) -> None:
        """A newcomer knows of no wish, and a member may have taken its part of a checkpoint with it."""
        self.is_owed = False
        if not is_rank_0:
            return
        every = self._settings.every
        folder = Folder(self._settings.folder)
        if every is None:
            self._lacks_one = folder.has_unfinished()
        else:
            latest_due = (step - 1) // every * every
            self._lacks_one = latest_due > max([self.first_step, *folder.steps()])

    def miss(self) -> None:
        """The copy that was to be written is of no use."""
        self.is_owed = False
        self._lacks_one = True

    def has_wish(self) -> bool:
        """Whether this member wants a checkpoint for a reason that the others cannot know."""
        is_time = self._settings.every is None and time.monotonic() - self._latest_time >= _SECONDS_BY_DEFAULT
        return is_time or self._lacks_one

    def mark_written(self) -> None:
        self.is_owed = False
        self._lacks_one = False
        self._latest_time = time.monotonic()
