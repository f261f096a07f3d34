"""PyTorch's DistributedDataParallel, for a group whose members change."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.distributed as dist

from regroup.errors import Invalid
from regroup.torch.communicator import future_for
from regroup.torch.gloo_work import Scratch
from regroup.torch.job import Job, get_job

Future: TypeAlias = torch.futures.Future[torch.Tensor]
Hook: TypeAlias = Callable[[Any, dist.GradBucket], Future]


class DistributedDataParallel(torch.nn.parallel.DistributedDataParallel):
    """Takes the place of PyTorch's class. Give it to `Batches`, which weights each member's gradients.

    PyTorch's own collectives at the start are left out, since a newcomer has nobody to run them with. Rank
    0's parameters, also those of the other modules that `Batches` was given, are shared when the loop starts.

    It has no `static_graph` and no `join`, and takes only the arguments below.

    Args:
        module: The model.
        device_ids: As in PyTorch.
        output_device: As in PyTorch.
        dim: As in PyTorch.
        broadcast_buffers: Whether every member gets rank 0's buffers. That happens at each commit, and not
            in the forward pass.
        bucket_cap_mb: As in PyTorch.
        find_unused_parameters: As in PyTorch.
        gradient_as_bucket_view: As in PyTorch.

    Raises:
        Invalid: There is no process group of regroup's, or an embedding has sparse gradients.

    Attributes:
        shares_buffers: The argument `broadcast_buffers`. PyTorch's attribute of that name is always False.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        device_ids: Sequence[int | torch.device] | None = None,
        output_device: int | torch.device | None = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        *,
        bucket_cap_mb: int | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
    ) -> None:
        job = get_job()
        for name, submodule in module.named_modules():
            if isinstance(submodule, torch.nn.Embedding | torch.nn.EmbeddingBag) and submodule.sparse:
                raise Invalid(f"{name or 'the module'} has sparse gradients, which regroup does not reduce")
        super().__init__(
            module,
            device_ids,
            output_device,
            dim,
            init_sync=False,
            bucket_cap_mb=bucket_cap_mb,
            find_unused_parameters=find_unused_parameters,
            gradient_as_bucket_view=gradient_as_bucket_view,
        )
        # A forward pass must not read what an aborted broadcast wrote, so the commit shares the buffers.
        self.broadcast_buffers = False
        self.shares_buffers = broadcast_buffers
        self._reduction = _GradientReduction(self.process_group)
        super().register_comm_hook(self._reduction, _reduce_bucket)
        if not find_unused_parameters:  # with which PyTorch never sorts its buckets
            self._sort_buckets(job)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """Runs the module. Outside a batch, call it under `torch.no_grad()`.

        Args:
            *inputs: The module's arguments.
            **keywords: Its keyword arguments.

        Returns:
            The module's output.

        Raises:
            Invalid: Gradients are enabled, and no batch is open in a `Batches` that was given this model.
        """
        if torch.is_grad_enabled():
            if self._reduction.weight is None:
                raise Invalid(
                    "a forward pass with gradients must come between a batch and its commit, "
                    "from a Batches that was given this model; evaluate under torch.no_grad()"
                )
            if not self.require_backward_grad_sync:  # as under no_sync
                self._reduction.has_unreduced_gradients = True
        return super().forward(*inputs, **keywords)  # type: ignore[no-untyped-call]

    def register_comm_hook(self, state: object, hook: Hook) -> None:
        """Has a function reduce the gradients, as in PyTorch.

        Args:
            state: The hook's first argument. A newcomer does not get it, unless `Batches` is given an object
                with a `state_dict` for it.
            hook: Averages a bucket over the members as usual. The gradients are already weighted.
        """
        self._reduction.users_hook = lambda bucket: hook(state, bucket)

    def open_batch(self, weight: float) -> None:
        """Allows forward passes with gradients. `Batches` calls it as it gives a batch.

        Args:
            weight: This member's fraction of the global batch, by which its gradients are multiplied.
        """
        self._reduction.weight = weight
        self._reduction.has_run = False

    @property
    def has_reduced(self) -> bool:
        """Whether the latest batch had a backward pass that reduced the gradients."""
        return self._reduction.has_run

    def close_batch(self) -> None:
        """Checks that a commit would leave all members with the same gradients. `Batches` calls it.

        Raises:
            Invalid: The batch's last backward pass was under `no_sync`.
            RuntimeError: The backward pass left some parameters out, without `find_unused_parameters`.
        """
        if self._reduction.has_unreduced_gradients:
            raise Invalid(
                "the gradients of a pass under no_sync would be lost with their member: "
                "end each batch with a backward pass outside no_sync"
            )
        self.reducer._check_reducer_finalized()
        self._reduction.weight = None

    def _sort_buckets(self, job: Job) -> None:
        """Has the reducer sort its buckets at once, with no communication.

        PyTorch sorts them once, by a collective after the first backward pass, which a newcomer would run
        alone. One made-up backward pass gives every member the same order: the last parameter first.
        """
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        gradients = [parameter.grad for parameter in parameters]
        self._reduction.weight = 1
        with job.skipping_collectives(), torch.enable_grad():
            for parameter in parameters:
                parameter.grad = None
            self.reducer.prepare_for_forward()
            self.reducer.prepare_for_backward([])
            outputs = [parameter.view_as(parameter) for parameter in parameters]
            torch.autograd.backward(outputs, [torch.zeros_like(output) for output in outputs])
            self.reducer._rebuild_buckets()
        self._reduction.weight = None
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient


