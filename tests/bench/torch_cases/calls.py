"""The host's time for one dist.all_reduce with its wait, beside PyTorch's own ProcessGroupNCCL.

The peer of the target has PyTorch's defaults, and so a blocking communicator. The other has a non-blocking
one, as regroup's are. bench/calls.py has the method. The ranks need PyTorch's CUDA build, which
`deploy/get-torch --cuda` installs."""

from bench import calls
from harness.processes import BUILD


def rows(trials):
    yield from calls.rows_from_python(trials, BUILD / "torch-cuda/bin/python")
