"""Where each tensor lives in the job: on which mesh, and which ranks have the same values."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from regroup.errors import Invalid
from regroup.torch.host_buffer import aligned
from regroup.torch.records import Distribution, TensorRecord
from regroup.torch.restart import internals

# The process groups over whose ranks a tensor is equal. A tensor of one rank's own has none.
Replicas = tuple[dist.ProcessGroup, ...]


class Spread(NamedTuple):
    """A Distribution, in the meshes of the present call."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]

    @property
    def replicas(self) -> Replicas:
        groups = []
        for dimension, placement in enumerate(self.placements):
            if placement.is_replicate() and self.mesh.size(dimension) > 1:
                groups.append(self.mesh.get_group(dimension))
        return tuple(groups)


class Anchors:
    """The DTensors of the modules and optimizers. Each call of the function makes them in the same order."""

    def __init__(self, dtensors: Sequence[DTensor]) -> None:
        self._spreads = [Spread(dtensor.device_mesh, dtensor.placements) for dtensor in dtensors]
        self._by_spread: dict[Spread, int] = {}
        self._by_mesh: dict[DeviceMesh, int] = {}
        for index, spread in enumerate(self._spreads):
            self._by_spread.setdefault(spread, index)
            self._by_mesh.setdefault(spread.mesh, index)
        self._first_ranks: dict[DeviceMesh, int] = {}

    def first_rank_of(self, mesh: DeviceMesh) -> int:
        if mesh not in self._first_ranks:
            self._first_ranks[mesh] = int(mesh.mesh.min())
        return self._first_ranks[mesh]

    def gpu_mesh(self) -> DeviceMesh | None:
        return next((mesh for mesh in self._by_mesh if mesh.device_type == "cuda"), None)

    def describe(self, dtensor: DTensor, title: str) -> Distribution:
        """`title` names the object that has the DTensor, for an error."""
        spread = Spread(dtensor.device_mesh, dtensor.placements)
        placements = None
        anchor = self._by_spread.get(spread)
        if anchor is None:
            anchor = self._by_mesh.get(spread.mesh)
            placements = [_describe_placement(placement, title) for placement in spread.placements]
        if anchor is None:
            raise Invalid(f"{title} has a DTensor on a mesh that no given module or optimizer uses")
        offset = None
        if not any(placement.is_partial() for placement in spread.placements):
            _, offset = internals.local_shape_and_offset(dtensor.shape, *spread)
        return Distribution(anchor, placements, tuple(dtensor.shape), dtensor.stride(), offset)

    def find(self, distribution: Distribution) -> Spread:
        if distribution.anchor >= len(self._spreads):
            raise Invalid(
                "the copy of the state has DTensors, and the model that the function has built lacks them"
            )
        spread = self._spreads[distribution.anchor]
        if distribution.placements is None:
            return spread
        kinds = {"Shard": Shard, "Replicate": Replicate, "Partial": Partial}
        placements = tuple(kinds[kind](*arguments) for kind, arguments in distribution.placements)
        return Spread(spread.mesh, placements)


def _describe_placement(placement: Any, title: str) -> tuple[str, Any]:
    if type(placement) is Shard:
        return "Shard", (placement.dim,)
    if type(placement) is Partial:
        return "Partial", (placement.reduce_op,)
    if type(placement) is Replicate:
        return "Replicate", ()
    raise Invalid(f"{title} has a DTensor that is placed as {placement}, unlike any parameter")


class Share(NamedTuple):
    """The bytes of a tensor that one of its replicas keeps."""

    coordinates: tuple[int, ...]  # that replica's rank in each of the groups
    start: int
    stop: int


def coordinates_in(replicas: Replicas) -> tuple[int, ...]:
    return tuple(group.rank() for group in replicas)


def divide_among_replicas(records: Sequence[TensorRecord], replicas: Sequence[Replicas]) -> list[list[Share]]:
    """Gives the shares of each tensor, which together cover it once.

    The tensors that have the same replicas are laid end to end, and that row is cut into equal lengths. So
    each replica keeps as much as any other, and most tensors are kept by one.
    """
    rows: dict[Replicas, list[int]] = defaultdict(list)
    for index, groups in enumerate(replicas):
        rows[groups].append(index)

    shares: list[list[Share]] = [[] for _ in records]
    for groups, indices in rows.items():
        sizes = [group.size() for group in groups]
        row_bytes = sum(aligned(records[index].nbytes) for index in indices)
        length = aligned(-(-row_bytes // math.prod(sizes)))
        tensor_start = 0
        for index in indices:
            nbytes = records[index].nbytes
            start = 0
            while start < nbytes:
                replica = (tensor_start + start) // length
                stop = min(nbytes, (replica + 1) * length - tensor_start)
                shares[index].append(Share(_unravel(replica, sizes), start, stop))
                start = stop
            tensor_start += aligned(nbytes)
    return shares


def own_share(shares: Sequence[Share], replicas: Replicas) -> Share:
    """It is empty if this rank keeps nothing of the tensor."""
    own = coordinates_in(replicas)
    for share in shares:
        if share.coordinates == own:
            return share
    return Share(own, 0, 0)


def gather_shares(data: torch.Tensor, shares: Sequence[Share], replicas: Replicas) -> None:
    """Fills in the bytes that other replicas keep. All the replicas call it."""
    own = coordinates_in(replicas)
    for share in shares:
        # The share spreads along one group at a time, among the ranks that have it by then.
        for level, group in enumerate(replicas):
            if own[level + 1 :] == share.coordinates[level + 1 :]:
                dist.broadcast(
                    data[share.start : share.stop], group=group, group_src=share.coordinates[level]
                )


def _unravel(number: int, sizes: Sequence[int]) -> tuple[int, ...]:
    coordinates = []
    for size in sizes:
        number, coordinate = divmod(number, size)
        coordinates.append(coordinate)
    return tuple(coordinates)
