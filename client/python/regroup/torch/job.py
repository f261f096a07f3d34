"""A PyTorch process's membership of its group, which outlasts PyTorch's process groups."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

import regroup
from regroup._launchers import is_alone
from regroup.errors import Drained, Ended, Final, Interrupted, Invalid
from regroup.torch import group_creation
from regroup.torch.backend_names import backends_by_device
from regroup.torch.communicator import Communicator
from regroup.torch.gloo import Gloo
from regroup.torch.group_registry import GroupRegistry
from regroup.torch.leftovers import Leftovers
from regroup.torch.nccl import Nccl
from regroup.torch.packing import Stateful
from regroup.torch.round_tracker import RoundTracker
from regroup.torch.state_transfer import transfer_state

_MIN_SIZE_ALL = -1

_job: Job | None = None


class Job:
    """Joins the group as it is made, and waits for a rank. `join_job` makes it.

    Attributes:
        group: This member's handle.
        communicator: The library on which that group runs.
        backend: PyTorch's name for the default group's backend, such as "nccl".
        device: Where the tensors of regroup's own collectives must be.
        restarts: Whether a failure ends all process groups, and so raises in their calls and waits.
        can_resize: Whether the options let the number of members change, and with it their ranks.
        is_stateless: The option of that name.
        start_step: Likewise.
        protected: The objects whose state a newcomer gets, in the order in which they are sent.
        on_sync: Copies that state.
        before_write: Is told which tensors a collective is about to write.
        before_leave: Runs in destroy_process_group, and may raise.
        close_open_round: Votes on a round that the script has left open at its end. Without that, the first
            member to leave would seem to desert the others in that round.
        is_catching_up: Whether this newcomer runs code that the others ran before its open round. Batches
            sets these five.
    """

    def __init__(
        self, backend: str, device_id: torch.device | int | None, options: regroup.Options, *, restarts: bool
    ) -> None:
        self.communicator = _make_communicator(backend, device_id)
        self.backend = backend
        self.device = self.communicator.device
        self.restarts = restarts
        self.is_stateless = options.get("stateless") or _is_switched_on("REGROUP_STATELESS")
        self.start_step = options.get("start_step", 0)
        self.protected: list[Stateful] = []
        self.on_sync: Callable[[regroup.Sync], None] = lambda sync: transfer_state(sync, self.protected)
        self.before_write: Callable[[list[torch.Tensor]], None] = lambda tensors: None
        self.before_leave: Callable[[], None] = lambda: None
        self.close_open_round: Callable[[], None] = lambda: None
        self.is_catching_up: Callable[[], bool] = lambda: False
        self._bound_device = self.device if device_id is not None and self.device.type == "cuda" else None
        self._excepthook_before_pytorch: Callable[..., object] | None = None
        self._leftovers = Leftovers(self.device)

        sync = None if self.is_stateless else self._sync
        try:
            self.group = regroup.join(self.communicator.backend, sync=sync, **options)
        except Ended as end:  # a spare that has come too late
            raise SystemExit(0) from end
        with exit_quietly_if_not_needed():
            rank, size = self.group.reserve()
        self._min_size = _number_in(options.get("min_size"), "REGROUP_MIN_SIZE")
        full_size = _number_in(options.get("size"), "REGROUP_SIZE") or size
        max_size = _number_in(options.get("max_size"), "REGROUP_MAX_SIZE") or full_size
        self.can_resize = self._may_fall_below(full_size) or max_size != full_size

        self._rounds = RoundTracker(self.group, self.communicator, rank, size)
        self._registry = GroupRegistry(self, self._rounds)
        self.group._around_commit = self._around_commit
        self.group._before_clean_end = self._close_round_at_exit

    @property
    def rank(self) -> int:
        """This member's rank in the latest begin. Before the first, it is the one that is reserved."""
        return self._rounds.numbering().rank

    @property
    def size(self) -> int:
        """The number of members, likewise."""
        return self._rounds.numbering().size

    @property
    def is_syncing(self) -> bool:
        return self._rounds.sync_view is not None

    def start_pytorch(self) -> None:
        """Makes PyTorch's default group. Until `close`, every further group is this job's too."""
        if dist.is_initialized():
            raise Invalid("there is a default process group already")
        if self.restarts and self.device.type == "cuda":
            # An interrupted pass frees its tensors without the events that order its side streams. Their
            # kernels must have ended before new tensors get that memory.
            torch.cuda.synchronize(self.device)
        # The launcher could only guess a newcomer's rank.
        os.environ.update(RANK=str(self.rank), WORLD_SIZE=str(self.size))
        self._excepthook_before_pytorch = sys.excepthook
        default = group_creation.create_default_group(self.rank, self.size, self._bound_device)
        self._registry.show_ranks_to_pytorch(default)

    def stop_pytorch(self) -> None:
        """Destroys every process group that is left, and clears what PyTorch keeps of them. The member stays.

        Whatever the script made is freed, unless something still refers to it, such as an exception.
        """
        self._registry.close_all(abort=sys.exc_info()[1] is not None)  # first, so that the member stays
        if dist.is_initialized():
            dist.destroy_process_group()
        # PyTorch wraps the hook anew for each default group, to put the rank before a traceback's lines.
        if self._excepthook_before_pytorch is not None:
            sys.excepthook = self._excepthook_before_pytorch
            self._excepthook_before_pytorch = None
        self._leftovers.clear()

    def close(self) -> None:
        """Leaves the group. A second call does nothing."""
        try:
            self.group.leave()
        except Final:  # unlike Invalid, as from a signal's handler, with which the member stays
            self._forget()
            raise
        self._forget()

    @contextmanager
    def skipping_collectives(self) -> Iterator[None]:
        """Within the block, collectives do nothing and need no step."""
        self._registry.skips_collectives = True
        try:
            yield
        finally:
            self._registry.skips_collectives = False

    def on_default_destroyed(self, *, is_after_error: bool) -> None:
        """Without restarts, the end of the default group is that of the script."""
        if self.restarts:
            return
        if not is_after_error:  # otherwise this member may be the only one that stops
            self.close_open_round()
        self.before_leave()
        self.close()

    def _forget(self) -> None:
        global _job
        self.communicator.close()
        if _job is self:
            _job = None
            group_creation.stop_serving()

    def _may_fall_below(self, size: int) -> bool:
        min_size = self._min_size or (size + 1) // 2
        return min_size != _MIN_SIZE_ALL and min_size < size

    def _close_round_at_exit(self) -> None:
        """The script's end looks here like one member's sys.exit, whose vote would fail the group.

        So it votes only where that member's leave would fail the group too.
        """
        if not self._may_fall_below(self.size):
            self.close_open_round()

    @contextmanager
    def _around_commit(self) -> Iterator[None]:
        self._registry.before_commit()
        # After a Final the step's kernels may never end, and nothing must be made to wait for them.
        try:
            with self._rounds.committing():
                yield
        except Interrupted:
            self.communicator.finish_step()
            raise
        self.communicator.finish_step()

    def _sync(self, sync: regroup.Sync) -> None:
        self._rounds.sync_view = sync.view
        try:
            self.on_sync(sync)
        finally:
            self._rounds.sync_view = None


