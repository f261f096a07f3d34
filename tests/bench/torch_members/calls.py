"""One of the two ranks of bench/calls.py, which describes its commands.

Usage: calls.py (regroup | blocking | nonblocking) FOLDER RANK CALLS

The last two are PyTorch's ProcessGroupNCCL, on such a communicator."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist

SIZE, ELEMENTS = 2, 256


def serve_one_burst(operand, rank, calls):
    """Takes both commands, and gives the answer to the second. Only copies touch the operand, since the CUDA
    double has none of PyTorch's kernels."""
    input()
    operand.copy_(torch.full([ELEMENTS], float(rank)))
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(operand, dist.ReduceOp.MAX, async_op=True).wait()
    print((time.perf_counter() - began) / calls * 1e6, flush=True)
    input()
    return operand.cpu()[0].item()


def main(system, folder, rank, calls):
    device = torch.device("cuda", int(os.environ["WORKER_DEVICE"]))
    if "HOSTCUDA_DIR" in os.environ:
        ctypes.CDLL(None).hostcuda_attach()  # to the NCCL that PyTorch has loaded
    torch.cuda.set_device(device)
    operand = torch.empty(ELEMENTS, device=device)
    if system == "regroup":
        import regroup.torch

        job = regroup.torch.init_process_group("nccl", device_id=device, stateless=True)
        while True:
            print(job.run(lambda _: serve_one_burst(operand, rank, calls)), flush=True)

    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = str(int(system == "nonblocking"))
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=SIZE, device_id=device)
    while True:
        print(serve_one_burst(operand, rank, calls), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
