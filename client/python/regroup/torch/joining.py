"""The calls by which a script joins its group, makes it PyTorch's default, and names its state."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

import torch

import regroup
from regroup.errors import Invalid
from regroup.torch.job import get_job, join_job
from regroup.torch.packing import Stateful, require_data

if TYPE_CHECKING:
    from typing_extensions import Unpack


def init_process_group(
    backend: str | None = None,
    *,
    device_id: torch.device | int | None = None,
    timeout: timedelta = timedelta(minutes=30),
    **options: Unpack[regroup.Options],
) -> regroup.Group:
    """Joins the group, and makes it PyTorch's default process group.

    `torch.distributed.destroy_process_group` leaves the group. Until then every further process group, as
    from `new_group` or a DeviceMesh, is regroup's too, and connects again in each view while its ranks stay.

    The functions of `torch.distributed` work inside a step: between a batch and its commit, in `Batches.run`,
    or in a step of the group that this returns. Anywhere else they raise `Invalid`. A failure raises nothing
    in them. The step runs to its end on garbage, and only its commit fails. Object collectives are the
    exception: they raise `Interrupted` in place of unpickling garbage.

    A newcomer waits here until a rank is reserved for it, so a spare runs only the code above this call.
    With no launcher the script is a group of one, and this sets RANK, WORLD_SIZE, LOCAL_RANK and
    LOCAL_WORLD_SIZE.

    Args:
        backend: "gloo", "cpu:gloo,cuda:nccl" or "nccl", for which "nccl-direct" is another name. The default
            is NCCL where there is a GPU. A job on NCCL can have further groups on Gloo.
        device_id: This member's GPU, for NCCL. The default is the current device.
        timeout: Has no effect, since the option `stall_timeout` takes its place.
        **options: See `regroup.Options`. Here `min_size` defaults to the size, so that no rank changes.

    Returns:
        The group, for calls such as `busy`, and for taking steps without `Batches`.

    Raises:
        Invalid: There is a default process group already, or an argument is wrong, or NCCL has no GPU.
        SystemExit: With code 0, if the job ends while this spare waits, or the spare is drained.
        Final: As for `regroup.join`.

    Example:
        init_process_group("nccl", device_id=int(os.environ.get("LOCAL_RANK", 0)))

    Gloo:
        Each view gets a new Gloo group, which meets through the daemons' store, so no rank hosts the
        rendezvous. Gloo listens on the node's address, or on GLOO_SOCKET_IFNAME. Nothing reliably ends an
        operation that Gloo has begun. So each works on a copy of its output, and an interrupted one is left
        behind with its group. Integers can be averaged, and PREMUL_SUM works, as on NCCL.

    NCCL:
        This has run only with all ranks on one GPU, and on a stand-in for CUDA.

        The collectives run on libregroup's communicator, with PyTorch's copy of libnccl. So a job recovers as
        a C program does, and an abort never needs the GIL. PyTorch's ProcessGroupNCCL has no part in it, so
        the TORCH_NCCL_* variables have no effect.

        - Collectives: `all_reduce`, `reduce`, `broadcast`, `all_gather`, `reduce_scatter`, `all_to_all`,
          `gather`, `scatter` and `barrier`, in their forms for lists, for one tensor and coalesced. None can
          be captured in a CUDA graph.
        - Messages: `send`, `recv`, `isend`, `irecv` and `batch_isend_irecv`. They run in the order of the
          calls, with no tags, and a receive must name its source. Put those that must run together, as around
          a ring, into one batch.
        - Reductions: SUM, PRODUCT, MIN, MAX, AVG and PREMUL_SUM, on bool, integers of 8, 32 and 64 bits, and
          floats of 16 to 64 bits. The 8-bit e4m3fn and e5m2 need a GPU from Hopper on. Complex numbers can be
          summed and averaged.
        - Tensors: Any type can be moved. A tensor with gaps, or in another order such as channels-last, goes
          through a copy. A sparse one raises `Invalid`.
        - Memory: A tensor is held until its kernel has ended, or the stream that launched it has waited for
          the work. The first collective of a new view empties PyTorch's cache, to leave NCCL room.
        - After an interruption the current stream waits for the step's kernels, so what puts the state back
          comes after their garbage.
    """
    job = join_job(backend, device_id, timeout, options, restarts=False)
    job.start_pytorch()
    return job.group


def get_group() -> regroup.Group:
    """Finds the group behind PyTorch's default process group.

    Returns:
        The same as `init_process_group` returned.

    Raises:
        Invalid: `init_process_group` has not been called.
    """
    return get_job().group


def protect(*objects: Stateful) -> None:
    """Names the state that a newcomer needs, for a program with no `Batches`.

    A newcomer loads a holder's state into its own objects in its first begin. Every member must name the same
    objects in the same order. Naming one again changes nothing.

    Args:
        *objects: Anything with `state_dict` and `load_state_dict`. The state must be data: tensors, NumPy
            arrays, numbers, text, dates and the built-in containers.

    Raises:
        Invalid: `init_process_group` has not been called, or an object lacks those methods, or its state is
            not data.

    Example:
        group = init_process_group("gloo")
        protect(model, optimizer)
        while group.steps < 100:
            gradients = group.run(compute_and_reduce)
            apply(gradients)
    """
    protected = get_job().protected
    for item in objects:
        if not isinstance(item, Stateful):
            raise Invalid(f"a {type(item).__name__} has no state_dict and load_state_dict")
        # Checked at once, so that the script does not learn of it only in its first failure.
        require_data(item.state_dict(), f"the state of the {type(item).__name__}")
        if not any(item is known for known in protected):
            protected.append(item)
