"""A daemon for processes that have none, which goes with the last of them, however that ends.

A small shell script, the keeper, starts the daemon in a folder of its own, and reads a FIFO there. Each user
of the daemon holds that FIFO open, so the keeper sees its end once all are gone, and then cleans up. It is
not written in Python, so that it outlives a 'pkill -9 python'.
"""

import atexit
import errno
import fcntl
import os
import select
import shutil
import signal
import stat
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from regroup._programs import PROGRAMS
from regroup.errors import Unavailable

_START_SECONDS = 30
_STOP_SECONDS = 5
_TMPDIR_BYTES_MAX = 50  # leaves room in a socket's address for the rest of the path

# Slurm sends these to every process of a job, and a member needs its daemon to commit a last step.
_JOB_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}

# The keeper's input is the FIFO, and its output tells that the daemon listens. Nobody could replace a member
# here, so none is put out for being stopped, as by Ctrl-Z or a debugger, or for the state of its GPU.
_KEEPER = """
trap '' HUP INT QUIT TERM USR1 USR2
"$program" --socket "$folder/run/socket" --ready-fd 3 \\
    --set log_level=error --set silence_timeout=1h --set watch_gpus=false 3>&1 >&2 &
exec >/dev/null 2>&1
read -r nothing
kill -KILL $!
wait
command -p rm -rf "$folder"
"""


@dataclass
class _Hold:
    """This process's hold on a daemon."""

    folder: Path
    fifo: int  # its end for writing
    keeper: "subprocess.Popen[bytes] | None"  # if this process has started it
    is_shared: bool


_holds: dict[str | None, _Hold] = {}  # by the key, or None for the daemon that is not shared


def socket_of_own() -> Path:
    """Starts a daemon for this process alone, unless it has done so before."""
    if None not in _holds:
        try:
            folder = Path(tempfile.mkdtemp(prefix="regroup-", dir=_temporary_folder()))
            _holds[None] = _start(folder, is_shared=False)
        except OSError as error:
            raise Unavailable(f"cannot start a daemon for this script: {error}") from error
    return _holds[None].folder / "run/socket"


def socket_of_shared(key: str) -> Path:
    """Finds the daemon of this user's processes that give the same key. The first of them starts it."""
    if key not in _holds:
        try:
            _holds[key] = _find_or_start(_temporary_folder() / f"regroup-{key}")
        except OSError as error:
            raise Unavailable(f"cannot start a daemon for this job: {error}") from error
    return _holds[key].folder / "run/socket"


def _temporary_folder() -> Path:
    named = os.environ.get("TMPDIR", "")
    if os.path.isabs(named) and len(os.fsencode(named)) <= _TMPDIR_BYTES_MAX and os.path.isdir(named):
        return Path(named)
    return Path("/tmp")


def _find_or_start(folder: Path) -> _Hold:
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(lock)
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise Unavailable(f"cannot start a daemon for this job: {folder} is not this user's alone")
        fcntl.flock(lock, fcntl.LOCK_EX)  # which another holds for at most _START_SECONDS
        try:
            fifo = os.open(folder / "users", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):  # the second: its keeper was killed
                raise
        else:
            return _Hold(folder, fifo, None, is_shared=True)
        (folder / "users").unlink(missing_ok=True)
        shutil.rmtree(folder / "run", ignore_errors=True)
        return _start(folder, is_shared=True)
    finally:
        os.close(lock)


def _start(folder: Path, *, is_shared: bool) -> _Hold:
    with ExitStack() as on_failure:
        on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        os.mkfifo(folder / "users", 0o600)
        reading = os.open(folder / "users", os.O_RDONLY | os.O_NONBLOCK)
        try:
            fifo = os.open(folder / "users", os.O_WRONLY)
            on_failure.callback(os.close, fifo)
            os.set_blocking(reading, True)
            keeper = _start_keeper(folder, reading)
        finally:
            os.close(reading)
        assert keeper.stdout is not None
        with keeper.stdout as ready:
            poll = select.poll()
            poll.register(ready, select.POLLIN)
            if not poll.poll(_START_SECONDS * 1000) or not ready.read(1):
                raise Unavailable(f"{PROGRAMS / 'regroupd'} did not start; it says why on stderr")
        on_failure.pop_all()
    return _Hold(folder, fifo, keeper, is_shared)


def _start_keeper(folder: Path, fifo: int) -> "subprocess.Popen[bytes]":
    """In a session of its own, it gets no signal that is meant for the script's process group."""
    environment = {"program": str(PROGRAMS / "regroupd"), "folder": str(folder)}
    if "LD_LIBRARY_PATH" in os.environ:
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    # The daemon inherits the mask. Ignoring the signals would not do, since it installs handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "regroup-keeper"],
            stdin=fifo,
            stdout=subprocess.PIPE,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _let_go_at_exit() -> None:
    """Waits for the cleaning, since a container's other processes are killed when its first one ends."""
    for hold in _holds.values():
        os.close(hold.fifo)
        if hold.keeper is not None and not hold.is_shared:
            with suppress(subprocess.TimeoutExpired):
                hold.keeper.wait(_STOP_SECONDS)
    _holds.clear()


def _let_go_in_child() -> None:
    """A DataLoader's worker can outlive a killed script, and must not keep the daemon."""
    for hold in _holds.values():
        os.close(hold.fifo)
    _holds.clear()


# Handlers run in reverse order, so each group is left before this one runs.
atexit.register(_let_go_at_exit)
os.register_at_fork(after_in_child=_let_go_in_child)
