"""The decorator that calls a job's function again after each failure."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

import torch

import regroup
from regroup._native import describe_error
from regroup.errors import Error, Final, Interrupted, Invalid
from regroup.torch.job import Job, exit_quietly_if_not_needed, join_job
from regroup.torch.restart.calls import Call, Restart
from regroup.torch.restart.keeper import Keeper
from regroup.torch.rng import Rngs

if TYPE_CHECKING:
    from typing_extensions import Unpack

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_logger = logging.getLogger(__name__)


@overload
def main(backend: Callable[Arguments, Result], /) -> Callable[Arguments, Result]: ...


@overload
def main(
    backend: str | None = None,
    *,
    device_id: torch.device | int | None = None,
    timeout: timedelta = ...,
    **options: Unpack[regroup.Options],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]: ...


def main(
    backend: Any = None,
    *,
    device_id: torch.device | int | None = None,
    timeout: timedelta = timedelta(minutes=30),
    **options: Unpack[regroup.Options],
) -> Any:
    """Decorates the function that holds a whole job. It takes the place of `dist.init_process_group`.

    A call of the decorated function joins the group, makes PyTorch's default process group, and sets RANK,
    WORLD_SIZE, LOCAL_WORLD_SIZE, GROUP_RANK and GROUP_WORLD_SIZE. Inside, all of `torch.distributed` works as
    usual. After a failure, the function ends by an exception on every survivor, and all members call it again
    together. `Steps` then resumes its loop from a copy in memory.

    So make everything inside the function: meshes, groups, the model and the loader. What is outside it, a
    replacement makes anew and a survivor does not. Each call starts with the random generators as they were
    at that rank's first.

    The members vote once more after the function has returned, so a final save whose writer died is made
    again. Then the member leaves, and the caller gets the function's result. A drained member, and a spare at
    the job's end, raise `SystemExit(0)`. Any other exception from the function has the member excluded, and
    passes on.

    Args:
        backend: "gloo" or "nccl". The default, also of a bare `@main`, is NCCL where there is a GPU.
        device_id: This member's GPU, for NCCL. The default is that of LOCAL_RANK, or the only one.
        timeout: As for `init_process_group`.
        **options: See `regroup.Options`. Here `min_size` defaults to the size, so that no rank changes.

    Returns:
        The decorator, or the decorated function if one was given in place of the backend.

    Example:
        @regroup.torch.main("nccl")
        def train():
            model = fully_shard(build_model())
            optimizer = torch.optim.AdamW(model.parameters())
            for step in regroup.torch.Steps(model, optimizer).until(100_000):
                ...

        train()
    """
    if callable(backend):
        return main()(backend)
    for name in ("sync", "stateless", "buddies"):
        if name in options:
            raise Invalid(f"main takes no option {name}, since it copies the state itself")

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run_job(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            gpu = device_id if device_id is not None or backend == "gloo" else _gpu_of_local_rank()
            job = join_job(backend, gpu, timeout, {**options, "buddies": True}, restarts=True)
            caller = _Caller(job, getattr(function, "__globals__", {}))
            try:
                with exit_quietly_if_not_needed():
                    result: Result = caller.call_until_done(lambda: function(*arguments, **keywords))
            except BaseException as error:
                if not _is_clean_exit(error):
                    caller.before_giving_up(error)
                    with suppress(Error):
                        job.group.give_up(describe_error(error))
                with suppress(Error):
                    job.close()
                raise
            finally:
                caller.end_last_call()
            job.stop_pytorch()
            with suppress(Final):  # the job is done, whatever becomes of the group
                job.close()
            return result

        return run_job

    return decorate


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and not error.code


def _gpu_of_local_rank() -> int | None:
    """The function cannot choose it, since the communicator is made before the function is called."""
    local_rank = os.environ.get("LOCAL_RANK", "")
    if not local_rank.isdecimal() or torch.cuda.device_count() <= 1:
        return None
    return int(local_rank)


class _Caller:
    def __init__(self, job: Job, module_variables: dict[str, Any]) -> None:
        self._job = job
        self._keeper = Keeper()
        self._latest_call: Call | None = None
        job.on_sync = self._keeper.sync
        self._rngs = Rngs([job.device.index] if job.device.type == "cuda" else [])
        self._rngs.add_from(module_variables)
        self._generators_at_entry = self._rngs.get_states_by_name()

    def call_until_done(self, function: Callable[[], Any]) -> Any:
        """The group fails after a bounded number of rebuilds that gain no step, which ends this too."""
        while True:
            call = self._start_call()
            self._latest_call = call
            try:
                return self._call(call, function)
            except (Restart, Exception) as error:
                # Garbage from an interrupted collective can cause any error. A real one comes back.
                if isinstance(error, Final) or call.has_stopped_job or call.is_terminated or not call.is_over:
                    raise
                _logger.info("the function was interrupted, and is called again: %s", describe_error(error))
            self._close_failed_round()
            call.end(is_last=False)
            self._job.stop_pytorch()

    def before_giving_up(self, error: BaseException) -> None:
        call = self._latest_call
        if call is not None and call.checkpoints is not None:
            call.checkpoints.before_giving_up(error, has_stopped_job=call.has_stopped_job)

    def end_last_call(self) -> None:
        call = self._latest_call
        if call is None:
            return
        if call.checkpoints is not None:
            call.checkpoints.termination.uninstall()
        call.end(is_last=True)

    def _start_call(self) -> Call:
        group = self._job.group
        view = group.open_view or group.begin()
        self._keeper.enter_view(view)
        _set_environment(view)
        # So a replacement makes the same random choices in its set-up as the member before it.
        if view.rank in self._keeper.copies:
            self._generators_at_entry = self._keeper.copies[view.rank].manifest.generators_at_entry
        checkpoints = None if self._latest_call is None else self._latest_call.checkpoints
        return Call(self._job, self._keeper, view, self._generators_at_entry, checkpoints)

    def _call(self, call: Call, function: Callable[[], Any]) -> Any:
        self._job.start_pytorch()
        self._rngs.set_states_by_name(call.generators_at_entry)
        try:
            result = function()
        except SystemExit as error:
            if _is_clean_exit(error) and not call.is_terminated:
                self._vote_last(call)
            raise
        self._vote_last(call)
        return result

    def _vote_last(self, call: Call) -> None:
        """A round that is no step commits only if every member has finished it (rule 10)."""
        if call.before_last_vote is not None:
            call.before_last_vote()
        if call.is_over:  # and the function has caught the exception
            raise Restart
        self._job.group.commit(advance=False)

    def _close_failed_round(self) -> None:
        """The round stays open if it is the first of a new view, which a begin in `Steps` has met."""
        view = self._job.group.open_view
        if view is None:
            return
        try:
            view.check()
        except Interrupted:
            with suppress(Interrupted):
                self._job.group.commit()


def _set_environment(view: regroup.View) -> None:
    """As torchrun does. LOCAL_RANK stays as the launcher gave it, since it names the process's GPU."""
    nodes = [member.node for member in view.members]
    node_names = list(dict.fromkeys(nodes))
    own_node = nodes[view.rank]
    os.environ["RANK"] = str(view.rank)
    os.environ["WORLD_SIZE"] = str(view.size)
    os.environ["LOCAL_WORLD_SIZE"] = str(nodes.count(own_node))
    os.environ["GROUP_RANK"] = str(node_names.index(own_node))
    os.environ["GROUP_WORLD_SIZE"] = str(len(node_names))
    os.environ.setdefault("LOCAL_RANK", str(nodes[: view.rank].count(own_node)))
