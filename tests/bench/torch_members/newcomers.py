"""Has newcomers join a job of two, in turn with a bare send. Its arguments: SYSTEM TRIALS RESULTS.

Every member is forked from this process, which has imported PyTorch. Member 1 kills itself after a few steps,
and so does each newcomer."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import time
from pathlib import Path

import regroup
import regroup.torch
import torch
import torch._dynamo  # noqa: F401  which an optimizer would import in each member
from regroup.torch.job import Job

from .bare_link import move_all, touched_memory
from .language_model import LanguageModel
from .shapes import BYTES_PER_PARAMETER, SHAPES

FORKS = multiprocessing.get_context("fork")
STATE_BYTES = SHAPES["2 GiB"].parameters * BYTES_PER_PARAMETER
STEPS_OF_A_LIFE = 3  # after which every member has all of its buffers, and the newcomer is no longer on trial
MARK = 7  # in all of a founder's state


class Member:
    """Times its sync, and the way from there to its first step."""

    def __init__(self, report, is_newcomer, is_victim):
        self.is_newcomer = is_newcomer
        self._report, self._is_victim = report, is_victim
        self._steps = 0

    def timing(self, sync):
        def timed_sync(*arguments):
            self._sync_began = time.perf_counter()
            sync(*arguments)
            self._sync_ended = time.perf_counter()

        return timed_sync

    def begin_step(self, has_state):
        if self._steps == 0 and self.is_newcomer:
            ends = {"sync": self._sync_ended, "first step": time.perf_counter()}
            assert has_state()
            self._report.send({name: 1000 * (end - self._sync_began) for name, end in ends.items()})
        self._steps += 1
        if self._is_victim and self._steps > STEPS_OF_A_LIFE:
            os.kill(os.getpid(), signal.SIGKILL)


def with_transfers(member):
    state = touched_memory(STATE_BYTES, 0 if member.is_newcomer else MARK)

    def copy_state(sync):
        if sync.receives:
            regroup.transfer.receive(sync.view, state, sync.source)
        for receiver in sync.receivers:
            regroup.transfer.send(sync.view, state, receiver)
        regroup.transfer.wait(sync.view)

    group = regroup.join(sync=member.timing(copy_state), min_size=2)
    while True:
        group.run(lambda _: member.begin_step(lambda: state.obj.find(b"\0", 0) < 0))


class Training:
    """The steps compute nothing. A founder has taken one before, so that its optimizer has state."""

    def __init__(self, shape, *, is_trained):
        with torch.device("meta"):  # since drawing the first values takes longer than all the rest
            self.model = LanguageModel(SHAPES[shape])
        self.model.to_empty(device="cpu")
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0, fused=True)
        for parameter in self.model.parameters():
            parameter.detach().fill_(MARK if is_trained else 0)
            parameter.grad = parameter.detach() if is_trained else None
        self.optimizer.step()
        self.optimizer.zero_grad()

    def has_state(self):
        moments = [self.optimizer.state[each]["exp_avg_sq"] for each in self.model.parameters()]
        return all(tensor.min() == tensor.max() > 0 for tensor in [*self.model.parameters(), *moments])


def with_batches(member):
    Job._sync = member.timing(Job._sync)
    training = Training("2 GiB", is_trained=not member.is_newcomer)
    regroup.torch.init_process_group("gloo")
    batches = regroup.torch.Batches(range(1000), 2, training.model, training.optimizer)
    for _ in batches.epochs():
        for _ in batches:
            member.begin_step(training.has_state)
            batches.commit()


def with_steps(member):
    Job._sync = member.timing(Job._sync)
    first_call = iter([True])

    @regroup.torch.main("gloo")
    def train():
        training = Training("1 GiB", is_trained=not member.is_newcomer and next(first_call, False))
        for _ in regroup.torch.Steps(training.model, training.optimizer).until(sys.maxsize):
            member.begin_step(training.has_state)

    train()


SYSTEMS = {"transfers": with_transfers, "batches": with_batches, "steps": with_steps}


def start_member(system, report, founder=None):
    def run():
        place = {"REGROUP_SIZE": "2", "REGROUP_MEMBER": str(founder)}
        os.environ.update({"REGROUP_NEWCOMER": "1"} if founder is None else place)
        SYSTEMS[system](Member(report, is_newcomer=founder is None, is_victim=founder != 0))

    process = FORKS.Process(target=run, daemon=True)
    process.start()
    return process


class BareSend:
    """Two processes with a new connection for each send. Both have touched their memory before."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        FORKS.Process(target=self._send, daemon=True).start()
        self._pipe, receivers_pipe = FORKS.Pipe()
        FORKS.Process(target=self._receive, args=[receivers_pipe], daemon=True).start()
        receivers_pipe.close()
        self.milliseconds()

    def milliseconds(self):
        self._pipe.send(None)
        return self._pipe.recv()

    def _send(self):
        state = touched_memory(STATE_BYTES, MARK)
        while True:
            with self._listener.accept()[0] as link:
                move_all(link.send, state)

    def _receive(self, pipe):
        room = touched_memory(STATE_BYTES, 0)
        while pipe.recv() is None:
            began = time.perf_counter()
            with socket.create_connection(self._listener.getsockname()) as link:
                move_all(link.recv_into, room)
            pipe.send(1000 * (time.perf_counter() - began))


def wait_until_idle(process):
    """A survivor frees what it held after a death, which must not slow the bare send."""
    used = None
    while used != (used := Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]):
        time.sleep(0.1)


def main(system, trials, results_path):
    bare = BareSend()
    results, report = FORKS.Pipe(duplex=False)
    holder, victim = (start_member(system, report, founder) for founder in range(2))
    victim.join()
    samples = []
    for _ in range(int(trials)):
        wait_until_idle(holder)
        bare_ms = bare.milliseconds()
        start_member(system, report).join()
        assert results.poll(), "the newcomer took no step"
        samples.append(results.recv() | {"bare": bare_ms})
    Path(results_path).write_text(json.dumps(samples))
    holder.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
