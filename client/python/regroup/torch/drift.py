"""What must be equal on all members apart from their parameters, and the words for how they differ.

At each commit the members compare only a hash of these facts. If the hashes differ, they exchange the facts
themselves, so that the error can name the first one that differs.
"""

from typing import Any, TypeAlias

from torch.optim import Optimizer

from regroup.torch.hyperparameters import hyperparameters_of
from regroup.torch.position import CONTROL_FLOW_ADVICE, LoopPosition
from regroup.torch.training_objects import TrainingObjects

Facts: TypeAlias = dict[str, str]  # each value, under the name that an error would give it

PARAMETER_FACT_PREFIX = "the values of "
VALUE_FACT_PREFIX = "the value "
TENSOR_FACT_PREFIX = "the contents of "
_FROZEN_FACT_PREFIX = "requires_grad of "
_STEPS_FACT = "the number of optimizer steps"
_POSITION_FACT = "their point in the script"
_PLAIN_NAMES = {"lr": "the learning rate (lr)"}
_EQUAL_VALUES_ADVICE = (
    "a newcomer gets it from a survivor, so set it alike on every member, from numbers that have been reduced"
)


class OptimizerHistory:
    """The count of optimizer steps, and the settings that each optimizer's latest step used.

    A script may set the learning rate just before a step and back after it, which a commit would not see.

    Attributes:
        steps: The steps of all the optimizers since the job began.
        at_first_step: The settings that each optimizer's first step used.
        at_latest_step: Those of each one's latest.
    """

    def __init__(self, objects: TrainingObjects) -> None:
        self.steps = 0
        self._objects = objects
        self.at_first_step: Facts = {}
        self.at_latest_step: Facts = {}

    def record_step(self, optimizer: Optimizer) -> None:
        self.steps += 1
        self.at_latest_step.update(self._hyperparameter_facts(optimizer, "at its latest step"))
        self.at_first_step = self.at_latest_step | self.at_first_step

    def facts(self, position: LoopPosition) -> Facts:
        """Gives this member's facts for the round at this position, with causes before their effects."""
        facts = {_POSITION_FACT: str(position), _STEPS_FACT: str(self.steps)}
        facts.update(self.settings())
        for name, parameter in self._objects.parameters().items():
            if not parameter.requires_grad:
                facts[_FROZEN_FACT_PREFIX + name] = "False"
        return facts

    def settings(self) -> Facts:
        """Gives those that each optimizer's latest step used, and those that it has now."""
        facts = dict(self.at_latest_step)
        for optimizer in self._objects.optimizers:
            facts.update(self._hyperparameter_facts(optimizer, "now"))
        return facts

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "at_first_step": self.at_first_step,
            "at_latest_step": self.at_latest_step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.at_first_step = state["at_first_step"]
        self.at_latest_step = state["at_latest_step"]

    def _hyperparameter_facts(self, optimizer: Optimizer, when: str) -> Facts:
        title = type(optimizer).__name__
        if len(self._objects.optimizers) > 1:
            title += f" {self._objects.optimizers.index(optimizer)}"
        facts = {}
        for index, group in enumerate(optimizer.param_groups):
            for name, value in hyperparameters_of(group).items():
                if hasattr(value, "tolist"):  # a tensor's repr rounds, and names its device
                    value = value.tolist()
                plain_name = _PLAIN_NAMES.get(name, name)
                facts[f"{plain_name} of group {index} of the {title} {when}"] = repr(value)
        return facts


def describe_difference(facts_by_rank: list[Facts]) -> str:
    """Names the first fact in which a rank differs from rank 0, with its likely cause."""
    names: Facts = {}  # as an ordered set, since a fact may be missing on some ranks
    for facts in facts_by_rank:
        names.update(facts)
    for name in names:
        on_rank_0 = facts_by_rank[0].get(name)
        for rank, facts in enumerate(facts_by_rank):
            if facts.get(name) != on_rank_0:
                return f"ranks 0 and {rank} differ in {_with_cause(name, on_rank_0, facts.get(name))}"
    return "the members differ"


def _with_cause(name: str, first: str | None, other: str | None) -> str:
    if name.startswith(PARAMETER_FACT_PREFIX):
        return (
            f"{name}: something changes it on one member, or by gradients that are not reduced, as those of "
            "a layer that was frozen when DistributedDataParallel wrapped it"
        )
    if name.startswith(TENSOR_FACT_PREFIX):
        return f"{name}: {_EQUAL_VALUES_ADVICE}"
    if name.startswith(_FROZEN_FACT_PREFIX):
        return name
    if name == _POSITION_FACT:
        advice = CONTROL_FLOW_ADVICE
    elif name.startswith(VALUE_FACT_PREFIX):
        advice = _EQUAL_VALUES_ADVICE
    elif name == _STEPS_FACT:
        advice = "count with Batches.number, since enumerate also counts repeated batches"
    else:
        advice = "give Batches the scheduler, and keep a counter that sets it in a regroup.torch.State"
    return f"{name}, {first} and {other}: {advice}"
