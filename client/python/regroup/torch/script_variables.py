"""The variables of the script's function, or module, that holds the training loop.

They show two kinds of state that a script seldom thinks of naming: random generators of its own,
which are taken over like the global ones, and plain numbers, whose loss can only be reported.
"""

import inspect
import logging
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any

_logger = logging.getLogger(__name__)

_NUMBERS_REPORTED_MAX = 16


class ScriptVariables:
    """Its state is the numbers that the loop has changed, which a newcomer compares with its own.

    They are not loaded. Only the script knows whether a number is the same on all members, as a best loss is,
    or this member's own, as a rank is. Nor does a difference stop the job, since most only feed a log.
    """

    def __init__(self) -> None:
        self._loop_code: CodeType | None = None
        self._numbers_at_start: dict[str, str] = {}
        self._holders_numbers: dict[str, str] = {}

    def note_caller(self) -> None:
        """Call it where the script asks for the loop, since that may run inside a wrapper such as tqdm."""
        self._loop_code = callers_code()

    def start(self) -> dict[str, Any]:
        """Call it as the loop begins. Gives the variables and their attributes, as in `dataset.rng`."""
        self._numbers_at_start = self._numbers()
        return with_attributes(self._variables())

    def report_lost_numbers(self) -> None:
        """Call it when a newcomer has caught up, and so should have all that its holder has."""
        own = self._numbers()
        lost = []
        for name, holders in self._holders_numbers.items():
            if own.get(name, holders) != holders:
                lost.append(f"{name} is {own[name]} and not {holders}")
        self._holders_numbers = {}
        if lost:
            _logger.warning(
                "this member did not get the script's plain variables: %s. Keep any that training or a "
                "save depends on in a regroup.torch.State",
                "; ".join(lost[:_NUMBERS_REPORTED_MAX]),
            )

    def state_dict(self) -> dict[str, str]:
        changed = {}
        for name, value in self._numbers().items():
            if self._numbers_at_start.get(name, value) != value:
                changed[name] = value
        return changed

    def load_state_dict(self, state: dict[str, str]) -> None:
        self._holders_numbers = state

    def _variables(self) -> dict[str, Any]:
        return variables_of_call(self._loop_code)

    def _numbers(self) -> dict[str, str]:
        """As text, so that a NaN equals itself."""
        variables = self._variables().items()
        return {name: str(value) for name, value in variables if issubclass(type(value), int | float)}


def callers_code() -> CodeType:
    """That of the function which has called into regroup."""
    return _script_frames()[0].f_code


def variables_of_call(code: CodeType | None) -> dict[str, Any]:
    """The frame is looked up each time, since keeping it would keep all its tensors alive.

    If that function has returned, it has handed the loop on. The nearest that is no iterator then holds it.
    """
    frames = _script_frames()
    holders = [frame for frame in frames if frame.f_code is code] or [
        frame for frame in frames if not _is_iterator(frame.f_code)
    ]
    return _variables_of(holders[0]) if holders else {}


def _is_iterator(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


def with_attributes(variables: dict[str, Any]) -> dict[str, Any]:
    """Adds the attributes of each value, under names such as `dataset.rng`."""
    attributes = {}
    for name, value in variables.items():
        if not issubclass(type(value), type | ModuleType) and hasattr(value, "__dict__"):
            attributes.update({f"{name}.{key}": item for key, item in vars(value).items()})
    return variables | attributes


def _variables_of(frame: FrameType) -> dict[str, Any]:
    return frame.f_globals | locals_of(frame)


def locals_of(frame: FrameType) -> dict[str, Any]:
    own = frame.f_locals
    variables = dict(own)
    # Before Python 3.13, a function's frame keeps this snapshot, and with it each tensor that the script
    # drops.
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        own.clear()
    return variables


def _script_frames() -> list[FrameType]:
    """Gives this thread's frames outside regroup, the innermost first."""
    frames = []
    frame = inspect.currentframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("regroup."):
            frames.append(frame)
        frame = frame.f_back
    return frames
