"""The one collective that Batches adds to each round, just before the commit.

Every member contributes a row of int64s, and gets the table of all rows. A row has a header, by which the
members compare themselves, and then the member's random states, for whoever comes to replace it.
"""

import base64
import itertools
import json
import secrets
import struct
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import torch
import torch.distributed as dist

from regroup.errors import Error, Interrupted, Invalid
from regroup.torch.drift import (
    PARAMETER_FACT_PREFIX,
    TENSOR_FACT_PREFIX,
    VALUE_FACT_PREFIX,
    Facts,
    OptimizerHistory,
    describe_difference,
)
from regroup.torch.hashing import INT64_BYTES, checksums, stable_hash, tensor_bytes
from regroup.torch.host_buffer import send_to
from regroup.torch.job import Job
from regroup.torch.position import BEFORE_THE_LOOP, LoopPosition
from regroup.torch.rng import Rngs
from regroup.torch.training_objects import TrainingObjects
from regroup.torch.untracked_copies import UNTRACKED_COPY_MESSAGE, UntrackedCopyDetector
from regroup.torch.values import plain_values, tensors_in_values


class _Header(NamedTuple):
    """The start of a member's row, with one int64 for each field."""

    parameters_checksum: int  # 0 in a round that does not compare them
    facts_hash: int
    run_result_digest: int
    has_untracked_copy: int
    has_lost_untracked_copy: int
    token: int  # drawn at random by each process, and never 0
    layout_digest: int
    wishes_checkpoint: int


_HEADER_LENGTH = len(_Header._fields)


