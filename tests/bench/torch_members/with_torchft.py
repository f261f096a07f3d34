"""One of torchft's replica groups. Its last arguments are: REPLICA GLOO_TIMEOUT_SECONDS."""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from bench.torch_members import task


class DistributedDataParallel(torchft.DistributedDataParallel):
    """torchft 0.2.0's own hook fails an assertion when an allreduce fails, and so ends every survivor."""

    @staticmethod
    def _comm_hook(state, bucket):
        state.allreduce(bucket.buffer()).wait()  # after a failure, the manager refuses to commit
        done = torch.futures.Future()
        done.set_result(bucket.buffer())
        return done


def main():
    replica = int(sys.argv[4])
    timeout = timedelta(seconds=float(sys.argv[5]))
    member, data, module = task.Member(), task.make_data(), task.make_model()
    plain_optimizer = task.make_optimizer(module)

    def load_state(state):
        module.load_state_dict(state["weights"])
        plain_optimizer.load_state_dict(state["momenta"])

    # Each replica group has a store of its own, which its torchrun would serve.
    store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(timeout=timeout),
        load_state_dict=load_state,
        state_dict=lambda: {"weights": module.state_dict(), "momenta": plain_optimizer.state_dict()},
        min_replica_size=3,
        rank=0,
        world_size=1,
        store_addr="localhost",
        store_port=store.port,
        replica_id=f"replica{replica}",
        init_sync=False,
    )
    model = DistributedDataParallel(manager, module)
    optimizer = torchft.Optimizer(manager, plain_optimizer)

    while True:
        optimizer.zero_grad()
        manager.wait_quorum()
        size = manager.num_participants()
        rank = manager.participating_rank()  # one that is catching up has none, and adds zeros
        step = manager.current_step()
        member.compute(model, *task.share(data, step, rank or 0, size))
        optimizer.step()
        if rank is not None and manager.current_step() > step:
            member.note(module, step, rank, size)


main()
