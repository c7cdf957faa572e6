"""Opening a FITS file, and refusing one that is not whole."""

from __future__ import annotations

import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from astropy.io import fits

from astrobnn.errors import InputError, caught_warnings

_DAMAGE = OSError, EOFError, TypeError, ValueError, zlib.error, lzma.LZMAError, BadZipFile


@contextmanager
def reading(path: Any) -> Iterator[None]:
    """Turn the many ways in which a damaged file fails into one `InputError`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"there is no file {path}. Check the path") from error
    except (*_DAMAGE, fits.VerifyError) as error:
        raise InputError(
            f"{path} is not FITS, or is truncated ({error}). Check it, or fetch it again"
        ) from error


def open_file(path: Path) -> fits.HDUList:
    """Every HDU of a file, which stays open. No pixels are read yet."""
    with reading(path), caught_warnings() as caught, ExitStack() as stack:
        hdus = stack.enter_context(fits.open(path, memmap=False, lazy_load_hdus=False))
        last = hdus[-1].fileinfo()
        # Astropy takes a compressed stream that breaks off for the end of the file. Seeking fails.
        last["file"].seek(0, os.SEEK_END)
        # A file that only lacks the padding of its last block is whole.
        is_short = last["file"].tell() < last["datLoc"] + min(hdus[-1].size, last["datSpan"])
        if is_short or any(re.search("validating header", str(w.message)) for w in caught):
            raise InputError(f"{path} is truncated or damaged. Fetch it again")
        stack.pop_all()
    return hdus