def join_job(
    backend: str | None,
    device_id: torch.device | int | None,
    timeout: timedelta | None,
    options: regroup.Options,
    *,
    restarts: bool,
) -> Job:
    """Joins the group and waits for a rank. It makes no process group, for which see `Job.start_pytorch`.

    The arguments are those of `init_process_group`, and as there `timeout` has no effect.
    """
    global _job
    if dist.is_initialized():
        raise Invalid("there is a default process group already")
    if _job is not None:
        raise Invalid("this process has joined a job already")
    options = options.copy()
    if not os.environ.get("REGROUP_MIN_SIZE"):
        options.setdefault("min_size", _MIN_SIZE_ALL)  # since scripts read their rank and world size once
    group_creation.prepare_pytorch()
    if is_alone(options):  # scripts read these, which a launcher would have set
        os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
        os.environ.setdefault("LOCAL_RANK", "0")
    _job = Job(_stock_name_of(backend), device_id, options, restarts=restarts)
    group_creation.serve(_job._registry, _job.backend)
    return _job


def get_job() -> Job:
    """Finds the job that this process has joined, or raises Invalid."""
    if _job is None:
        raise Invalid("call regroup.torch.init_process_group first")
    return _job


@contextmanager
def exit_quietly_if_not_needed() -> Iterator[None]:
    """Ends the script with status 0 on a member that was drained, or a spare whose job is over.

    Neither is a failure, and the code after the loop is for those that finished the loop.
    """
    try:
        yield
    except (Drained, Ended) as end:
        raise SystemExit(0) from end


def _number_in(option: int | None, variable: str) -> int:
    """Reads an option as the library has done, for which 0 is unset."""
    return option or int(os.environ.get(variable) or 0)


def _is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def _stock_name_of(backend: str | None) -> str:
    if backend is None:
        can_use_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        return "nccl" if can_use_nccl else "gloo"
    return "nccl" if backend == "nccl-direct" else backend.lower()


def _make_communicator(backend: str, device_id: torch.device | int | None) -> Communicator:
    if "nccl" in backends_by_device(backend).values():
        return Nccl(_choose_gpu(device_id))
    return Gloo()


def _choose_gpu(device_id: torch.device | int | None) -> torch.device:
    if not torch.cuda.is_available():
        raise Invalid("NCCL needs a GPU and a CUDA build of PyTorch: use the backend 'gloo'")
    device = torch.device("cuda" if device_id is None else device_id)
    gpu_count = torch.cuda.device_count()
    if device.type != "cuda" or (device.index or 0) >= gpu_count:
        raise Invalid(f"device_id is {device}, which is none of the {gpu_count} GPUs")
    if device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device
