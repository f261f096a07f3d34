"""A job's process groups: making them, starting their calls, shrinking and freeing them."""

from __future__ import annotations

import functools
import itertools
import select
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist

from regroup.errors import Final, Interrupted, Invalid
from regroup.torch import pytorch_private
from regroup.torch.backend_names import backends_by_device
from regroup.torch.checked_work import CheckedWork, is_for_an_object, may_steer_the_program
from regroup.torch.communicator import (
    Channel,
    CompletedWork,
    Request,
    StepHandle,
    SubgroupChannel,
    tensors_in,
)
from regroup.torch.connector import Connector
from regroup.torch.group_ranks import Everyone, GroupRanks, LivePositions
from regroup.torch.process_group import ProcessGroupRegroup
from regroup.torch.round_tracker import RoundTracker
from regroup.view import View

if TYPE_CHECKING:
    from regroup.torch.job import Job


class GroupRegistry:
    """Without restarts a failure sticks to the step, and only the commit reports it, as in the C API.

    PyTorch's autograd and reducer then always run to their end, and are ready for the next step. With
    restarts nothing is used again, so each call and each wait raises as soon as it can.

    Attributes:
        skips_collectives: While it is set, they do nothing and need no step.
    """

    def __init__(self, job: Job, rounds: RoundTracker) -> None:
        self.rounds = rounds
        self.skips_collectives = False
        self._job = job
        self._connector = Connector(groups_outlast_views=not job.restarts)
        self._groups: list[ProcessGroupRegroup] = []
        self._entered_epoch = 0
        self._entered_round: View | None = None  # each begin makes another View
        self._shrinks = itertools.count(1)
        rounds.on_renumbered = self._show_changes_to_pytorch

    # Making.

    def make_default_group(self, backend: str, timeout: timedelta) -> ProcessGroupRegroup:
        return self._make(Everyone(self.rounds.numbering()), backend, timeout)

    def make_subgroup(self, ranks: Sequence[int], backend: str, timeout: timedelta) -> ProcessGroupRegroup:
        if len(set(ranks)) != len(ranks):
            raise Invalid(f"the ranks {list(ranks)} of a new group name one of them twice")
        return self._make(GroupRanks(ranks, self.rounds.numbering().rank), backend, timeout)

    def show_ranks_to_pytorch(self, group: ProcessGroupRegroup) -> None:
        """For a group whose ranks follow its members, where PyTorch would keep the first ones."""
        positions = LivePositions(group.usable_ranks)
        can_change = self._job.can_resize and not self._job.restarts
        pytorch_private.set_group_ranks(group, positions if can_change else dict(positions))

    def _show_changes_to_pytorch(self) -> None:
        """PyTorch looks a rank up before it calls the group, and its own error would not name the cause."""
        for group in list(self._groups):
            if group.group_ranks.change is not None:
                pytorch_private.set_group_ranks(group, LivePositions(group.usable_ranks))

    def _make(self, group_ranks: GroupRanks, backend: str, timeout: timedelta) -> ProcessGroupRegroup:
        communicator = self._job.communicator
        by_device = backends_by_device(backend)
        by_name: dict[str, Channel] = {}
        for name in sorted(set(by_device.values())):
            if isinstance(group_ranks, Everyone) and name == communicator.backend_name:
                by_name[name] = communicator.make_default_channel()
            else:
                by_name[name] = communicator.make_subgroup_channel(name)
        channels = {device_type: by_name[name] for device_type, name in by_device.items()}
        group = ProcessGroupRegroup(self, group_ranks, backend, channels, timeout)

        view = self.rounds.open_view
        step = None if view is None or self._job.is_catching_up() else self.rounds.handle(view)
        if step is not None:
            self._enter_round(step)  # first, so that older groups connect before this one
        self._groups.append(group)
        self.rounds.follow(group_ranks)
        for channel in by_name.values():
            if isinstance(channel, SubgroupChannel):
                self._connector.add(channel, group_ranks)
                if step is not None:
                    self._connector.connect(channel, step)
        return group

    # Using.

    def launch(
        self, group: ProcessGroupRegroup, channel: Channel, requests: Sequence[Request]
    ) -> CompletedWork:
        outputs = [request.output for request in requests]
        if self.skips_collectives:
            return CompletedWork(outputs)
        if group.is_destroyed:
            raise Invalid(f"{requests[0].method} was called on a process group that has been destroyed")
        group.usable_ranks()  # which raises if they have changed

        step = self._step_for(channel, requests[0].method)
        tensors = tensors_in(outputs)
        is_for_object = is_for_an_object(tensors)
        raises = self._job.restarts or is_for_object
        try:
            self.rounds.check(step.view_epoch)
        except (Interrupted, Final):
            if raises:
                raise
            return CompletedWork(outputs)

        is_connected = isinstance(channel, SubgroupChannel) and channel.is_connected(step.view_epoch)
        if step.view is self.rounds.open_view and (step.is_of_round or not is_connected):
            self._enter_round(step)
        if isinstance(channel, SubgroupChannel) and not is_connected:
            self._connector.connect(channel, step)
        if step.is_of_round:
            self._job.before_write(tensors)
        work = channel.launch(requests, step)
        if not raises:
            return work
        check = functools.partial(self.rounds.check, step.view_epoch)
        return CheckedWork(work, check, waits_on_host=is_for_object or may_steer_the_program(tensors))

    def before_commit(self) -> None:
        if any([group.drop_open_batch() for group in self._groups]):
            self._job.group.report_broken("a batch of coalesced calls was begun and never ended")
        view = self.rounds.open_view
        if view is not None:
            self._enter_round(self.rounds.handle(view))
            self._job.communicator.before_commit()

    def _step_for(self, channel: Channel, method: str) -> StepHandle:
        """Gloo never gives a wrong result, so a thread in the background may use a subgroup at any time."""
        latest = self.rounds.latest_view
        is_gloo_subgroup = channel.backend_name == "gloo" and isinstance(channel, SubgroupChannel)
        if is_gloo_subgroup and latest is not None and not self.rounds.is_callers_round():
            return self.rounds.handle(latest, is_of_round=False)
        view = self.rounds.open_view
        if view is not None:
            return self.rounds.handle(view)
        if self._job.restarts and latest is not None:
            self.rounds.check(latest.epoch)
            raise Invalid(f"{method} was called between two steps: give another thread a group on Gloo")
        raise Invalid(
            f"{method} was called outside a step, where a failure could not be recovered from: call it "
            "between a batch and its commit, or through Batches.run"
        )

    def _enter_round(self, step: StepHandle) -> None:
        if step.view is self._entered_round:
            return
        self.rounds.numbering()
        if step.view_epoch > self._entered_epoch:
            self._entered_epoch = step.view_epoch
            self._job.communicator.enter_view(step.view_epoch)
        if not step.is_over():
            self._connector.enter_round(step, is_sync=self.rounds.sync_view is not None)
            self._entered_round = step.view

    # Shrinking.

    def shrink(self, group: ProcessGroupRegroup, excluded: list[int], *, abort: bool) -> ProcessGroupRegroup:
        """Does all of shrink_group after its checks. As PyTorch documents, a failure is a RuntimeError."""
        try:
            if group.is_default:
                self._shrink_job(group, excluded)
                return group
            return self._shrink_subgroup(group, excluded, abort=abort)
        except Invalid as error:
            raise RuntimeError(f"shrink_group has failed: {error}") from error

    def _shrink_job(self, default: ProcessGroupRegroup, excluded: list[int]) -> None:
        """No work is under way between two steps, so both of PyTorch's flags come to the same."""
        if self._job.restarts:
            raise Invalid(
                "a change of members calls the main function again, which would shrink again. Survivors go "
                "on by themselves with a smaller min_size, and `regroup evict` removes a member by plan"
            )
        if self.rounds.open_view is not None or self.rounds.latest_view is None:
            raise Invalid("the default group shrinks only between two steps, since a step may run again")
        numbering = self.rounds.numbering()
        handle = self._job.group
        # Without the abort, members that have begun the next step would be waited for in it.
        handle.shrink(excluded, abort=True)
        poll = select.poll()
        poll.register(handle.fileno(), select.POLLIN)
        poll.poll()  # until the new view is ready or this member is out, so that no begin gives the old one
        for group in pytorch_private.registered_groups():
            if group is not default:
                dist.destroy_process_group(group)
        self.rounds.expect(numbering.without(excluded))

    def _shrink_subgroup(
        self, group: ProcessGroupRegroup, excluded: list[int], *, abort: bool
    ) -> ProcessGroupRegroup:
        ranks = group.group_ranks.ranks_without(excluded, self.rounds.numbering())
        self._close(group, abort=abort)
        dist.destroy_process_group(group)
        name = f"shrunk:{next(self._shrinks)}"
        shrunk = pytorch_private.add_group(ranks, group.backend, name, group.timeout)
        assert isinstance(shrunk, ProcessGroupRegroup)
        shrunk.group_ranks.follows_members = True  # the view without the excluded ranks may be yet to come
        self.show_ranks_to_pytorch(shrunk)
        return shrunk

    # Freeing.

    def shut_down(self, group: ProcessGroupRegroup, *, abort: bool) -> None:
        if group.is_default and not group.is_destroyed:
            self._job.on_default_destroyed(is_after_error=abort)
        self._close(group, abort=abort)

    def abort(self, group: ProcessGroupRegroup) -> None:
        if group.is_default:
            self._job.group.report_broken("the program aborted its process group")
        else:
            self._close(group, abort=True)

    def close_all(self, *, abort: bool) -> None:
        for group in reversed(list(self._groups)):
            self._close(group, abort=abort)

    def _close(self, group: ProcessGroupRegroup, *, abort: bool) -> None:
        if group.is_destroyed:
            return
        group.is_destroyed = True
        group.drop_open_batch()
        self._groups.remove(group)
        for channel in dict.fromkeys(group.channels.values()):
            if isinstance(channel, SubgroupChannel):
                self._connector.remove(channel)
            channel.close(abort=abort)
