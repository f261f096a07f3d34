"""Takes the place of Lightning's handling of SIGTERM.

Lightning's handler starts a collective on whichever rank gets the signal, which no other rank expects. And it
ends the process with code 0, as if the job were done.
"""

import signal
import threading
import time
from typing import Any

import torch
import torch.distributed as dist

from regroup.errors import Final
from regroup.lightning import internals
from regroup.torch.frameworks.call import FrameworkCall
from regroup.torch.restart.calls import Restart

# For the other ranks to get the signal too.
_ALONE_AFTER_SECONDS = 3


class Termination:
    """Ranks that all get it stop at the same batch, where an `on_exception` hook can save a checkpoint."""

    def __init__(self, call: FrameworkCall, trainer: Any, *, has_checkpoints: bool) -> None:
        """With regroup's own checkpoints, `Steps` has a handler already."""
        self._call = call
        self._device = trainer.strategy.root_device
        self._signalled_at: float | None = None
        self._previous: Any = None
        self._is_off = has_checkpoints or threading.current_thread() is not threading.main_thread()
        connector = internals.signal_connector(trainer)
        call.override(connector, "register_signal_handlers", lambda _: None)
        call.override(trainer.fit_loop.epoch_loop, internals.SHARE_SIGTERM, lambda _: None)

    def __enter__(self) -> None:
        if not self._is_off:
            self._previous = signal.signal(signal.SIGTERM, self._note_signal)

    def __exit__(self, kind: Any, *_: object) -> None:
        if self._is_off:
            return
        signal.signal(signal.SIGTERM, self._previous)
        if self._signalled_at is not None and kind is not SystemExit:
            signal.raise_signal(signal.SIGTERM)

    def stop_if_asked(self) -> None:
        """All ranks call it before each batch."""
        if self._is_off:
            return
        signalled_at = self._signalled_at
        count = torch.tensor([int(signalled_at is not None)], device=self._device)
        if signalled_at is None:
            dist.all_reduce(count)
        elif self._is_time_to_stop(count, signalled_at):
            raise SystemExit(128 + signal.SIGTERM)

    def _is_time_to_stop(self, count: torch.Tensor, signalled_at: float) -> bool:
        """While a slow rank sums, the first that stops ends the view, and the next may end the group."""
        try:
            return self._have_all_been_asked(count) or time.monotonic() - signalled_at > _ALONE_AFTER_SECONDS
        except Final:
            return True

    def _have_all_been_asked(self, count: torch.Tensor) -> bool:
        call = self._call.call
        try:
            dist.all_reduce(count)
            has_reached_all = int(count) == dist.get_world_size()
        except (Restart, Exception):
            if not call.is_over:
                raise
            return True
        return has_reached_all or call.is_over

    def _note_signal(self, *_: object) -> None:
        if self._signalled_at is None:
            self._signalled_at = time.monotonic()
