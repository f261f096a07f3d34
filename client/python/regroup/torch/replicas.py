"""Makes the members' models equal: their parameters at the start, and their buffers at each commit.

PyTorch's DistributedDataParallel broadcasts straight into the model. Here each broadcast goes to scratch
memory and is applied only after its round has committed, since an interrupted one leaves garbage.
"""

from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import torch
import torch.distributed as dist

from regroup.errors import Error, Interrupted, Invalid
from regroup.torch.hashing import checksums, stable_hash
from regroup.torch.job import Job
from regroup.torch.state_machine import StateMachine
from regroup.torch.training_objects import TrainingObjects
from regroup.torch.values import tensors_in_values


class _Startup(Enum):
    """How far the founders are in the two rounds that come before the first batch."""

    UNCOMPARED = auto()
    COMPARED = auto()  # their models have the same shapes, so they can exchange values
    DONE = auto()  # all have rank 0's values


_STARTUP_TRANSITIONS = {
    # The comparison commits, or a newcomer receives the state of a group that has started.
    _Startup.UNCOMPARED: {_Startup.COMPARED, _Startup.DONE},
    # The broadcast commits or a holder's state comes, or a newcomer joins and must be compared too.
    _Startup.COMPARED: {_Startup.DONE, _Startup.UNCOMPARED},
    # The state is loaded again, as when a newcomer has caught up.
    _Startup.DONE: {_Startup.DONE},
}


class _StartupHashes(NamedTuple):
    """What the founders compare. Only the last may differ."""

    shapes: int
    object_types: int
    loop_state: int
    script_rngs: int
    values_outside_ddp: int


class StagedBroadcast:
    """Broadcasts rank 0's values of some tensors into scratch memory, with one collective for each dtype."""

    def __init__(self, tensors: Iterable[torch.Tensor], device: torch.device) -> None:
        by_dtype: dict[torch.dtype, list[torch.Tensor]] = {}
        for tensor in tensors:
            by_dtype.setdefault(tensor.dtype, []).append(tensor.detach())
        self._staged: list[tuple[torch.Tensor, list[torch.Tensor]]] = []
        for targets in by_dtype.values():
            scratch = torch.cat([target.reshape(-1).to(device) for target in targets])
            self._staged.append((scratch, targets))
        for scratch, _ in self._staged:
            dist.broadcast(scratch.view(torch.uint8), 0)  # as bytes, which every backend can move

    def apply(self) -> None:
        """Copies the values to the tensors. Call it only after the commit."""
        for scratch, targets in self._staged:
            pieces = torch.split(scratch, [target.numel() for target in targets])
            for target, piece in zip(targets, pieces, strict=True):
                target.copy_(piece.view_as(target))


class AllGradients:
    """A script may be accumulating them, and no other state_dict holds them."""

    def __init__(self, objects: TrainingObjects) -> None:
        self._objects = objects

    def state_dict(self) -> list[torch.Tensor | None]:
        return [parameter.grad for parameter in self._objects.parameters().values()]

    def load_state_dict(self, state: list[torch.Tensor | None]) -> None:
        for parameter, gradient in zip(self._objects.parameters().values(), state, strict=True):
            if gradient is None:
                parameter.grad = None
            else:
                parameter.grad = torch.empty_like(parameter).copy_(gradient)


