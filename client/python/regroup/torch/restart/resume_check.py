"""Finds state that a script has and did not give to Steps.

A copy is safe only once the step after it has committed, so it can record what that step did. A resumed job
runs that step again. If it then does something else, it depends on something that the copy lacks.
"""

import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from regroup.torch.packing import dump_data, load_data

_logger = logging.getLogger(__name__)

GIVEN_LOADER_PREFIX = "the given DataLoader"

_NUMBERS_REPORTED_MAX = 16
# Kernels that are not deterministic move a gradient by far less than this share of it, and other data by
# more.
_GRADIENT_TOLERANCE = 0.1


class Facts(NamedTuple):
    """What one step did. Each value stands under the name that an error would give it.

    The names of the fields are stored in checkpoints.
    """

    settings: dict[str, str]  # of the optimizers
    schedulers: dict[str, int]  # the steps of those that were not given
    optimizers: dict[str, int]  # for how many parameters each had state
    tensors: dict[str, list[int]]  # checksums of the models that were not given, at the top of the step
    samples: dict[str, list[int]]  # a hash of the latest batch of each pass over a DataLoader
    gradients: list[float]  # a sample of those that the first optimizer used
    positions: dict[str, int]  # the integers inside the script's own sources of data
    counters: dict[str, tuple[int, int]]  # the script's: its value, and that after the call's first step
    non_counters: list[str]  # the integers that have been seen to fall, in this call or before
    numbers: dict[str, str]  # the script's other numbers that last from step to step

    def dump(self) -> bytes:
        return dump_data(tuple(self))

    @staticmethod
    def load(pickled: bytes) -> "Facts":
        return Facts(*load_data(pickled))


def find_forgotten_state(before: Facts, now: Facts, *, is_resized: bool) -> str | None:
    """Compares a step with its first run. At another size, settings and samples may differ with reason."""
    findings = []
    for name, first, second in _differences(before.optimizers, now.optimizers):
        if second < first:
            findings.append(
                f"{name} had state for {first} parameters, and now has it for {second}: give it to Steps"
            )
    if not is_resized:
        for name, first, second in _differences(before.settings, now.settings):
            findings.append(
                f"{name} was {first}, and now is {second}: give Steps the scheduler, and keep a counter "
                "that sets it in a regroup.torch.State"
            )
    for name, first, second in _differences(before.schedulers, now.schedulers):
        findings.append(
            f"{name}, which sets the learning rate (lr), had taken {first} steps, and now has taken "
            f"{second}: give it to Steps"
        )
    for name, (first, after_one_step), (second, _) in _differences(before.counters, now.counters):
        if second < first and (not is_resized or second <= after_one_step):
            findings.append(
                f"the counter {name} was {first}, and now is {second}: keep it in a regroup.torch.State"
            )
    if not is_resized:
        for name, _, _ in _differences(before.tensors, now.tensors):
            findings.append(
                f"the tensors of {name} have other values: give it to Steps, or to a regroup.torch.State"
            )
        for name, first, second in _differences(before.samples, now.samples):
            if set(first) <= set(second):  # a repeated step has recorded more passes
                continue
            advice = "give it to Steps"
            if name.startswith(GIVEN_LOADER_PREFIX):
                advice = "keep the epoch, and whatever else sets its order, in a regroup.torch.State"
            findings.append(f"{name} gives other samples: {advice}")
    if not is_resized and _gradients_differ(before, now):
        for name, first, second in _differences(before.positions, now.positions):
            findings.append(
                f"its gradients differ, and {name} was {first} and now is {second}: keep that position in a "
                "regroup.torch.State, or give Steps an object whose state_dict has it"
            )
    return findings[0] if findings else None


def warn_of_differences(before: Facts, now: Facts, *, is_resized: bool) -> None:
    """These do not stop the job, since a right script can have them too."""
    if not is_resized and _gradients_differ(before, now):
        _logger.warning(
            "the repeated step has other gradients than at first. That is right if a DataLoader's workers "
            "draw random numbers. Otherwise the script has state that Steps was not given"
        )
    differences = _differences(before.numbers, now.numbers)
    if is_resized:  # where the numbers may follow the size, and no gradient tells of a lost position
        differences = _differences(before.positions, now.positions)
    lost = [f"{name} is {second} and not {first}" for name, first, second in differences]
    if lost:
        _logger.warning(
            "the script's plain variables have started again: %s. Keep any that training or a save "
            "depends on in a regroup.torch.State",
            "; ".join(lost[:_NUMBERS_REPORTED_MAX]),
        )


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name, value in before.items():
        if name in now and now[name] != value:
            yield name, value, now[name]


def _gradients_differ(before: Facts, now: Facts) -> bool:
    if len(before.gradients) != len(now.gradients):  # as when a GradScaler has skipped one of the two
        return False
    return math.dist(before.gradients, now.gradients) > _GRADIENT_TOLERANCE * math.hypot(*before.gradients)
