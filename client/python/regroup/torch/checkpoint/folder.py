"""A job's folder of checkpoints, which all its members share.

    step-00000100/                   A checkpoint. It gets this name only once it is whole and synced.
    step-00000090.damaged-TOKEN/     One that could not be read. Nothing removes it.
    .unfinished-110-TOKEN/parts/     One in the making, beside the files that are still being written.

The token is drawn for each set of parts that belong together, so that two attempts at one step never mix.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from regroup.errors import Invalid

FORMAT_VERSION = 1
INDEX_FILE = ".metadata"
SUMMARY_FILE = "regroup.json"

_PUBLISHED = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})")
_UNFINISHED = re.compile(r"\.unfinished-([0-9]+)-[0-9a-f]+")


class Damaged(Exception):
    """A checkpoint's files are not as they were written."""


class Summary(NamedTuple):
    """The contents of SUMMARY_FILE. The names of the fields are stored."""

    version: int
    loop: str  # "Steps" or "Batches"
    step: int
    parts: int
    token: str
    index_crc32: int


def part_file(index: int) -> str:
    return f"__{index}_0.distcp"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def path_of(self, step: int) -> Path:
        return self.path / f"step-{step:08d}"

    def steps(self) -> list[int]:
        """Of the checkpoints that are published, the newest first."""
        matches = map(_PUBLISHED.fullmatch, self._names())
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def is_ours(self, step: int) -> bool:
        """A folder of that name which a script has made itself is never renamed or removed."""
        return (self.path_of(step) / SUMMARY_FILE).exists()

    def read_summary(self, step: int) -> Summary:
        path = self.path_of(step) / SUMMARY_FILE
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] > FORMAT_VERSION:
                raise Invalid(
                    f"{path.parent} is of format {fields['version']}, and this release of regroup reads "
                    f"those up to {FORMAT_VERSION}: upgrade it"
                )
            summary = Summary(**fields)
        except Invalid:
            raise
        except FileNotFoundError:
            raise Damaged(f"{SUMMARY_FILE} is missing") from None
        except (ValueError, TypeError, KeyError) as error:
            raise Damaged(f"{SUMMARY_FILE} cannot be read: {error}") from None
        if summary.step != step or type(summary.parts) is not int or summary.parts < 1:
            raise Damaged(f"{SUMMARY_FILE} is for step {summary.step} and {summary.parts} parts")
        return summary

    def set_aside(self, step: int) -> Path:
        """Makes room for a new checkpoint of that step."""
        path = self.path_of(step)
        return path.rename(path.with_name(f"{path.name}.damaged-{secrets.token_hex(4)}"))

    def remove_all_but(self, count: int) -> None:
        ours = [step for step in self.steps() if self.is_ours(step)]
        for step in ours[count:]:
            # It loses its name first, so that a kill leaves no half of it.
            doomed = Unfinished(self, step, secrets.token_hex(8))
            with suppress(FileNotFoundError):  # another member has been faster
                self.path_of(step).rename(doomed.path)
            doomed.remove()

    def has_unfinished(self) -> bool:
        return any(map(_UNFINISHED.fullmatch, self._names()))

    def remove_unfinished(self, before_step: float) -> None:
        for match in filter(None, map(_UNFINISHED.fullmatch, self._names())):
            if int(match[1]) < before_step:
                _remove_unfinished(self.path / match[0])

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []


class Unfinished:
    """A checkpoint in the making. Once a member has published or removed it, its files are not found."""

    def __init__(self, folder: Folder, step: int, token: str) -> None:
        self.path = folder.path / f".unfinished-{step}-{token}"
        self.parts = self.path / "parts"
        self._published = folder.path_of(step)

    def make(self) -> None:
        self.parts.mkdir(parents=True, exist_ok=True)

    def claim(self) -> bool:
        """Succeeds for one member alone."""
        try:
            (self.path / "claimed").mkdir()
        except FileExistsError:
            return False
        return True

    @contextmanager
    def adding(self, name: str) -> Iterator[BinaryIO]:
        """The file appears when it is whole. Two members may add the same one at once."""
        temporary = self.path / secrets.token_hex(8)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.rename(self.parts / name)

    def has_parts(self, count: int) -> bool:
        return set(os.listdir(self.parts)).issuperset(map(part_file, range(count)))

    def publish(self, summary: Summary, index: bytes) -> None:
        with self.adding(INDEX_FILE) as file:
            file.write(index)
        with self.adding(SUMMARY_FILE) as file:
            file.write(json.dumps(summary._asdict(), indent=2).encode() + b"\n")
        _sync_folder(self.parts)
        self.parts.rename(self._published)
        _sync_folder(self._published.parent)  # before any older checkpoint is removed

    def remove(self) -> None:
        _remove_unfinished(self.path)


def _remove_unfinished(path: Path) -> None:
    """Another member may be publishing it. Either that rename fails or ours, so no checkpoint is emptied."""
    doomed = path.with_name(f"{path.name.rpartition('-')[0]}-{secrets.token_hex(8)}")
    with suppress(OSError):
        path.rename(doomed)
        with suppress(FileNotFoundError):
            (doomed / "parts").rename(doomed / "removed")
        shutil.rmtree(doomed, ignore_errors=True)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