class Replicas:
    """Its state is the gradients."""

    def __init__(self, job: Job, objects: TrainingObjects) -> None:
        self._job = job
        self._objects = objects
        self._startup = StateMachine(_STARTUP_TRANSITIONS, _Startup.UNCOMPARED)
        self._parameters_to_broadcast: list[torch.Tensor] = []  # as the comparison has found

    @property
    def have_started(self) -> bool:
        return self._startup.state is _Startup.DONE

    @property
    def are_uncompared(self) -> bool:
        return self._startup.state is _Startup.UNCOMPARED

    def run_startup_round(self, loop_state: object, script_rngs: list[str]) -> None:
        """Uses up the open round for the next part of the startup. An interrupted one changes nothing.

        Args:
            loop_state: The position in the data, which must be the same on all founders.
            script_rngs: The names of the script's own random generators, of which the same holds.

        Raises:
            Invalid: The founders differ.
        """
        if self._startup.state is _Startup.UNCOMPARED:
            self._run_comparison(loop_state, script_rngs)
        else:
            self._run_broadcast()

    def restart_startup(self) -> None:
        """Has the comparison run again, since a newcomer has come that was not in it."""
        if self._startup.state is _Startup.COMPARED:
            self._startup.move_to(_Startup.UNCOMPARED)

    def broadcast_buffers(self) -> StagedBroadcast:
        return StagedBroadcast(self._objects.shared_buffers(), self._job.device)

    def state_dict(self) -> list[torch.Tensor | None]:
        return AllGradients(self._objects).state_dict()

    def load_state_dict(self, state: list[torch.Tensor | None]) -> None:
        self._startup.move_to(_Startup.DONE)  # only a group that has started sends its state
        AllGradients(self._objects).load_state_dict(state)

    def _copies_of_parameters(self) -> list[torch.Tensor]:
        """Gives the tensors of an EMA that is no module, which must start from rank 0's values too."""
        shapes = {parameter.shape for parameter in self._objects.parameters().values()}
        tensors = tensors_in_values(self._objects).values()
        return [tensor for tensor in tensors if tensor.is_floating_point() and tensor.shape in shapes]

    def _run_comparison(self, loop_state: object, script_rngs: list[str]) -> None:
        device = self._job.device
        parameters = [*self._objects.parameters().values(), *self._copies_of_parameters()]
        ids_in_ddp: set[int] = set()
        for model in self._objects.ddp_models:
            ids_in_ddp.update(id(parameter) for parameter in model.parameters())
        in_ddp = [parameter for parameter in parameters if id(parameter) in ids_in_ddp]
        outside_ddp = [parameter for parameter in parameters if id(parameter) not in ids_in_ddp]

        shapes = []
        for tensor in [*parameters, *self._objects.shared_buffers()]:
            shapes.append((tuple(tensor.shape), tensor.dtype, tensor.requires_grad))
        own_hashes = _StartupHashes(
            shapes=stable_hash(shapes),
            object_types=stable_hash([type(item).__qualname__ for item in self._objects.given]),
            loop_state=stable_hash(loop_state),
            script_rngs=stable_hash(script_rngs),
            values_outside_ddp=stable_hash(checksums(outside_ddp, device).tolist()),
        )
        own = torch.tensor(list(own_hashes), device=device)
        gathered = [torch.empty_like(own) for _ in range(self._job.size)]
        dist.all_gather(gathered, own)

        with suppress(Interrupted):
            self._job.group.commit(advance=False)
            by_rank = [_StartupHashes(*hashes.tolist()) for hashes in gathered]
            difference = _find_difference(by_rank)
            if difference is not None:
                with suppress(Error):
                    self._job.group.fail(difference)
                raise Invalid(difference)
            # An EMA that was copied from the model must follow it. A large frozen model is equal already, and
            # is worth leaving out.
            if len({hashes.values_outside_ddp for hashes in by_rank}) > 1:
                self._parameters_to_broadcast = parameters
            else:
                self._parameters_to_broadcast = in_ddp
            self._startup.move_to(_Startup.COMPARED)

    def _run_broadcast(self) -> None:
        assert self._startup.state is _Startup.COMPARED
        tensors = [*self._parameters_to_broadcast, *self._objects.shared_buffers()]
        broadcast = StagedBroadcast(tensors, self._job.device)
        with suppress(Interrupted):
            self._job.group.commit(advance=False)
            broadcast.apply()
            self._startup.move_to(_Startup.DONE)


def _find_difference(by_rank: list[_StartupHashes]) -> str | None:
    first = by_rank[0]
    for rank, hashes in enumerate(by_rank):
        if hashes.shapes != first.shapes:
            return f"ranks 0 and {rank} differ in their model"
        if hashes.object_types != first.object_types:
            return f"ranks 0 and {rank} differ in their objects of state"
        if hashes.loop_state != first.loop_state:
            return f"ranks 0 and {rank} differ in their data, batch size, seed or position"
        if hashes.script_rngs != first.script_rngs:
            return (
                f"ranks 0 and {rank} differ in the random generators that they have made before the loop: "
                "make each one on every member"
            )
    return None
