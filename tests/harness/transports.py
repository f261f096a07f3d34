"""The ways in which a test's members can talk: the TCP backend, and NCCL over P2P, SHM or sockets.

NCCL runs under hostcuda, unless REGROUP_TEST_GPUS gives a number of real GPUs.
"""

import ctypes
import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.processes import BIN, BUILD

GPUS = int(os.environ.get("REGROUP_TEST_GPUS", 0))
WANTED_NCCL = os.environ.get("REGROUP_TEST_NCCL_VERSION")  # see nccl_witness.py
HOSTCUDA = BUILD / "tests/hostcuda/libhostcuda.so"
SUPPRESSIONS = Path(__file__).parents[1] / "hostcuda"

FIRST_TO_SHARE_A_GPU = (2, 30, 3)
MEMBERS_MAX = 8  # in any test

NCCL = ["p2p", "shm", "socket"]
ALL = ["tcp", *NCCL]

# The name that NCCL's log gives each of them.
LOGGED_AS = {"p2p": "via P2P", "shm": "via SHM", "socket": "via NET/Socket"}


def can_run(transport, size):
    if transport == "socket" or not GPUS or size <= GPUS:
        return True
    # Ranks on one GPU use P2P even where it is disabled.
    return transport == "p2p" and nccl_version() >= FIRST_TO_SHARE_A_GPU


def require(transport, size):
    if transport == "tcp":
        if WANTED_NCCL or "REGROUP_TEST_ONLY_NCCL" in os.environ:
            pytest.skip("uses no NCCL")
        return
    if not (BIN / "worker_nccl").exists():
        pytest.skip("needs the CUDA toolkit and NCCL")
    if not GPUS and not HOSTCUDA.exists():
        pytest.skip("needs a GPU, since hostcuda runs only on x86-64")
    if not can_run(transport, size):
        pytest.skip(
            f"needs {size} GPUs, since ranks share one only over sockets, or from NCCL 2.30.3 over P2P"
        )


@functools.cache
def nccl_version():
    """Of the library that the workers load, as (2, 28, 9)."""
    needed = subprocess.run(["ldd", BIN / "worker_nccl"], capture_output=True, text=True, check=True).stdout
    code = ctypes.c_int()
    ctypes.CDLL(re.search(r"libnccl\.so\.2 => (/.*) \(", needed)[1]).ncclGetVersion(ctypes.byref(code))
    return code.value // 10000, code.value // 100 % 100, code.value % 100


def require_socket_errors(size):
    """For a test in which NCCL must report that a peer has closed its socket."""
    require("socket", size)
    if nccl_version() < (2, 28):
        pytest.skip("before 2.28, NCCL only logs a closed socket and gives no asynchronous error")


def preload(stand_in):
    """LD_PRELOAD, with one of the tests' own libraries in front of NCCL and CUDA."""
    return f"{BUILD}/tests/lib{stand_in}.so {'libcuda.so.1' if GPUS else HOSTCUDA}"


def program(transport):
    return BIN / ("worker_tcp" if transport == "tcp" else "worker_nccl")


def cuda_program(name):
    """One with kernels of its own, which the double needs compiled for the host."""
    path = BIN / (name if GPUS else f"{name}_on_double")
    if not path.exists():
        pytest.skip("needs the CUDA toolkit and NCCL, and a build without sanitizers")
    return path


def environment(transport, member, folder):
    if transport == "tcp":
        return {}
    env = {
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": 1,
        "NCCL_RAS_ENABLE": 0,
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,DESTROY",  # later versions log aborts under the last
        "NCCL_DEBUG_FILE": folder / "nccl.%p.log",
        "WORKER_DEVICE": member % (GPUS or 8),
    }
    env.update(
        {
            "p2p": {"NCCL_P2P_LEVEL": "SYS"},
            "shm": {"NCCL_P2P_DISABLE": 1, "NCCL_NVLS_ENABLE": 0},
            "socket": {"NCCL_HOSTID": f"host{member}", "NCCL_NET": "Socket", "NCCL_NVLS_ENABLE": 0},
        }[transport]
    )
    if 0 < GPUS < MEMBERS_MAX:  # so that ranks can share a GPU, and leave each other room
        env.update(NCCL_MULTI_RANK_GPU_ENABLE=1, NCCL_MAX_CTAS=2, NCCL_NVLS_ENABLE=0, NCCL_MNNVL_ENABLE=0)
    if not GPUS:
        env.update(
            LD_PRELOAD=HOSTCUDA,
            HOSTCUDA_DIR=folder,
            ASAN_OPTIONS="verify_asan_link_order=0",
            LSAN_OPTIONS=f"suppressions={SUPPRESSIONS / 'lsan.supp'}:print_suppressions=0",
            TSAN_OPTIONS=f"suppressions={SUPPRESSIONS / 'tsan.supp'}",
        )
    return env
