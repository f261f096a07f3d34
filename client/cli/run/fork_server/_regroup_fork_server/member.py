"""Makes a fork of the server into what `regroup run` would have started as a new process."""

from __future__ import annotations

import ctypes
import io
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def fork_for(supervisor: int) -> bool:
    """True in the new process, which is then the supervisor's child, in a session of its own.

    The supervisor is a subreaper, so it inherits the process once a short-lived one in between has ended."""
    is_adopted, tell_adopted = os.pipe()
    between = os.fork()
    if between != 0:
        os.waitpid(between, 0)
        os.close(tell_adopted)
        os.close(is_adopted)
        return False
    if os.fork() != 0:
        os._exit(0)
    os.close(tell_adopted)
    os.read(is_adopted, 1)
    os.close(is_adopted)
    # Not earlier, since the end of the process in between would have sent the signal.
    if ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) != 0 or os.getppid() != supervisor:
        os._exit(1)
    os.setsid()
    return True


def take_streams(stdout: int, stderr: int) -> None:
    """The objects in sys stay, since an import may have given them to a logger."""
    for given, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(given, standard)
        os.close(given)
    stream = sys.__stdout__
    if os.isatty(1) and isinstance(stream, io.TextIOWrapper) and not stream.write_through:
        stream.reconfigure(line_buffering=True)


def seed_generators() -> None:
    """A new process seeds these from the system as it imports them. Python's own sees to that in a fork."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "multiprocessing" in sys.modules:
        sys.modules["multiprocessing"].current_process().authkey = os.urandom(32)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
