"""Finds what an import has left behind that a fork would lose, or would share with the other members."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path

from _regroup_fork_server.libraries import Libraries

# The allocator works without it, and only gives memory back later. pyarrow's import starts it.
_THREADS_NOT_NEEDED = {"jemalloc_bg_thd"}

_CUDA_ERROR_NOT_INITIALIZED = 3
_PF_EXITING = 4  # among a thread's flags in /proc


def find_hazard(own_descriptors: set[int], libraries: Libraries) -> str:
    """Completes the sentence "The import ...", or is empty."""
    if _has_started_cuda():
        return "starts CUDA"
    for descriptor, target in open_files().items():
        if descriptor not in own_descriptors:
            return f"keeps {target} open"
    if _has_children():
        return "starts a process"
    if _has_threads_after_fork():
        return "starts a thread"
    if name := libraries.find_own_among_imported():
        return f"needs {name}, which is a module of your own"
    return ""


def _has_started_cuda() -> bool:
    """The driver refuses to work in the fork of a process that has initialized it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    status: int = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
    return status != _CUDA_ERROR_NOT_INITIALIZED


def open_files() -> dict[int, str]:
    """What each of this process's descriptors refers to."""
    targets = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # that of the listing itself
            targets[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return targets


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _has_threads_after_fork() -> bool:
    """A pool that is ready for forks, as that of OpenBLAS, ends its threads before one."""
    if not _has_threads():
        return False
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return _has_threads()


def _has_threads() -> bool:
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            name, _, fields = (thread / "stat").read_text().partition("(")[2].rpartition(")")
            is_ending = int(fields.split()[6]) & _PF_EXITING
            if int(thread.name) != os.getpid() and name not in _THREADS_NOT_NEEDED and not is_ending:
                return True
    return False
