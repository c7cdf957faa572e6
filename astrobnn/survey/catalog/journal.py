"""The folder in which a run keeps its results as they are made, so that it can resume."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.nddata import NDData
from astropy.table import Table

from astrobnn.atomic import replacing
from astrobnn.errors import InputError

#: Bytes read from each of this many places in a file, to tell whether it has changed.
PROBE, PROBES = 4096, 64


def fingerprint(value: Any) -> str:
    """A digest of settings and inputs that is the same in every process."""
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece if isinstance(piece, bytes | memoryview) else repr(piece).encode())
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    children: Any = ()
    if isinstance(value, Path) and value.is_file():
        # Tiles are too large to read whole, so their time of change stands for the rest.
        status = value.stat()
        yield status.st_size, status.st_mtime_ns if status.st_size > PROBE * PROBES else 0
        with value.open("rb") as file:
            for start in range(0, status.st_size, max(status.st_size // PROBES, PROBE)):
                file.seek(start)
                yield file.read(PROBE)
    elif isinstance(value, Table):
        children = [value.colnames, *value.columns.values()]
    elif isinstance(value, NDData):
        stated = value.uncertainty
        children = (
            value.data,
            value.mask,
            value.psf,
            value.unit,
            dict(value.meta),
            type(stated),
            stated and stated.array,
        )
        yield value.wcs is not None and value.wcs.to_header_string(relax=True)
    elif isinstance(value, np.ndarray):
        yield value.shape, value.dtype.str, str(getattr(value, "unit", ""))
        array = np.asarray(getattr(value, "unmasked", value))
        yield (
            array.tolist()
            if array.dtype.hasobject
            else np.ascontiguousarray(array).reshape(-1).view("u1").data
        )
        children = [np.asarray(value.mask)] if hasattr(value, "mask") else ()
    elif hasattr(value, "describe"):
        children = [value.describe()]
    elif is_dataclass(value):
        children = [
            type(value).__name__,
            *(getattr(value, f.name) for f in fields(value) if f.name != "made"),
        ]
    elif isinstance(value, Mapping):
        children = [(key, value[key]) for key in sorted(value, key=str)]
    elif isinstance(value, list | tuple):
        children = [len(value), *value]
    elif hasattr(value, "icrs"):
        children = value.icrs.ra.deg, value.icrs.dec.deg
    elif hasattr(value, "param_names") or hasattr(value, "separable"):  # a model or a kernel
        names = "parameters", "data", "array", "oversampling"
        children = [type(value), *(getattr(value, name, None) for name in names)]
    else:
        yield value
    for child in children:
        yield from _pieces(child)


class Journal:
    """One file for each finished chunk of rows, written whole or not at all."""

    def __init__(self, folder: Path, identity: Mapping[str, str], overwrite: bool) -> None:
        self.folder, record = folder, folder / "run.json"
        if record.exists():
            stored = json.loads(record.read_text())
            changed = [name for name in identity if stored.get(name) != identity[name]]
            if not changed:
                return
            if not overwrite:
                raise InputError(
                    f"{folder} holds an unfinished run with other {' and '.join(changed)}. "
                    "Repeat those to resume it, choose another output, or pass overwrite "
                    "(--overwrite) to discard it"
                )
            self.discard()
        elif folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
            raise InputError(
                f"{folder} is in the way, and is not an unfinished run. Move it, "
                "or choose another output"
            )
        folder.mkdir(exist_ok=True)
        with replacing(record) as partial:
            partial.write_text(json.dumps(identity))

    def _path(self, chunk: int) -> Path:
        return self.folder / f"{chunk:07d}.json"

    def has(self, chunk: int) -> bool:
        """Whether a chunk is done."""
        return self._path(chunk).exists()

    def put(self, chunk: int, rows: list[dict[str, Any]]) -> None:
        """Keep a chunk's rows."""
        with replacing(self._path(chunk)) as partial:
            partial.write_text(json.dumps(rows))

    def get(self, chunk: int) -> list[dict[str, Any]]:
        """A chunk's rows."""
        return json.loads(self._path(chunk).read_text())

    def discard(self) -> None:
        """Remove the folder, its record last, so that a crash on the way leaves a valid run."""
        for path in self.folder.glob("[0-9]*.json"):
            path.unlink()
        shutil.rmtree(self.folder)
