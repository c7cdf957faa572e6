"""The folder in which a run keeps its results as they are made, so that it can resume."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from astrobnn.atomic import replacing
from astrobnn.errors import InputError

_RECORD = "run.json"
#: The names of a journal's files, and of those that a killed run left half written.
_OURS = re.compile(r"(\.[0-9a-f]{8}\.)?(run|[0-9]{7,})\.json")


class Fits(NamedTuple):
    """What is kept of a chunk."""

    #: For each row, its `summary_row` and its `landing`.
    rows: list[dict[str, Any]]
    landings: list[list[float]]
    #: Whether a row failed for a reason that may pass, such as a lack of memory.
    retry: bool


class Journal:
    """One file for each finished chunk of rows.

    A file has a line of JSON for each field of `Fits`, under a checksum of those and of the run's
    `identity`. So one that is damaged, or is of another run, is seen and made again.
    """

    def __init__(self, folder: Path, identity: Mapping[str, str], overwrite: bool) -> None:
        """Look at what the folder holds, and change nothing."""
        self.folder, self.identity = folder, identity
        names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
        foreign = any(not name.startswith(".") and not _OURS.fullmatch(name) for name in names)
        if folder.is_file() or (foreign and _RECORD not in names):
            raise InputError(
                f"{folder} is in the way, and is not an unfinished run. Move it, "
                "or choose another output"
            )
        stored = self._stored_identity()
        #: Whether this same run was begun before. Its chunks can tell, if its record is damaged.
        self.resumes = stored == identity or any(
            self._lines(int(name[:-5])) for name in names if re.fullmatch(r"[0-9]+\.json", name)
        )
        if stored and not self.resumes and not overwrite:
            changed = [name for name in identity if stored[name] != identity[name]]
            raise InputError(
                f"{folder} holds an unfinished run with other {' and '.join(changed)}. "
                "Repeat those to resume it, choose another output, or pass overwrite "
                "(--overwrite) to discard it"
            )

    def _stored_identity(self) -> dict[str, str] | None:
        try:
            stored = json.loads((self.folder / _RECORD).read_bytes())
            return {name: stored[name] for name in self.identity}
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None

    def begin(self) -> None:
        """Make the folder this run's."""
        self.folder.mkdir(exist_ok=True)
        with replacing(self.folder / _RECORD) as partial:
            partial.write_text(json.dumps(self.identity))

    def _path(self, chunk: int) -> Path:
        return self.folder / f"{chunk:07d}.json"

    def _checksum(self, chunk: int, body: bytes) -> bytes:
        digest = hashlib.sha256(json.dumps([self.identity, chunk]).encode() + body)
        return json.dumps(digest.hexdigest()).encode()

    def _lines(self, chunk: int) -> list[bytes]:
        """The lines of a chunk's file, or none if it cannot be trusted."""
        try:
            checksum, _, body = self._path(chunk).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return []
        return body.split(b"\n") if checksum == self._checksum(chunk, body) else []

    def has(self, chunk: int) -> bool:
        """Whether a chunk is done, with no row to try again."""
        lines = self._lines(chunk)
        return bool(lines) and not json.loads(lines[Fits._fields.index("retry")])

    def put(self, chunk: int, fits: Fits) -> None:
        """Keep a chunk."""
        body = "\n".join(map(json.dumps, fits)).encode()
        with replacing(self._path(chunk)) as partial:
            partial.write_bytes(self._checksum(chunk, body) + b"\n" + body)

    def get(self, chunk: int, field: str) -> Any:
        """One field of a chunk's `Fits`."""
        if not (lines := self._lines(chunk)):
            raise InputError(
                f"{self._path(chunk)} was damaged during the run. The same call makes it again"
            )
        return json.loads(lines[Fits._fields.index(field)])

    def discard(self) -> None:
        """Remove the journal's own files, its record last, and the folder if that empties it."""
        if self.folder.is_dir():
            ours = [path for path in self.folder.iterdir() if _OURS.fullmatch(path.name)]
            for path in sorted(ours, key=lambda path: path.name == _RECORD):
                path.unlink()
            with suppress(OSError):
                self.folder.rmdir()
