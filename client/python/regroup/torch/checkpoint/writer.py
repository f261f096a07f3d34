"""Writes a member's parts in the background, and publishes the checkpoint if they are its last."""

import atexit
import logging
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from regroup._native import describe_error
from regroup.errors import Error
from regroup.group import Group
from regroup.torch.checkpoint.folder import FORMAT_VERSION, Damaged, Folder, Summary, Unfinished, part_file
from regroup.torch.checkpoint.index import make_index
from regroup.torch.checkpoint.part import Identity, Part, read_description, write_part
from regroup.torch.checkpoint.settings import Settings

_logger = logging.getLogger(__name__)

# For this long the others do not count a member that waits for the disk as hung.
DISK_SECONDS_MAX = 3600
_UNREMARKED_WAIT_SECONDS = 5

_writers: "weakref.WeakSet[Writer]" = weakref.WeakSet()


@atexit.register
def _finish_writing() -> None:
    """It is registered before any group's handler, and so runs after it: the group does not wait for this."""
    for writer in list(_writers):
        writer.wait()


class Writer:
    """Writes one checkpoint at a time.

    Attributes:
        failure: Why the latest could not be written, if this member was the one to fail.
    """

    def __init__(self, settings: Settings, group: Group, is_stopping: Callable[[], bool]) -> None:
        """A job that a signal stops names its checkpoint, since its end otherwise reads like a loss."""
        self._is_stopping = is_stopping
        self.failure: str | None = None
        self._folder = Folder(settings.folder)
        self._kept = settings.kept
        self._group = group
        self._thread: threading.Thread | None = None
        self._previous_step = 0
        self._has_warned_of_waiting = False
        _writers.add(self)

    def start(self, parts: Sequence[Part]) -> None:
        """First waits for the previous checkpoint. The parts' buffers are marked until they are written.

        The parts are of one checkpoint. One that another member has written meanwhile is left out.
        """
        self.make_way()
        for part in parts:
            part.buffer.is_being_written = True
        self._thread = threading.Thread(
            target=self._run, args=(parts,), name="regroup checkpoint", daemon=True
        )
        self._thread.start()

    def claim(self, identity: Identity) -> bool:
        """Where any member could write the whole of a checkpoint, this is true for one, unless it exists."""
        if self._folder.is_ours(identity.step):
            return False
        unfinished = Unfinished(self._folder, identity.step, identity.token)
        unfinished.make()
        return unfinished.claim()

    def make_way(self) -> None:
        """Waits for the previous checkpoint, on behalf of the next."""
        started = time.monotonic()
        self.wait()
        seconds = time.monotonic() - started
        if seconds > _UNREMARKED_WAIT_SECONDS and not self._has_warned_of_waiting:
            self._has_warned_of_waiting = True
            _logger.warning(
                "waited %.0f s for the previous checkpoint: the disk is too slow for so many", seconds
            )

    def wait(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            return
        with ExitStack() as stack:
            with suppress(Error):  # the group may be over
                stack.enter_context(self._group.busy("writing a checkpoint", DISK_SECONDS_MAX))
            self._thread.join()

    def _run(self, parts: Sequence[Part]) -> None:
        identity = parts[0].identity
        unfinished = Unfinished(self._folder, identity.step, identity.token)
        self.failure = None
        try:
            if not self._folder.is_ours(identity.step):
                unfinished.make()
                self._write(parts, unfinished)
        except Exception as error:
            self._give_up(identity, unfinished, error)
        finally:
            for part in parts:
                part.buffer.is_being_written = False
            self._previous_step = identity.step

    def _write(self, parts: Sequence[Part], unfinished: Unfinished) -> None:
        for part in parts:
            name = part_file(part.identity.number)
            if not (unfinished.parts / name).exists():
                with unfinished.adding(name) as file:
                    write_part(part, file)
                    part.buffer.is_being_written = False  # already, since the sync takes longest
        # Each member looks after its own rename, so at least the last of them sees all the parts.
        if unfinished.has_parts(parts[0].identity.parts):
            self._publish(parts[0].identity, unfinished)

    def _publish(self, identity: Identity, unfinished: Unfinished) -> None:
        descriptions = (
            read_description(unfinished.parts / part_file(each)) for each in range(identity.parts)
        )
        index = make_index(descriptions, ranks_are_replicas=identity.loop == "Batches")
        summary = Summary(
            FORMAT_VERSION, identity.loop, identity.step, identity.parts, identity.token, zlib.crc32(index)
        )
        unfinished.publish(summary, index)
        level = logging.WARNING if self._is_stopping() else logging.INFO
        _logger.log(level, "wrote the checkpoint %s", self._folder.path_of(identity.step))
        try:
            self._folder.remove_unfinished(before_step=identity.step + 1)
            if self._kept is not None:
                self._folder.remove_all_but(self._kept)
        except OSError as error:
            _logger.error("cannot remove old checkpoints from %s: %s", self._folder.path, error)

    def _give_up(self, identity: Identity, unfinished: Unfinished, error: Exception) -> None:
        """The other members' parts go too, since a full disk would otherwise stay full."""
        is_gone = isinstance(error, FileNotFoundError | Damaged) and not unfinished.parts.exists()
        has_lost_folder = not self._folder.path.is_dir()
        if self._folder.is_ours(identity.step) or (is_gone and not has_lost_folder):
            unfinished.remove()
            return  # another member has published it, or has failed and said so
        self.failure = (
            f"the checkpoint of step {identity.step} could not be written to {self._folder.path}: "
            f"{describe_error(error)}"
        )
        _logger.error("%s. The older checkpoints are kept", self.failure)
        unfinished.remove()
        with suppress(OSError):
            self._folder.remove_unfinished(before_step=self._previous_step)
