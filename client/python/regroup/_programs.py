"""The commands that pip installs. Each executes the real program, as if that had been started directly."""

import logging
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

_logger = logging.getLogger(__name__)

PROGRAMS = Path(__file__).parent / "native" / "bin"
_EXIT_CANNOT_RUN = 126  # as a shell's


def regroup() -> NoReturn:
    environment = _original_environment()
    if sys.argv[1:2] == ["doctor"]:
        nccl = _nccl_of_pytorch()
        if nccl is not None:
            environment.setdefault(b"REGROUP_NCCL_LIBRARY", os.fsencode(nccl))
    _execute("regroup", environment)


def regroupd() -> NoReturn:
    _execute("regroupd", _original_environment())


def _original_environment() -> dict[bytes, bytes]:
    """In the C locale Python adds LC_CTYPE to os.environ, and every member would inherit that."""
    environment = {}
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name:
            environment[name] = value
    return environment


def _nccl_of_pytorch() -> Path | None:
    """pip's PyTorch loads the NCCL that pip installed beside it, where the dynamic loader does not look."""
    nvidia = find_spec("nvidia")
    if nvidia is None or nvidia.submodule_search_locations is None:
        return None
    for folder in nvidia.submodule_search_locations:
        library = Path(folder, "nccl/lib/libnccl.so.2")
        if library.is_file():
            return library
    return None


def _execute(name: str, environment: dict[bytes, bytes]) -> NoReturn:
    # Python ignores these as it starts, and an ignored signal stays so through an exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = PROGRAMS / name
    try:
        os.execve(program, [str(program), *sys.argv[1:]], environment)
    except OSError as error:
        _logger.error("%s: cannot run %s: %s", name, program, error.strerror)
        sys.exit(_EXIT_CANNOT_RUN)
