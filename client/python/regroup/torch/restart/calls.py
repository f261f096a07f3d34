"""One call of the function under `main`, and the rounds that it takes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

import torch
import torch.distributed as dist

from regroup.errors import Error, Interrupted, Invalid
from regroup.torch.host_buffer import send_to
from regroup.torch.job import Job
from regroup.torch.restart.checkpoints import Checkpoints
from regroup.torch.restart.keeper import Keeper
from regroup.view import View


class Restart(BaseException):
    """Ends the function after a failure. As with KeyboardInterrupt, `except Exception` lets it pass."""


class Call:
    """A round is open from its start to its end, and all of its rounds are in one view.

    Attributes:
        generators_at_entry: Their states as the function was called.
        at_end: What to undo once the function has ended, and its last round too.
        before_last_vote: Set by the call's Steps.
        checkpoints: Made by the first Steps that needs them, and handed from call to call.
    """

    _current: "Call | None" = None

    def __init__(
        self,
        job: Job,
        keeper: Keeper,
        view: View,
        generators_at_entry: dict[str, bytes],
        checkpoints: Checkpoints | None,
    ) -> None:
        self.job = job
        self.keeper = keeper
        self.generators_at_entry = generators_at_entry
        self.checkpoints = checkpoints
        self.at_end = ExitStack()
        self.before_last_vote: Callable[[], None] | None = None
        self.has_stopped_job = False
        self.is_last = False  # known at its end
        self._epoch = view.epoch
        Call._current = self

    @staticmethod
    def current() -> "Call":
        if Call._current is None:
            raise Invalid("Steps works only inside a function that is decorated with regroup.torch.main")
        return Call._current

    @property
    def is_over(self) -> bool:
        """Whether a failure or a planned change has ended it. Raises Final if this member is out."""
        view = self.job.group.open_view
        if view is None or view.epoch != self._epoch:
            return True
        try:
            view.check()
        except Interrupted:
            return True
        return False

    @property
    def is_terminated(self) -> bool:
        """Whether the script's handler of SIGTERM has raised, which it may do while no round is open."""
        return self.checkpoints is not None and self.checkpoints.termination.has_raised

    @property
    def view(self) -> View:
        """That of the open round."""
        if self.is_over:
            raise Restart
        assert self.job.group.open_view is not None
        return self.job.group.open_view

    def stop_job(self, reason: str) -> NoReturn:
        """All members call it together. They vote first, so that each has heard before any of them goes."""
        self.job.group.commit(advance=False)
        self.fail_job(reason)

    def fail_job(self, reason: str) -> NoReturn:
        """For a cause that a replacement or a restart would only meet again. One member's call is enough."""
        self.has_stopped_job = True
        with suppress(Error):
            self.job.group.fail(reason)
        raise Invalid(reason) from None

    def add_up(self, numbers: Sequence[int]) -> list[int]:
        """Gives the sums over all members."""
        tensor = torch.tensor(numbers, dtype=torch.int64, device="cpu")
        tensor = send_to(self.job.device, tensor)
        dist.all_reduce(tensor)
        sums = tensor.tolist()
        if self.is_over:  # and so they may be garbage
            raise Restart
        return sums

    def end(self, *, is_last: bool) -> None:
        self.is_last = is_last
        Call._current = None
        self.before_last_vote = None
        self.at_end.close()
