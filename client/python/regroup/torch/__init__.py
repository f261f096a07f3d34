"""Keeps a PyTorch job running when members fail. It needs PyTorch 2.10 or later.

There are two ways to use it. Any job, sharded or not, can put its work into a function under `main`, and take
its steps from `Steps`. After a failure, all members call the function again, and resume from a copy in
memory.

A data-parallel job can instead go on where it stands. It calls `init_process_group`, wraps its model in this
package's `DistributedDataParallel`, and takes its data from `Batches`, whose documentation has the rules of
the loop. Or it takes its steps with the `regroup.Group` that `init_process_group` returns, and names a
newcomer's state with `protect`.

Example:
    init_process_group("gloo")
    model = DistributedDataParallel(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = Batches(dataset, 256, model, optimizer)
    for epoch in batches.epochs(10):
        for inputs, targets in batches:
            optimizer.zero_grad()
            loss_of(model(inputs), targets).backward()
            if batches.commit():
                optimizer.step()
"""

# The modules, in an order for reading:
#
#   joining, job                The membership, which outlasts every process group.
#   group_*, process_group      The process groups, which pass each call to a communicator.
#   communicator, gloo*, nccl*  The two communicators.
#   batches, rounds, progress   The training loop, its rounds with the group, and its position.
#   rollback                    What an interrupted batch puts back.
#   commit_exchange, drift      How the members compare themselves.
#   restart/                    `main` and `Steps`, which need nothing of the three lines above.
#   checkpoint/, batch_*        The checkpoints of both loops, and what Batches puts into one.
#   state_transfer, catch_up    How a newcomer gets the state, and comes to where the group is.
#
# regroup numbers its views by epoch, and PyTorch its passes over the data. Inside this package the first is
# always a `view_epoch` and the second a `data_epoch`.

from regroup.torch.batches import Batches
from regroup.torch.ddp import DistributedDataParallel
from regroup.torch.joining import get_group, init_process_group, protect
from regroup.torch.restart.main import main
from regroup.torch.restart.steps import Steps
from regroup.torch.state import State

__all__ = [
    "Batches",
    "DistributedDataParallel",
    "State",
    "Steps",
    "get_group",
    "init_process_group",
    "main",
    "protect",
]
