"""The course of the server: start as a member would, import, and fork a member for each request."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import signal
import site
import socket
import sys
import zipimport
from pathlib import Path
from typing import NoReturn

from _regroup_fork_server import environment, member
from _regroup_fork_server.environment import Environment
from _regroup_fork_server.first_imports import COMPILER, FirstImports, Import
from _regroup_fork_server.fork_safety import find_hazard, open_files

# From the supervisor.
_SOCKET_VARIABLE = "REGROUP_FORK_SERVER_SOCKET"
_PACKAGES_VARIABLE = "REGROUP_FORK_SERVER_PACKAGES"
# From the server to its next start: how many of the imports to make at most, and why no more.
_COUNT_VARIABLE = "REGROUP_FORK_SERVER_COUNT"
_REASON_VARIABLE = "REGROUP_FORK_SERVER_REASON"

_PROCESS_NAME = Path("/proc/self/comm")


def run_until_forked() -> None:
    """Returns only in a member."""
    if sys.argv[0] == "-c":
        # The first start has the member's words after an empty program, which is all that a Python would run
        # that does not import this. Now it is known to be safe to give them in earnest.
        _start_again([sys.orig_argv[0], *sys.argv[1:]], sys.maxsize, "")
    channel = socket.socket(fileno=int(os.environ[_SOCKET_VARIABLE]))
    try:
        server = _Server(channel)
        server.import_ahead()
    except Exception as error:
        _decline(channel, f"making them ahead raised {error!r}")
    server.serve()
    for name in [name for name in sys.modules if name.startswith("_regroup_fork_server")]:
        del sys.modules[name]


def _start_again(command: list[str], imports_max: int, reason: str) -> NoReturn:
    variables = environment.at_start()
    variables[os.fsencode(_COUNT_VARIABLE)] = b"%d" % imports_max
    variables[os.fsencode(_REASON_VARIABLE)] = os.fsencode(reason)
    variables[environment.ROOM_VARIABLE] = b" " * environment.ROOM_BYTES
    os.execve(sys.executable, command, variables)


def _decline(channel: socket.socket, reason: str) -> NoReturn:
    channel.send(b"no " + os.fsencode(reason))
    os._exit(0)


class _Server:
    def __init__(self, channel: socket.socket) -> None:
        self._supervisor = os.getppid()
        self._socket = channel
        self._packages = os.environ[_PACKAGES_VARIABLE].split(",")
        self._imports_max = int(os.environ[_COUNT_VARIABLE])
        self._reason = os.environ[_REASON_VARIABLE]
        self._process_name = _PROCESS_NAME.read_bytes().removesuffix(b"\n")
        self._compilers_variables: set[bytes] = set()
        self._printed: dict[int, bytes] = {}  # by the imports, on each standard stream

        archive = os.environ["PYTHONPATH"].partition(":")[0]
        self._archive = int(os.path.basename(archive))
        sys.path.remove(archive)
        for path, finder in list(sys.path_importer_cache.items()):
            if isinstance(finder, zipimport.zipimporter) and finder.archive == archive:
                del sys.path_importer_cache[path]
        self._environment = Environment()

    def import_ahead(self) -> None:
        first = self._read_program()
        imports = first.imports[: self._imports_max]
        if not imports:
            _decline(self._socket, first.obstacle or self._reason)
        if first.libraries.has_own_customization():
            _decline(self._socket, "a sitecustomize or usercustomize module must run in each process")
        for stream in (1, 2):
            # conda's Pythons have no os.memfd_create.
            with open(ctypes.CDLL(None).memfd_create(b"output", 0), "rb") as file:
                os.dup2(file.fileno(), stream)
        # The inheritable ones came to `regroup run` from its caller, and a new process would get them too.
        own_descriptors = {0, 1, 2, self._archive, self._socket.fileno()}
        own_descriptors.update(filter(os.get_inheritable, open_files()))

        with self._environment.noting_reads():
            _customize_site()
            for count, item in enumerate(imports):
                read_before = self._environment.variables_read()
                if hazard := _try_import(item) or find_hazard(own_descriptors, first.libraries):
                    # Nothing undoes an import. The count falls with each start, so this ends.
                    _start_again(sys.orig_argv, count, f"the import of {item.module} {hazard}")
                if item == Import(COMPILER):
                    self._compilers_variables = self._environment.variables_read() - read_before
        if "torch" not in sys.modules:
            _decline(self._socket, self._reason)

        sys.stdout.flush()
        sys.stderr.flush()
        self._printed = {stream: os.pread(stream, os.fstat(stream).st_size, 0) for stream in (1, 2)}
        os.close(self._archive)
        _freeze_imports()
        _PROCESS_NAME.write_bytes(b"regroup-preload")
        self._socket.send(b"ready " + os.fsencode(self._reason or first.obstacle))

    def _read_program(self) -> FirstImports:
        target = sys.orig_argv[-len(sys.argv)]
        is_module = sys.argv[0] == "-m"
        folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
        first = FirstImports(folder, self._packages)
        if is_module:
            first.read_module(target)
        else:
            first.read_script(target)
        return first

    def serve(self) -> None:
        while True:
            _, descriptors, _, _ = socket.recv_fds(self._socket, 1, 4)
            if not descriptors:
                os._exit(0)
            stdout, stderr, variables, reply_descriptor = descriptors
            with open(variables, "rb") as file:
                changes = self._environment.changes_to(environment.parse(file.read()))
            if name := self._environment.find_read(changes):
                os.write(reply_descriptor, b"no an import reads %s, which differs" % os.fsencode(name))
            elif member.fork_for(self._supervisor):
                self._become_member(stdout, stderr, changes, reply_descriptor)
                return
            for descriptor in (stdout, stderr, reply_descriptor):
                os.close(descriptor)

    def _become_member(self, stdout: int, stderr: int, changes: environment.Changes, reply: int) -> None:
        self._socket.close()
        _PROCESS_NAME.write_bytes(self._process_name)
        self._environment.take(changes)
        # It reads these again at each use.
        environment.warn_of_changes(
            self._compilers_variables - {b"TORCHINDUCTOR_CACHE_DIR", b"TRITON_CACHE_DIR"}
        )
        member.take_streams(stdout, stderr)
        member.seed_generators()
        # This fails if the supervisor has given up waiting, and has started another process instead.
        os.write(reply, b"pid %d" % os.getpid())
        os.close(reply)
        for stream, printed in self._printed.items():
            with open(stream, "wb", closefd=False) as file:
                file.write(printed)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _customize_site() -> None:
    """Runs the distribution's sitecustomize, which ours has hidden."""
    ours = sys.modules.pop("sitecustomize")
    site.execsitecustomize()
    sys.modules.setdefault("sitecustomize", ours)  # whose import is still under way


def _freeze_imports() -> None:
    """Hides what has been imported from the garbage collector, until Python exits.

    Otherwise a member's first full collection would copy all those pages, and each one would take a tenth of
    a second. A recovery has several. The exit needs all objects again: the script's globals are among them,
    and a file that only they refer to is flushed when they are collected."""
    gc.collect()
    gc.freeze()
    atexit.register(gc.unfreeze)


def _try_import(item: Import) -> str:
    """Says if it fails. Each member then meets that error in its script."""
    try:
        __import__(item.module, fromlist=item.names)
    except (Exception, SystemExit) as error:
        return f"raises {type(error).__name__}"
    return ""
