"""Telling whether a run's settings or inputs have changed, since it stopped or while it runs."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.nddata import NDData
from astropy.table import Table

from astrobnn.atomic import named_files
from astrobnn.errors import InputError
from astrobnn.images.planes import HDU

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
        children = [np.asarray(value.mask)] if hasattr(value, "mask") else []
        if (model := getattr(value, "model", None)) is not None:  # a PSF, drawn at one place
            children.append(model)
    elif isinstance(value, HDU | fits.BinTableHDU):
        children = [value.header.tostring(), value.data]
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
        names = "parameters", "data", "array", "oversampling", "grid_xypos"
        children = [type(value), *(getattr(value, name, None) for name in names)]
    else:
        yield value
    for child in children:
        yield from _pieces(child)


class Watch:
    """The files that some inputs name, as they are now."""

    def __init__(self, inputs: Any) -> None:
        self._states = {path.absolute(): _state(path) for path in named_files(inputs)}

    def check(self) -> None:
        """Stop the run if one has changed, so that no table mixes the old pixels with the new."""
        for path, state in self._states.items():
            if _state(path) != state:
                raise InputError(
                    f"{path} changed during the run. Start again with overwrite (--overwrite)"
                )


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns
