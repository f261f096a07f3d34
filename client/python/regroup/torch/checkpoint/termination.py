"""Holds SIGTERM back until a checkpoint is written, and then lets it do what it would have done."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1


class Termination:
    """The loop looks at `is_requested`, and calls `save_and_pass_on` where that suits it.

    If the loop has not done so after `patience` seconds, the signal's handler does, as soon as `can_save`
    allows. A handler runs on the main thread, also while that waits for the group.

    Attributes:
        is_requested: Whether a signal is being held back.
        has_raised: Whether the script's own handler has raised, as by `sys.exit`, and so wants the job to
            end.
    """

    _number = signal.SIGTERM
    _seconds_held_max = math.inf  # whoever has sent it has a deadline of their own

    def __init__(self, save: Callable[[], None], can_save: Callable[[], bool], *, patience: float) -> None:
        self.is_requested = False
        self.has_raised = False
        self._save = save
        self._can_save = can_save
        self._patience = patience
        self._pid = os.getpid()
        self._previous: Any = signal.SIG_DFL
        self._previous_for_children: Any = None
        self._requested_at = 0.0
        self._is_saving = False
        self._is_passing_on = False
        self._reminder: threading.Thread | None = None
        self._stop_reminding = threading.Event()

    @property
    def seconds_held(self) -> float:
        return time.monotonic() - self._requested_at

    @property
    def will_end_process(self) -> bool:
        return not callable(self._previous)

    def install(self) -> None:
        """Call it again wherever the script may have installed a handler of its own."""
        present = signal.getsignal(self._number)
        if present in (self._handle, signal.SIG_IGN):
            return
        if present is None or threading.current_thread() is not threading.main_thread():
            _logger.warning("SIGTERM writes no checkpoint, since C code handles it or this is no main thread")
            return
        self._previous = present
        signal.signal(self._number, self._handle)

    def uninstall(self) -> None:
        try:
            if self.is_requested:
                self.save_and_pass_on()
        finally:
            is_on_main_thread = threading.current_thread() is threading.main_thread()
            if is_on_main_thread and signal.getsignal(self._number) == self._handle:
                signal.signal(self._number, self._previous)

    def save_and_pass_on(self, save: Callable[[], None] | None = None) -> None:
        """Returns only if the script has a handler of its own that does. `save` replaces the usual one."""
        self._is_saving = True
        try:
            self._stop_reminding.set()
            if self._reminder is not None:
                self._reminder.join()  # its last signal is then handled here, and not taken for a new one
            (save or self._save)()
        except Exception:
            _logger.exception("no checkpoint was written for %s", self._number.name)
        finally:
            self.is_requested = False
            self._is_saving = False
            if self._previous_for_children is not None and not self.will_end_process:
                signal.signal(signal.SIGCHLD, self._previous_for_children)
                self._previous_for_children = None
        self._pass_on(None)

    def _handle(self, _number: int, frame: FrameType | None) -> None:
        if self._is_passing_on:  # the script's handler has called the one that it replaced
            _die(self._number)
        if os.getpid() != self._pid:  # in a forked child
            self._pass_on(frame)
            return
        if self._is_saving:
            return
        if not self.is_requested:
            self.is_requested = True
            self._requested_at = time.monotonic()
            # Slurm ends a DataLoader's workers too, for which PyTorch's handler raises wherever the script
            # is.
            if callable(signal.getsignal(signal.SIGCHLD)):
                self._previous_for_children = signal.signal(signal.SIGCHLD, lambda *_: None)
            self._stop_reminding = threading.Event()
            reminder = threading.Thread(target=self._remind, name="regroup SIGTERM", daemon=True)
            reminder.start()
            self._reminder = reminder
        elif self.seconds_held >= self._patience and self._can_save():
            self.save_and_pass_on()
        elif self.seconds_held >= self._seconds_held_max:
            self.save_and_pass_on(
                lambda: _logger.warning("no checkpoint is written at this point of the script")
            )

    def _remind(self) -> None:
        """Sends the signal again, since nothing else makes the main thread leave what it is doing."""
        main_thread = threading.main_thread().ident
        assert main_thread is not None
        pause = self._patience + _RETRY_SECONDS
        while not self._stop_reminding.wait(pause):
            signal.pthread_kill(main_thread, self._number)
            pause = _RETRY_SECONDS

    def _pass_on(self, frame: FrameType | None) -> None:
        if self.will_end_process:
            _die(self._number)
        self._is_passing_on = True
        try:
            self._previous(self._number, frame)
        except BaseException:
            self.has_raised = True
            raise
        finally:
            self._is_passing_on = False


class Interruption(Termination):
    """The same for Ctrl-C, whose exception could otherwise come in the middle of an optimizer's step."""

    _number = signal.SIGINT
    _seconds_held_max = 10

    @property
    def will_end_process(self) -> bool:
        return True

    def install(self) -> None:
        is_on_main_thread = threading.current_thread() is threading.main_thread()
        if is_on_main_thread and signal.getsignal(self._number) is signal.default_int_handler:
            super().install()

    def save_and_pass_on(self, save: Callable[[], None] | None = None) -> None:
        try:
            super().save_and_pass_on(save)
        finally:
            if self._previous_for_children is not None:
                signal.signal(signal.SIGCHLD, self._previous_for_children)
                self._previous_for_children = None

    def _pass_on(self, frame: FrameType | None) -> None:
        raise KeyboardInterrupt


def _die(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is spared the default
