"""A `Posterior` as a FITS file: a table of draws, a JSON record, and images."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TypeVar

import numpy as np
from astropy import units as u
from astropy.io import fits

from astrobnn import flags
from astrobnn.atomic import replacing, writable
from astrobnn.errors import InputError
from astrobnn.images import headers
from astrobnn.images.planes import reading
from astrobnn.results.record import Record

FORMAT = 1

R = TypeVar("R", bound=Record)


def json_hdu(record: object) -> fits.BinTableHDU:
    """Any text, of any length and in any script, which header cards cannot hold."""
    text = json.dumps(record)
    return fits.BinTableHDU(np.array([(text,)], [("JSON", f"S{len(text)}")]), name="RECORD")


def write_posterior(posterior: Record, path: str | os.PathLike[str], overwrite: bool) -> None:
    """See `Posterior.write`."""
    path, legend = writable(path, overwrite), flags.legend()
    record = {
        "units": {name: str(unit) for name, unit in posterior.units.items()},
        "draws": list(posterior.draws),
        "arrays": {name: array.dtype.str for name, array in posterior.arrays.items()},
        "flags": {name: legend.get(name, "") for name in sorted(posterior.flags)},
        "message": posterior.message,
        "diagnostics": dict(posterior.diagnostics),
        "meta": dict(posterior.meta),
    }
    columns = [
        fits.Column(_ascii(name), "D", _ascii(str(posterior.units[name])), array=column)
        for name, column in posterior.draws.items()
    ]
    hdus = [
        fits.PrimaryHDU(),
        fits.BinTableHDU.from_columns(columns, name="SAMPLES"),
        json_hdu(record),
    ]
    hdus[0].header["ABNNPOST"] = FORMAT, "astrobnn posterior, format version"
    for name, array in posterior.arrays.items():
        wcs = posterior.wcs.get(name[4:]) if name.startswith("data") else None
        header = None if wcs is None else wcs.to_header(relax=True)
        hdus.append(
            fits.ImageHDU(
                array.astype("u1") if array.dtype == bool else array, header, _ascii(name)
            )
        )
    with replacing(path) as partial:
        fits.HDUList(hdus).writeto(partial)


def _ascii(text: str) -> str:
    return text.encode("ascii", "replace").decode()[:68]


def read_posterior(path: str | os.PathLike[str], kind: type[R]) -> R:
    """The file's contents as a `kind`. See `Posterior.read`."""
    with reading(path), fits.open(Path(path).expanduser(), memmap=False) as hdus:
        if (version := hdus[0].header.get("ABNNPOST")) is None:
            raise InputError(f"{path} is not a file that Posterior.write made")
        if version > FORMAT:
            raise InputError(f"{path} has posterior format {version}. Upgrade astrobnn to read it")
        if "RECORD" not in hdus:
            raise ValueError("its record is missing")
        record = json.loads(hdus["RECORD"].data[0][0])
        draws = {
            name: hdus["SAMPLES"].data.field(i).astype(float)
            for i, name in enumerate(record["draws"])
        }
        images = dict(zip(record["arrays"], hdus[3:], strict=True))
        arrays = {name: hdu.data.astype(record["arrays"][name]) for name, hdu in images.items()}
        wcs = {
            name[4:]: headers.celestial(None, hdu.header)
            for name, hdu in images.items()
            if "CTYPE1" in hdu.header
        }
    units = {name: u.Unit(text, parse_strict="silent") for name, text in record["units"].items()}
    facts = frozenset(record["flags"]), record["message"], record["diagnostics"], record["meta"]
    return kind(draws, units, *facts, arrays.copy, wcs)
