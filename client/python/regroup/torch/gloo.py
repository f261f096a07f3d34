"""Gloo as a backend of regroup's and as the job's communicator, with a new group for each view."""

from collections.abc import Callable, Sequence

import torch

from regroup._native import describe_error
from regroup.backend import Backend, Build
from regroup.errors import Final, Interrupted, Invalid
from regroup.torch.calls import describe_call
from regroup.torch.communicator import (
    Channel,
    Communicator,
    CompletedWork,
    Request,
    StepHandle,
    SubgroupChannel,
)
from regroup.torch.gloo_barrier import Deadline
from regroup.torch.gloo_group import SYNC_TAG, GlooGroup, PendingWork
from regroup.torch.gloo_rendezvous import Meeting, RendezvousStore
from regroup.torch.gloo_subgroups import GlooSubgroupChannel, GlooSubgroups
from regroup.torch.gloo_work import require_supported_layouts, start_on

# Each piece of a sync is copied once more, as any output is, so this bounds the extra memory.
_SYNC_CHUNK_BYTES = 64 << 20


class Gloo(Communicator, Backend):
    """The builder thread replaces `group` at any moment, so the other threads read it once for each use.

    Attributes:
        group: That of all members. It is None during a build, and after a stop.
    """

    name = "torch-gloo"
    backend_name = "gloo"
    device = torch.device("cpu")

    def __init__(self) -> None:
        self.group: GlooGroup | None = None
        self._subgroups = GlooSubgroups(self.name)
        self._reaper = self._subgroups.reaper

    # As a Communicator.

    @property
    def backend(self) -> Backend:
        return self

    def make_default_channel(self) -> Channel:
        return _DefaultChannel(self)

    def make_subgroup_channel(self, backend_name: str) -> SubgroupChannel:
        if backend_name != self.backend_name:
            raise Invalid("a job on Gloo can have no group on NCCL: join with 'cpu:gloo,cuda:nccl' or 'nccl'")
        return GlooSubgroupChannel(self._subgroups)

    def enter_view(self, view_epoch: int) -> None:
        """There is nothing to do, since the view's build has done it."""

    def before_commit(self) -> None:
        """There is nothing to do, since `wait` knows the subgroups."""

    def finish_step(self) -> None:
        """There is nothing to do, since an operation writes only to its own buffers once its step is over."""

    # As a Backend.

    def build(self, build: Build) -> None:
        old_group = self.group
        self.group = None
        build.stopped()
        store = RendezvousStore(Meeting.in_build(build))
        try:
            group = build.run(lambda: GlooGroup(store))
            self._reaper.adopt(group)
            self._subgroups.host = build.host
            self.group = group
        except Interrupted:
            store.cancel()
            raise
        finally:
            self._subgroups.enter_view(build.epoch)
            if old_group is not None:
                self._reaper.reap(old_group)

    def wait(self, check_step: Callable[[], None]) -> None:
        for work in self._pending():
            work.finish()
        check_step()

    def probe(self) -> bool:
        return not all(work.operation.has_ended() for work in self._pending())

    def copy(self, data: memoryview, peer: int, sending: bool, check_step: Callable[[], None]) -> None:
        assert self.group is not None

        # Unlike a script's collective, a copy must raise when its step ends or its link breaks.
        def is_over() -> bool:
            check_step()
            return False

        def fail(error: BaseException) -> None:
            raise Interrupted(describe_error(error)) from error

        step = StepHandle(self.group.view_epoch, is_over, fail)
        method = "send" if sending else "recv"
        for chunk in torch.split(torch.frombuffer(data, dtype=torch.uint8), _SYNC_CHUNK_BYTES):
            start_on(self.group, [Request(method, ([chunk], peer, SYNC_TAG))], step).wait()
            check_step()  # a rebuild ends the wait too

    def stop(self) -> None:
        old_group = self.group
        self.group = None
        if old_group is not None:
            self._reaper.reap(old_group)

    def close(self) -> None:
        """A closed link gives a peer an error and never a wrong result, so Gloo needs no fence to end."""
        self.stop()
        self._subgroups.close()

    def _pending(self) -> list[PendingWork]:
        group = self.group
        own = [] if group is None else list(group.pending)
        return own + self._subgroups.pending_of_round()


class _DefaultChannel(Channel):
    backend_name = "gloo"

    def __init__(self, gloo: Gloo) -> None:
        self._gloo = gloo

    def launch(self, requests: Sequence[Request], step: StepHandle) -> CompletedWork:
        assert step.view is not None
        require_supported_layouts(requests)
        try:
            self._gloo.count_collective(step.view, _describe_collectives(requests))
        except (Interrupted, Final):  # which the commit will report
            return CompletedWork([request.output for request in requests])
        return start_on(self._gloo.group, requests, step)

    def close(self, *, abort: bool) -> None:
        """The group is the view's, and the commit waits for its work."""


def _describe_collectives(requests: Sequence[Request]) -> list[str]:
    """A barrier with a timeout is left out, since a right program may call it on some members only."""
    untimed = [request for request in requests if not isinstance(request.arguments[0], Deadline)]
    descriptions = [describe_call(request) for request in untimed]
    return [description for description in descriptions if description is not None]