class CommitExchange:
    """Its state is the table of the latest commit, which a newcomer gets from a holder.

    Attributes:
        layout_digest: For the next exchange: that of the part of a checkpoint that this member has taken.
        wishes_checkpoint: Likewise: whether it wants the next batch to take one.
        has_drifted: Whether a commit has shown that the members differ.
    """

    def __init__(
        self,
        job: Job,
        objects: TrainingObjects,
        history: OptimizerHistory,
        rngs: Rngs,
    ) -> None:
        self.layout_digest = 0
        self.wishes_checkpoint = False
        self.has_drifted = False
        self._own_token = 1 + secrets.randbits(62)
        self._job = job
        self._objects = objects
        self._history = history
        self._rngs = rngs
        self._table: torch.Tensor | None = None  # a row for each rank
        self._headers: list[_Header] = []  # the table's, on the host
        self._after_table = BEFORE_THE_LOOP  # the position that follows the table's commit
        # The member whose state this one has loaded, in a sync or a checkpoint, and its random states then.
        self._holder_rank = 0
        self._holder_rng_states: list[bytes] = []
        # Loading converts a table of integers to whatever type a newcomer made it with. It is compared in the
        # founders' type, so that only a conversion that loses something is a difference.
        self._integer_types = {}
        for name, parameter in objects.parameters().items():
            if not parameter.is_floating_point() and not parameter.is_complex():
                self._integer_types[name] = parameter.dtype

    def exchange(
        self,
        position: LoopPosition,
        detector: UntrackedCopyDetector,
        *,
        compare_parameters: bool,
        run_result_digest: int,
    ) -> torch.Tensor:
        """Runs the collective. The table that it gives is garbage unless the round then commits."""
        device = self._job.device
        header = _Header(
            parameters_checksum=0,
            facts_hash=stable_hash(self._facts(position, with_values=compare_parameters)),
            run_result_digest=run_result_digest,
            has_untracked_copy=detector.has_found_copy,
            has_lost_untracked_copy=detector.has_lost_copy,
            token=self._own_token,
            layout_digest=self.layout_digest,
            wishes_checkpoint=self.wishes_checkpoint,
        )
        row_bytes = struct.pack(f"{_HEADER_LENGTH}q", *header) + b"".join(self._rngs.get_states())
        row = send_to(device, _as_int64s(row_bytes))
        if compare_parameters:
            # This stays on the device, so that the host need not wait for it. Each parameter has another odd
            # factor, so that equal and opposite differences do not cancel.
            sums = self._checksums()
            factors = torch.arange(1, 2 * len(sums) + 1, 2, device=device)
            row[_Header._fields.index("parameters_checksum")] = (sums * factors).sum()
        return self._gather_rows(row)

    def accept(self, table: torch.Tensor, position: LoopPosition) -> None:
        """Takes the table of a round that has committed.

        Raises:
            Invalid: The members differ, or one has lost an untracked copy. All members have the same table,
                so all of them raise it.
        """
        self._set_table(table)
        self._after_table = position.next_round()
        has_lost_copy = any(header.has_lost_untracked_copy for header in self._headers)
        variants = {(header.parameters_checksum, header.facts_hash) for header in self._headers}
        self.has_drifted = has_lost_copy or len(variants) > 1
        if has_lost_copy:
            self._fail_job(UNTRACKED_COPY_MESSAGE)
        if self.has_drifted:
            self._fail_job(f"the replicas have drifted apart: {self._find_difference(position)}")

    def had_any_untracked_copy(self) -> bool:
        """Whether some member had one at the latest commit."""
        return any(header.has_untracked_copy for header in self._headers)

    @property
    def token(self) -> int | None:
        """A number that all members share, and no other job. None until a commit since the job's start."""
        return (self._headers[0].token or None) if self._headers else None

    def had_checkpoint_wish(self) -> bool:
        return any(header.wishes_checkpoint for header in self._headers)

    def had_equal_layouts(self) -> bool:
        return len({header.layout_digest for header in self._headers}) == 1

    def had_equal_run_results(self) -> bool:
        return len({header.run_result_digest for header in self._headers}) == 1

    def take_over_rngs(self, *, code_is_replayed: bool) -> None:
        """Gives a newcomer, or a resumed member, the random states that its rank had at the latest commit.

        Args:
            code_is_replayed: Whether the newcomer goes on to run the code that has come since that commit.
                If not, it cannot know what that code drew. But a generator that was in step with the holder's
                at the commit has most likely stayed so, and gets the holder's present state.
        """
        if self._table is None:  # nothing has been committed, so the newcomer's own are still right
            return
        own_sizes = [len(state) for state in self._rngs.get_states()]
        if own_sizes != [len(state) for state in self._holder_rng_states]:
            return  # the checkpoint is from a script with other generators, or from other devices
        if len(self._table) == self._job.size:
            holder_at_commit = self._rng_states_of(self._holder_rank)
            states = self._rng_states_of(self._job.rank)
        else:  # the ranks have changed since, so no row is known to be the holder's or this member's
            holder_at_commit = self._rng_states_of(0)
            states = self._rng_states_for_added_member(len(self._table))
        if not code_is_replayed:
            for index, state in enumerate(states):
                if state == holder_at_commit[index]:
                    states[index] = self._holder_rng_states[index]
        self._rngs.set_states(states)

    def take_holders_rngs(self) -> None:
        """For a resumed member that has itself written the states in its checkpoint."""
        if [len(state) for state in self._rngs.get_states()] == [
            len(state) for state in self._holder_rng_states
        ]:
            self._rngs.set_states(self._holder_rng_states)

    def state_dict(self) -> dict[str, Any]:
        return {
            "table": self._table,
            "after_table": self._after_table.to_numbers(),
            "holder": self._job.rank,
            "states": self._rngs.get_states(),
            "integer_types": self._integer_types,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._table = None
        if state["table"] is not None:
            self._set_table(state["table"])
        self._after_table = LoopPosition.from_numbers(*state["after_table"])
        self._holder_rank = state["holder"]
        self._holder_rng_states = state["states"]
        self._integer_types = state["integer_types"]

    def rngs_for_checkpoint(self, own_states: list[bytes]) -> dict[str, Any] | None:
        """Gives what `take_over_rngs` needs in a resumed job, in a form that even JSON can hold.

        Args:
            own_states: This member's random states at the point where the job would resume.
        """
        if self._table is None:
            return None
        rows = self._table[:, _HEADER_LENGTH:].cpu().contiguous()
        return {
            "after_commit": list(self._after_table.to_numbers()),
            "by_rank": [base64.b64encode(tensor_bytes(row)).decode() for row in rows],
            "writer": self._job.rank,
            "writers_states": [base64.b64encode(state).decode() for state in own_states],
        }

    def load_rngs_of_checkpoint(self, saved: dict[str, Any]) -> LoopPosition:
        """Gives the position that follows the commit which the states are from."""
        empty_header = bytes(_HEADER_LENGTH * INT64_BYTES)
        rows = [_as_int64s(empty_header + base64.b64decode(row)) for row in saved["by_rank"]]
        self._set_table(torch.stack(rows))
        self._after_table = LoopPosition.from_numbers(*saved["after_commit"])
        self._holder_rank = saved["writer"]
        self._holder_rng_states = [base64.b64decode(state) for state in saved["writers_states"]]
        return self._after_table

    def _facts(self, position: LoopPosition, *, with_values: bool) -> Facts:
        facts = self._history.facts(position)
        if with_values:
            for name, value in plain_values(self._objects).items():
                facts[VALUE_FACT_PREFIX + name] = value
        return facts

    def _set_table(self, table: torch.Tensor) -> None:
        self._table = table
        self._headers = [_Header(*fields) for fields in table[:, :_HEADER_LENGTH].tolist()]

    def _checksums(self) -> torch.Tensor:
        """Of the parameters, and then of the tensors in the other objects."""
        # One at a time, since a conversion copies.
        converted = (
            parameter.to(self._integer_types.get(name, parameter.dtype))
            for name, parameter in self._objects.parameters().items()
        )
        others = tensors_in_values(self._objects).values()
        return checksums(itertools.chain(converted, others), self._job.device)

    def _rng_states_of(self, rank: int) -> list[bytes]:
        assert self._table is not None
        remaining = tensor_bytes(self._table[rank, _HEADER_LENGTH:].cpu().contiguous())
        states = []
        for own_state in self._rngs.get_states():  # whose sizes are those of every member's
            states.append(remaining[: len(own_state)])
            remaining = remaining[len(own_state) :]
        return states

    def _rng_states_for_added_member(self, rows: int) -> list[bytes]:
        """A member that replaces nobody shares a generator if all the others do. The rest get a new seed."""
        by_rank = [self._rng_states_of(rank) for rank in range(rows)]
        self._rngs.seed(stable_hash(self._rngs.get_states(), by_rank[0]))
        states = self._rngs.get_states()
        for index, state_of_rank_0 in enumerate(by_rank[0]):
            if all(states_of_rank[index] == state_of_rank_0 for states_of_rank in by_rank):
                states[index] = state_of_rank_0
        return states

    def _gather_rows(self, row: torch.Tensor) -> torch.Tensor:
        """Gathers by a sum over zeros, which both backends do faster than an all-gather."""
        table = row.new_zeros((self._job.size, len(row)))
        table[self._job.rank] = row
        dist.all_reduce(table)
        return table

    def _fail_job(self, reason: str) -> NoReturn:
        """It fails the job for good, since the same script would only drift again."""
        with suppress(Error):
            self._job.group.fail(reason)
        raise Invalid(reason)

    def _find_difference(self, position: LoopPosition) -> str:
        with suppress(Interrupted):
            return describe_difference(self._gather_facts(position))
        return "their parameters or their optimizers' settings differ"

    def _gather_facts(self, position: LoopPosition) -> list[Facts]:
        """Takes two rounds, since a length is only known to be no garbage once its round has committed."""
        group = self._job.group
        device = self._job.device
        facts = self._facts(position, with_values=True)
        names = [PARAMETER_FACT_PREFIX + name for name in self._objects.parameters()]
        names += [TENSOR_FACT_PREFIX + name for name in tensors_in_values(self._objects)]
        for name, checksum in zip(names, self._checksums().tolist(), strict=True):
            facts[name] = str(checksum)
        text = json.dumps(facts).encode()

        with group.step(advance=False):
            lengths = self._gather_rows(torch.tensor([len(text)], device=device))
        with group.step(advance=False):
            padded = text.ljust(int(lengths.max()))
            texts = self._gather_rows(_as_int64s(padded).to(device))
        return [json.loads(tensor_bytes(row).rstrip(b"\0")) for row in texts.cpu()]


def _as_int64s(data: bytes) -> torch.Tensor:
    padding = bytes(-len(data) % INT64_BYTES)
    return torch.frombuffer(bytearray(data + padding), dtype=torch.int64)