class _StartedBucket(NamedTuple):
    work: dist.Work
    gradients: torch.Tensor
    future: Future  # for which the reducer waits


class _GradientReduction:
    """The state of the communication hook. If that were the module, its reducer would keep it for ever."""

    def __init__(self, process_group: dist.ProcessGroup) -> None:
        self.process_group = process_group
        self.weight: float | None = None  # None while no batch is open
        self.has_unreduced_gradients = False
        self.has_run = False  # in the latest batch
        self.users_hook: Callable[[dist.GradBucket], Future] | None = None
        self.started: list[_StartedBucket] = []
        self._scratch: dict[int, torch.Tensor] = {}  # by the bucket's index
        self._scratch_epoch = 0

    def weigh(self, bucket: dist.GradBucket) -> list[torch.Tensor]:
        """On the host the product goes into memory that Gloo can have, in place of its own copy.

        Gloo may go on writing after a failure. That always ends the view, so each view has new memory.
        """
        assert self.weight is not None
        gradients = bucket.buffer()
        view = get_job().group.open_view
        if not gradients.is_cpu or view is None:
            return [gradients.mul_(self.weight)]
        if self._scratch_epoch != view.epoch:
            self._scratch_epoch = view.epoch
            self._scratch = {}
        scratch = self._scratch.get(bucket.index())
        if scratch is None or (scratch.shape, scratch.dtype) != (gradients.shape, gradients.dtype):
            scratch = self._scratch[bucket.index()] = torch.empty_like(gradients)
        return Scratch([torch.mul(gradients.detach(), self.weight, out=scratch)])


# PyTorch checks a hook's parameter names and annotations.
def _reduce_bucket(
    reduction: _GradientReduction, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Sums the members' gradients, each multiplied by its member's weight."""
    gradients = bucket.buffer()
    assert reduction.weight is not None
    reduction.has_unreduced_gradients = False
    reduction.has_run = True
    if reduction.users_hook is not None:
        gradients.mul_(
            reduction.weight * reduction.process_group.size()
        )  # since that hook divides by the size
        return reduction.users_hook(bucket)

    future = future_for([gradients])
    weighted = reduction.weigh(bucket)
    work = reduction.process_group.allreduce(weighted, dist.AllreduceOptions())
    reduction.started.append(_StartedBucket(work, weighted[0], future))
    if bucket.is_last():
        # The waiting is done here, since the reducer's own wait for the futures could not be interrupted.
        all_started = reduction.started
        reduction.started = []
        for started in all_started:
            started.work.wait()
            started.future.set_result(started.gradients)
    return future
